"""Frames that the caller pushes one at a time, as from a camera."""

import math
from itertools import count

from mien.detection.base import Detector
from mien.errors import UsageError
from mien.inference.model import Model
from mien.media.frame import Frame
from mien.media.sources import Input, list_sources
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.stages import FrameCrops, build_result, extract_faces, has_output, predict_faces
from mien.pipeline.temporal_head import score_window
from mien.results import FrameResult
from mien.temporal.frames import FramePredictions
from mien.temporal.smoothing import KERNEL_RADIUS, smooth_window
from mien.temporal.speaking import RADIUS_S, score_speaking
from mien.temporal.windowing import get_time_s
from mien.tracking.persons import PersonGallery
from mien.tracking.scheduler import DetectionScheduler

_NEWEST = slice(-1, None)
_SPEAKING_WINDOW_S = 2 * RADIUS_S


class Session:
    """Keeps one stream's tracks. Created by `Analyzer.session`, for one thread at a time.

    Each result is returned at once, so smoothing is causal and lags by about a third of its width.
    """

    def __init__(self, model: Model, detector: Detector, config: AnalysisConfig) -> None:
        self._model, self._smooth_s = model, config.smooth_s
        self._attributes = config.select_attributes(model.attributes)
        self._scheduler = DetectionScheduler(detector, config.cropped)
        self._persons = PersonGallery()
        self._indices = count()
        self._context: list[FrameCrops] = []
        self._history: list[FramePredictions] = []

    def push(self, image: Input, time_s: float) -> FrameResult:
        """Analyze the next frame. `time_s` must rise from call to call, as `time.monotonic()` does.

        Raises:
            MediaError: `image` cannot be decoded.
            TooManyFacesError: It shows more faces than Mien analyzes in one frame.
        """
        previous_s = get_time_s(self._context[-1]) if self._context else -math.inf
        if not previous_s < time_s < math.inf:
            raise UsageError(f"`time_s` must be finite and later than {previous_s}, got {time_s}.")
        frames = (frame for source in list_sources(image) for frame in source.iter_frames())
        if (first_frame := next(frames, None)) is None:
            raise UsageError("A session takes one image at a time.")
        pixels, model = first_frame.get_rgb(), self._model
        frame = Frame(next(self._indices), time_s, lambda: pixels)
        self._context = [f for f in self._context if get_time_s(f) >= time_s - model.crop_context_s]
        self._context.append(extract_faces("<session>", frame, self._scheduler, model))
        oldest_s = time_s - max(KERNEL_RADIUS * self._smooth_s, _SPEAKING_WINDOW_S, model.context_s)
        self._history = [f for f in self._history if get_time_s(f) > oldest_s]
        self._history += predict_faces(model, self._attributes, self._context, _NEWEST)
        if model.temporal_head:
            self._history[_NEWEST] = score_window(self._history, _NEWEST, model.temporal_head)
        newest = smooth_window(self._history, _NEWEST, self._smooth_s)
        if has_output(model, "person"):
            newest = self._persons.assign_block(newest)
        if has_output(model, "speaking"):
            window = [*self._history[:-1], *newest]
            newest = score_speaking(window, _NEWEST, _SPEAKING_WINDOW_S)
        return build_result(newest[0], model.spec.classes, self._attributes)

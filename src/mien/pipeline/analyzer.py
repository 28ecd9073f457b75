"""The analysis pipeline: decode, track, align, batch, predict, smooth."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial, wraps
from itertools import chain, groupby
from pathlib import Path
from typing import Concatenate

from mien.core.geometry import Box
from mien.detection.yunet import load_detector
from mien.errors import MediaError, TooManyFacesError, UsageError
from mien.inference.model import Model
from mien.inference.pretrained import DEFAULT_MODEL
from mien.media.frame import FrameSampler
from mien.media.sources import Input, Source, is_single_source, list_sources
from mien.pipeline.config import DEFAULT_SMOOTH_S, AnalysisConfig
from mien.pipeline.dispatch import dispatch_sources
from mien.pipeline.embeddings import (
    IDENTITY_RATE_HZ,
    hold_colors,
    hold_embeddings,
    schedule_embeddings,
)
from mien.pipeline.selection import crop_frame, keep_largest_faces, translate_faces
from mien.pipeline.session import Session
from mien.pipeline.stages import (
    FrameCrops,
    batch_frames,
    build_result,
    extract_faces,
    has_output,
    predict_faces,
)
from mien.pipeline.temporal_head import apply_temporal_head
from mien.results import FrameResult
from mien.tables.schema import Columns, build_columns
from mien.temporal.baseline import apply_baseline
from mien.temporal.frames import FramePredictions
from mien.temporal.smoothing import smooth_frames
from mien.temporal.speaking import add_speaking
from mien.tracking.persons import assign_persons
from mien.tracking.scheduler import DetectionScheduler, TrackCallback
from mien.utils.concurrency import get_cpu_count, map_in_order
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import Device, ImageArray

# Faces are tracked at least this often, so that ids hold however few frames are reported.
_MIN_TRACKING_RATE_HZ = 12.5
_MAX_DEFAULT_WORKERS = 8


class Analyzer:
    """A model and a detector, loaded once and used many times, also from several threads.

    Args:
        model: A pretrained model's name, or a model file.
        detector: A YuNet ONNX file, instead of the pretrained one.
        workers: The number of threads; by default one for each core, up to eight. It changes no
            result.
        device: Where the model and the pretrained detector run. Decoding stays on the CPU.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        detector: str | Path | None = None,
        workers: int | None = None,
        device: Device = "cpu",
    ) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"`workers` must be at least 1, got {workers}.")
        self.model = Model(model, device)
        self.detector = load_detector(detector, device)
        self.detector_file = None if detector is None else Path(detector)
        self.workers = workers or min(get_cpu_count(), _MAX_DEFAULT_WORKERS)
        self.device = device

    @property
    def classes(self) -> tuple[str, ...]:
        """The model's class names, in the order of `Face.probabilities`."""
        return self.model.spec.classes

    def analyze(
        self,
        source: Input | Iterable[Input],
        *,
        fps: float | None = None,
        cropped: bool = False,
        smooth_s: float = DEFAULT_SMOOTH_S,
        baseline_s: float = 0.0,
        scan_every_frame: bool = False,
        stream: int | None = None,
        start_s: float = 0.0,
        end_s: float | None = None,
        region: tuple[int, int, int, int] | None = None,
        max_faces: int | None = None,
        sequence_fps: float | None = None,
        landmarks: bool = False,
        embedding: bool = False,
    ) -> Iterator[FrameResult]:
        """Stream a result for each frame.

        Args:
            source: A path, bytes, a Pillow image or an RGB array; a directory; or a list of those.
            fps: Report at most this many frames for each second of video. Default: every frame.
            cropped: Each image is one pre-cropped face.
            smooth_s: The full width at half maximum of the smoothing over time; 0 for none.
            baseline_s: Score each person, or else track, against this many of its first seconds at
                rest; 0 for none. `Face.baseline_s` is 0 where there were none yet.
            scan_every_frame: Run full-frame detection on each frame, which is slower.
            stream: The video stream to read, counted from 0. Default: the file's default stream.
            start_s: Skip each video's frames before this time. Times and frame numbers stay the
                file's.
            end_s: Skip its frames from this time on.
            region: (x, y, width, height) in pixels: look for faces only there. Boxes stay in the
                frame's coordinates.
            max_faces: Report only this many faces in each frame, the largest.
            sequence_fps: Read the numbered images in each directory as one video of this rate.
            landmarks: Report the 68 facial landmarks.
            embedding: Report each face's identity vector.

        Raises:
            MediaError: The one source is damaged; what could be read was yielded first. In a
                directory or list, such a source ends in an `unreadable` result and the rest go on.
        """
        config = AnalysisConfig(
            fps=fps,
            cropped=cropped,
            smooth_s=smooth_s,
            baseline_s=baseline_s,
            scan_every_frame=scan_every_frame,
            stream=stream,
            start_s=start_s,
            end_s=end_s,
            region=region,
            max_faces=max_faces,
            sequence_fps=sequence_fps,
            landmarks=landmarks,
            embedding=embedding,
        )
        results = self.analyze_sources(list_sources(source, sequence_fps), config)
        return (_raise_for_error(r) for r in results) if is_single_source(source) else results

    def analyze_sources(
        self,
        sources: Sequence[Source],
        config: AnalysisConfig,
        progress: ProgressCallback = ignore_progress,
        workers: int | None = None,
    ) -> Generator[FrameResult]:
        """Like `analyze` on a list. To cancel, close the generator or raise from `progress`."""
        return dispatch_sources(self, sources, config, progress, workers)

    def predict_sources(
        self,
        sources: Sequence[Source],
        config: AnalysisConfig,
        progress: ProgressCallback = ignore_progress,
        workers: int | None = None,
        on_tracks: TrackCallback | None = None,
    ) -> Generator[FramePredictions]:
        """Stream each frame's own predictions, for `postprocess_frames`.

        `on_tracks` gets the time and the faces by track of every tracked video frame, reported or
        not, in the coordinates of `config.region`.
        """
        predict = partial(
            predict_faces, self.model, config.select_attributes(self.model.attributes)
        )
        worker_count = workers or self.workers

        def iter_predictions() -> Generator[FramePredictions]:
            frames = self._extract_sources(sources, config, progress, worker_count, on_tracks)
            scheduled = frames if config.embedding else schedule_embeddings(frames)
            batches = batch_frames(scheduled, self.model)
            predicted = map_in_order(lambda batch: predict(*batch), batches, worker_count)
            with closing(frames), closing(predicted):
                yield from chain.from_iterable(predicted)

        return iter_predictions()

    def build_columns(self, config: AnalysisConfig) -> Columns:
        """Return the columns of the table that `config` gives with this model."""
        return build_columns(self.classes, config.select_attributes(self.model.attributes))

    def session(
        self,
        *,
        cropped: bool = False,
        smooth_s: float = DEFAULT_SMOOTH_S,
        landmarks: bool = False,
        embedding: bool = False,
    ) -> Session:
        """Start a session, for frames that arrive one by one. The options are as in `analyze`."""
        config = AnalysisConfig(
            cropped=cropped, smooth_s=smooth_s, landmarks=landmarks, embedding=embedding
        )
        return Session(self.model, self.detector, config)

    def iter_crops(
        self, source: Input, *, cropped: bool = False
    ) -> Iterator[tuple[float | None, int, ImageArray]]:
        """Yield the model's input: the time, track and crop of each face in each frame."""
        for item in list_sources(source):
            for frame in self._extract_source(item, AnalysisConfig(cropped=cropped)):
                _raise_for_error(frame.result)
                for face, crop in zip(frame.faces, frame.crops, strict=True):
                    yield frame.time_s, face.track, crop

    def _extract_sources(
        self,
        sources: Sequence[Source],
        config: AnalysisConfig,
        progress: ProgressCallback,
        worker_count: int,
        on_tracks: TrackCallback | None,
    ) -> Generator[FrameCrops]:
        """Photos are extracted in parallel. A video is tracked in order, on this thread."""
        done_count = 0

        def report_progress(name: str, fraction: float) -> None:
            progress("Analyzing", done_count + fraction, len(sources), name)

        def extract_image(source: Source) -> list[FrameCrops]:
            return list(self._extract_source(source, config, None, on_tracks))

        for are_images, group in groupby(sources, lambda s: s.is_likely_image and len(sources) > 1):
            run = list(group)
            with closing(
                map_in_order(extract_image, run if are_images else (), worker_count)
            ) as images:
                for source in run:
                    report_progress(source.name, 0)
                    on_frame = partial(report_progress, source.name)
                    yield from (
                        next(images)
                        if are_images
                        else self._extract_source(source, config, on_frame, on_tracks)
                    )
                    done_count += 1
        progress("Analyzing", len(sources), len(sources))

    def _extract_source(
        self,
        source: Source,
        config: AnalysisConfig,
        on_frame: Callable[[float], None] | None = None,
        on_tracks: TrackCallback | None = None,
    ) -> Iterator[FrameCrops]:
        """`on_frame` gets the fraction of the source that has been read."""
        scheduler = DetectionScheduler(
            self.detector, config.cropped, config.scan_every_frame, on_tracks
        )
        reporting, tracking = FrameSampler(config.fps), FrameSampler(_MIN_TRACKING_RATE_HZ)
        identity = FrameSampler(IDENTITY_RATE_HZ)
        region = Box(*map(round, config.region)) if config.region else None
        try:
            for frame in source.iter_frames(*config.frame_selection):
                frame = crop_frame(frame, region, source.name) if region else frame
                if on_frame:
                    on_frame(min(frame.index / (frame.estimated_frame_count or float("inf")), 0.99))
                is_reported = reporting.should_sample(frame.time_s)
                is_tracked = tracking.should_sample(frame.time_s)
                if is_reported or (is_tracked and self.model.crop_context_s):
                    needs_colors = is_reported and identity.should_sample(frame.time_s)
                    crops = extract_faces(
                        source.name, frame, scheduler, self.model, is_reported, needs_colors
                    )
                    crops = translate_faces(crops, region) if region else crops
                    yield keep_largest_faces(crops, config.max_faces) if config.max_faces else crops
                elif is_tracked:
                    scheduler.process_frame(frame)
        except MediaError as error:
            yield FrameCrops(FrameResult(error.source, None, None, error=error.cause))
        except MemoryError:
            yield FrameCrops(
                FrameResult(source.name, None, None, error="there is not enough memory")
            )
        except TooManyFacesError as error:
            yield FrameCrops(FrameResult(source.name, None, None, error=str(error)))

    def postprocess_frames(
        self, frames: Iterable[FramePredictions], config: AnalysisConfig
    ) -> Iterator[FrameResult]:
        """Turn one source's predictions into results: smooth them, and add the derived outputs."""
        attributes = config.select_attributes(self.model.attributes)
        if self.model.temporal_head:
            frames = apply_temporal_head(frames, self.model.temporal_head)
        frames = smooth_frames(frames, config.smooth_s)
        if has_output(self.model, "person"):
            frames = assign_persons(hold_colors(hold_embeddings(frames)))
        if config.baseline_s:
            frames = apply_baseline(frames, config.baseline_s, self.classes)
        if has_output(self.model, "speaking"):
            frames = add_speaking(frames)
        return (build_result(frame, self.classes, attributes) for frame in frames)


def _bind_default_analyzer[**P, R](method: Callable[Concatenate[Analyzer, P], R]) -> Callable[P, R]:
    """Turn a method into a function that uses the pretrained model, loaded on the first call."""
    load_analyzer = cache(Analyzer)

    @wraps(method, assigned=("__name__", "__doc__"))
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        return method(load_analyzer(), *args, **kwargs)

    signature = inspect.signature(method)
    parameters = list(signature.parameters.values())[1:]
    function.__qualname__ = method.__name__
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return function


analyze = _bind_default_analyzer(Analyzer.analyze)


def _raise_for_error(result: FrameResult) -> FrameResult:
    if result.error is not None:
        raise MediaError(result.source, result.error)
    return result

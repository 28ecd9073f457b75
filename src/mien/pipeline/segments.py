"""Splitting a long video at keyframes into segments that can be analyzed independently.

The boundaries depend only on the file and the settings, and a segment's predictions only on its
boundaries. So neither the number of workers nor an interruption can change a result.
"""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

from mien.detection.base import Detection
from mien.inference.model import Model
from mien.media.decode_errors import DecodeErrors
from mien.media.frame import Frame
from mien.media.keyframes import Keyframe, SeekPoint
from mien.media.sources import Source
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.embeddings import hold_embeddings
from mien.pipeline.segment_messages import (
    SeamTracks,
    SegmentEnd,
    SegmentStart,
    encode_frames,
    encode_message,
)
from mien.pipeline.stages import has_output
from mien.results import FrameResult
from mien.temporal.frames import FramePredictions
from mien.temporal.windowing import get_time_s
from mien.tracking.scheduler import TrackCallback
from mien.tracking.tracker import MAX_GAP_S
from mien.utils.progress import ProgressCallback

SEGMENT_S = 60.0
# Both segments track the frames before a seam. A face that is hidden there, but whose track is
# still alive, was last seen within this overlap.
_OVERLAP_S = MAX_GAP_S + 0.5


class Predictor(Protocol):
    """The part of `Analyzer` that segments need."""

    model: Model
    workers: int

    def predict_sources(
        self,
        sources: list[Source],
        config: AnalysisConfig,
        progress: ProgressCallback,
        workers: int | None,
        on_tracks: TrackCallback | None = None,
    ) -> Generator[FramePredictions]: ...

    def postprocess_frames(
        self, frames: Iterable[FramePredictions], config: AnalysisConfig
    ) -> Iterator[FrameResult]: ...


@dataclass(frozen=True, slots=True)
class Segment:
    """It reports the frames from `start_s` to `end_s`, which are infinite at the video's ends.

    Its frames are read from `read_start_s` to `read_end_s`, for the tracker and a temporal model.
    """

    start_s: float
    end_s: float
    read_start_s: float
    read_end_s: float
    seek_point: SeekPoint | None


def plan_segments(source: Source, config: AnalysisConfig, context_s: float) -> Generator[Segment]:
    """Yield the segments while the file is scanned, or none if it is too short to split.

    Args:
        context_s: `Model.crop_context_s`.
    """
    stream, first_s, last_s = config.frame_selection
    start_s, keyframe = -math.inf, Keyframe(first_s, None)
    with closing(source.iter_keyframes(stream, first_s)) as keyframes:
        for next_keyframe in _select_keyframes(keyframes, first_s, last_s):
            end_s = round(next_keyframe.time_s + _OVERLAP_S + context_s, 6)
            read_end_s = min(end_s + context_s, last_s)
            yield Segment(start_s, end_s, keyframe.time_s, read_end_s, keyframe.seek_point)
            start_s, keyframe = end_s, next_keyframe
    if start_s > -math.inf:
        yield Segment(start_s, math.inf, keyframe.time_s, last_s, keyframe.seek_point)


def is_split(source: Source, config: AnalysisConfig, context_s: float) -> bool:
    with closing(plan_segments(source, config, context_s)) as segments:
        return next(segments, None) is not None


def predict_segment(
    predictor: Predictor,
    source: Source,
    config: AnalysisConfig,
    segment: Segment,
    progress: ProgressCallback,
) -> Generator[bytes]:
    """Yield a `SegmentStart`, batches of unsmoothed predictions, and a `SegmentEnd`, encoded."""
    part = _SegmentSource(source.name, source.content, False, source.sequence_fps, segment=segment)
    log = part.log

    def record_tracks(time_s: float, faces: dict[int, Detection]) -> None:
        for seam_s, tracks in ((segment.start_s, log.start), (segment.end_s, log.end)):
            if time_s < seam_s:
                tracks.track_count = max(tracks.track_count, max(faces, default=-1) + 1)
            if seam_s - _OVERLAP_S <= time_s < seam_s:
                tracks.boxes[time_s] = {track: face.box for track, face in faces.items()}

    def select_frames(frames: Iterable[FramePredictions]) -> Iterator[FramePredictions]:
        for frame in frames:
            log.failure = frame.result.error
            if log.failure is None and segment.start_s <= get_time_s(frame) < segment.end_s:
                yield frame

    # Several segments run at once, so each takes fewer threads for its model than a whole video.
    worker_count = max(1, predictor.workers // 2)
    predicted = predictor.predict_sources([part], config, progress, worker_count, record_tracks)
    with closing(predicted):
        # An embedding may be held over from a frame of the overlap.
        frames = hold_embeddings(predicted) if has_output(predictor.model, "person") else predicted
        batches = encode_frames(select_frames(frames))
        first_batch = next(batches, None)
        yield encode_message(SegmentStart(log.start, log.first_index, log.estimated_count))
        yield from chain([first_batch], batches) if first_batch else ()
    yield encode_message(
        SegmentEnd(log.end, log.next_index, log.frame_count, log.errors, log.failure)
    )


def _select_keyframes(
    keyframes: Iterable[Keyframe], start_s: float, end_s: float
) -> Iterator[Keyframe]:
    """Yield one for each `SEGMENT_S`, provided that at least half as much video follows it."""
    candidates, previous_s = deque[Keyframe](), None
    for keyframe in keyframes:
        previous_s = max(start_s, keyframe.time_s) if previous_s is None else previous_s
        while candidates and min(keyframe.time_s, end_s) >= candidates[0].time_s + SEGMENT_S / 2:
            yield candidates.popleft()
        if keyframe.time_s >= end_s:
            return
        if keyframe.time_s >= previous_s + SEGMENT_S:
            candidates.append(keyframe)
            previous_s = keyframe.time_s


@dataclass(slots=True)
class _SegmentLog:
    """The fields of `SegmentStart` and `SegmentEnd`, filled while the segment is analyzed."""

    start: SeamTracks = field(default_factory=SeamTracks)
    end: SeamTracks = field(default_factory=SeamTracks)
    first_index: int | None = None
    next_index: int | None = None
    estimated_count: int | None = None
    frame_count: int = 0
    errors: DecodeErrors = field(default_factory=DecodeErrors)
    failure: str | None = None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _SegmentSource(Source):
    segment: Segment
    log: _SegmentLog = field(default_factory=_SegmentLog)

    def iter_frames(
        self, stream_index: int | None = None, *_: object, **__: object
    ) -> Generator[Frame]:
        segment, log = self.segment, self.log
        selection = segment.read_start_s, segment.read_end_s, segment.seek_point, log.errors
        for frame in super().iter_frames(stream_index, *selection):
            time_s, log.estimated_count = get_time_s(frame), frame.estimated_frame_count
            if time_s < segment.start_s:
                log.first_index = frame.index + 1
            elif time_s < segment.end_s:
                log.first_index = frame.index if log.first_index is None else log.first_index
                log.next_index, log.frame_count = frame.index + 1, log.frame_count + 1
            yield frame

"""Joining a video's segments into one stream, with continuous track ids and frame numbers.

Smoothing, persons, baselines and speaking are computed from that stream, so they see no seam.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from mien.core.batch import Predictions
from mien.media.decode_errors import DecodeErrors
from mien.media.frame import FrameSampler
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.segment_messages import (
    FrameBatch,
    SeamTracks,
    SegmentEnd,
    SegmentStart,
    TrackBoxes,
    decode_message,
)
from mien.pipeline.segments import Segment
from mien.results import FrameResult
from mien.temporal.frames import FramePredictions
from mien.temporal.windowing import get_time_s
from mien.tracking.assignment import solve_assignment

_MIN_SEAM_IOU = 0.5


class SegmentJoiner:
    """Joins one source's segments. `fraction` estimates how much of it has been yielded."""

    def __init__(self, source: str, config: AnalysisConfig) -> None:
        self.fraction = 0.0
        self._source, self._config = source, config
        self._sampler = FrameSampler(config.fps)
        self._ids: dict[int, int] = {}
        self._end_tracks = SeamTracks()
        self._id_shift = self._index_shift = 0
        self._is_first_segment = True
        self._first_index: int | None = None
        self._next_index: int | None = None
        self._estimated_count: int | None = None

    def iter_frames(
        self, segments: Iterable[tuple[Segment, Iterable[bytes]]]
    ) -> Iterator[FramePredictions]:
        """Yield the frames of `segments`, and then any error, as for a video that is not split."""
        errors, frame_count = DecodeErrors(), 0
        for segment, messages in segments:
            for message in map(decode_message, messages):
                match message:
                    case SegmentStart():
                        self._start_segment(message)
                    case FrameBatch():
                        yield from self._convert_batch(message)
                    case SegmentEnd(failure=str(failure)):
                        yield self._create_error_frame(failure)
                        return
                    case SegmentEnd():
                        self._end_segment(message)
                        errors.merge_range(message.errors, segment.start_s, segment.end_s)
                        frame_count += message.frame_count
        if cause := errors.format_cause(frame_count):
            yield self._create_error_frame(cause)

    def _start_segment(self, start: SegmentStart) -> None:
        self._continue_tracks(start.tracks)
        # A segment numbers its frames by packets, which also counts those lost to damage.
        if self._next_index is not None and start.first_index is not None:
            self._index_shift = self._next_index - start.first_index
        self._first_index = start.first_index if self._first_index is None else self._first_index
        self._estimated_count = start.estimated_frame_count

    def _continue_tracks(self, tracks: SeamTracks) -> None:
        """Unreported tracks take ids too, so that ids do not depend on `max_faces`."""
        matches = match_tracks(self._end_tracks.boxes, tracks.boxes)
        new_ids = count(self._end_tracks.track_count + self._id_shift)
        self._ids = {
            track: self._get_id(matches[track]) if track in matches else next(new_ids)
            for track in range(tracks.track_count)
        }
        self._id_shift = next(new_ids) - tracks.track_count

    def _get_id(self, track: int) -> int:
        """Return the source's id of the current segment's `track`."""
        return self._ids.get(track, track + self._id_shift)

    def _end_segment(self, end: SegmentEnd) -> None:
        self._end_tracks, self._is_first_segment = end.tracks, False
        if end.next_index is not None:
            self._next_index = end.next_index + self._index_shift

    def _convert_batch(self, batch: FrameBatch) -> Iterator[FramePredictions]:
        for frame in batch.iter_frames(self._source, self._index_shift):
            # Where damage took the overlap, a segment reports its first frame at any `fps`.
            if self._sampler.should_sample(frame.time_s):
                yield self._rename_tracks(frame)
        self.fraction = max(self.fraction, self._estimate_fraction(frame))

    def _rename_tracks(self, frame: FramePredictions) -> FramePredictions:
        faces = [face._replace(track=self._get_id(face.track)) for face in frame.faces]
        rows = sorted(range(len(faces)), key=lambda row: faces[row].track)
        predictions = frame.predictions
        if rows != sorted(rows):
            faces, predictions = [faces[row] for row in rows], predictions[np.array(rows)]
        result = frame.result
        if result.notice is not None and not self._is_first_segment:
            result = replace(result, notice=None)
        return FramePredictions(result, faces, predictions, predictions)

    def _estimate_fraction(self, frame: FramePredictions) -> float:
        _, start_s, end_s = self._config.frame_selection
        first_index = self._first_index or 0
        remaining_count = (self._estimated_count or np.inf) - first_index
        by_index = ((frame.result.frame or 0) - first_index) / max(remaining_count, 1)
        return min(max(by_index, (get_time_s(frame) - start_s) / (end_s - start_s)), 0.99)

    def _create_error_frame(self, cause: str) -> FramePredictions:
        result = FrameResult(self._source, None, None, error=cause)
        return FramePredictions(result, (), Predictions(), Predictions())


def match_tracks(old_boxes: TrackBoxes, new_boxes: TrackBoxes) -> dict[int, int]:
    """Return the old track that each new one continues, from their boxes in the same frames.

    The latest frame decides, since either tracker may have changed a face's id in the overlap.
    """
    matches: dict[int, int] = {}
    for time_s in sorted(old_boxes.keys() & new_boxes.keys(), reverse=True):
        old, new = old_boxes[time_s], new_boxes[time_s]
        old_tracks = sorted(old.keys() - matches.values())
        new_tracks = sorted(new.keys() - matches.keys())
        ious = np.array([[new[n].compute_iou(old[o]) for o in old_tracks] for n in new_tracks])
        pairs = solve_assignment(np.where(ious >= _MIN_SEAM_IOU, 1 - ious, np.inf))
        matches |= {new_tracks[row]: old_tracks[column] for row, column in pairs.items()}
    return matches

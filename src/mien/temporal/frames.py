"""A frame's predictions on their way from the model to a `FrameResult`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from mien.core.batch import Predictions
from mien.core.geometry import Box
from mien.results import FrameResult, Quality
from mien.temporal.windowing import get_time_s
from mien.utils.typing import FloatArray, IntArray


class TrackedFace(NamedTuple):
    """What is known of a face before the model runs. `box` is clipped to the image.

    `colors` are those of `describe_colors`, in frames where they were measured. Motion blur spoils
    a face's expression before its identity, so it is not part of `quality`.
    """

    track: int
    box: Box
    face_score: float | None
    quality: Quality
    colors: FloatArray | None = None
    has_motion_blur: bool = False

    @property
    def reported_quality(self) -> Quality:
        return "blurred" if self.quality == "ok" and self.has_motion_blur else self.quality


@dataclass(frozen=True, slots=True)
class FramePredictions:
    """`result` has no faces yet. The predictions have a row for each of `faces`."""

    result: FrameResult
    faces: Sequence[TrackedFace]
    predictions: Predictions
    raw_predictions: Predictions

    @property
    def time_s(self) -> float | None:
        return self.result.time_s


class FrameWithFaces(Protocol):
    @property
    def time_s(self) -> float | None: ...

    @property
    def faces(self) -> Sequence[TrackedFace]: ...


def get_row_slices(frames: Sequence[FrameWithFaces]) -> list[slice]:
    """Return each frame's rows among the faces of all `frames`."""
    starts = accumulate((len(frame.faces) for frame in frames), initial=0)
    return [slice(start, stop) for start, stop in pairwise(starts)]


def group_rows_by_track(frames: Sequence[FrameWithFaces]) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield each track's rows among the faces of all `frames`, and their times."""
    tracks = np.array([face.track for frame in frames for face in frame.faces])
    times_s = np.array([get_time_s(frame) for frame in frames for _ in frame.faces])
    for track in set(tracks.tolist()):
        rows = np.flatnonzero(tracks == track)
        yield rows, times_s[rows]

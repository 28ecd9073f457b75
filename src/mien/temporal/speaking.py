"""A speaking score from mouth motion: the lips part and close again several times a second."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mien.core.attributes import ACTION_UNITS
from mien.core.batch import Predictions
from mien.temporal.frames import FramePredictions, get_row_slices, group_rows_by_track
from mien.temporal.peaks import compute_median
from mien.temporal.windowing import get_time_s, iter_windows

RADIUS_S = 0.4

_LIPS_PART_INDEX = ACTION_UNITS.index("au25")
_BLOCK_S = 1.0
# Syllables come at about 4 Hz, which frames further apart cannot show.
_MAX_FRAME_INTERVAL_S = 0.13
# The oscillations of `au25` that give scores of 0 and 1.
_OSCILLATION_RANGE = (0.1, 0.5)


def add_speaking(frames: Iterable[FramePredictions]) -> Iterator[FramePredictions]:
    """Yield one source's frames with the `speaking` output, from their `action_units` output."""
    for window, output_slice in iter_windows(frames, _BLOCK_S, RADIUS_S):
        yield from score_speaking(window, output_slice, RADIUS_S)


def score_speaking(
    window: Sequence[FramePredictions], output_slice: slice, radius_s: float
) -> list[FramePredictions]:
    """Return `window[output_slice]` with `speaking`, unless its frames are too few or too sparse.

    The oscillation is the lesser of the total rise and the total fall within `radius_s`, so the
    onset of a smile, which only parts the lips, scores 0.
    """
    frames = list(window[output_slice])
    intervals_s = np.diff([get_time_s(frame) for frame in window])
    has_faces = any(frame.faces for frame in frames)
    if not (has_faces and compute_median(intervals_s) <= _MAX_FRAME_INTERVAL_S):
        return frames
    lips_part = np.concatenate(
        [f.predictions.data["action_units"][:, _LIPS_PART_INDEX] for f in window if f.faces]
    )
    scores = np.empty(len(lips_part))
    for rows, times_s in group_rows_by_track(window):
        steps = np.diff(lips_part[rows])
        is_near = np.abs(times_s[:, None] - (times_s[1:] + times_s[:-1]) / 2) <= radius_s
        oscillation = np.minimum(is_near @ steps.clip(0), is_near @ (-steps).clip(0))
        scores[rows] = np.interp(oscillation, _OSCILLATION_RANGE, (0, 1))
    return [
        replace(frame, predictions=Predictions(frame.predictions.data | {"speaking": scores[rows]}))
        for frame, rows in zip(frames, get_row_slices(window)[output_slice], strict=True)
    ]

"""Gaussian smoothing of each track's outputs. The kernel is symmetric, so no apex moves."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mien.core.attributes import ATTRIBUTES
from mien.core.batch import Predictions
from mien.temporal.frames import FramePredictions, get_row_slices, group_rows_by_track
from mien.temporal.windowing import iter_windows

# In widths. Beyond it, the weights are under 1% of the central one.
KERNEL_RADIUS = 1.3
_BLOCK_S = 0.5


def smooth_frames(frames: Iterable[FramePredictions], width_s: float) -> Iterator[FramePredictions]:
    """Smooth one source's frames. `width_s` is the kernel's full width at half maximum."""
    for window, output_slice in iter_windows(frames, _BLOCK_S, KERNEL_RADIUS * width_s):
        yield from smooth_window(window, output_slice, width_s)


def smooth_window(
    window: Sequence[FramePredictions], output_slice: slice, width_s: float
) -> list[FramePredictions]:
    """Return `window[output_slice]`, with each face averaged over its track in all of `window`."""
    frames = list(window[output_slice])
    if not width_s or len(window) == 1 or not any(frame.faces for frame in frames):
        return frames
    columns = [frame.raw_predictions.data for frame in window if frame.faces]
    raw = {
        name: np.concatenate([data[name] for data in columns])
        for name in columns[0]
        if ATTRIBUTES[name].is_smoothed
    }
    smoothed = {name: np.empty_like(values) for name, values in raw.items()}
    row_slices = get_row_slices(window)[output_slice]
    for rows, times_s in group_rows_by_track(window):
        is_output = (rows >= row_slices[0].start) & (rows < row_slices[-1].stop)
        positions = times_s / width_s
        distances = np.abs(positions[is_output, None] - positions)
        weights = 0.5 ** (4 * distances**2) * (distances < KERNEL_RADIUS)
        weights /= weights.sum(1, keepdims=True)
        for name, values in raw.items():
            smoothed[name][rows[is_output]] = np.tensordot(weights, values[rows], 1)
    return [
        FramePredictions(
            frame.result,
            frame.faces,
            Predictions(frame.predictions.data | Predictions(smoothed)[rows].data),
            frame.raw_predictions,
        )
        for frame, rows in zip(frames, row_slices, strict=True)
    ]

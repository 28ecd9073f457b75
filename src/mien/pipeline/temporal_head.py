"""The stage that applies a model's temporal head to the encodings of each track."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mien.core.batch import Predictions
from mien.inference.feature_predictor import ENCODING_OUTPUT, FeaturePredictor
from mien.temporal.frames import FramePredictions, get_row_slices, group_rows_by_track
from mien.temporal.windowing import iter_windows

_BLOCK_S = 2.0


def apply_temporal_head(
    frames: Iterable[FramePredictions], predictor: FeaturePredictor
) -> Iterator[FramePredictions]:
    """Replace the static `probabilities` and `intensity` in one source's frames."""
    for window, output_slice in iter_windows(frames, _BLOCK_S, predictor.context_s):
        yield from score_window(window, output_slice, predictor)


def score_window(
    window: Sequence[FramePredictions], output_slice: slice, predictor: FeaturePredictor
) -> list[FramePredictions]:
    """Return `window[output_slice]`, with each face scored over its track in all of `window`."""
    frames = list(window[output_slice])
    if frames[0].time_s is None or not any(frame.faces for frame in frames):
        return frames
    encodings = np.concatenate([f.predictions.data[ENCODING_OUTPUT] for f in window if f.faces])
    tracks = list(group_rows_by_track(window))
    by_track = [predictor.score_encodings(encodings[rows], times_s) for rows, times_s in tracks]
    order = np.argsort(np.concatenate([rows for rows, _ in tracks]))
    scores = Predictions.concatenate(by_track)[order]
    for index, rows in enumerate(get_row_slices(window)[output_slice]):
        predictions = Predictions(frames[index].predictions.data | scores[rows].data)
        frames[index] = replace(frames[index], predictions=predictions, raw_predictions=predictions)
    return frames

"""Resampling of a track to segments at a model's frame rate, and of their scores to frames."""

from collections.abc import Callable
from typing import cast

import numpy as np

from mien.core.batch import Predictions
from mien.inference.spec import TemporalConfig
from mien.utils.typing import FloatArray, ImageArray

_SEGMENTS_PER_CALL = 48
_MIN_SCORE = 1e-3


def get_context_radius_s(config: TemporalConfig) -> float:
    """Return how far from a frame the segments that determine its row can extend."""
    return (config.frame_count // 2 + 1) / config.rate_hz


def get_context_s(config: TemporalConfig) -> float:
    """The frame that is nearest to a segment's end may lie as far beyond it again."""
    return 2 * get_context_radius_s(config)


def resample_crops[T: ImageArray | FloatArray](
    crops: T, times_s: FloatArray, target_times_s: FloatArray, max_gap_s: float = np.inf
) -> T:
    """Interpolate linearly between crops or, across more than `max_gap_s`, take the nearer one.

    The first and last crops are repeated beyond the ends. A crop is its pixels or its features.
    """
    positions = np.interp(target_times_s, times_s, np.arange(len(crops)))
    before, after = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    alphas = positions - before
    alphas = np.where(times_s[after] - times_s[before] > max_gap_s, alphas.round(), alphas)
    weights = alphas.astype(np.float32).reshape(-1, *[1] * (crops.ndim - 1))
    blend = (1 - weights) * crops[before] + weights * crops[after]
    return cast(T, (blend.round() if crops.dtype == np.uint8 else blend).astype(crops.dtype))


def compute_track_scores[T: ImageArray | FloatArray](
    score_segments: Callable[[T], FloatArray],
    config: TemporalConfig,
    crops: T,
    times_s: FloatArray,
) -> FloatArray:
    """Return (frames, classes), interpolated between the segments centered around each frame.

    `score_segments` takes consecutive frames and scores every segment in them. Segments lie on a
    grid that is fixed to time 0, so a window gets the same rows as the full track.
    """
    ticks = (times_s * config.rate_hz).round(4)
    centers = np.unique([np.floor(ticks), np.ceil(ticks)])
    max_gap_s, scores = get_context_radius_s(config), []
    for run in np.split(centers, np.flatnonzero(np.diff(centers) > 1) + 1):
        for start in range(0, len(run), _SEGMENTS_PER_CALL):
            frame_count = min(_SEGMENTS_PER_CALL, len(run) - start) + config.frame_count - 1
            steps = run[start] - config.frame_count // 2 + np.arange(frame_count)
            frames = resample_crops(crops, times_s, steps / config.rate_hz, max_gap_s)
            scores.append(score_segments(frames))
    return np.stack([np.interp(ticks, centers, column) for column in np.concatenate(scores).T], 1)


def convert_scores(scores: FloatArray, config: TemporalConfig) -> Predictions:
    intensity = (1 - scores[:, config.neutral_index]).clip(0, 1)
    return Predictions({"probabilities": normalize_scores(scores), "intensity": intensity})


def normalize_scores(scores: FloatArray) -> FloatArray:
    """The scores are regressed on probabilities, so they need only be kept in range."""
    clipped = scores.clip(_MIN_SCORE)
    return np.asarray(clipped / clipped.sum(axis=1, keepdims=True))

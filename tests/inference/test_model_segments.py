import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien.errors import ModelError
from mien.inference.clip_classifier import (
    CLIP_CLASSIFIER_KEY,
    ClipClassifier,
    compute_clip_features,
    pool_temporal_bins,
)
from mien.inference.segments import compute_track_scores, get_context_radius_s
from mien.inference.spec import TemporalConfig

TEMPORAL_CONFIG = TemporalConfig()


def score_segments(frames):
    """A stub network: return each segment's first, middle and last gray level."""
    gray_levels = frames[:, 0, 0].astype(float)
    return np.column_stack([gray_levels[:-6], gray_levels[3:-3], gray_levels[6:]])


def compute_scores(gray_levels, times_s):
    return compute_track_scores(
        score_segments, TEMPORAL_CONFIG, gray_levels.astype(np.uint8)[:, None, None], times_s
    )


@pytest.mark.parametrize("rate_hz", [5, 12.5, 29.97, 60])
def test_segment_duration_is_independent_of_frame_rate(rate_hz):
    times_s = np.arange(0, 5, 1 / rate_hz)
    is_interior = (times_s > 0.4) & (times_s < 4.4)
    expected = 50 * (times_s[:, None] + [-0.24, 0, 0.24])
    assert compute_scores((50 * times_s).round(), times_s)[is_interior] == pytest.approx(
        expected[is_interior], abs=1
    )


def test_single_frame_is_repeated_to_fill_segment():
    assert compute_scores(np.array([9]), np.array([3.21])).tolist() == [[9, 9, 9]]


@given(
    st.lists(st.sampled_from([0.001, 0.033, 0.04, 0.2, 0.31, 0.6, 50]), min_size=1), st.randoms()
)
def test_window_with_context_gives_same_scores_as_full_track(gaps_s, random):
    times_s = np.cumsum(gaps_s)
    gray_levels = np.random.default_rng(0).integers(256, size=len(times_s))
    index = random.randrange(len(times_s))
    is_in_context = np.abs(times_s - times_s[index]) <= 2 * get_context_radius_s(TEMPORAL_CONFIG)
    windowed_scores = compute_scores(gray_levels[is_in_context], times_s[is_in_context])[
        index - is_in_context.argmax()
    ]
    assert windowed_scores == pytest.approx(compute_scores(gray_levels, times_s)[index])


def test_scores_are_averaged_or_repeated_into_ten_bins():
    assert pool_temporal_bins(np.arange(20.0)[:, None])[:, 0].tolist() == [
        0.5 + 2 * n for n in range(10)
    ]
    assert pool_temporal_bins(np.array([[1.0, 2], [3, 4]])).tolist() == [[1, 2]] * 5 + [[3, 4]] * 5


def test_clip_features_are_invariant_to_apex_time_and_baseline():
    rise = np.linspace((1, 0, 0), (0, 1, 0), 20)
    assert compute_clip_features(np.roll(rise, 7, axis=0), 0) == pytest.approx(
        compute_clip_features(rise, 0)
    )
    assert compute_clip_features(rise + np.array([0, 0, 0.4]), 0)[:30] == pytest.approx(
        compute_clip_features(rise, 0)[:30]
    )


@pytest.mark.parametrize("text", ["", "[[0], [[1]]]", "[[5], []]", "3"])
def test_corrupt_clip_classifier_raises_model_error(text):
    with pytest.raises(ModelError, match="clip classifier"):
        ClipClassifier.from_metadata({CLIP_CLASSIFIER_KEY: text}, 2, "m.onnx")

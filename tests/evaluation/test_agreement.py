"""CCC, ICC and F1 equal computations that share no code with them."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from mien.datasets.targets import TargetScale
from mien.evaluation.agreement import compute_target_metrics

FACS_SCALE = TargetScale("au12", 0, 5, 1.5)


def compute_icc_by_anova(ratings):
    """ICC(3,1) of (targets, raters), from the mean squares of Shrout and Fleiss (1979)."""
    target_count, rater_count = ratings.shape
    between_targets = rater_count * ratings.mean(1).var(ddof=1)
    residuals = ratings - ratings.mean(0) - ratings.mean(1)[:, None] + ratings.mean()
    error = (residuals**2).sum() / ((target_count - 1) * (rater_count - 1))
    return (between_targets - error) / (between_targets + (rater_count - 1) * error)


def compute_ccc_by_definition(x, y):
    """One minus the mean squared difference, over its expectation for independent pairs."""
    return 1 - np.mean((x - y) ** 2) / np.mean(np.subtract.outer(x, y) ** 2)


def test_reference_icc_reproduces_the_example_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc_by_anova(np.array(ratings)) == pytest.approx(0.71, abs=0.005)


def test_metrics_equal_independent_computations_and_skip_missing_estimates():
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 6, 200).astype(float)
    estimates = 0.6 * labels + 0.3 + rng.normal(0, 0.8, 200)
    estimates[::10] = np.nan
    metrics = compute_target_metrics(labels, estimates, list(map(str, range(200))), FACS_SCALE)
    x, y = labels[~np.isnan(estimates)], estimates[~np.isnan(estimates)]
    assert (metrics.sample_count, metrics.missing_count) == (180, 20)
    assert metrics.ccc == pytest.approx(compute_ccc_by_definition(x, y))
    assert metrics.icc == pytest.approx(compute_icc_by_anova(np.column_stack([x, y])))
    assert metrics.f1 == pytest.approx(f1_score(x >= 2, y.round() >= 2))
    assert metrics.mean_absolute_error == pytest.approx(np.abs(x - y).mean())
    assert metrics.ccc < metrics.icc - 0.03
    reference = stats.bootstrap(
        (x, y), compute_ccc_by_definition, paired=True, n_resamples=1000, method="percentile", rng=0
    )
    assert metrics.ccc_interval == pytest.approx(reference.confidence_interval, abs=0.015)


def test_repeating_a_subjects_samples_does_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    labels, noise, subjects = rng.uniform(0, 5, 12), rng.normal(0, 1, 12), list("abcdefghijkl")
    once, repeated = (
        compute_target_metrics(
            np.tile(labels, count), np.tile(labels + noise, count), subjects * count, FACS_SCALE
        )
        for count in (1, 30)
    )
    assert repeated.icc_interval == pytest.approx(once.icc_interval)


@pytest.mark.parametrize(
    ("labels", "estimates", "expected"),
    [
        ([0.1, 0.1, 0.1], [0, 1, 2], (None, None, None)),
        ([0, 2, 4], [1, 1, 1], (0, 0, 0)),
        ([0, 2, 4], [np.nan] * 3, (None, None, None)),
        ([0, 2, 4], [4, 2, 0], (-1, -1, 0.5)),
    ],
)
def test_degenerate_data_gives_zero_or_no_metric(labels, estimates, expected):
    arrays = np.array([labels, estimates], float)
    metrics = compute_target_metrics(*arrays, ["a"] * 3, FACS_SCALE)
    assert (metrics.ccc, metrics.icc, metrics.f1) == pytest.approx(expected)
    assert metrics.ccc_interval is None

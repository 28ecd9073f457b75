"""Agreement between numeric labels and their estimates: CCC, ICC, F1 and the absolute error.

Each metric is a function of sums over samples, so batches and subjects can be added up.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct, field

from mien.datasets.targets import TargetScale
from mien.utils.typing import FloatArray

_BOOTSTRAP_COUNT = 1000
# A smaller variance, relative to the mean square, is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-12


class TargetMetrics(Struct, frozen=True):
    """The metrics of one numeric label. One that is undefined, as for constant labels, is None.

    Attributes:
        sample_count: The samples that have both a label and an estimate.
        missing_count: The labeled samples without an estimate, mostly for want of a face.
        ccc: Lin's concordance correlation coefficient.
        icc: ICC(3,1) of Shrout and Fleiss, with the labels and the model as the two raters.
        f1: A value above `threshold` is positive.
        mean_absolute_error: In the units of the labels.
        ccc_interval: The 95% interval from a bootstrap over subjects; None with one subject.
    """

    sample_count: int = field(name="n")
    missing_count: int = field(name="missing")
    scale: tuple[float, float]
    threshold: float
    ccc: float | None
    ccc_interval: tuple[float, float] | None
    icc: float | None
    icc_interval: tuple[float, float] | None
    f1: float | None
    f1_interval: tuple[float, float] | None
    mean_absolute_error: float | None


def compute_moments(labels: FloatArray, estimates: FloatArray) -> FloatArray:
    """Return each sample's six terms of the sums, on a new first axis. NaN gives zeros."""
    x, y = labels.astype(float), estimates.astype(float)
    return np.where(np.isnan(x + y), 0, np.stack([np.ones_like(x), x, y, x * x, y * y, x * y]))


def compute_correlations(moment_sums: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return CCC and ICC(3,1). Both are NaN where the labels do not vary."""
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y, xx, yy, xy = moment_sums[1:] / moment_sums[0]
        label_variance = np.where(xx - x * x > _MIN_RELATIVE_VARIANCE * xx, xx - x * x, np.nan)
        variances, covariance = label_variance + yy - y * y, xy - x * y
        # With two raters, (BMS - EMS) / (BMS + EMS) reduces to CCC without the term for the bias.
        return 2 * covariance / (variances + (x - y) ** 2), 2 * covariance / variances


def compute_target_metrics(
    labels: FloatArray, estimates: FloatArray, group_keys: Sequence[str], scale: TargetScale
) -> TargetMetrics:
    """`estimates` is NaN for a sample without one. `group_keys` are the samples' subjects."""
    is_scored = ~np.isnan(estimates)
    x, y = labels[is_scored], estimates[is_scored]
    is_positive, is_predicted = x > scale.threshold, y > scale.threshold
    # Centering keeps the squares precise, and changes no correlation.
    moments = compute_moments(x - scale.threshold, y - scale.threshold)
    terms = np.vstack([moments, is_positive & is_predicted, is_positive, is_predicted])
    groups, group_indices = np.unique(np.array(group_keys)[is_scored], return_inverse=True)
    group_sums = np.zeros((len(groups), len(terms)))
    np.add.at(group_sums, group_indices, terms.T)
    ccc, icc, f1 = (None if np.isnan(v) else float(v) for v in _compute_scores(group_sums.sum(0)))
    intervals: list[tuple[float, float] | None] = [None] * 3
    if len(groups) > 1:
        resampled_sums = [weights @ group_sums for weights in iter_bootstrap_weights(len(groups))]
        intervals = list(map(_compute_interval, _compute_scores(np.transpose(resampled_sums))))
    return TargetMetrics(
        sample_count=len(x),
        missing_count=len(labels) - len(x),
        scale=(scale.minimum, scale.maximum),
        threshold=scale.threshold,
        ccc=ccc,
        ccc_interval=intervals[0],
        icc=icc,
        icc_interval=intervals[1],
        f1=f1,
        f1_interval=intervals[2],
        mean_absolute_error=float(np.abs(x - y).mean()) if len(x) else None,
    )


def iter_bootstrap_weights(group_count: int) -> Iterator[np.ndarray]:
    """Yield, for each resample, how often it draws each group."""
    rng = np.random.default_rng(0)
    for _ in range(_BOOTSTRAP_COUNT):
        yield np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)


def _compute_scores(sums: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return CCC, ICC and F1. F1 is NaN without a positive label."""
    true_positive_count, positive_count, predicted_count = sums[-3:]
    positive_count = np.where(positive_count > 0, positive_count, np.nan)
    f1 = 2 * true_positive_count / (positive_count + predicted_count)
    return *compute_correlations(sums[:-3]), f1


def _compute_interval(scores: FloatArray) -> tuple[float, float] | None:
    if np.isnan(scores).all():
        return None
    low, high = np.nanpercentile(scores, [2.5, 97.5]).tolist()
    return low, high

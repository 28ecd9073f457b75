"""The scores of one run over several seeds, and paired comparisons between runs."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mien.datasets.splits import get_group_key
from mien.evaluation.formatting import format_interval
from mien.evaluation.metrics import EvaluationMetrics, compute_metrics
from mien.evaluation.predictions import SamplePrediction
from mien.utils.formatting import format_markdown_table, format_percent
from mien.utils.typing import FloatArray

_BOOTSTRAP_COUNT = 10_000


@dataclass(frozen=True, slots=True)
class SeedScore:
    """`subject_counts` has a row of (correct, total) for each test subject, in sorted order."""

    metrics: EvaluationMetrics
    subject_counts: FloatArray


def score_predictions(predictions: Sequence[SamplePrediction], classes: Sequence[str]) -> SeedScore:
    counts: dict[str, FloatArray] = {}
    for prediction in predictions:
        if prediction.class_index is not None and not prediction.extraction.is_blank:
            probabilities = prediction.probabilities
            is_correct = (
                probabilities is not None and probabilities.argmax() == prediction.class_index
            )
            key = get_group_key(prediction.sample)
            counts[key] = np.add(counts.get(key, 0.0), (is_correct, 1))
    subject_counts = np.array([counts[key] for key in sorted(counts)])
    return SeedScore(compute_metrics(predictions, classes), subject_counts)


def compute_paired_difference(
    scores: Sequence[SeedScore], reference_scores: Sequence[SeedScore]
) -> tuple[float, tuple[float, float]]:
    """Return the mean accuracy minus the reference's, and its 95% interval.

    The bootstrap resamples subjects and seeds, and takes the same ones from both runs.
    """
    counts, reference_counts = (
        np.array([score.subject_counts for score in run]) for run in (scores, reference_scores)
    )
    gains, totals = (counts - reference_counts)[..., 0], counts[..., 1]
    rng = np.random.default_rng(0)
    seed_weights, subject_weights = (
        rng.multinomial(size, np.full(size, 1 / size), _BOOTSTRAP_COUNT) for size in gains.shape
    )
    resampled_gains, resampled_totals = (
        (seed_weights @ values * subject_weights).sum(1) for values in (gains, totals)
    )
    low, high = np.percentile(resampled_gains / resampled_totals, [2.5, 97.5]).tolist()
    return float(gains.sum() / totals.sum()), (low, high)


def format_comparisons(
    dataset_name: str,
    scores_by_run: Mapping[str, Sequence[SeedScore]],
    pairs: Iterable[tuple[str, str]],
) -> list[str]:
    """Return a table of those (run, reference) `pairs` that were run, or no table."""
    rows = []
    for run, reference in pairs:
        if run in scores_by_run and reference in scores_by_run:
            scores = scores_by_run[run]
            difference, interval = compute_paired_difference(scores, scores_by_run[reference])
            cells = format_percent(difference), format_interval(interval), str(len(scores))
            rows.append([run, reference, *cells])
    title = f"Paired differences in accuracy on {dataset_name} (points)"
    header = ["Run", "Reference", "Difference", "95% interval", "Seeds"]
    return [format_markdown_table(title, header, rows)] if rows else []


def format_mean_and_std(fractions: Iterable[float | None]) -> str:
    """Format the mean over seeds, with the standard deviation if there are several."""
    values = [fraction for fraction in fractions if fraction is not None]
    deviation = f" ({format_percent(statistics.stdev(values))})" if len(values) > 1 else ""
    return format_percent(statistics.mean(values)) + deviation if values else ""


def format_mean_interval(repeats: Iterable[EvaluationMetrics]) -> str:
    """Format the mean over seeds of the accuracy's interval."""
    intervals = [metrics.accuracy_interval for metrics in repeats if metrics.accuracy_interval]
    return " to ".join(map(format_percent, np.mean(intervals, axis=0))) if intervals else ""

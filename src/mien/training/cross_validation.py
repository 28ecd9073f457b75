"""Subject-independent cross-validation of a training method."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mien.datasets.classes import validate_class_coverage
from mien.datasets.dataset import Dataset
from mien.datasets.splits import find_held_out_split, split_by_subject
from mien.detection.base import Detector
from mien.detection.yunet import load_detector
from mien.errors import UsageError
from mien.evaluation.metrics import EvaluationMetrics, compute_metrics
from mien.evaluation.predictions import Predictor, SamplePrediction, predict_dataset
from mien.training.predictors import compute_run_key, train_predictor
from mien.training.settings import Options
from mien.utils.cache import create_cache_directory
from mien.utils.progress import ProgressCallback, add_progress_prefix, ignore_progress

DEFAULT_FOLD_COUNT = 5


def cross_validate(
    data: Dataset,
    options: Options,
    folds: int | None = None,
    *,
    detector: Detector | None = None,
    progress: ProgressCallback = ignore_progress,
) -> EvaluationMetrics:
    """Return the metrics of all folds' pooled predictions.

    Each fold selects its epoch on its own training subjects. Without `folds`, the dataset's own
    split is used if it has one. An interrupted call resumes when it is repeated.
    """
    detector = detector or load_detector()
    validate_class_coverage(data)
    pairs = _create_folds(data, folds, options.seed)
    run_key = compute_run_key(data, options, detector)
    work_directory = create_cache_directory("folds") / f"{run_key}-{len(pairs)}"
    predictions, model = predict_folds(pairs, options, work_directory, detector, progress)
    metrics = compute_metrics(predictions, model.spec.classes, data.targets)
    shutil.rmtree(work_directory, ignore_errors=True)
    return metrics


def predict_folds(
    pairs: Sequence[tuple[Dataset, Dataset]],
    options: Options,
    work_directory: Path,
    detector: Detector,
    progress: ProgressCallback,
) -> tuple[list[SamplePrediction], Predictor]:
    """Train and test on each (training, test) pair. Return all predictions and the first model."""
    for number, (training, _) in enumerate(pairs, 1):
        validate_class_coverage(training, f"{training.sample_unit}s left to train fold {number} on")
    predictions, first_model = [], None
    for number, (training, test) in enumerate(pairs, 1):
        fold_progress = add_progress_prefix(progress, f"Fold {number} of {len(pairs)}")
        model = train_predictor(training, options, work_directory, detector, fold_progress)
        predictions += predict_dataset(model, test, detector, fold_progress, persistent=True)
        first_model = first_model or model
    assert first_model
    return predictions, first_model


def _create_folds(
    dataset: Dataset, fold_count: int | None, seed: int
) -> list[tuple[Dataset, Dataset]]:
    if fold_count is None and (split := find_held_out_split(dataset)):
        return [
            (dataset.filter_samples(lambda sample: sample.split != split), dataset.get_split(split))
        ]
    if fold_count is not None and fold_count < 2:
        raise UsageError(f"`folds` must be at least 2, got {fold_count}.")
    pooled = dataset.with_samples(replace(sample, split=None) for sample in dataset.samples)
    return split_by_subject(pooled, fold_count or DEFAULT_FOLD_COUNT, seed)

"""Evaluating a trained model on labeled data."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mien.datasets.dataset import Dataset, Sample
from mien.datasets.face_cache import compute_sample_fingerprint
from mien.datasets.splits import find_held_out_split
from mien.detection.base import Detector
from mien.detection.yunet import load_detector
from mien.errors import DatasetError
from mien.evaluation.estimates import check_scales
from mien.evaluation.metrics import EvaluationMetrics, compute_metrics
from mien.evaluation.predictions import SamplePrediction, match_model_classes, predict_dataset
from mien.inference.model import Model
from mien.inference.pretrained import DEFAULT_MODEL
from mien.inference.spec import ModelSpec
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import Device


def evaluate(
    data: Dataset,
    model: str | Path = DEFAULT_MODEL,
    *,
    split: Literal["train", "val", "test", "all"] | None = None,
    detector: Detector | None = None,
    device: Device = "cpu",
    progress: ProgressCallback = ignore_progress,
) -> EvaluationMetrics:
    """Evaluate `model` on a split of `data`: by default `test`, else `val`, else all samples.

    Samples of classes that the model lacks are excluded. If they are the majority, no metric would
    describe the dataset, and a `DatasetError` is raised.
    """
    split = split or find_held_out_split(data) or "all"
    test_data = data if split == "all" else data.get_split(split)
    if not test_data.samples:
        raise DatasetError(f"{data.name} has no {split} split.")
    predictor = Model(model, device)
    check_scales(predictor.spec, data.targets)
    _check_coverage(test_data, predictor)
    predictions = predict_dataset(predictor, test_data, detector or load_detector(), progress)
    if split != "all":
        predictions = _mark_overlap(
            predictions, data.filter_samples(lambda sample: sample.split != split)
        )
    return compute_metrics(predictions, predictor.spec.classes, data.targets)


def _check_coverage(dataset: Dataset, model: Model) -> None:
    """Raise `DatasetError` if no metric would describe the dataset, or one would mislead."""
    names = {target.name for target in model.spec.targets}.union(
        *(attribute.labels for attribute in model.attributes if attribute.name == "action_units")
    )
    has_targets = any(scale.name in names for scale in dataset.targets)
    class_data = dataset.drop_targets()
    if not (has_targets or class_data.samples):
        raise DatasetError(
            f"{dataset.name}: the model predicts none of "
            f"{', '.join(scale.name for scale in dataset.targets)}. Fine-tune it on them, or "
            "cross-validate with `folds`."
        )
    # A model that shares no class with the dataset is scored on the targets alone.
    if not has_targets or match_model_classes(dataset, model.spec):
        _check_class_coverage(class_data, model.spec)


def _check_class_coverage(dataset: Dataset, spec: ModelSpec) -> None:
    class_indices = match_model_classes(dataset, spec)
    labels = [sample.label for sample in dataset.samples if sample.label not in class_indices]
    if 2 * len(labels) > len(dataset.samples):
        raise DatasetError(
            f"{dataset.name}: {len(labels):,} of {len(dataset.samples):,} "
            f"{dataset.sample_unit}s are in "
            f"classes that the model lacks ({', '.join(sorted(set(labels)))}). Rename those to "
            f"the model's classes ({', '.join(spec.classes)}), remove them, or fine-tune and "
            "cross-validate with `folds`."
        )


def _mark_overlap(
    predictions: list[SamplePrediction], other_splits: Dataset
) -> list[SamplePrediction]:
    subjects, digests = other_splits.subjects, set(map(_hash_content, other_splits.samples))
    return [
        replace(
            prediction,
            has_leaked_subject=prediction.has_leaked_subject
            or prediction.sample.subject in subjects,
            is_duplicate=prediction.is_duplicate or _hash_content(prediction.sample) in digests,
        )
        for prediction in predictions
    ]


def _hash_content(sample: Sample) -> str:
    """Return a key that is equal for copies of a file. It is far cheaper than decoding them."""
    if isinstance(sample.source, Path):
        try:
            return hashlib.sha256(sample.source.read_bytes()).hexdigest()
        except OSError:
            return str(sample.source)
    return compute_sample_fingerprint(sample)

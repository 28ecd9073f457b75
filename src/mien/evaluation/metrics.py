"""Metrics from per-sample predictions. A sample without a detected face counts as an error.

The Structs are the schema of `--json`: a field's key is its `name`, or else the field's own name.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field, structs

from mien.core.labels import FIVE_VIEWS_DEG, find_nearest_view
from mien.datasets.dataset import get_sample_unit
from mien.datasets.splits import get_group_key
from mien.datasets.targets import TargetScale
from mien.datasets.views import infer_views
from mien.errors import DatasetError
from mien.evaluation.agreement import TargetMetrics, compute_target_metrics, iter_bootstrap_weights
from mien.evaluation.predictions import SamplePrediction
from mien.utils.typing import BoolArray, FloatArray, IntArray

NO_FACE = "no face"
_CALIBRATION_BIN_COUNT = 10


class ViewMetrics(Struct, frozen=True):
    """`pose_accuracy` is the fraction of samples whose predicted yaw is nearest to this view."""

    sample_count: int = field(name="n")
    accuracy: float
    mean_recall: float
    pose_accuracy: float | None


class Calibration(Struct, frozen=True):
    """Computed over detected faces. Each bin is (count, mean confidence, accuracy)."""

    expected_error: float
    brier: float
    bins: list[tuple[int, float, float]]


class Overlap(Struct, frozen=True):
    """Test data that also occurs in the model's training data or in the dataset's other splits.

    `leaked_count` counts the samples that are duplicates or show one of `subjects`.
    """

    subjects: list[str] = field(name="people")
    duplicate_count: int = field(name="pictures")
    accuracy_without_overlap: float | None = field(name="accuracy_without")
    is_checked: bool = field(name="checked")
    leaked_count: int = field(default=0, name="leaked")


class EvaluationMetrics(Struct, frozen=True):
    """The result of an evaluation. Fractions run from 0 to 1.

    If only numeric targets were scored, `classes` is empty and the accuracies are NaN.

    Attributes:
        accuracy_interval: The 95% interval from a bootstrap over subjects; None with one subject.
        mean_recall: The unweighted average recall (UAR), also called balanced accuracy.
        shared_class_accuracy: The accuracy with predictions restricted to the dataset's classes.
        all_class_accuracy: The accuracy with samples of classes that the model lacks counted as
            errors; None if there are none.
        confusion: Counts, with a row for each ground-truth class in `classes`, a column for each
            predicted class, and a last column for samples without a detected face.
        excluded_counts: Samples not evaluated, by reason: blank, or a class that the model lacks.
        read_errors: A message for each sample that could not be read. Each counts as an error.
        unit: `clip` or, for images, `picture`.
        targets: The metrics of each numeric target, over the samples in which a face was found.
    """

    sample_count: int = field(name="n")
    subject_count: int | None = field(name="people")
    accuracy: float
    accuracy_interval: tuple[float, float] | None
    mean_recall: float
    mean_recall_interval: tuple[float, float] | None
    shared_class_accuracy: float
    all_class_accuracy: float | None
    detection_rate: float = field(name="faces_found")
    pose_accuracy: float | None
    by_view: dict[str, ViewMetrics]
    recall: dict[str, float]
    classes: list[str]
    confusion: list[list[int]]
    calibration: Calibration | None
    overlap: Overlap
    excluded_counts: dict[str, int] = field(name="left_out")
    read_errors: list[str] = field(name="unreadable")
    unit: str
    targets: dict[str, TargetMetrics] = {}


def compute_metrics(
    predictions: Sequence[SamplePrediction],
    classes: Sequence[str],
    targets: Sequence[TargetScale] = (),
) -> EvaluationMetrics:
    """Compute the metrics of `predictions`. `classes` are the model's, `targets` the dataset's."""
    if not targets:
        return _compute_class_metrics(predictions, classes)
    metrics = _compute_shared_metrics(predictions)
    labeled_predictions = [prediction for prediction in predictions if prediction.sample.label]
    if not all(map(_get_exclusion_reason, labeled_predictions)):
        class_metrics = _compute_class_metrics(labeled_predictions, classes)
        accuracy = class_metrics.overlap.accuracy_without_overlap
        metrics = structs.replace(
            class_metrics,
            overlap=structs.replace(metrics.overlap, accuracy_without_overlap=accuracy),
            read_errors=metrics.read_errors,
        )
    by_target = {scale.name: _score_target(predictions, scale) for scale in targets}
    return structs.replace(metrics, targets=by_target)


def _score_target(predictions: Sequence[SamplePrediction], scale: TargetScale) -> TargetMetrics:
    labeled = [p for p in predictions if scale.name in (p.sample.targets or ())]
    labels = np.array([(p.sample.targets or {})[scale.name] for p in labeled], float)
    estimates = np.array([p.estimates.get(scale.name) for p in labeled], float)
    group_keys = [get_group_key(prediction.sample) for prediction in labeled]
    return compute_target_metrics(labels, estimates, group_keys, scale)


def _compute_shared_metrics(predictions: Sequence[SamplePrediction]) -> EvaluationMetrics:
    """Return the metrics that need no classes."""
    samples = [prediction.sample for prediction in predictions]
    return EvaluationMetrics(
        sample_count=len(predictions),
        subject_count=len({sample.subject for sample in samples} - {None}) or None,
        accuracy=math.nan,
        accuracy_interval=None,
        mean_recall=math.nan,
        mean_recall_interval=None,
        shared_class_accuracy=math.nan,
        all_class_accuracy=None,
        detection_rate=float(np.mean([p.probabilities is not None for p in predictions])),
        pose_accuracy=None,
        by_view={},
        recall={},
        classes=[],
        confusion=[],
        calibration=None,
        overlap=_compute_overlap(predictions),
        excluded_counts={},
        read_errors=[error for prediction in predictions if (error := prediction.extraction.error)],
        unit=get_sample_unit(samples),
    )


def _compute_class_metrics(
    all_predictions: Sequence[SamplePrediction], classes: Sequence[str]
) -> EvaluationMetrics:
    reasons = [_get_exclusion_reason(prediction) for prediction in all_predictions]
    predictions = [
        prediction
        for prediction, reason in zip(all_predictions, reasons, strict=True)
        if not reason
    ]
    if not predictions:
        raise DatasetError("There is no sample to evaluate.")
    ground_truth = np.array([prediction.class_index for prediction in predictions])
    has_face = np.array([prediction.probabilities is not None for prediction in predictions])
    probabilities = np.zeros((len(predictions), len(classes)))
    for index, prediction in enumerate(predictions):
        if prediction.probabilities is not None:
            probabilities[index] = prediction.probabilities
    predicted = np.where(has_face, probabilities.argmax(1), len(classes))
    is_correct = predicted == ground_truth
    present_classes = np.unique(ground_truth)
    restricted = present_classes[probabilities[:, present_classes].argmax(1)]
    confusion = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(confusion, (ground_truth, predicted), 1)
    samples = [prediction.sample for prediction in predictions]
    accuracy_interval, mean_recall_interval = _bootstrap_intervals(
        ground_truth, is_correct, list(map(get_group_key, samples))
    )
    by_view, pose_accuracy = _compute_view_metrics(predictions, ground_truth, is_correct)
    unknown_class_count = sum(prediction.class_index is None for prediction in all_predictions)
    all_class_accuracy = float(is_correct.sum() / (len(predictions) + unknown_class_count))
    return structs.replace(
        _compute_shared_metrics(predictions),
        accuracy=float(is_correct.mean()),
        accuracy_interval=accuracy_interval,
        mean_recall=_compute_mean_recall(ground_truth, is_correct),
        mean_recall_interval=mean_recall_interval,
        shared_class_accuracy=float(np.mean(has_face & (restricted == ground_truth))),
        all_class_accuracy=all_class_accuracy if unknown_class_count else None,
        pose_accuracy=pose_accuracy,
        by_view=by_view,
        recall={
            classes[index]: float(is_correct[ground_truth == index].mean())
            for index in present_classes
        },
        classes=list(classes),
        confusion=confusion.tolist(),
        calibration=_compute_calibration(probabilities[has_face], ground_truth[has_face]),
        overlap=_compute_overlap(predictions, is_correct),
        excluded_counts=dict(Counter(filter(None, reasons))),
    )


def _get_exclusion_reason(prediction: SamplePrediction) -> str | None:
    if prediction.class_index is None:
        return f"the model has no class {prediction.sample.label!r}"
    return "blank" if prediction.extraction.is_blank else None


def _compute_mean_recall(ground_truth: IntArray, is_correct: BoolArray) -> float:
    recalls = [is_correct[ground_truth == index].mean() for index in np.unique(ground_truth)]
    return float(np.mean(recalls))


def _bootstrap_intervals(
    ground_truth: IntArray, is_correct: BoolArray, group_keys: list[str]
) -> list[tuple[float, float] | None]:
    """Return the 95% intervals of accuracy and mean recall.

    One subject's samples are correlated, so subjects are resampled rather than samples.
    """
    group_indices = np.unique(group_keys, return_inverse=True)[1]
    group_count = int(group_indices.max()) + 1
    if group_count < 2:
        return [None, None]
    sample_counts, correct_counts = np.zeros((2, group_count, ground_truth.max() + 1))
    np.add.at(sample_counts, (group_indices, ground_truth), 1)
    np.add.at(correct_counts, (group_indices, ground_truth), is_correct)
    statistics = []
    for weights in iter_bootstrap_weights(group_count):
        correct, total = weights @ correct_counts, weights @ sample_counts
        mean_recall = np.mean(correct[total > 0] / total[total > 0])
        statistics.append((correct.sum() / total.sum(), mean_recall))
    return [(low, high) for low, high in np.percentile(statistics, [2.5, 97.5], axis=0).T.tolist()]


def _compute_view_metrics(
    predictions: Sequence[SamplePrediction], ground_truth: IntArray, is_correct: BoolArray
) -> tuple[dict[str, ViewMetrics], float | None]:
    """Return the metrics of each labeled view, and the pose accuracy over all views."""
    samples = [prediction.sample for prediction in predictions]
    yaws_deg = [prediction.yaw_deg for prediction in predictions]
    labeled_samples = [sample for sample in samples if sample.view_deg is not None]
    views_deg = infer_views(labeled_samples)
    # With one view in the data, every yaw would be nearest to it.
    candidates_deg = views_deg if len(views_deg) > 1 else sorted({*views_deg, *FIVE_VIEWS_DEG})
    true_views_deg = np.array([_quantize_yaw(sample.view_deg, views_deg) for sample in samples])
    is_pose_correct = true_views_deg == [_quantize_yaw(yaw, candidates_deg) for yaw in yaws_deg]
    has_yaw = bool(labeled_samples) and any(yaw_deg is not None for yaw_deg in yaws_deg)
    by_view = {
        f"{view_deg:zg}": ViewMetrics(
            int(mask.sum()),
            float(is_correct[mask].mean()),
            _compute_mean_recall(ground_truth[mask], is_correct[mask]),
            float(is_pose_correct[mask].mean()) if has_yaw else None,
        )
        for view_deg in views_deg
        if (mask := true_views_deg == view_deg).any()
    }
    return by_view, float(is_pose_correct.sum() / len(labeled_samples)) if has_yaw else None


def _quantize_yaw(yaw_deg: float | None, views_deg: Sequence[float]) -> float:
    return np.nan if yaw_deg is None else find_nearest_view(yaw_deg, views_deg)


def _compute_calibration(probabilities: FloatArray, ground_truth: IntArray) -> Calibration | None:
    if not len(ground_truth):
        return None
    confidences, is_correct = probabilities.max(1), probabilities.argmax(1) == ground_truth
    bin_indices = (confidences * _CALIBRATION_BIN_COUNT).astype(int)
    bin_indices = bin_indices.clip(max=_CALIBRATION_BIN_COUNT - 1)
    bins = [
        (int(mask.sum()), float(confidences[mask].mean()), float(is_correct[mask].mean()))
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]
    total_error = sum(count * abs(confidence - accuracy) for count, confidence, accuracy in bins)
    one_hot = np.eye(probabilities.shape[1])[ground_truth]
    brier = float(np.square(probabilities - one_hot).sum(1).mean())
    return Calibration(total_error / len(ground_truth), brier, bins)


def _compute_overlap(
    predictions: Sequence[SamplePrediction], is_correct: BoolArray | None = None
) -> Overlap:
    is_independent = np.array([not (p.is_duplicate or p.has_leaked_subject) for p in predictions])
    return Overlap(
        sorted({str(p.sample.subject) for p in predictions if p.has_leaked_subject}),
        sum(prediction.is_duplicate for prediction in predictions),
        float(is_correct[is_independent].mean())
        if is_correct is not None and is_independent.any()
        else None,
        all(prediction.is_leakage_checked for prediction in predictions),
        int((~is_independent).sum()),
    )

"""Relating a dataset's classes to those of the model that is fine-tuned on it."""

from collections.abc import Mapping
from copy import copy, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from mien.core.labels import match_classes
from mien.datasets.dataset import Dataset
from mien.detection.base import Detector
from mien.evaluation.predictions import predict_samples
from mien.inference.model import Model
from mien.utils.typing import FloatArray

_MAX_SAMPLES_PER_CLASS = 100


def estimate_class_mapping(
    model: Model, dataset: Dataset, detector: Detector
) -> dict[str, FloatArray]:
    """Return the model's mean probabilities for each class whose name it lacks."""
    class_indices, mapping = match_classes(dataset.classes, model.spec.classes), {}
    for name in dataset.classes:
        if name in class_indices:
            continue
        samples = [sample for sample in dataset.samples if sample.label == name]
        stride = 1 + len(samples) // _MAX_SAMPLES_PER_CLASS
        results = predict_samples(model, samples[::stride], detector, persistent=True)
        if rows := [outputs.probabilities[0] for _, outputs in results if outputs is not None]:
            mapping[name] = np.mean(rows, axis=0)
    return mapping


def assign_classes(
    classes: tuple[str, ...],
    model_classes: tuple[str, ...],
    class_mapping: Mapping[str, FloatArray],
) -> dict[str, int]:
    """Return an index in `model_classes` for as many of `classes` as possible.

    Names are matched first. The classes of `class_mapping` then get one unused model class each,
    so that the sum of their mean probabilities is largest.
    """
    class_indices = match_classes(classes, model_classes)
    unused = sorted(set(range(len(model_classes))) - set(class_indices.values()))
    if class_mapping and unused:
        names, probabilities = list(class_mapping), np.array(list(class_mapping.values()))
        rows, columns = linear_sum_assignment(probabilities[:, unused], maximize=True)
        class_indices |= {names[i]: unused[j] for i, j in zip(rows, columns, strict=True)}
    return class_indices


def measure_initial_accuracy(
    model: Model, dataset: Dataset, class_mapping: Mapping[str, FloatArray], detector: Detector
) -> float | None:
    """Return the accuracy of `model` among the classes of `dataset`, whatever their names.

    The result is None if the model has no distinct class for each of them. Like the epochs that it
    is compared with, it is measured without flip averaging.
    """
    class_indices = assign_classes(dataset.classes, model.spec.classes, class_mapping)
    candidates = list(set(class_indices.values()))
    if not dataset.samples or len(candidates) < len(dataset.classes):
        return None
    model = copy(model)
    model.spec = replace(model.spec, flip_tta=False)
    results = predict_samples(model, dataset.samples, detector, persistent=True)
    correct_count = sum(
        candidates[outputs.probabilities[0, candidates].argmax()] == class_indices[sample.label]
        for sample, (_, outputs) in zip(dataset.samples, results, strict=True)
        if outputs is not None
    )
    return correct_count / len(dataset.samples)

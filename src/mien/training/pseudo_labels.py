"""Pseudo-labels from the default model, for the targets that a dataset lacks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mien.datasets.dataset import Dataset, Sample
from mien.detection.alignment import to_image_coordinates
from mien.detection.base import Detector
from mien.evaluation.predictions import predict_samples
from mien.inference.model import Model
from mien.training.image_dataset import compute_view_weights
from mien.utils.progress import ProgressCallback

_MIN_VIEW_FRACTION = 0.05


def add_pseudo_labels(
    dataset: Dataset, has_auxiliary_heads: bool, detector: Detector, progress: ProgressCallback
) -> Dataset:
    """Fill in missing views and, with `has_auxiliary_heads`, landmarks and intensities."""
    samples = [s for s in dataset.samples if has_auxiliary_heads or s.view_deg is None]
    if not samples:
        return dataset
    model = Model()
    replacements: dict[Sample, Sample] = {}
    results = predict_samples(model, samples, detector, progress, persistent=True)
    for sample, (extraction, outputs) in zip(samples, results, strict=True):
        if outputs is None or extraction.face is None:
            continue
        labeled = sample
        if sample.view_deg is None and outputs.yaw_deg is not None:
            labeled = replace(labeled, view_deg=float(outputs.yaw_deg[0]))
        if sample.intensity is None and outputs.intensity is not None:
            labeled = replace(labeled, intensity=float(outputs.intensity[0]))
        if sample.landmarks is None and outputs.parts is not None:
            landmarks = to_image_coordinates(outputs.parts[0], extraction.face, model.spec.crop)
            labeled = replace(labeled, landmarks=landmarks)
        replacements[sample] = labeled
    return dataset.with_samples(replacements.get(sample, sample) for sample in dataset.samples)


def drop_incomplete_views(dataset: Dataset, views_deg: Sequence[float]) -> Dataset:
    """Remove the view labels unless they cover all of `views_deg`.

    A pose head that is fine-tuned on frontal faces alone forgets the other views.
    """
    yaws_deg = np.array([sample.view_deg for sample in dataset.samples], float)
    view_fractions = compute_view_weights(np.append(yaws_deg, -yaws_deg), views_deg).mean(0)
    if view_fractions.min() >= _MIN_VIEW_FRACTION:
        return dataset
    return dataset.with_samples(replace(sample, view_deg=None) for sample in dataset.samples)

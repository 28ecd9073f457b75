"""Running a predictor over a labeled dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, cast

import numpy as np

from mien.core.batch import Predictions
from mien.core.labels import match_classes
from mien.datasets.clips import ClipTrack
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.face_cache import CropCache, FaceExtraction
from mien.datasets.track_cache import TrackCache
from mien.detection.base import Detector
from mien.errors import DatasetError
from mien.evaluation.estimates import estimate_target
from mien.evaluation.leakage import TrainingFingerprints
from mien.inference.model import Model
from mien.inference.spec import ModelSpec
from mien.utils.concurrency import get_cpu_count, map_in_order
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import FloatArray, ImageArray

_BATCH_SIZE = 32


class ImagePredictor(Protocol):
    spec: ModelSpec
    metadata: dict[str, str]

    def predict(self, crops: ImageArray) -> Predictions: ...


class ClipPredictor(Protocol):
    spec: ModelSpec
    metadata: dict[str, str]

    def predict_clip(self, crops: ImageArray, times_s: FloatArray) -> Predictions: ...


Predictor = ImagePredictor | ClipPredictor
"""A `Model`, or a baseline with its interface. `spec.temporal` marks a `ClipPredictor`."""


@dataclass(frozen=True, slots=True)
class SamplePrediction:
    """A model's prediction for one sample.

    Attributes:
        class_index: The index of the label among the model's classes; None if it has no such class.
        probabilities: None if no face was detected.
        is_duplicate: The same image is in the training data.
        has_leaked_subject: The same subject is in the training data.
        is_leakage_checked: False if the model's training data is unknown.
        estimates: For the dataset's numeric targets that the model predicts, on their scales.
    """

    sample: Sample
    extraction: FaceExtraction
    class_index: int | None
    probabilities: FloatArray | None
    yaw_deg: float | None
    is_duplicate: bool = False
    has_leaked_subject: bool = False
    is_leakage_checked: bool = True
    estimates: dict[str, float] = field(default_factory=dict)


def predict_dataset(
    model: Predictor,
    dataset: Dataset,
    detector: Detector,
    progress: ProgressCallback = ignore_progress,
    *,
    persistent: bool = False,
) -> list[SamplePrediction]:
    """Return a prediction for each sample, from the largest face in it."""
    class_indices = match_model_classes(dataset, model.spec)
    fingerprints = TrainingFingerprints.load(
        model.path if isinstance(model, Model) else None, model.metadata
    )
    results = predict_samples(model, dataset.samples, detector, progress, persistent=persistent)
    return [
        SamplePrediction(
            sample,
            extraction,
            class_indices.get(sample.label),
            None if outputs is None else outputs.probabilities[0],
            None if outputs is None or outputs.yaw_deg is None else float(outputs.yaw_deg[0]),
            fingerprints is not None and fingerprints.has_image(extraction.digest),
            fingerprints is not None and fingerprints.has_subject(dataset, sample),
            fingerprints is not None,
            {
                scale.name: value
                for scale in dataset.targets
                if outputs and (value := estimate_target(model.spec, outputs, scale)) is not None
            },
        )
        for sample, (extraction, outputs) in zip(dataset.samples, results, strict=True)
    ]


def match_model_classes(dataset: Dataset, spec: ModelSpec) -> dict[str, int]:
    """Return the index in `spec.classes` of each dataset class that has one.

    At least one must, unless the dataset has numeric targets to score instead.
    """
    class_indices = match_classes(dataset.classes, spec.classes)
    if not class_indices and not dataset.targets:
        raise DatasetError(
            f"The classes of {dataset.name} ({', '.join(dataset.classes)}) have no name in common "
            f"with the model's ({', '.join(spec.classes)})."
        )
    return class_indices


def predict_samples(
    model: Predictor,
    samples: Sequence[Sample],
    detector: Detector,
    progress: ProgressCallback = ignore_progress,
    *,
    persistent: bool = False,
) -> list[tuple[FaceExtraction, Predictions | None]]:
    """Return each sample's face and its row of predictions. `persistent` keeps crops cached."""
    if temporal := model.spec.temporal:
        tracks = TrackCache(
            samples, model.spec.crop, temporal.rate_hz, detector, progress, persistent
        )
        return _predict_clips(cast(ClipPredictor, model), tracks, progress)
    crops = CropCache(samples, model.spec.crop, detector, progress, persistent)
    return _predict_images(cast(ImagePredictor, model), crops, progress)


def _predict_images(
    model: ImagePredictor, crops: CropCache, progress: ProgressCallback
) -> list[tuple[FaceExtraction, Predictions | None]]:
    indices = np.flatnonzero(crops.has_face).tolist()
    batches = [
        indices[start : start + _BATCH_SIZE] for start in range(0, len(indices), _BATCH_SIZE)
    ]
    predictions: list[Predictions | None] = [None] * len(crops.extractions)
    results = map_in_order(model.predict, map(crops.read_crops, batches), get_cpu_count())
    for batch_number, (batch, outputs) in enumerate(zip(batches, results, strict=True), 1):
        for row, sample_index in enumerate(batch):
            predictions[sample_index] = outputs[row : row + 1]
        progress("Predicting faces", batch_number, len(batches))
    return list(zip(crops.extractions, predictions, strict=True))


def _predict_clips(
    model: ClipPredictor, tracks: TrackCache, progress: ProgressCallback
) -> list[tuple[FaceExtraction, Predictions | None]]:
    def predict_track(track: ClipTrack | None) -> Predictions | None:
        return model.predict_clip(track.crops, track.times_s) if track else None

    inputs = (
        tracks.read_track(i) if has_face else None for i, has_face in enumerate(tracks.has_face)
    )
    predictions = []
    for outputs in map_in_order(predict_track, inputs, get_cpu_count()):
        predictions.append(outputs)
        progress("Predicting clips", len(predictions), len(tracks.extractions))
    return list(zip(tracks.extractions, predictions, strict=True))

"""Labeled images as batches of crops and targets."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mien.datasets.dataset import Sample
from mien.datasets.face_cache import CropCache
from mien.detection.base import Detection, Detector
from mien.errors import DatasetError
from mien.inference.spec import ModelSpec
from mien.models.heads import HEADS, Head
from mien.models.losses import Targets
from mien.results import PARTS
from mien.training.augmentation import augment_crops, compute_padding
from mien.training.batches import BatchDataset, BatchRequest
from mien.training.face_mixing import mix_face_halves, sample_pairs
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import BoolArray, FloatArray

_NOSE_INDEX = PARTS.index("nose_tip")


class ImageDataset(BatchDataset[Targets]):
    """The samples with a detected face. Crops stay on disk.

    With `mix_faces`, strong augmentation also combines face halves. That invalidates the
    landmarks, so it suits only a network whose landmark head is frozen. `label_smoothing` is the
    fraction of each label that is spread over the competing classes.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        detector: Detector,
        progress: ProgressCallback = ignore_progress,
        mix_faces: bool = False,
        label_smoothing: float = 0.0,
    ) -> None:
        self._size, self._views_deg, self._mix_faces = spec.crop.size, spec.views_deg, mix_faces
        padded_crop = spec.crop.with_margin(compute_padding(self._size))
        self._crops = CropCache(samples, padded_crop, detector, progress)
        self._source_indices = np.flatnonzero(self._crops.has_face)
        extractions = [self._crops.extractions[index] for index in self._source_indices.tolist()]
        self.samples = [samples[index] for index in self._source_indices.tolist()]
        self.digests = [extraction.digest for extraction in extractions]
        self.read_errors = [entry.error for entry in self._crops.extractions if entry.error]
        shape = (len(self), len(spec.classes))
        self._soft_labels = np.zeros(shape, np.float32)
        self._class_mask = np.zeros(shape, bool)
        for index, sample in enumerate(self.samples):
            soft_labels = sample.soft_labels or {sample.label: float(sample.is_face)}
            self._soft_labels[index] = [soft_labels.get(name, 0) for name in spec.classes]
            competing_classes = sample.candidate_classes or spec.classes
            self._class_mask[index] = [name in competing_classes for name in spec.classes]
        uniform = self._class_mask / self._class_mask.sum(1, keepdims=True)
        uniform *= self._soft_labels.sum(1, keepdims=True)
        self._soft_labels += label_smoothing * (uniform - self._soft_labels)
        self._labels = self._soft_labels.argmax(1)
        self._yaws_deg = np.array([sample.view_deg for sample in self.samples], np.float64)
        faces = [extraction.face for extraction in extractions if extraction.face]
        self._auxiliary_targets = {
            name: targets
            for name, head in HEADS.items()
            if (targets := _collect_targets(head, self.samples, faces, spec)) is not None
        }
        # A flipped face needs the opposite view.
        self.allows_flip = sorted(-view for view in spec.views_deg) == list(spec.views_deg)

    def __len__(self) -> int:
        return len(self._source_indices)

    def set_targets(self, head_name: str, values: FloatArray) -> None:
        """Set a head's target for each of `samples`; NaN where it is unknown."""
        self._auxiliary_targets[head_name] = values.astype(np.float32)

    def compute_fingerprint(self) -> str:
        targets = (
            self._soft_labels,
            self._class_mask,
            self._yaws_deg,
            *self._auxiliary_targets.values(),
        )
        content = "".join(self.digests).encode() + b"".join(array.tobytes() for array in targets)
        return hashlib.sha256(content).hexdigest()

    def load_batch(self, request: BatchRequest) -> Sequence[Tensor]:
        """Return the padded crops and, for face mixing, those that supply the lower halves."""
        batches = [request.indices]
        if self._mix_faces and request.augmentation == "strong":
            parts = self._auxiliary_targets.get("parts")
            # The nose's x coordinate indicates the yaw even where the views were dropped.
            yaws = np.zeros(len(self)) if parts is None else parts[:, _NOSE_INDEX, 0]
            batches.append(sample_pairs(request.indices, self._labels, yaws, request.rng))
        return [
            torch.tensor(self._crops.read_crops(self._source_indices[indices])[:, None])
            for indices in batches
        ]

    def augment_batch(
        self, request: BatchRequest, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, Targets]:
        indices, rng = request.indices, request.rng
        crops = mix_face_halves(tensors[0], tensors[1], rng) if len(tensors) > 1 else tensors[0]
        augmented = augment_crops(
            crops, self._size, request.augmentation, indices, rng, self.allows_flip
        )
        yaws_deg = self._yaws_deg[indices] * np.where(augmented.is_flipped, -1, 1)

        def to_tensor(array: FloatArray | BoolArray) -> Tensor:
            return torch.from_numpy(array).to(crops.device)

        targets = Targets(
            to_tensor(self._soft_labels[indices]),
            to_tensor(compute_view_weights(yaws_deg, self._views_deg)),
            to_tensor(self._class_mask[indices]),
            {
                name: to_tensor(augmented.transform_targets(HEADS[name], values[indices]))
                for name, values in self._auxiliary_targets.items()
            },
        )
        return augmented.crops[:, 0], targets


def compute_view_weights(yaws_deg: FloatArray, views_deg: Sequence[float]) -> FloatArray:
    """Return (n, views) weights that interpolate each yaw between its two nearest views.

    An unknown yaw (NaN) gets zero weights.
    """
    if not views_deg:
        return np.ones((len(yaws_deg), 1), np.float32)
    weights = [np.interp(yaws_deg, views_deg, one_hot) for one_hot in np.eye(len(views_deg))]
    return np.nan_to_num(np.stack(weights, axis=1)).astype(np.float32)


def _collect_targets(
    head: Head, samples: Sequence[Sample], faces: Sequence[Detection], spec: ModelSpec
) -> FloatArray | None:
    """Return a row for each sample, NaN where it has no target; or None if no sample has one."""
    targets, shape = None, head.attribute.get_shape(len(spec.classes))
    for index, (sample, face) in enumerate(zip(samples, faces, strict=True)):
        if (value := head.get_target(sample, face, spec.crop)) is None:
            continue
        if targets is None:
            shape = list(np.shape(value)) if shape is None else shape
            targets = np.full([len(samples), *shape], np.nan, np.float32)
        if list(np.shape(value)) != shape:
            raise DatasetError(
                f"{sample.name}: its {head.name} has shape {list(np.shape(value))}, not {shape}."
            )
        targets[index] = value
    return targets

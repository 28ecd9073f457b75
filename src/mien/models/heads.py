"""How each auxiliary output is trained and exported.

An output's shape and its behavior under a flip come from its entry in `mien.core.attributes`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from mien.core.attributes import ATTRIBUTES, Attribute
from mien.core.geometry import CropSpec
from mien.datasets.dataset import Sample
from mien.detection.alignment import to_crop_coordinates
from mien.detection.base import Detection
from mien.errors import UsageError
from mien.utils.typing import FloatArray

_FLIPPED_PART_INDICES = (3, 2, 1, 0, 7, 6, 5, 4, 8, 10, 9, 11, 12)


def compute_absolute_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).abs()


compute_squared_error = partial(functional.mse_loss, reduction="none")
compute_binary_cross_entropy = partial(
    functional.binary_cross_entropy_with_logits, reduction="none"
)


@dataclass(frozen=True, slots=True)
class Head:
    """The target, loss and activation of the output `ModelOutput.auxiliary[name]`.

    Attributes:
        name: A registered attribute, and the name of the ONNX output.
        compute_error: Returns the loss of each element, from the raw outputs and the targets.
        activation: Maps the raw outputs to the exported ones. None exports them unchanged.
        read_target: Returns a sample's target for its unaugmented crop, or None if it is unknown.
            By default the target is `sample.targets[name]`.
        flipped_indices: For each point or label, the index of its counterpart in a flipped crop.
    """

    name: str
    compute_error: Callable[[Tensor, Tensor], Tensor] = compute_absolute_error
    loss_weight: float = 1.0
    activation: Callable[[Tensor], Tensor] | None = None
    read_target: Callable[[Sample, Detection, CropSpec], ArrayLike | None] | None = None
    flipped_indices: tuple[int, ...] = ()

    @property
    def attribute(self) -> Attribute:
        return ATTRIBUTES[self.name]

    def get_target(self, sample: Sample, face: Detection, crop: CropSpec) -> ArrayLike | None:
        if self.read_target:
            return self.read_target(sample, face, crop)
        return sample.targets.get(self.name) if sample.targets else None

    def flip_targets(self, targets: FloatArray) -> FloatArray:
        """Return a batch of `targets` as they are for horizontally flipped crops."""
        if self.flipped_indices:
            targets = targets[:, self.flipped_indices]
        if self.attribute.kind == "points":
            return np.asarray(targets * (-1, 1))
        if self.attribute.flip == "reverse":
            return targets[:, ::-1]
        return -targets if self.attribute.flip == "negate" else targets

    def compute_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the weighted mean error. Targets that are NaN contribute no gradient."""
        errors = self.compute_error(outputs.float(), targets.nan_to_num())
        return self.loss_weight * (errors * targets.isfinite()).mean()


HEADS: dict[str, Head] = {}


def register_head(head: Head) -> None:
    """Train and export `head` in every network whose `forward` returns an output of its name."""
    if head.name in HEADS:
        raise UsageError(f"A head named {head.name!r} is already registered.")
    if head.name not in ATTRIBUTES:
        raise UsageError(f"Call register_attribute for {head.name!r} before registering its head.")
    if head.attribute.kind == "points" and len(head.flipped_indices) != head.attribute.size:
        raise UsageError(
            f"The head {head.name!r} needs flipped_indices for its {head.attribute.size} points."
        )
    HEADS[head.name] = head


def activate_output(name: str, outputs: Tensor) -> Tensor:
    """Return the exported form of an auxiliary output. One without a head is unchanged."""
    head = HEADS.get(name)
    return head.activation(outputs) if head and head.activation else outputs


def _read_parts(sample: Sample, face: Detection, crop: CropSpec) -> ArrayLike | None:
    return None if sample.landmarks is None else to_crop_coordinates(sample.landmarks, face, crop)


register_head(Head("targets", compute_squared_error))
register_head(
    Head("parts", loss_weight=10.0, read_target=_read_parts, flipped_indices=_FLIPPED_PART_INDICES)
)
register_head(
    Head(
        "face",
        compute_binary_cross_entropy,
        activation=torch.sigmoid,
        read_target=lambda sample, _face, _crop: sample.is_face,
    )
)
register_head(
    Head(
        "intensity",
        compute_binary_cross_entropy,
        activation=torch.sigmoid,
        read_target=lambda sample, _face, _crop: sample.intensity,
    )
)

"""The loss of all image networks. Equations are those of the MPCNN paper, cited in `fusion`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mien.models.fusion import ModelOutput
from mien.models.heads import HEADS
from mien.models.hyperparameters import LossType

POSE_LOSS_WEIGHT = 0.5
STREAM_LOSS_WEIGHT = 0.3
_MASKED_LOGIT = -1e4


@dataclass(frozen=True, slots=True)
class Targets:
    """The training targets of a batch.

    Attributes:
        expression: (batch, classes) probabilities, or all 0 for a negative example.
        pose: (batch, views) probabilities, or all 0 if the view is unknown.
        class_mask: (batch, classes), false for the classes that the loss ignores.
        auxiliary: By the name of their head, with NaN where they are unknown.
    """

    expression: Tensor
    pose: Tensor
    class_mask: Tensor
    auxiliary: Mapping[str, Tensor] = field(default_factory=dict)


def compute_joint_loss(output: ModelOutput, targets: Targets, loss_type: LossType) -> Tensor:
    """Return Eq. 3 for the fused output and (down-weighted) each stream, plus the heads' losses."""
    # Eq. 3's λ_p. Detached, or the pose head could lower the loss by predicting the wrong view.
    pose_weights = output.pose.float().softmax(1).detach()
    # For an unknown view the target is the head's prediction, which gives zero gradient.
    pose = torch.where(targets.pose.any(1, keepdim=True), targets.pose, pose_weights)
    branches = output.branches.float().masked_fill(~targets.class_mask[:, None], _MASKED_LOGIT)
    expression = targets.expression[:, None]
    branch_losses = pose * _compute_class_loss(branches, expression, loss_type)  # Eq. 1
    pose_loss = _compute_class_loss(output.pose.float(), pose, loss_type).mean()  # Eq. 2
    loss = (pose_weights * branch_losses).sum(1).mean() + POSE_LOSS_WEIGHT * pose_loss
    for stream_output in output.streams:
        loss = loss + STREAM_LOSS_WEIGHT * compute_joint_loss(stream_output, targets, loss_type)
    for name, values in output.auxiliary.items():
        if name in targets.auxiliary:
            loss = loss + HEADS[name].compute_loss(values, targets.auxiliary[name])
    return loss


def _compute_class_loss(logits: Tensor, targets: Tensor, loss_type: LossType) -> Tensor:
    if loss_type == "squared":
        return (logits.softmax(-1) - targets).square().sum(-1)
    return -(targets * logits.log_softmax(-1)).sum(-1)

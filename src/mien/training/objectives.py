"""The loss that training minimizes, and the metric by which it selects an epoch."""

from collections.abc import Callable
from operator import truediv
from typing import Any, NamedTuple

from torch import Tensor

from mien.models.dap import compute_squared_error
from mien.models.fusion import ModelOutput
from mien.models.hyperparameters import LossType
from mien.models.losses import Targets, compute_joint_loss
from mien.training.history import ACCURACY, Metric


class Objective(NamedTuple):
    """The first two functions take a batch's network outputs and its targets.

    `compute_metric` takes the sum of `compute_statistic` over all batches, and the sample count.
    An epoch's training loss is the mean over its steps or, with `loss_sample_count`, is measured
    after it on that many fixed samples, which makes it comparable with the initial loss.
    """

    compute_loss: Callable[[Any, Any, LossType], Tensor]
    compute_statistic: Callable[[Any, Any], Any]
    compute_metric: Callable[[Any, int], float] = truediv
    metric: Metric = ACCURACY
    loss_sample_count: int | None = None


def _count_correct_images(outputs: ModelOutput, targets: Targets) -> float:
    predicted = (outputs.compute_probabilities() * targets.class_mask).argmax(1)
    return int((predicted == targets.expression.argmax(1)).sum())


def _compute_segment_loss(outputs: Tensor, targets: Tensor, _loss: LossType) -> Tensor:
    return compute_squared_error(outputs, targets)


def _count_correct_runs(outputs: Tensor, targets: Tensor) -> float:
    """A run counts as the fraction of its segments whose top score is at their top target."""
    return float((outputs.argmax(2) == targets.argmax(2)).float().mean(1).sum())


IMAGE_CLASSIFICATION = Objective(compute_joint_loss, _count_correct_images)
SEGMENT_REGRESSION = Objective(_compute_segment_loss, _count_correct_runs, loss_sample_count=96)

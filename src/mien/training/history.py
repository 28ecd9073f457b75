"""The record of a training run. This module does not import PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mien.inference.spec import ModelSpec

HISTORY_KEY = "mien.history"
"""In a temporal model's metadata: a JSON list of [loss, accuracy, validation loss]."""


class Metric(NamedTuple):
    """The validation metric by which an epoch is selected, and the format of its values."""

    name: str
    format_spec: str


ACCURACY = Metric("accuracy", ".1%")
CONCORDANCE = Metric("mean CCC", ".3f")


@dataclass(frozen=True, slots=True)
class EpochMetrics:
    """The training loss, and the accuracy and loss on the validation set if there is one.

    For numeric targets, `accuracy` holds their mean CCC.
    """

    loss: float
    accuracy: float | None
    validation_loss: float | None = None

    def to_row(self) -> tuple[float, float | None, float | None]:
        return self.loss, self.accuracy, self.validation_loss


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """The result of `train`. Counts are of samples.

    Attributes:
        best_epoch: The epoch whose weights were saved, counted from 1.
        read_errors: A message for each sample that could not be read.
        overlapping_subjects: The subjects in both the training and the validation set.
        initial_accuracy: Validation accuracy before training, of a fine-tuned or temporal model.
        metric: What the accuracies here and in `history` measure.
        target_result: If classes were trained and then numeric targets, the result of the latter.
        notes: The targets that were not trained, or that the model no longer has.
    """

    spec: ModelSpec
    history: list[EpochMetrics]
    best_epoch: int
    training_count: int
    validation_count: int
    no_face_count: int
    read_errors: list[str]
    overlapping_subjects: list[str]
    initial_accuracy: float | None = None
    metric: Metric = ACCURACY
    target_result: TrainingResult | None = None
    notes: tuple[str, ...] = ()

    @property
    def stages(self) -> list[TrainingResult]:
        """This result, and `target_result` if there is one."""
        return [self, *filter(None, [self.target_result])]


def encode_history(history: Sequence[EpochMetrics]) -> dict[str, str]:
    """Return model metadata. The first entry of `history` describes the untrained network."""
    return {HISTORY_KEY: json.dumps([epoch.to_row() for epoch in history])}


def decode_history(metadata: dict[str, str]) -> list[EpochMetrics]:
    return [EpochMetrics(*row) for row in json.loads(metadata.get(HISTORY_KEY, "[]"))]

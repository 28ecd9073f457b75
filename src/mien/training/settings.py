"""The training options that a user chooses. This module does not import PyTorch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mien.errors import UsageError
from mien.models.hyperparameters import Augmentation, LossType, OptimizerName, TrainingConfig
from mien.utils.typing import Device

APEX_WIDTH_S = 0.35


@dataclass(frozen=True, slots=True)
class ClipOptions:
    """Options for temporal networks. None selects the default, or the initial model's value.

    Attributes:
        segment_frames: The number of frames in a segment.
        part_filters: The number of filters for each part and class.
        part_window: The side, in pooled cells, of the square around each part's anchor.
        apex_width_s: The standard deviation of the Gaussian soft labels.
        initialize: If False, start from random weights, not from k-means and ridge regression.
    """

    segment_frames: int | None = None
    part_filters: int | None = None
    part_window: int | None = None
    apex_width_s: float = APEX_WIDTH_S
    initialize: bool = True

    def __post_init__(self) -> None:
        _check_lower_bounds(self, part_filters=0, part_window=0, apex_width_s=0)


@dataclass(frozen=True, slots=True)
class Options:
    """Options for `train`. A hyperparameter that is None comes from the architecture's recipe.

    Attributes:
        architecture: A registered architecture or a timm model.
        initial_model: A model file or pretrained model name to fine-tune. With neither this nor
            `architecture`, the default model is fine-tuned.
        device: By default `cuda` under a launcher with GPUs, else `cpu`.
        validation: If False, train on all subjects and keep the last epoch.
    """

    architecture: str | None = None
    initial_model: str | Path | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    optimizer: OptimizerName | None = None
    augmentation: Augmentation | None = None
    loss: LossType | None = None
    seed: int = 0
    device: Device | None = None
    clips: ClipOptions = field(default_factory=ClipOptions)
    validation: bool = True
    label_smoothing: float | None = None

    def __post_init__(self) -> None:
        _check_lower_bounds(self, epochs=0, batch_size=1, learning_rate=0, seed=-1)

    def override_recipe(self, recipe: TrainingConfig) -> TrainingConfig:
        """Return `recipe` with each hyperparameter that is set here."""
        overrides: dict[str, Any] = {
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "optimizer": self.optimizer,
            "augmentation": self.augmentation,
            "loss": self.loss,
            "label_smoothing": self.label_smoothing,
            "seed": self.seed,
        }
        return replace(recipe, **{k: value for k, value in overrides.items() if value is not None})


def _check_lower_bounds(options: object, **exclusive_bounds: int) -> None:
    for name, bound in exclusive_bounds.items():
        value = getattr(options, name)
        if value is not None and not value > bound:
            raise UsageError(f"`{name}` must be greater than {bound}, got {value}.")

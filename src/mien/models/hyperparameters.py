"""The hyperparameters of a training run. This module does not import PyTorch."""

from dataclasses import dataclass, field
from typing import Literal

from mien.utils.typing import Device

Augmentation = Literal["none", "mirror", "paper", "strong"]
LossType = Literal["squared", "cross-entropy"]
OptimizerName = Literal["sgd", "adamw", "muon"]


@dataclass(frozen=True, slots=True)
class DapInitConfig:
    """Sample limits and regularization for the steps of DAP that use no gradient descent.

    Attributes:
        max_cuboids_per_class: For the k-means initialization of the part filters.
        whitening_damping: Regularizes the whitening of those cuboids, relative to their mean
            squared norm.
        max_regression_runs: For the ridge regression of the part-wise connections.
        max_clips_per_class: For the SVM that classifies whole clips.
    """

    max_cuboids_per_class: int = 200
    whitening_damping: float = 0.5
    max_regression_runs: int = 1000
    max_clips_per_class: int = 40


@dataclass(frozen=True, slots=True)
class TrainingConfig:
    """A complete training recipe.

    Attributes:
        epochs: Passes over the original samples, however they are augmented.
        learning_rate: The peak of a linear warm-up over 5% of the steps and a cosine decay to 0.
        frozen: The names of submodules whose weights and statistics stay unchanged.
        freeze_batch_norm: Keep the running statistics of all batch normalization layers.
        min_epoch_fraction: No epoch in this first fraction of the run is selected.
        wise_ft_alpha: The weight of the initial parameters in those that are validated and saved.
        mix_faces: With `strong` augmentation, also combine the halves of two faces.
        label_smoothing: The fraction of each label that is spread over all competing classes.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: OptimizerName
    weight_decay: float
    augmentation: Augmentation
    loss: LossType
    frozen: tuple[str, ...] = ()
    seed: int = 0
    device: Device = "cpu"
    freeze_batch_norm: bool = False
    min_epoch_fraction: float = 0.0
    wise_ft_alpha: float = 0.0
    mix_faces: bool = False
    label_smoothing: float = 0.0
    dap_init: DapInitConfig = field(default=DapInitConfig(), repr=False)

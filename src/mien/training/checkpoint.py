"""Saving and restoring an unfinished training run."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from mien.errors import UsageError
from mien.training.history import EpochMetrics
from mien.utils.filesystem import PRIVATE_MODE, atomic_write


@dataclass(slots=True)
class TrainingState:
    """`losses` are those of the current epoch's steps."""

    step: int = 0
    losses: list[float] = field(default_factory=list)
    history: list[EpochMetrics] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """`fingerprint` identifies the run's data and hyperparameters."""

    path: Path
    fingerprint: list[str]
    components: Mapping[str, nn.Module | Optimizer | LRScheduler]

    def save_state(self, state: TrainingState) -> None:
        content = {
            "fingerprint": self.fingerprint,
            "step": state.step,
            "losses": state.losses,
            "history": [epoch.to_row() for epoch in state.history],
            "best_weights": state.best_weights,
            **{name: component.state_dict() for name, component in self.components.items()},
        }
        with atomic_write(self.path, PRIVATE_MODE) as partial_path:
            torch.save(content, partial_path)

    def restore_state(self) -> TrainingState:
        """Load the components in place. Without a file, return the state of a new run."""
        if not self.path.exists():
            return TrainingState()
        try:
            content = torch.load(self.path, "cpu", weights_only=True)
            if content["fingerprint"] != self.fingerprint:
                raise UsageError(
                    f"{self.path} was written with other data or hyperparameters. Resume with the "
                    "same ones, or restart with `overwrite`."
                )
            for name, component in self.components.items():
                component.load_state_dict(content[name])
            history = [EpochMetrics(*row) for row in content["history"]]
            return TrainingState(
                content["step"], content["losses"], history, content["best_weights"]
            )
        except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise UsageError(
                f"{self.path} is corrupt, or belongs to another network or version of Mien. "
                "Restart with `overwrite`."
            ) from error

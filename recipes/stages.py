"""Train one task's modules with all others frozen, resuming from a checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mien.models.multitask import Multitask
from mien.training.muon import Muon
from mien.utils.filesystem import atomic_write
from recipes.corpus import Corpus
from recipes.tasks import Task

_BATCH_SIZE = 64
_CHECKPOINT_INTERVAL = 250
_WARMUP_STEP_COUNT = 60
_DECAY_FRACTION = 0.7
_MAX_GRADIENT_NORM = 5.0
# Smaller weights, such as depthwise kernels and output layers, are trained by AdamW.
_MIN_MUON_SIDE = 26


@dataclass(frozen=True, slots=True)
class Stage:
    """The batch of each step is drawn with the step number as its seed."""

    task_type: type[Task]
    step_count: int
    learning_rate: float
    weight_decay: float = 0.05


def run_stage(
    network: Multitask, stage: Stage, corpus: Corpus, checkpoint_path: Path, device: str
) -> None:
    """Train in place. Batches derive from the step number, so resuming changes no result."""
    names = stage.task_type.module_names
    modules = nn.ModuleDict({name.replace(".", "_"): network.get_submodule(name) for name in names})
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer, first_step = _create_optimizer(modules, stage.weight_decay), 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, device, weights_only=True)
        modules.load_state_dict(checkpoint["weights"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step"]
    if first_step < stage.step_count:
        task, losses = stage.task_type(corpus, network), []
        network.requires_grad_(False)
        modules.requires_grad_(True).train()
        for step in range(first_step + 1, stage.step_count + 1):
            batch = task.sample_batch(_BATCH_SIZE, np.random.default_rng(step))
            loss = task.compute_loss(
                network, {n: _move_tensor(v, device) for n, v in batch.items()}
            )
            modules.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(
                modules.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True
            )
            for group in optimizer.param_groups:
                group["lr"] = _compute_learning_rate(step, stage)
            optimizer.step()
            losses.append(loss.item())
            if step % _CHECKPOINT_INTERVAL == 0 or step == stage.step_count:
                state = optimizer.state_dict()
                checkpoint = {"step": step, "weights": modules.state_dict(), "optimizer": state}
                with atomic_write(checkpoint_path) as partial_path:
                    torch.save(checkpoint, partial_path)
                mean_loss = np.mean(losses[-_CHECKPOINT_INTERVAL:])
                print(f"{checkpoint_path.stem}: step {step}, loss {mean_loss:.3f}", flush=True)
    network.cpu().eval()


def _create_optimizer(modules: nn.Module, weight_decay: float) -> Muon:
    matrices, others = list[torch.Tensor](), list[torch.Tensor]()
    for weights in modules.parameters():
        is_matrix = min(len(weights), weights[0].numel()) >= _MIN_MUON_SIDE
        (matrices if is_matrix else others).append(weights)
    groups: list[dict[str, Any]] = [
        {"params": matrices, "use_muon": True, "weight_decay": weight_decay},
        {"params": others, "weight_decay": 0},
    ]
    return Muon(groups, betas=(0.9, 0.98), fused=True)


def _move_tensor(values: torch.Tensor, device: str) -> torch.Tensor:
    layout = torch.channels_last if values.ndim == 4 else torch.preserve_format
    return values.to(device, memory_format=layout)


def _compute_learning_rate(step: int, stage: Stage) -> float:
    """Linear warmup, a constant rate, then linear decay to 0."""
    decay = (stage.step_count - step + 1) / (_DECAY_FRACTION * stage.step_count)
    return stage.learning_rate * min(1, step / _WARMUP_STEP_COUNT, decay)

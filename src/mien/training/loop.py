"""The training loop."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.optim import param_groups_weight_decay  # type: ignore[attr-defined]
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from mien.errors import MienError
from mien.models.hyperparameters import LossType, TrainingConfig
from mien.training.batches import BatchDataset, StepSampler, iterate_batches
from mien.training.checkpoint import Checkpoint, TrainingState
from mien.training.devices import create_accelerator, create_autocast
from mien.training.history import EpochMetrics, Metric
from mien.training.muon import Muon
from mien.training.objectives import IMAGE_CLASSIFICATION, Objective
from mien.utils.progress import ProgressCallback, ignore_progress

CHECKPOINT_INTERVAL_S = 60.0
_MAX_GRADIENT_NORM = 5.0
_VALIDATION_BATCH_SIZE = 32


def fit_network(
    network: nn.Module,
    training: BatchDataset[Any],
    validation: BatchDataset[Any],
    config: TrainingConfig,
    checkpoint_path: Path,
    progress: ProgressCallback = ignore_progress,
    objective: Objective = IMAGE_CLASSIFICATION,
) -> list[EpochMetrics]:
    """Train `network` in place. It ends on the CPU, with the weights of the best validation epoch.

    Training resumes from `checkpoint_path` if it exists, and then ends with the same weights as an
    uninterrupted run. Under a launcher, each process takes its own batch in every step, and the
    main process writes the checkpoint.
    """
    accelerator = create_accelerator(config.device)
    device = str(accelerator.device) if config.device == "cuda" else "cpu"
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    eval_modules = _freeze_modules(network, config)
    process_count = accelerator.num_processes
    sampler = StepSampler(len(training), config, 0, accelerator.process_index, process_count)
    step_count = sampler.steps_per_epoch * config.epochs
    optimizer = _create_optimizer(network, config)
    scheduler = LambdaLR(optimizer, lambda step: compute_lr_factor(step, step_count))
    initial_weights = deepcopy(network.state_dict()) if config.wise_ft_alpha else {}
    checkpoint = Checkpoint(
        checkpoint_path,
        [
            repr(replace(config, device="cpu")),
            training.compute_fingerprint(),
            validation.compute_fingerprint(),
        ],
        {"network": network, "optimizer": optimizer, "scheduler": scheduler},
    )
    state, last_save_s = checkpoint.restore_state(), time.monotonic()
    replica = accelerator.prepare_model(network, False) if process_count > 1 else network
    while state.step < step_count:
        batches = iterate_batches(training, replace(sampler, first_step=state.step), device)
        for inputs, targets in batches:
            status = _format_status(state.history, config, objective.metric)
            progress("Training", state.step, step_count, status)
            network.train()
            eval_modules.eval()
            with create_autocast(network, config.device):
                outputs = replica(inputs)
            loss = objective.compute_loss(outputs, targets, config.loss)
            state.losses.append(_run_optimizer_step(loss, network, optimizer))
            scheduler.step()
            state.step += 1
            if state.step % sampler.steps_per_epoch == 0:
                candidate = _interpolate_weights(network, initial_weights, config.wise_ft_alpha)
                metrics = evaluate_network(candidate, validation, objective, config.loss, device)
                training_loss = float(np.mean(state.losses))
                if count := objective.loss_sample_count:
                    arguments = training, objective, config.loss, device, count
                    training_loss = evaluate_network(candidate, *arguments)[1] or 0.0
                _record_epoch(state, candidate, config, EpochMetrics(training_loss, *metrics))
            should_save = time.monotonic() - last_save_s > CHECKPOINT_INTERVAL_S
            if accelerator.is_main_process and (should_save or state.step == step_count):
                checkpoint.save_state(state)
                last_save_s = time.monotonic()
    progress(
        "Training", step_count, step_count, _format_status(state.history, config, objective.metric)
    )
    network.load_state_dict(state.best_weights)
    network.cpu().eval()
    return state.history


@torch.no_grad()
def evaluate_network(
    network: nn.Module,
    dataset: BatchDataset[Any],
    objective: Objective,
    loss: LossType,
    device: str,
    max_samples: int | None = None,
) -> tuple[float, float] | tuple[None, None]:
    """Return the metric and mean loss without augmentation, or Nones for an empty `dataset`."""
    if not len(dataset):
        return None, None
    statistic, total_loss, rng = 0.0, 0.0, np.random.default_rng(0)
    indices = np.sort(rng.permutation(len(dataset))[:max_samples])
    for batch_indices in np.array_split(indices, math.ceil(len(indices) / _VALIDATION_BATCH_SIZE)):
        inputs, targets = dataset.get_batch(batch_indices, "none", rng, device)
        with create_autocast(network.eval(), device):
            outputs = network(inputs)
        statistic += objective.compute_statistic(outputs, targets)
        total_loss += len(batch_indices) * objective.compute_loss(outputs, targets, loss).item()
    return objective.compute_metric(statistic, len(indices)), total_loss / len(indices)


def select_best_epoch(history: Sequence[EpochMetrics], config: TrainingConfig) -> int:
    """Return the last epoch with the top accuracy, counted from 1.

    Epochs within `config.min_epoch_fraction` of the run are candidates only until a later one ends.
    """
    start = min(int(config.min_epoch_fraction * config.epochs), len(history) - 1)
    candidates = enumerate(history[start:], start + 1)
    return max((epoch.accuracy or 0, number) for number, epoch in candidates)[1]


def compute_lr_factor(step: int, step_count: int) -> float:
    """Return a linear warm-up over the first 5% of the steps, times a cosine decay."""
    return min(1, 20 * (step + 1) / step_count) * (1 + math.cos(math.pi * step / step_count)) / 2


def _freeze_modules(network: nn.Module, config: TrainingConfig) -> nn.Module:
    """Disable the gradients of `config.frozen`. Return the modules that must stay in eval mode."""
    modules = nn.ModuleList(map(network.get_submodule, config.frozen))
    network.requires_grad_(True)
    modules.requires_grad_(False)
    if config.freeze_batch_norm:
        modules.extend(layer for layer in network.modules() if hasattr(layer, "running_mean"))
    return modules


def _create_optimizer(network: nn.Module, config: TrainingConfig) -> Optimizer:
    groups = param_groups_weight_decay(network, config.weight_decay)
    if config.optimizer == "sgd":
        return SGD(groups, config.learning_rate, momentum=0.9, fused=True)
    if config.optimizer == "adamw":
        return AdamW(groups, config.learning_rate, fused=True)
    # Orthogonalizing the update of a wide linear layer would take longer than the rest of a step.
    *other_groups, decayed = groups
    kernels = [weights for weights in decayed["params"] if weights.ndim == 4]
    matrices = [weights for weights in decayed["params"] if weights.ndim != 4]
    groups = [decayed | {"params": kernels, "use_muon": True}, decayed | {"params": matrices}]
    return Muon(other_groups + groups, config.learning_rate, fused=True)


def _run_optimizer_step(loss: Tensor, network: nn.Module, optimizer: Optimizer) -> float:
    if not loss.isfinite():
        raise MienError(f"Training diverged: the loss is {loss.item()}. Lower `learning_rate`.")
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
    optimizer.step()
    return loss.item()


def _interpolate_weights(
    network: nn.Module, initial_weights: dict[str, Tensor], alpha: float
) -> nn.Module:
    """Return a network with weights `(1 - alpha) * current + alpha * initial_weights`.

    This is WiSE-FT (Wortsman et al.). If `alpha` is 0, `network` itself is returned.
    """
    if not alpha:
        return network
    interpolated = deepcopy(network).requires_grad_(False)
    for name, weights in interpolated.named_parameters():
        weights.lerp_(initial_weights[name], alpha)
    return interpolated


def _record_epoch(
    state: TrainingState, network: nn.Module, config: TrainingConfig, metrics: EpochMetrics
) -> None:
    state.history.append(metrics)
    state.losses = []
    if select_best_epoch(state.history, config) == len(state.history):
        state.best_weights = deepcopy(network.state_dict())


def _format_status(history: Sequence[EpochMetrics], config: TrainingConfig, metric: Metric) -> str:
    status = f"{len(history)} of {config.epochs} epochs"
    if history:
        status += f", loss {history[-1].loss:.3f}"
        if history[-1].accuracy is not None:
            status += f", validation {history[-1].accuracy:{metric.format_spec}}"
    return status

"""Model size and time per image, as in the MPCNN paper's Table IX."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from mien.models.losses import Targets, compute_joint_loss
from mien.models.registry import get_architecture

_CLASS_COUNT, _VIEW_COUNT = 6, 9
_BATCH_SIZE = 8
_REPEAT_COUNT = 3


@dataclass(frozen=True, slots=True)
class Cost:
    """Times are per image in a batch of eight, in float32, and the minimum of three repeats.

    The field names are keys of the JSON output.
    """

    convolutions: int
    size_mb: float
    train_ms: float
    test_ms: float


def measure_cost(name: str, device: str) -> Cost:
    """Measure with random weights and noise images, neither of which affects the cost."""
    config = get_architecture(name)
    view_count = _VIEW_COUNT if config.has_pose else 1
    network = config.call_factory(_CLASS_COUNT, view_count, False)
    network.to(device, memory_format=torch.channels_last)
    crops = torch.randint(256, (_BATCH_SIZE, config.crop.size, config.crop.size), device=device)
    expression, pose = (
        torch.full((_BATCH_SIZE, count), 1 / count, device=device)
        for count in (_CLASS_COUNT, view_count)
    )
    targets = Targets(expression, pose, expression > 0)
    optimizer = torch.optim.SGD(network.parameters(), 1e-6, momentum=0.9, fused=True)

    def run_training_step() -> object:
        optimizer.zero_grad()
        loss = compute_joint_loss(network.train()(crops), targets, "squared")
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    @torch.no_grad()
    def run_inference_step() -> object:
        return network.eval()(crops).compute_probabilities().cpu()

    return Cost(
        sum(isinstance(module, nn.Conv2d) for module in network.modules()),
        sum(4 * weights.numel() for weights in network.parameters()) / 2**20,
        _measure_min_ms(run_training_step),
        _measure_min_ms(run_inference_step),
    )


def _measure_min_ms(step: Callable[[], object]) -> float:
    step()
    times_s = []
    for _ in range(_REPEAT_COUNT):
        started_s = time.perf_counter()
        step()
        times_s.append(time.perf_counter() - started_s)
    return 1000 * min(times_s) / _BATCH_SIZE

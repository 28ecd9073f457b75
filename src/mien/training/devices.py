"""The device, numeric precision and process group of a training run."""

import os
from datetime import timedelta

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import nn

from mien.errors import UsageError
from mien.utils.typing import Device

# The other processes wait while the first extracts the crops, for longer than NCCL's 10 minutes.
_BARRIER_TIMEOUT = timedelta(days=2)


def check_device(device: Device | None) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("PyTorch finds no CUDA device. Set `device` to cpu.")


def resolve_device(device: Device | None) -> Device:
    """Default to `cuda` if a launcher with GPUs started this process and was not set to the CPU."""
    check_device(device)
    is_launched = "LOCAL_RANK" in os.environ or "ACCELERATE_USE_CPU" in os.environ
    prefers_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
    has_launcher_gpus = is_launched and not prefers_cpu and torch.cuda.is_available()
    return device or ("cuda" if has_launcher_gpus else "cpu")


def create_accelerator(device: Device) -> Accelerator:
    """Return the process group: this process alone, unless a launcher started several."""
    handlers = [
        # Some layers, such as a stream's own pose head, get no gradient from some batches.
        DistributedDataParallelKwargs(find_unused_parameters=True),
        InitProcessGroupKwargs(timeout=_BARRIER_TIMEOUT),
    ]
    is_distributed = "WORLD_SIZE" in os.environ
    # The loop has its own autocast. Accelerate's would wrap `forward`, and so enter the export.
    return Accelerator(
        cpu=is_distributed and device == "cpu", mixed_precision="no", kwargs_handlers=handlers
    )


def create_autocast(network: nn.Module, device: str) -> torch.autocast:
    """Use bfloat16 if the hardware has it, but not for depthwise CPU layers, which it slows."""
    if device != "cpu":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False))
    has_depthwise = any(
        isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in network.modules()
    )
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device, torch.bfloat16, enabled=has_bfloat16 and not has_depthwise)

"""Frozen layers in ONNX Runtime, which is several times as fast as PyTorch on a CPU."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mien.inference.session import create_session
from mien.models.graph_capture import capture_graph
from mien.models.multitask import Multitask
from recipes.records import MODEL_CROP

# Small enough for the activations to stay in the CPU's cache.
_BATCH_SIZE = 8

type Batch = dict[str, Tensor]
type NetworkFunction = Callable[[Multitask, Tensor], Batch]


class _FunctionModule(nn.Module):
    def __init__(self, network: Multitask, function: NetworkFunction) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, crops: Tensor) -> Batch:
        return self._function(self.network, crops)


def compile_function(network: Multitask, function: NetworkFunction) -> Callable[[Tensor], Batch]:
    """Return `function` of crops alone, with the present weights of `network` in eval mode."""
    example = np.random.default_rng(0).integers(256, size=(3, *MODEL_CROP.shape), dtype=np.uint8)
    module = _FunctionModule(deepcopy(network), function).cpu().eval()
    graph = capture_graph(module, torch.from_numpy(example))
    session = create_session(graph.SerializeToString(), Path("the frozen layers"))

    def compute_outputs(crops: Tensor) -> Batch:
        batches = torch.split(crops, _BATCH_SIZE)
        results = zip(*(session.run(None, {"crops": b.numpy()}) for b in batches), strict=True)
        pairs = zip(graph.graph.output, results, strict=True)
        return {output.name: torch.from_numpy(np.concatenate(arrays)) for output, arrays in pairs}

    return compute_outputs

"""The stream activations and branch probabilities of an image model for one crop."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mien.errors import UsageError
from mien.models.baselines import BaselineCnn
from mien.models.compact import Compact
from mien.models.mpcnn import Mpcnn
from mien.models.registry import get_architecture, load_entry_point
from mien.utils.typing import FloatArray, ImageArray

_STREAM_NAMES = ("Face", "Eyes", "Mouth")
_STREAM_HALF_RANGES = ((0, 2), (0, 1), (1, 2))


@dataclass(frozen=True, slots=True)
class Stream:
    """`image` is the stream's input. `layers` maps layer names to (maps, height, width) outputs."""

    name: str
    image: FloatArray
    layers: dict[str, FloatArray]


@dataclass(frozen=True, slots=True)
class StreamActivations:
    """`probabilities` is `pose`, (views,), times `branch_probabilities`, (views, classes)."""

    streams: list[Stream]
    branch_probabilities: FloatArray
    pose: FloatArray
    probabilities: FloatArray


class ForwardTrace:
    """One forward pass, with the input and output of each layer that returns feature maps."""

    def __init__(self, network: nn.Module, crop: ImageArray) -> None:
        self.inputs: dict[nn.Module, FloatArray] = {}
        self.outputs: dict[nn.Module, FloatArray] = {}
        hooks = [layer.register_forward_hook(self._record_layer) for layer in network.modules()]
        try:
            with torch.no_grad():
                self.scores = network(torch.tensor(crop[None]))
        finally:
            for hook in hooks:
                hook.remove()

    def compute_joint_probabilities(self) -> FloatArray:
        """Return the (views, classes) joint probabilities, which sum to 1."""
        pose, branches = self.scores.pose[0].double(), self.scores.branches[0].double()
        return np.asarray(pose.softmax(0)[:, None] * branches.softmax(1))

    def _record_layer(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4:
            # Copy, since a later layer may modify the tensor in place.
            self.inputs[layer] = inputs[0][0].numpy().copy()
            self.outputs[layer] = output[0].numpy().copy()


def trace_streams(
    network: nn.Module, crop: ImageArray, architecture: str, flip_tta: bool = False
) -> StreamActivations:
    """With `flip_tta`, average each view's branch with the opposite view's on the flipped crop."""
    collector = get_architecture(architecture).stream_collector
    if collector is None:
        raise UsageError(f"A {architecture} model has no streams or part filters to visualize.")
    trace = ForwardTrace(network, crop)
    streams = load_entry_point(collector)(network, trace)
    joint_probabilities = trace.compute_joint_probabilities()
    if flip_tta:
        joint_probabilities = (
            joint_probabilities
            + ForwardTrace(network, crop[:, ::-1].copy()).compute_joint_probabilities()[::-1]
        ) / 2
    pose = joint_probabilities.sum(1)
    return StreamActivations(
        streams, joint_probabilities / pose[:, None], pose, joint_probabilities.sum(0)
    )


def collect_mpcnn_streams(network: Mpcnn, trace: ForwardTrace) -> list[Stream]:
    return _collect_separate_streams([network.face, *network.parts], trace)


def collect_face_stream(network: BaselineCnn, trace: ForwardTrace) -> list[Stream]:
    return _collect_separate_streams([network.face], trace)


def _collect_separate_streams(networks: list[nn.Module], trace: ForwardTrace) -> list[Stream]:
    streams = []
    for name, network in zip(_STREAM_NAMES, networks, strict=False):
        relu_layers = [
            layer
            for layer in network.children()
            if isinstance(layer, nn.ReLU) and layer in trace.outputs
        ]
        layers = {
            f"Convolution {number}": trace.outputs[layer]
            for number, layer in enumerate(relu_layers, 1)
        }
        streams.append(Stream(name, trace.inputs[next(network.children())][0], layers))
    return streams


def collect_shared_backbone_streams(network: Compact, trace: ForwardTrace) -> list[Stream]:
    def slice_rows(maps: FloatArray, half_range: tuple[int, int]) -> FloatArray:
        half_height = maps.shape[1] // 2
        return maps[:, half_range[0] * half_height : half_range[1] * half_height]

    shared, children = network.shared, dict(network.named_children())
    names = [name.lower() for name in _STREAM_NAMES if name.lower() in children]
    stream_modules = [cast(nn.Sequential, children[name]) for name in names]
    return [
        Stream(
            name,
            slice_rows(trace.inputs[shared], half_range)[0],
            {
                "Shared, first layer": slice_rows(trace.outputs[shared[1]], half_range),
                "Shared, last block": trace.inputs[stream_module[0]],
                "Stream, second block": trace.outputs[stream_module[1]],
            },
        )
        for name, stream_module, half_range in zip(
            _STREAM_NAMES, stream_modules, _STREAM_HALF_RANGES, strict=False
        )
    ]

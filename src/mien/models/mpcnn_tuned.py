"""A form of MPCNN that trains faster and generalizes better, and is exported as the published one.

Each stream has batch normalization, and average pooling before its linear layer, which makes that
layer's weights spatially smooth. Both are linear in evaluation, so they fold into the weights.
"""

from collections.abc import Mapping
from copy import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights, fuse_linear_bn_weights

from mien.inference.spec import ModelSpec
from mien.models.fusion import ModelOutput
from mien.models.mpcnn import (
    FACE_SIZE,
    PART_SIZE,
    STREAM_STRIDE,
    Mpcnn,
    crop_eyes_and_mouth,
    split_batch,
)
from mien.models.onnx_io import export_model
from mien.models.preprocessing import standardize_crops

_FACE_GRID_SIZE, _PART_GRID_SIZE = (8, 8), (3, 8)
_FACE_SAMPLE_FRACTION = 0.25
# Normalization cancels the weights' scale, so small weights only raise their learning rate.
_INITIAL_WEIGHT_STD = 0.004
_NORM_EPSILON = 1e-7


class TunedMpcnn(nn.Module):
    """In training, the face stream takes `_FACE_SAMPLE_FRACTION` of a batch, and else outputs 0.

    It costs eight times as much as the other two together, so this allows more than twice the
    epochs in the same time.
    """

    def __init__(self, class_count: int, view_count: int, _pretrained: bool) -> None:
        super().__init__()
        published = Mpcnn(class_count, view_count)
        self.face = _NormalizedStream(published.face, _FACE_GRID_SIZE)
        self.parts = nn.ModuleList(
            _NormalizedStream(stream, _PART_GRID_SIZE) for stream in published.parts
        )
        self.recogniser = published.recogniser

    def forward(self, crops: Tensor) -> ModelOutput:
        face = standardize_crops(crops)
        # Batch normalization needs two samples.
        face_count = max(2, round(_FACE_SAMPLE_FRACTION * len(face))) if self.training else None
        features = self.face(face[:face_count])
        stream_features = [functional.pad(features, (0, 0, 0, len(face) - len(features)))]
        for stream, region in zip(self.parts, crop_eyes_and_mouth(face), strict=True):
            stream_features.append(stream(region))
        output: ModelOutput = self.recogniser(stream_features)
        return output

    @torch.no_grad()
    def fold_layers(self) -> Mpcnn:
        """Return the published network with the outputs that this one has in evaluation."""
        published = Mpcnn(self.recogniser.heads.class_count, self.recogniser.heads.view_count)
        published.recogniser = self.recogniser
        self.face.fold_into(published.face, (FACE_SIZE, FACE_SIZE))
        for stream, destination in zip(self.parts, published.parts, strict=True):
            cast(_NormalizedStream, stream).fold_into(destination, PART_SIZE)
        return published.eval()


def export_folded_model(
    network: TunedMpcnn, spec: ModelSpec, path: Path, metadata: Mapping[str, str]
) -> None:
    """Write `network` as an `mpcnn` model file."""
    export_model(network.fold_layers(), replace(spec, architecture="mpcnn"), path, metadata)


class _NormalizedStream(nn.Module):
    """The convolutions of the published `stream`, whose last map is pooled to `grid_size`."""

    def __init__(self, stream: nn.Module, grid_size: tuple[int, int]) -> None:
        super().__init__()
        convolutions, linear = _get_layers(stream)
        self._grid_size = grid_size
        self.convolutions = nn.ModuleList(convolutions)
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(layer.out_channels, _NORM_EPSILON) for layer in convolutions
        )
        for norm in self.norms:
            # A negative scale would not commute with max pooling.
            norm.register_parameter("weight", None)
        input_size = convolutions[-1].out_channels * grid_size[0] * grid_size[1]
        self.linear = nn.Linear(input_size, linear.out_features)
        self.output_norm = nn.BatchNorm1d(linear.out_features)
        for layer in (*convolutions, self.linear):
            nn.init.normal_(layer.get_parameter("weight"), std=_INITIAL_WEIGHT_STD)
            layer.register_parameter("bias", None)
        # Kernels with a zero sum respond to edges, not to brightness.
        kernels = convolutions[0].weight.detach()
        kernels -= kernels.mean((2, 3), keepdim=True)

    def forward(self, maps: Tensor) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            chunks = [functional.max_pool2d(convolution(chunk), 2) for chunk in split_batch(maps)]
            maps = norm(torch.cat(chunks)).relu_()
        pooled = functional.adaptive_avg_pool2d(maps, self._grid_size)
        features: Tensor = self.output_norm(self.linear(pooled.flatten(1))).relu()
        return features

    def fold_into(self, stream: nn.Module, input_size: tuple[int, int]) -> None:
        """Set the weights of the published `stream`, which takes images of `input_size`."""
        convolutions, linear = _get_layers(stream)
        for layer, source, norm in zip(convolutions, self.convolutions, self.norms, strict=True):
            layer.weight, layer.bias = fuse_conv_bn_weights(*_get_fusion_arguments(source, norm))
        weight, linear.bias = fuse_linear_bn_weights(
            *_get_fusion_arguments(self.linear, self.output_norm)
        )
        row_pooling, column_pooling = (
            functional.adaptive_avg_pool1d(torch.eye(side // STREAM_STRIDE), cell_count)
            for side, cell_count in zip(input_size, self._grid_size, strict=True)
        )
        weights = row_pooling @ weight.view(len(weight), -1, *self._grid_size) @ column_pooling.T
        linear.weight.copy_(weights.flatten(1))


def _get_layers(stream: nn.Module) -> tuple[list[nn.Conv2d], nn.Linear]:
    (linear,) = (layer for layer in stream.children() if isinstance(layer, nn.Linear))
    return [layer for layer in stream.children() if isinstance(layer, nn.Conv2d)], linear


def _get_fusion_arguments(layer: Any, norm: Any) -> tuple[Any, ...]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    return layer.weight, layer.bias, *statistics, norm.weight, norm.bias

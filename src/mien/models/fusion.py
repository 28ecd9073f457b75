"""MPCNN's fusion and pose-aware heads, which all image models share.

Equations and tables are those of Liu, Zeng, Shan and Zheng, "Multi-channel Pose-aware Convolution
Neural Networks for Multi-view Facial Expression Recognition".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor, nn

Branches = Literal["separate", "tied", "related"]


@dataclass(frozen=True, slots=True)
class ModelOutput:
    """Logits: `branches` is (batch, views, classes) and `pose` is (batch, views).

    A network without a pose head has one view. `streams` holds each stream's own output, in
    training only. `auxiliary` holds further raw outputs by name; see `mien.models.heads`.
    """

    branches: Tensor
    pose: Tensor
    streams: tuple[ModelOutput, ...] = ()
    auxiliary: Mapping[str, Tensor] = field(default_factory=dict)

    def compute_probabilities(self) -> Tensor:
        """Return the branches' class probabilities, weighted by the pose probabilities."""
        return (self.pose.float().softmax(1)[..., None] * self.branches.float().softmax(2)).sum(1)


class PoseAwareClassifier(nn.Module):
    """A pose head, and one expression branch per view.

    `branches` is `separate` (as published), `tied` or `related`. A `related` branch is a shared
    layer plus a view-specific residual, so that training on one view transfers to the others.
    """

    def __init__(
        self, width: int, class_count: int, view_count: int, branches: Branches = "separate"
    ) -> None:
        super().__init__()
        self.class_count, self.view_count = class_count, view_count
        self.expression = nn.Linear(
            width, class_count * (view_count if branches == "separate" else 1)
        )
        self.by_view = None
        if branches == "related":
            self.by_view = nn.Linear(width, class_count * view_count)
            for weights in self.by_view.parameters():
                nn.init.zeros_(weights)
        self.pose = nn.Linear(width, view_count) if view_count > 1 else None

    def forward(self, features: Tensor) -> ModelOutput:
        branches = self.expression(features).unflatten(1, (-1, self.class_count))
        if self.by_view is not None:
            branches = branches + self.by_view(features).unflatten(1, (-1, self.class_count))
        pose = torch.zeros_like(features[:, :1]) if self.pose is None else self.pose(features)
        return ModelOutput(branches.expand(-1, self.view_count, -1), pose)


class Fusion(nn.Module):
    """Table I: the first layer fuses face and eyes, and the second adds the mouth.

    With only the face stream, both layers remain, without concatenation.
    """

    def __init__(
        self,
        widths: Sequence[int],
        layer_widths: tuple[int, int],
        keep_probabilities: tuple[float, float],
    ) -> None:
        super().__init__()
        self.first = _build_fusion_layer(sum(widths[:2]), layer_widths[0], keep_probabilities[0])
        self.second = _build_fusion_layer(
            layer_widths[0] + sum(widths[2:]), layer_widths[1], keep_probabilities[1]
        )

    def forward(self, stream_features: list[Tensor]) -> Tensor:
        first = self.first(torch.cat(stream_features[:2], 1))
        fused: Tensor = self.second(torch.cat([first, *stream_features[2:]], 1))
        return fused


class Recognizer(nn.Module):
    """Fusion and heads, on the stream features in the order face, eyes, mouth."""

    def __init__(
        self,
        widths: Sequence[int],
        layer_widths: tuple[int, int],
        keep_probabilities: tuple[float, float],
        class_count: int,
        view_count: int,
        branches: Branches = "separate",
    ) -> None:
        super().__init__()
        self.fusion = Fusion(widths, layer_widths, keep_probabilities)
        self.heads = PoseAwareClassifier(layer_widths[1], class_count, view_count, branches)
        self.channel_heads = nn.ModuleList(
            PoseAwareClassifier(width, class_count, view_count, "tied") for width in widths
        )

    def forward(self, stream_features: list[Tensor]) -> ModelOutput:
        output: ModelOutput = self.heads(self.fusion(stream_features))
        if not self.training:
            return output
        stream_outputs = tuple(
            heads(features)
            for heads, features in zip(self.channel_heads, stream_features, strict=True)
        )
        return replace(output, streams=stream_outputs)


def _build_fusion_layer(
    in_features: int, out_features: int, keep_probability: float
) -> nn.Sequential:
    return nn.Sequential(
        init_kaiming(nn.Linear(in_features, out_features)),
        nn.ReLU(),
        nn.Dropout(1 - keep_probability),
    )


def init_kaiming(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """Apply Kaiming initialization (He et al.) to a layer that precedes a ReLU."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer

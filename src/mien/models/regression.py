"""The branch that predicts a user's numeric labels, beside the outputs of the default network."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from mien.core.attributes import ACTION_UNITS, Target
from mien.models.fusion import ModelOutput
from mien.models.multitask import ATTRIBUTE_MODULES, Multitask

REGRESSION_ARCHITECTURE = "multitask"


class _FeatureOutput(nn.Module):
    """Replaces a classifier, and returns its input as the logits of one branch."""

    def forward(self, features: Tensor) -> ModelOutput:
        return ModelOutput(features[:, None], features[:, :1])


class TargetBranch(nn.Module):
    """A copy of the expression streams, and a linear layer on them and on the action units.

    It reads the network's shared feature map and has no weight in common with it, so training it
    changes no other output. It is always in eval mode. `forward` returns standard scores, which
    `convert_scores` maps to the targets' scales.
    """

    mean: Tensor
    std: Tensor
    minimum: Tensor
    maximum: Tensor

    def __init__(self, network: Multitask, targets: Sequence[Target]) -> None:
        super().__init__()
        self.streams = deepcopy(network)
        for name in (*ATTRIBUTE_MODULES, "unit_classifier"):
            delattr(self.streams, name)
        recognizer = self.streams.recogniser
        feature_count = recognizer.heads.expression.in_features + 1 + len(ACTION_UNITS)
        recognizer.add_module("heads", _FeatureOutput())
        del recognizer.channel_heads
        self.output = nn.Linear(feature_count, len(targets))
        self.register_buffer("mean", torch.zeros(len(targets)))
        self.register_buffer("std", torch.ones(len(targets)))
        self.register_buffer("minimum", torch.tensor([float(t.minimum) for t in targets]))
        self.register_buffer("maximum", torch.tensor([float(t.maximum) for t in targets]))
        self.eval()

    def train(self, mode: bool = True) -> TargetBranch:
        return super().train(False)

    def compute_features(self, shared_features: Tensor, action_units: Tensor) -> Tensor:
        """Return the input of the linear layer. It ends with `action_units`."""
        output = self.streams.classify_features(shared_features)
        intensity = output.auxiliary["intensity"][:, None].sigmoid()
        return torch.cat([output.branches[:, 0].float(), intensity, action_units], 1)

    def forward(self, shared_features: Tensor, action_units: Tensor) -> Tensor:
        features = self.compute_features(shared_features, action_units)
        with torch.autocast(features.device.type, enabled=False):
            scores: Tensor = self.output(features)
        return scores

    def convert_scores(self, scores: Tensor) -> Tensor:
        return (self.mean + self.std * scores).maximum(self.minimum).minimum(self.maximum)

    def compute_outputs(self, network: Multitask, crops: Tensor) -> dict[str, Tensor]:
        """Return the outputs of `network` and `targets`. The shared stages run once."""
        feature_maps: list[Tensor] = []
        with network.shared.register_forward_hook(lambda *call: feature_maps.append(call[-1])):
            outputs = network.compute_outputs(crops)
        scores = self(feature_maps[0], outputs["action_units"])
        return outputs | {"targets": self.convert_scores(scores)}


class TargetRegressor(nn.Module):
    """Maps crops to the standard scores of `branch`, for training. `base` is to be frozen."""

    def __init__(self, base: Multitask, branch: TargetBranch) -> None:
        super().__init__()
        self.base, self.branch = base, branch

    def compute_branch_inputs(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        features = self.base.extract_features(crops)
        return features, self.base.action_units(features).sigmoid()

    def forward(self, crops: Tensor) -> Tensor:
        scores: Tensor = self.branch(*self.compute_branch_inputs(crops))
        return scores

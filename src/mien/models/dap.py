"""3DCNN-DAP and its 3D CNN baseline. Equations are those of Liu et al., as in its layers."""

from typing import Literal

import torch
from torch import Tensor, nn

from mien.inference.spec import TemporalConfig
from mien.models.dap_layers import MIN_SEGMENT_FRAMES, S4_SIZE, DapConvolutions, to_cell_coordinates
from mien.results import PARTS

Deformation = Literal["published", "softmax", "none"]

_INITIAL_QUADRATIC_COST = 0.05
_SOFTMAX_TEMPERATURE = 0.25


class Dap(nn.Module):
    """All seven layers. A part's filters are ordered by class, `config.filter_count` for each.

    With `published`, the deformation cost is added to the maps and the part-wise connections read
    every cell. The cost is independent of the input, so it acts as a bias. With `softmax`, each
    filter outputs only the soft maximum of its map, so the cost does select the part's location.
    """

    displacements: Tensor

    def __init__(self, class_count: int, config: TemporalConfig, deformation: Deformation) -> None:
        super().__init__()
        self.frame_count, self.deformation = config.frame_count, deformation
        self.anchors = to_cell_coordinates(torch.tensor(config.anchors))
        corners = (self.anchors - (config.window - 1) / 2).round().clamp(0, S4_SIZE - config.window)
        filter_count = class_count * config.filter_count
        depth = config.frame_count - MIN_SEGMENT_FRAMES + 1
        self.convolutions = DapConvolutions(corners.int().tolist(), config.window, filter_count)
        self.register_buffer("displacements", _compute_displacements(self.anchors, depth))
        if deformation != "none":
            initial_costs = torch.tensor([0, 0, 0, *[_INITIAL_QUADRATIC_COST] * 3])
            self.costs = nn.Parameter(initial_costs.repeat(len(PARTS), 1))
            self.offsets = nn.Parameter(torch.zeros(len(PARTS)))
        cell_count = 1 if deformation == "softmax" else depth * config.window**2
        self.connections = nn.ModuleList(
            nn.Linear(filter_count * cell_count, class_count) for _ in PARTS
        )
        self.output = nn.Linear(len(PARTS) * class_count, class_count)

    def forward(self, sequences: Tensor) -> Tensor:
        """Return F7, as (batch, segments, classes), for (batch, time, 64, 64) uint8 input."""
        return self.forward_head(self.forward_features(sequences))

    def compute_part_maps(self, segments: Tensor) -> tuple[Tensor, Tensor]:
        """Return S4 and D5, before and after deformation: (n, 13, filters, time, 10, 10)."""
        s4 = self.convolutions.forward_dense(segments)
        return s4, s4 - self._compute_cost_maps()

    def forward_features(self, sequences: Tensor) -> Tensor:
        """Return the input of each part's connections: (batch, segments, 13, features)."""
        s4 = self.convolutions(sequences, self.frame_count)
        return self.flatten_maps(s4 - self.crop_windows(self._compute_cost_maps()))  # Eq. 3

    def compute_part_scores(self, features: Tensor) -> Tensor:
        """Return P6, concatenated over the parts."""
        pairs = zip(self.connections, features.unbind(-2), strict=True)
        return torch.cat([connection(part) for connection, part in pairs], -1).relu()  # Eq. 7

    def forward_head(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            scores: Tensor = self.output(self.compute_part_scores(features))  # Eq. 8
        return scores

    def _compute_cost_maps(self) -> Tensor:
        """Return d·φ - b, as (13, 1, time, 10, 10)."""
        if self.deformation == "none":
            costs = torch.zeros_like(self.displacements[:, :1])
        else:
            costs = (self.costs[..., None] * self.displacements).sum(1, keepdim=True)
            costs = costs - self.offsets[:, None, None]
        return torch.unflatten(costs, 2, (-1, S4_SIZE, S4_SIZE))

    def crop_windows(self, maps: Tensor) -> Tensor:
        """Crop each part's (..., 13, filters, time, 10, 10) maps to its window."""
        side = self.convolutions.window
        pairs = zip(maps.unbind(-5), self.convolutions.corners, strict=True)
        return torch.stack([part[..., y : y + side, x : x + side] for part, (x, y) in pairs], -5)

    def flatten_maps(self, d5: Tensor) -> Tensor:
        """Reduce each part's cropped D5 maps to a feature vector."""
        if self.deformation == "softmax":
            return _SOFTMAX_TEMPERATURE * (d5.flatten(-3) / _SOFTMAX_TEMPERATURE).logsumexp(-1)
        return d5.flatten(-4)


class Cnn3d(nn.Module):
    """As many filters as 3DCNN-DAP, not tied to parts, and one linear layer on the full maps."""

    def __init__(self, class_count: int, config: TemporalConfig) -> None:
        super().__init__()
        self.frame_count = config.frame_count
        filter_count = len(PARTS) * class_count * config.filter_count
        depth = config.frame_count - MIN_SEGMENT_FRAMES + 1
        self.convolutions = DapConvolutions([(0, 0)], S4_SIZE, filter_count)
        self.output = nn.Linear(filter_count * depth * S4_SIZE**2, class_count)

    def forward(self, sequences: Tensor) -> Tensor:
        features = self.forward_features(sequences)
        with torch.autocast(features.device.type, enabled=False):
            scores: Tensor = self.output(features)
        return scores

    def forward_features(self, sequences: Tensor) -> Tensor:
        # Scale to the norm of one part's features, so that the same learning rate applies.
        s4: Tensor = self.convolutions(sequences, self.frame_count)
        return s4.flatten(2) / 12


def compute_squared_error(scores: Tensor, targets: Tensor) -> Tensor:
    """Return Eq. 11, averaged over segments."""
    return (scores - targets).square().sum(-1).mean() / 2


def _compute_displacements(anchors: Tensor, depth: int) -> Tensor:
    """Return Eq. 4 and 5 as (13, 6, cells). Every anchor is at the segment's middle frame."""
    steps = torch.arange(depth) - (depth - 1) / 2
    z, y, x = torch.meshgrid(steps, *[torch.arange(float(S4_SIZE))] * 2, indexing="ij")
    offsets = torch.stack(
        [torch.stack([x - anchor_x, y - anchor_y, z]) for anchor_x, anchor_y in anchors]
    )
    return torch.cat([offsets, offsets.square()], 1).flatten(2)

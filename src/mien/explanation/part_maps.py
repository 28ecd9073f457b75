"""3DCNN-DAP's part detection maps for one segment, and its part filters as images."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.errors import UsageError
from mien.inference.spec import ModelSpec
from mien.models.dap import Dap
from mien.models.dap_layers import S4_SIZE, to_cell_coordinates
from mien.models.registry import get_architecture
from mien.utils.typing import FloatArray, ImageArray


@dataclass(frozen=True, slots=True)
class PartLayout:
    """Coordinates in S4 cells, as (x, y). `crop_edges` bound the crop, which is wider than S4."""

    anchors: FloatArray
    corners: FloatArray
    window: int
    cells: int
    crop_edges: tuple[float, float]


def require_dap(network: nn.Module, spec: ModelSpec) -> Dap:
    if not get_architecture(spec.architecture).has_part_filters:
        raise UsageError(f"A {spec.architecture} model has no anchors or part filters to show.")
    return cast(Dap, network)


def get_part_layout(network: Dap) -> PartLayout:
    low, high = to_cell_coordinates(torch.tensor([-0.5, 0.5])).tolist()
    corners, window = network.convolutions.corners, network.convolutions.window
    return PartLayout(
        network.anchors.numpy(), torch.tensor(corners).float().numpy(), window, S4_SIZE, (low, high)
    )


@torch.no_grad()
def compute_class_part_maps(
    network: Dap, segment: ImageArray, class_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return S4 and D5 at the segment's middle frame, each (classes, 13, cells, cells)."""
    s4, d5 = network.compute_part_maps(torch.tensor(segment[None]))
    middle_index = s4.shape[3] // 2
    return _average_by_class(s4[0, :, :, middle_index], class_count), _average_by_class(
        d5[0, :, :, middle_index], class_count
    )


@torch.no_grad()
def project_filters(network: Dap, class_count: int) -> FloatArray:
    """Return each filter's pixel weights in its middle frame: (classes, 13, height, width).

    A part filter reads 64 feature maps, which cannot be displayed directly. It is therefore
    projected back through the pooling and the generic filters, as if every ReLU were active.
    """
    filters = network.convolutions.get_filters()
    unpooled = functional.interpolate(filters.flatten(0, 1), scale_factor=(1, 2, 2))
    pixels = functional.conv_transpose3d(unpooled, network.convolutions.generic.weight[:, None])
    middle_frames = pixels[:, 0, pixels.shape[2] // 2]
    return _average_by_class(torch.unflatten(middle_frames, 0, filters.shape[:2]), class_count)


def _average_by_class(maps: Tensor, class_count: int) -> FloatArray:
    """Average (13, filters, height, width) maps over each class's filters."""
    return torch.unflatten(maps, 1, (class_count, -1)).mean(2).transpose(0, 1).numpy()

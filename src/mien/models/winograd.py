"""A 5x5 convolution by Winograd's minimal filtering (Lavin and Gray 2016).

F(5x5, 5x5) takes 81 multiplications for a tile that takes 625 directly. PyTorch has no such
kernel for a CPU. The result differs from `conv2d` by rounding errors of about 2e-5 of its scale.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mien.models.separable_transform import transform_maps

_KERNEL_SIZE = _OUTPUT_TILE_SIZE = 5
_INPUT_TILE_SIZE = _OUTPUT_TILE_SIZE + _KERNEL_SIZE - 1
# The finite interpolation points. The last one is infinity.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5, -0.25)


class WinogradConv2d(nn.Conv2d):
    """A padded 5x5 convolution. It uses minimal filtering when it trains in float32 on a CPU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, _KERNEL_SIZE, padding=_KERNEL_SIZE // 2)

    def forward(self, input: Tensor) -> Tensor:
        is_float32_cpu = input.is_cpu and not torch.is_autocast_enabled("cpu")
        # With one channel, the transforms cost more than they save.
        if not (self.training and is_float32_cpu and self.in_channels > 1):
            return super().forward(input)
        maps = _convolve_tiles(input, self.weight)
        return maps if self.bias is None else maps + self.bias[:, None, None]


def _convolve_tiles(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolve (batch, in, height, width) `images` with (out, in, 5, 5) `kernels`."""
    count, _, height, width = images.shape
    step, margin = _OUTPUT_TILE_SIZE, _KERNEL_SIZE // 2
    padding = (0, 0, margin, margin + -width % step, margin, margin + -height % step)
    pixels = functional.pad(images.movedim(1, 3), padding)
    indices = torch.arange(pixels[..., 0].numel()).view(pixels.shape[:3])
    indices = indices.unfold(1, _INPUT_TILE_SIZE, step).unfold(2, _INPUT_TILE_SIZE, step)
    # Unlike that of `unfold`, the gradient of `index_select` adds whole rows of channels.
    tiles = pixels.flatten(0, 2).index_select(0, indices.permute(3, 4, 0, 1, 2).flatten())
    evaluation, interpolation = _compute_transforms()
    tiles = tiles.view(_INPUT_TILE_SIZE, _INPUT_TILE_SIZE, -1, tiles.shape[1])
    kernels = transform_maps(kernels.permute(2, 3, 1, 0), evaluation, evaluation)
    products = transform_maps(tiles, interpolation, interpolation) @ kernels
    outputs = transform_maps(products, evaluation.T, evaluation.T)
    _, row_count, column_count = indices.shape[:3]
    outputs = outputs.view(step, step, count, row_count, column_count, -1).permute(2, 3, 0, 4, 1, 5)
    outputs = outputs.reshape(count, step * row_count, step * column_count, -1)
    return outputs.movedim(3, 1)[..., :height, :width]


@cache
def _compute_transforms() -> tuple[Tensor, Tensor]:
    """Return the matrices of Toom-Cook multiplication: G (which is also A), and B transposed."""

    def evaluate_polynomials(length: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, length, increasing=True), np.eye(length)[-1]])

    interpolation = np.linalg.inv(evaluate_polynomials(_INPUT_TILE_SIZE)).T
    return torch.tensor(evaluate_polynomials(_KERNEL_SIZE)).float(), torch.tensor(
        interpolation
    ).float()

"""3D convolution as a product of spatial Fourier transforms, which PyTorch lacks on a CPU."""

import torch
from torch import Tensor

from mien.models.separable_transform import transform_maps

# With fewer frames or smaller maps, the transforms cost more than they save.
_MIN_FRAME_COUNT = 8
_MIN_MAP_SIDE = 18


def should_convolve_spectra(maps: Tensor) -> bool:
    """Return whether `convolve_spectra` can run on `maps`, and faster than direct convolution."""
    if torch.jit.is_tracing() or torch.compiler.is_exporting():  # type: ignore[attr-defined,no-untyped-call]
        return False
    is_large = maps.shape[:-3].numel() >= _MIN_FRAME_COUNT and maps.shape[-1] >= _MIN_MAP_SIDE
    return is_large and maps.is_cpu and not torch.is_autocast_enabled("cpu")


def convolve_spectra(maps: Tensor, kernels: Tensor) -> Tensor:
    """Convolve (batch, time, in, side, side) `maps` with (depth, out, in, size, size) `kernels`.

    The result has the axes of `maps`, and equals that of unpadded `conv3d` except for rounding.
    The transforms are matrix products, since the maps are small and their channels many.
    """
    side, size, depth = maps.shape[-1], kernels.shape[-1], len(kernels)
    transform = torch.fft.fft(torch.eye(side, dtype=maps.dtype))
    # The spectrum of a real map is symmetric, so half of its columns suffice.
    column_count = side // 2 + 1
    multiplicities = 2 - (2 * torch.arange(column_count) % side == 0).int()
    conjugate, inverse = transform.conj()[:, :size], transform.conj()[: side - size + 1] / side
    kernels = transform_maps(kernels.permute(3, 4, 0, 2, 1), conjugate, conjugate[:column_count])
    spectra = transform_maps(maps.permute(3, 4, 0, 1, 2), transform, transform[:column_count])
    frames = [spectra[:, :, :, step : step + 1 - depth or None] for step in range(depth)]
    products = torch.cat(frames, 4).flatten(2, 3) @ kernels.flatten(2, 3)
    outputs = transform_maps(products, inverse, inverse[:, :column_count] * multiplicities)
    return torch.unflatten(outputs.real, 2, (len(maps), -1)).permute(2, 3, 4, 0, 1)

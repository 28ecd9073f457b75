"""The hand-crafted features of the SVM baselines: LBP, LGBP, LBP-TOP and HOG3D."""

from functools import cache
from itertools import product

import cv2
import numpy as np

from mien.utils.typing import FloatArray, ImageArray, IntArray

_GRID_SIZE, _CELL_SIZE_PX = 8, 6
VOLUME_SIZE = _GRID_SIZE * _CELL_SIZE_PX + 2
"""The height and width of a clip descriptor's input, which includes a border of 1 pixel."""

_NEIGHBOR_OFFSETS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_LBP_BIN_COUNT = 59
_HOG_TIME_BIN_COUNT = 3
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_lbp_lgbp(crop: ImageArray) -> FloatArray:
    """Return the LBP of `crop` in 8x8 cells, then that of its 18 Gabor magnitudes in 4x4 cells."""
    downscaled = cv2.resize(crop, None, fx=0.5, fy=0.5).astype(np.float32)
    histograms = [compute_lbp_histograms(compute_lbp_codes(crop), _GRID_SIZE)]
    for kernels in _build_gabor_bank():
        magnitude = np.hypot(*(cv2.filter2D(downscaled, -1, kernel) for kernel in kernels))
        histograms.append(compute_lbp_histograms(compute_lbp_codes(magnitude), 4))
    return np.concatenate(histograms)


def compute_lbp_top(volume: ImageArray) -> FloatArray:
    """Return uniform LBP in the XY, XT and YT planes, in 8x8 cells (Zhao and Pietikäinen)."""
    planes = (
        np.moveaxis(compute_lbp_codes(np.moveaxis(volume, axis, 0))[1:-1], 0, axis)
        for axis in range(3)
    )
    return np.concatenate([compute_lbp_histograms(codes, _GRID_SIZE) for codes in planes])


def compute_hog3d(volume: ImageArray) -> FloatArray:
    """Return gradients binned by an icosahedron's faces, in 8x8x3 cells (Kläser et al. 2008)."""
    gradients = np.moveaxis(np.array(np.gradient(volume.astype(np.float32))), 0, -1)[:, 1:-1, 1:-1]
    # The mean gradient of each 2x2 block is less noisy than a pixel's.
    side = _GRID_SIZE * _CELL_SIZE_PX // 2
    gradients = gradients.reshape(-1, side, 2, side, 2, 3).mean((2, 4))
    magnitudes = np.linalg.norm(gradients, axis=-1, keepdims=True)
    # A gradient along one face's normal must contribute nothing to the adjacent faces.
    votes = (gradients @ _build_icosahedron_normals().T - magnitudes * 5**0.5 / 3).clip(0)
    votes *= magnitudes / (np.linalg.norm(votes, axis=-1, keepdims=True) + 1e-6)
    time_bins = np.stack([chunk.mean(0) for chunk in np.array_split(votes, _HOG_TIME_BIN_COUNT)])
    cell_side = side // _GRID_SIZE
    shape = (_HOG_TIME_BIN_COUNT, _GRID_SIZE, cell_side, _GRID_SIZE, cell_side, -1)
    cells = time_bins.reshape(shape).sum((2, 4))
    return np.asarray(np.sqrt(cells / (cells.sum(-1, keepdims=True) + 1)), np.float32).ravel()


def compute_lbp_codes(images: ImageArray | FloatArray) -> IntArray:
    """Return the uniform LBP bin of each pixel in the last two axes, without their border.

    This uses the 3x3 neighborhood, on a whole stack at once. scikit-image's function takes one
    image and interpolates on a circle, which is slower and no more accurate on KDEF.
    """
    centers = images[..., 1:-1, 1:-1]
    (height, width), codes = centers.shape[-2:], np.zeros(centers.shape, np.uint8)
    for bit, (y, x) in enumerate(_NEIGHBOR_OFFSETS):
        codes += (images[..., y : y + height, x : x + width] >= centers).view(np.uint8) << bit
    return np.asarray(_build_uniform_bins()[codes])


def compute_lbp_histograms(codes: IntArray, grid_size: int) -> FloatArray:
    """Return the square roots of the normalized cell histograms of (..., side, side) `codes`."""
    cell_indices = np.arange(codes.shape[-1]) * grid_size // codes.shape[-1]
    bins = (cell_indices[:, None] * grid_size + cell_indices) * _LBP_BIN_COUNT + codes
    flat_counts = np.bincount(bins.ravel(), minlength=grid_size**2 * _LBP_BIN_COUNT)
    counts = flat_counts.reshape(-1, _LBP_BIN_COUNT)
    return np.asarray(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), np.float32).ravel()


@cache
def _build_uniform_bins() -> IntArray:
    """Codes with at most two circular bit transitions get a bin each; the rest share bin 0."""
    codes = np.arange(256, dtype=np.uint8)
    is_uniform = np.bitwise_count(codes ^ (codes << 1 | codes >> 7)) <= 2
    return np.where(is_uniform, np.cumsum(is_uniform), 0)


@cache
def _build_gabor_bank() -> list[tuple[FloatArray, FloatArray]]:
    """Return the real and imaginary kernels of 3 wavelengths and 6 orientations."""
    bank = []
    for wavelength, angle in product((3.0, 4.5, 7.0), np.arange(6) * np.pi / 6):
        real, imaginary = (
            cv2.getGaborKernel((15, 15), wavelength / 2, angle, wavelength, 1, phase, cv2.CV_32F)
            for phase in (0, np.pi / 2)
        )
        bank.append((real - real.mean(), np.asarray(imaginary, np.float32)))
    return bank


def _build_icosahedron_normals() -> FloatArray:
    """Return the unit normals of the 20 faces."""
    vectors = [(0, a / _GOLDEN_RATIO, b * _GOLDEN_RATIO) for a, b in product((-1, 1), repeat=2)]
    permutations = [np.roll(vectors, shift, axis=1) for shift in range(3)]
    normals = np.vstack([list(product((-1, 1), repeat=3)), *permutations]) / 3**0.5
    return np.asarray(normals, np.float32)

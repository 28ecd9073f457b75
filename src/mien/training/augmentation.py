"""Random augmentation of training crops, a batch at a time on the training device.

Crops are sampled from padded ones, so no empty corners appear. All frames of a clip share one
transformation.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mien.models.heads import Head
from mien.models.hyperparameters import Augmentation
from mien.utils.typing import BoolArray, FloatArray, IntArray

PAPER_VARIANT_COUNT = 12

_WARP_PARAMETER_COUNT = 8


class AugmentedBatch(NamedTuple):
    """Coordinates are fractions of a crop's side, from its center.

    Attributes:
        crops: (batch, frames, size, size), uint8.
        warps: (batch, 2, 3). Each maps coordinates before the flip to those of the original crop.
    """

    crops: Tensor
    warps: FloatArray
    is_flipped: BoolArray

    def transform_targets(self, head: Head, targets: FloatArray) -> FloatArray:
        """Convert the original crops' `targets` for `head` to those of the augmented crops."""
        linear = self.warps[..., :2]
        if head.attribute.kind == "points":
            targets = (targets - self.warps[:, None, :, 2]) @ np.linalg.inv(linear).swapaxes(1, 2)
        elif head.attribute.is_crop_rotation:
            sin, cos = linear[:, 1, 0] - linear[:, 0, 1], linear[:, 0, 0] + linear[:, 1, 1]
            targets = targets - np.degrees(np.arctan2(sin, cos))
        is_flipped = np.expand_dims(self.is_flipped, tuple(range(1, targets.ndim)))
        return np.where(is_flipped, head.flip_targets(targets), targets).astype(np.float32)


def compute_padding(size: int) -> int:
    """Return the pixels of context to keep on each side of a training crop."""
    return size // 8


def augment_crops(
    padded_crops: Tensor,
    size: int,
    augmentation: Augmentation,
    indices: IntArray,
    rng: np.random.Generator,
    allow_flip: bool = True,
) -> AugmentedBatch:
    """Augment the (batch, frames, height, width) `padded_crops` of the samples at `indices`.

    `paper` draws one of a sample's twelve fixed variants: the original and five affine warps, each
    also flipped. `strong` draws a new warp, with photometric changes and random erasing.
    """
    is_flipped = (rng.random(len(indices)) < 0.5) & (allow_flip and augmentation != "none")
    parameters = np.zeros((len(indices), _WARP_PARAMETER_COUNT))
    if augmentation == "strong":
        parameters = rng.uniform(-1, 1, parameters.shape)
    elif augmentation == "paper":
        for row, variant in enumerate(rng.integers(PAPER_VARIANT_COUNT // 2, size=len(indices))):
            if variant:
                variant_rng = np.random.default_rng([indices[row], variant, int(is_flipped[row])])
                parameters[row] = variant_rng.uniform(-1, 1, _WARP_PARAMETER_COUNT)
    warps, padding = _build_warps(parameters), (padded_crops.shape[-1] - size) // 2
    crops = padded_crops[..., padding : padding + size, padding : padding + size]
    if parameters.any():
        crops = _warp_crops(padded_crops, warps, size)
        if augmentation == "strong":
            crops = _apply_photometric(crops, rng)
        crops = crops.clamp(0, 255).round().byte()
    flip_mask = torch.tensor(is_flipped, device=crops.device)[:, None, None, None]
    return AugmentedBatch(torch.where(flip_mask, crops.flip(3), crops), warps, is_flipped)


def _build_warps(parameters: FloatArray) -> FloatArray:
    """Return affine matrices from (batch, 8) `parameters` in [-1, 1]. Zeros give the identity."""
    roll_rad, zoom = np.radians(10 * parameters[:, 0]), 1.1 ** parameters[:, 1, None, None]
    cos, sin = np.cos(roll_rad), np.sin(roll_rad)
    rotation = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    skew = np.eye(2) + 0.05 * parameters[:, 2:6].reshape(-1, 2, 2)
    return np.concatenate([rotation @ skew * zoom, 0.045 * parameters[:, 6:, None]], axis=2)


def _warp_crops(padded_crops: Tensor, warps: FloatArray, size: int) -> Tensor:
    # PyTorch's grids run from -1 to 1 across each image.
    matrices = torch.tensor(warps * (1, 1, 2) * size / padded_crops.shape[-1], dtype=torch.float32)
    shape = [len(padded_crops), 1, size, size]
    grid = functional.affine_grid(matrices.to(padded_crops.device), shape, False)
    crops = functional.grid_sample(padded_crops.float(), grid, "bicubic", "border", False)
    return crops.clamp(0, 255)


def _apply_photometric(crops: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply random gamma, shading, blur or sharpening, noise and erasing."""
    batch_size, size, device = len(crops), crops.shape[-1], crops.device

    def sample_uniform(low: float, high: float, probability: float = 1) -> FloatArray:
        """Each value is drawn with `probability`, and is otherwise 0."""
        values = rng.uniform(low, high, batch_size)
        return np.asarray(values * (rng.random(batch_size) < probability))

    is_shaded, is_blurred = rng.random(batch_size) < 0.3, rng.random(batch_size) < 0.2
    erase_height, erase_width = sample_uniform(1 / 8, 2 / 5, 0.3), sample_uniform(1 / 8, 2 / 5)
    arrays = {
        "gamma": np.exp(sample_uniform(-0.4, 0.4)),
        "gain": 1 - 0.2 * is_shaded,
        "gain_slope_x": is_shaded * sample_uniform(-0.6, 0.6),
        "gain_slope_y": is_shaded * sample_uniform(-0.3, 0.3),
        "blur_sigma": np.where(is_blurred, sample_uniform(0.3, 1.4), 1) / 64,
        # Sharpening brings low-resolution training images closer to crops from real photos.
        "sharpening": np.where(is_blurred, -1, sample_uniform(0.5, 2, 0.3)),
        "noise_sigma": sample_uniform(1, 6, 0.2),
        "erase_radius_y": erase_height / 2,
        "erase_radius_x": erase_width / 2,
        "erase_x": sample_uniform(-0.5, 0.5) * (1 - erase_width),
        "erase_y": sample_uniform(-0.5, 0.5) * (1 - erase_height),
        "erase_level": sample_uniform(0, 1),
    }
    stacked = torch.tensor(np.array([*arrays.values()], np.float32), device=device)
    values = dict(zip(arrays, stacked[..., None, None, None], strict=True))
    x = (torch.arange(size, device=device) + 0.5) / size - 0.5
    y = x[:, None]
    crops = 255 * (crops / 255) ** values["gamma"]
    crops = crops * (values["gain"] + values["gain_slope_x"] * x + values["gain_slope_y"] * y)
    blur = (-((x - y) / values["blur_sigma"]).square() / 2).clamp(-30).softmax(3)
    crops = crops + values["sharpening"] * (crops - blur @ crops @ blur.mT)
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    noise = torch.randn(batch_size, 1, size, size, generator=generator, device=device)
    crops += values["noise_sigma"] * noise
    is_erased = ((x - values["erase_x"]).abs() < values["erase_radius_x"]) & (
        (y - values["erase_y"]).abs() < values["erase_radius_y"]
    )
    minimum, maximum = crops.amin((1, 2, 3), True), crops.amax((1, 2, 3), True)
    return torch.where(is_erased, minimum.lerp(maximum, values["erase_level"]), crops)

"""Random geometric and photometric augmentation of records, with their labels kept consistent."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mien.utils.typing import FloatArray, ImageArray
from recipes.occluders import add_occluder, sample_texture
from recipes.records import CROP, PADDED_CROP, Records, downscale_crops

# For each of the 68 landmarks, the index of its counterpart in a horizontally flipped face.
FLIPPED_LANDMARKS = [
    *range(16, -1, -1),
    *range(26, 16, -1),
    *(27, 28, 29, 30, 35, 34, 33, 32, 31, 45, 44, 43, 42, 47, 46, 39, 38, 37, 36, 41, 40),
    *(54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55, 64, 63, 62, 61, 60, 67, 66, 65),
]

_NOSE_TIP = 30
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)


@dataclass(frozen=True, slots=True)
class AugmentationConfig:
    """Translations are fractions of the crop's side.

    Attributes:
        any_roll_probability: That of a rotation drawn uniformly from the whole circle.
    """

    roll_sigma_deg: float = 5.0
    scale_sigma: float = 0.05
    translation_sigma: float = 0.022
    any_roll_probability: float = 0.0
    occlusion_probability: float = 0.0


def augment_records(
    records: Records, config: AugmentationConfig, rng: np.random.Generator
) -> tuple[ImageArray, FloatArray]:
    """Return augmented crops and their (n, 2) synthetic occlusion labels.

    The landmarks and angles of `records` are updated in place.
    """
    count = len(records)
    is_flipped = rng.random(count) < 0.5
    records["crop"][is_flipped] = records["crop"][is_flipped, :, ::-1]
    landmarks = records["landmarks"]
    landmarks[is_flipped] = landmarks[is_flipped][:, FLIPPED_LANDMARKS] * (-1, 1)
    records["angles_deg"][is_flipped] *= (-1, 1, -1)
    records["view_deg"][is_flipped] *= -1
    roll_deg = rng.normal(0, config.roll_sigma_deg, count)
    is_rotated = rng.random(count) < config.any_roll_probability
    roll_deg[is_rotated] = rng.uniform(-180, 180, is_rotated.sum())
    cos, sin = np.cos(np.radians(roll_deg)), np.sin(np.radians(roll_deg))
    rotations = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    scales = np.exp(rng.normal(0, config.scale_sigma, (count, 1, 1)))
    matrices = scales * rotations @ (np.eye(2) + rng.normal(0, 0.015, (count, 2, 2)))
    translations = rng.normal(0, config.translation_sigma, (count, 2))
    crops = np.empty((count, CROP.size, CROP.size), np.uint8)
    occlusion = np.zeros((count, 2), np.float32)
    for index, (matrix, translation) in enumerate(zip(matrices, translations, strict=True)):
        image = records["crop"][index]
        if rng.random() < config.occlusion_probability and np.isfinite(landmarks[index]).all():
            pixels = landmarks[index] * CROP.size + PADDED_CROP.size / 2
            texture = sample_texture(records["crop"][rng.integers(count)], rng)
            image, occlusion[index] = add_occluder(image, pixels, texture, rng)
        center = (CROP.size - 1) / 2 + CROP.size * translation
        warp = np.column_stack([matrix, center - matrix.sum(1) * (PADDED_CROP.size - 1) / 2])
        size = (CROP.size, CROP.size)
        warped = cv2.warpAffine(image, warp, size, None, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        crops[index] = _apply_photometric(np.asarray(warped), rng)
    landmarks[:] = landmarks @ matrices.swapaxes(1, 2) + translations[:, None]
    records["angles_deg"][:, 2] += roll_deg
    return downscale_crops(crops), occlusion


def turn_faces(records: Records, sigma_deg: float, rng: np.random.Generator) -> None:
    """Warp each crop as if the head turned and nodded. Its labels are not updated.

    The head's depth is approximated by two Gaussians, for the face and for the nose.
    """
    size = PADDED_CROP.size
    axis = np.arange(size, dtype=np.float32)
    noses = np.nan_to_num(records["landmarks"][:, _NOSE_TIP]) * CROP.size + size / 2
    for crop, nose in zip(records["crop"], noses, strict=True):
        depth = np.full((size, size), -0.25 * CROP.size, np.float32)
        for center, height, sigma in (((nose + size / 2) / 2, 0.3, 0.3), (nose, 0.1, 0.08)):
            x, y = np.exp(-0.5 * ((axis - center[:, None]) / (sigma * CROP.size)) ** 2)
            depth += np.outer(height * CROP.size * y, x)
        yaw_rad, pitch_rad = np.radians(rng.normal(0, (sigma_deg, 0.6 * sigma_deg))).tolist()
        columns = (axis - size / 2) / math.cos(yaw_rad / 2) + size / 2 + yaw_rad * depth
        rows = axis[:, None] + pitch_rad * depth
        crop[:] = cv2.remap(crop, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _apply_photometric(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Randomize gamma, lighting, resolution, sharpness, noise and compression."""
    levels = 255 * _LEVELS ** math.exp(rng.uniform(-0.4, 0.4))
    crop: FloatArray = np.asarray(cv2.LUT(image, levels), np.float32)
    if rng.random() < 0.3:
        gains = rng.uniform(0.5, 1.1, (int(rng.integers(2, 4)),) * 2).astype(np.float32)
        crop *= cv2.resize(gains, crop.shape)
    sharpness = rng.random()
    if sharpness < 0.3:
        side = int(rng.integers(CROP.size // 3, 3 * CROP.size // 4))
        blurred = cv2.GaussianBlur(crop, (3, 3), 0.4 * CROP.size / side)
        crop = np.asarray(cv2.resize(cv2.resize(blurred, (side, side)), crop.shape))
    elif sharpness > 0.6:
        crop += rng.uniform(0.4, 2) * (crop - cv2.GaussianBlur(crop, (5, 5), 1.2))
    if rng.random() < 0.2:
        crop += rng.uniform(1, 5) * rng.standard_normal(crop.shape, np.float32)
    result = crop.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        _, encoded = cv2.imencode(
            ".jpg", result, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80)))
        )
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return result

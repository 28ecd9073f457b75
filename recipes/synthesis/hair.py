"""Procedural hair, drawn as polylines behind and over the head. Coordinates are in centimeters."""

import cv2
import numpy as np

from mien.rendering.mesh import Camera
from mien.utils.typing import FloatArray

# The hair's radial distance from the head's vertical axis, by height.
_HEIGHTS_CM = (-14, -4, 4, 9, 13)
_RADII_CM = (7.5, 8, 9, 8.5, 5)
_AXIS_Z_CM = 2.5
_POINTS_PER_STRAND = 8
_SUBPIXEL_BITS = 3


def draw_long_hair(image: FloatArray, camera: Camera, rng: np.random.Generator) -> FloatArray:
    """Draw hair on both sides of the head. Call it before the head is composited."""
    azimuths_rad = rng.uniform(rng.uniform(0.9, 1.4), np.pi, 120) * rng.choice((-1, 1), 120)
    strands = _generate_strands(azimuths_rad, rng.normal(rng.uniform(-14, 0), 1.5, 120), rng)
    return _draw_strands(image, strands, camera, 3, rng)


def draw_fringe(image: FloatArray, camera: Camera, rng: np.random.Generator) -> FloatArray:
    """Draw hair over the forehead and the visible temple."""
    azimuths_rad = rng.uniform(-np.pi, np.pi, rng.integers(40, 400))
    end_range_cm = (rng.uniform(6, 10), rng.uniform(-8, 6))
    end_heights_cm = np.interp(np.abs(azimuths_rad), (0.7, 1.4), end_range_cm)
    strands = _generate_strands(azimuths_rad, rng.normal(end_heights_cm, 0.8), rng)
    directions = np.column_stack([np.sin(azimuths_rad), 0 * azimuths_rad, np.cos(azimuths_rad)])
    return _draw_strands(image, strands[directions @ camera.rotation[2] > -0.1], camera, 1, rng)


def _generate_strands(
    azimuths_rad: FloatArray, end_heights_cm: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return (strands, points, 3), from the crown down. Azimuth 0 is the forehead's center."""
    y = np.linspace(_HEIGHTS_CM[-1], end_heights_cm, _POINTS_PER_STRAND, axis=1)
    waves = rng.normal(0, rng.uniform(0.01, 0.05), y.shape).cumsum(1)
    sweep = rng.normal(0, 0.15) * np.linspace(1, 0, _POINTS_PER_STRAND)
    angles = azimuths_rad[:, None] + waves + sweep
    radii = np.interp(y, _HEIGHTS_CM, _RADII_CM) + rng.uniform(-0.3, 0.6, (len(y), 1))
    return np.stack([0.92 * radii * np.sin(angles), y, _AXIS_Z_CM + radii * np.cos(angles)], 2)


def _draw_strands(
    image: FloatArray, strands: FloatArray, camera: Camera, width_px: int, rng: np.random.Generator
) -> FloatArray:
    canvas, mean_level = image.clip(0, 255).astype(np.uint8), min(10 + rng.exponential(35), 170)
    lines = (camera.project_points(strands)[..., :2] * 2**_SUBPIXEL_BITS).astype(np.int32)
    for line, level in zip(lines, mean_level * rng.lognormal(0, 0.3, len(lines)), strict=True):
        cv2.polylines(canvas, [line], False, (float(level),), width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas.astype(np.float32)

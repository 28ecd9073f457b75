"""Synthetic occluders for training crops: hands, face masks, sunglasses and textured shapes."""

import cv2
import numpy as np

from mien.utils.typing import FloatArray, ImageArray

_EYE_LANDMARKS, _MOUTH_LANDMARKS = slice(36, 48), slice(48, 68)
# A region is labeled clear below the first covered fraction, and occluded above the second.
_COVERED_FRACTION_RANGE = (0.15, 0.6)
_SUBPIXEL_BITS = 3
_SKIN_LANDMARKS = [28, 29, 30, 31, 35]


def add_occluder(
    crop: ImageArray, landmarks: FloatArray, texture: ImageArray, rng: np.random.Generator
) -> tuple[ImageArray, FloatArray]:
    """Draw a random occluder, and return the crop and its labels for the eyes and the mouth.

    Args:
        crop: An upright face, (size, size).
        landmarks: (68, 2) pixels.
        texture: An unrelated image of the same size.

    A label is NaN if its region is only partly covered.
    """
    size = len(crop)
    columns, rows = landmarks.astype(int).clip(0, size - 1).T
    eyes, mouth = landmarks[_EYE_LANDMARKS].mean(0), landmarks[_MOUTH_LANDMARKS].mean(0)
    unit = float(np.linalg.norm(mouth - eyes))
    # A third of the occluders fall anywhere, so that an occluder alone does not imply a label.
    centers = (mouth, eyes, rng.uniform(0, size, 2))
    center = centers[rng.choice(3, p=(0.5, 0.17, 0.33))] + rng.normal(0, 0.18 * unit, 2)
    mask, layer = np.zeros((size, size), np.uint8), np.zeros((size, size), np.uint8)
    kind = rng.choice(4, p=(0.33, 0.1, 0.1, 0.47))
    if kind == 0:
        skin_level = np.median(crop[rows, columns][_SKIN_LANDMARKS]) * rng.uniform(0.75, 1.3)
        _draw_hand(mask, layer, center, unit, float(skin_level), rng)
    elif kind == 1:
        nose = landmarks[rng.integers(28, 31)]
        _fill_polygon(mask, np.vstack([landmarks[2:15], nose]), 255)
        pleats = rng.uniform(0, 12) * np.sin(np.arange(size) * rng.uniform(0.6, 1.2))[:, None]
        fabric = texture if rng.random() < 0.4 else rng.uniform(20, 240)
        layer[:] = (fabric + pleats).clip(0, 255)
    elif kind == 2:
        radii = unit * rng.uniform((0.34, 0.22), (0.48, 0.38))
        for eye in (landmarks[36:42], landmarks[42:48]):
            _fill_polygon(
                mask, _sample_ellipse(np.add(eye.mean(0), (0, 0.06 * unit)), radii, 0), 255
            )
        layer[:] = rng.uniform(0, 0.4) * np.median(crop)
    else:
        radii, angle_rad = unit * rng.uniform(0.4, 1.8, 2), rng.normal(0, 0.5)
        _fill_polygon(
            mask, _sample_ellipse(center, radii, angle_rad, int(rng.choice((4, 4, 16)))), 255
        )
        layer[:] = texture if rng.random() < 0.85 else rng.uniform(0, 255)
    shading = cv2.resize(rng.normal(1, 0.12, (4, 4)).astype(np.float32), (size, size))
    alpha = cv2.GaussianBlur(mask, (0, 0), 0.6) / np.float32(255)
    shadow = cv2.blur(np.roll(alpha, 2, axis=0), (5, 5)) * rng.uniform(0, 0.5)
    occluded = crop * (1 - shadow) * (1 - alpha) + layer * shading * alpha
    covered = alpha[rows, columns]
    fractions = np.array([covered[_EYE_LANDMARKS].mean(), covered[_MOUTH_LANDMARKS].mean()])
    low, high = _COVERED_FRACTION_RANGE
    labels = np.select([fractions < low, fractions > high], [0, 1], np.nan)
    return occluded.clip(0, 255).astype(np.uint8), labels


def sample_texture(crop: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Return a texture of the size of the padded `crop`, made from its margin.

    The margin shows hair, clothes or a background. Some textures also get grain, print or lines.
    """
    size = len(crop)
    margin = np.rot90(crop, int(rng.choice((0, 0, 1, 2, 3))))[: size // 4]
    if rng.random() < 0.5:
        noise = rng.normal(0, rng.uniform(5, 40), rng.integers(2, (size // 6, size)))
        margin = (margin + cv2.resize(noise, margin.shape[::-1])).clip(0, 255).astype(np.uint8)
    angle_deg, scale = rng.choice((0, rng.uniform(0, 360))), rng.uniform(0.7, 3)
    warp = cv2.getRotationMatrix2D(rng.uniform(0, size, 2).tolist(), angle_deg, scale)
    texture = cv2.warpAffine(margin, warp, (size, size), borderMode=cv2.BORDER_REFLECT)
    for _ in range(int(rng.integers(2, 14)) if rng.random() < 0.45 else 0):
        start, end = rng.integers(0, size, (2, 2)).tolist()
        level, thickness = (rng.uniform(0, 255),), int(rng.integers(1, 4))
        if rng.random() < 0.5:
            text = bytes(rng.integers(65, 123, 9).tolist()).decode()
            origin = (start[0] // 2, start[1])
            cv2.putText(texture, text, origin, 0, rng.uniform(0.25, 1), level, thickness)
        else:
            cv2.line(texture, start, end, level, thickness**2, cv2.LINE_AA)
    return np.asarray(texture)


def _draw_hand(
    mask: ImageArray,
    layer: ImageArray,
    center: FloatArray,
    unit: float,
    level: float,
    rng: np.random.Generator,
) -> None:
    """Draw a palm and four fingers. `unit` is the eye-to-mouth distance in pixels."""
    angle_rad = rng.uniform(-np.pi - 0.3, 0.3)
    along = np.array([np.cos(angle_rad), np.sin(angle_rad)])
    across, width = along[::-1] * (1, -1), unit * rng.uniform(0.24, 0.36)
    knuckles = center - along * unit * rng.uniform(-0.4, 0.7)
    layer[:] = min(255, level * rng.uniform(0.45, 0.85))
    spread = abs(rng.normal(0, 0.08))
    for offset in (-1.5, -0.5, 0.5, 1.5):
        start = knuckles + offset * width * across
        end = start + unit * rng.uniform(0.9, 1.3) * (along + offset * spread * across)
        ends = start.round().astype(int).tolist(), end.round().astype(int).tolist()
        cv2.line(mask, *ends, (255,), max(2, round(width) + 1))
        cv2.line(layer, *ends, (level * rng.uniform(0.9, 1.1),), max(1, round(width) - 3))
    palm = _sample_ellipse(
        knuckles - 0.8 * unit * along, np.array([1.3 * unit, 2.2 * width]), angle_rad
    )
    _fill_polygon(mask, palm, 255)
    _fill_polygon(layer, palm, level)
    layer[:] = cv2.blur(layer, (3, 3))


def _sample_ellipse(
    center: FloatArray, radii: FloatArray, angle_rad: float, count: int = 16
) -> FloatArray:
    """Return `count` points on an ellipse that is rotated by `angle_rad`."""
    phases = np.linspace(0, 2 * np.pi, count, endpoint=False) + np.pi / count
    points = (radii[0] * np.cos(phases) + 1j * radii[1] * np.sin(phases)) * np.exp(1j * angle_rad)
    return np.asarray(center + np.column_stack([points.real, points.imag]))


def _fill_polygon(image: ImageArray, points: FloatArray, level: float) -> None:
    polygon = (points * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(image, [polygon], (level,), cv2.LINE_8, _SUBPIXEL_BITS)

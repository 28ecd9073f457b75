"""Aligned face crops, shared by training and inference."""

import cmath
import math

import cv2
import numpy as np

from mien.core.geometry import CropSpec
from mien.detection.base import Detection
from mien.utils.typing import FloatArray, ImageArray


def crop_face(image: ImageArray, face: Detection, spec: CropSpec) -> ImageArray:
    """Return the crop, with edge padding. `image` may be grayscale if the crop is."""
    center, side, roll_rad = compute_crop_transform(face, spec)
    crop = warp_square_crop(image, center, side, spec.size, roll_rad)
    return crop if spec.channels == 3 else convert_to_gray(crop)


def convert_to_gray(image: ImageArray) -> ImageArray:
    return image if image.ndim == 2 else np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def compute_crop_transform(
    face: Detection, spec: CropSpec
) -> tuple[tuple[float, float], float, float]:
    """Return the crop's center and side in image pixels, and its roll in radians."""
    left_eye, right_eye, _, left_mouth, right_mouth = _get_complex_keypoints(face)
    eyes, mouth = (left_eye + right_eye) / 2, (left_mouth + right_mouth) / 2
    center = eyes + 0.45 * (mouth - eyes)
    return (center.real, center.imag), spec.scale * face.box.height, compute_roll_rad(face)


def compute_roll_rad(face: Detection) -> float:
    """Return the roll of the keypoints, positive clockwise as displayed."""
    left_eye, right_eye, _, left_mouth, right_mouth = _get_complex_keypoints(face)
    y_axis = (left_mouth + right_mouth) / 2 - (left_eye + right_eye) / 2
    # The eye and mouth lines vanish in profile, where the eye-to-mouth axis determines the roll.
    return cmath.phase((right_eye - left_eye) + (right_mouth - left_mouth) - 1j * y_axis)


def to_image_coordinates(points: FloatArray, face: Detection, spec: CropSpec) -> FloatArray:
    """Convert (n, 2) fractions of the crop's side, measured from its center, to image pixels."""
    center, side, roll_rad = compute_crop_transform(face, spec)
    return np.asarray(points @ (side * _create_rotation_matrix(roll_rad).T) + center)


def to_crop_coordinates(points: FloatArray, face: Detection, spec: CropSpec) -> FloatArray:
    """Convert (n, 2) image pixels to fractions of the crop's side, measured from its center."""
    center, side, roll_rad = compute_crop_transform(face, spec)
    return np.asarray((points - center) @ _create_rotation_matrix(roll_rad) / side)


def warp_square_crop(
    image: ImageArray,
    center: FloatArray | tuple[float, float],
    side: float,
    size: int,
    roll_rad: float = 0.0,
    border: int = cv2.BORDER_REPLICATE,
    approximate: bool = False,
) -> ImageArray:
    """Resample the square of `side` pixels around `center` to `size` pixels, without aliasing.

    `approximate` rounds the anti-aliasing filter to a power of two. That is faster, and changes
    the sharpness by a factor of up to 1.4.
    """
    step = side / size
    block_size = 2 ** round(math.log2(step)) if approximate and step > 1 else round(step)
    factor = max(1, min(block_size, *image.shape[:2]))
    cos, sin = math.cos(roll_rad), math.sin(roll_rad)
    radius = side / 2 * (abs(cos) + abs(sin)) / factor + 2
    # Blocks are averaged on a grid fixed to the image, so a wider crop has identical inner pixels.
    x, y = float(center[0]) / factor, float(center[1]) / factor
    left, right = _clip_interval(x, radius, image.shape[1] // factor)
    top, bottom = _clip_interval(y, radius, image.shape[0] // factor)
    region = image[top * factor : bottom * factor, left * factor : right * factor]
    # OpenCV averages 2x2 blocks many times as fast as larger ones.
    remaining_factor = factor
    while remaining_factor > 1:
        remaining_factor = 1 if remaining_factor % 2 else remaining_factor // 2
        region_size = ((right - left) * remaining_factor, (bottom - top) * remaining_factor)
        region = np.asarray(cv2.resize(region, region_size, interpolation=cv2.INTER_AREA))
    a, b, half_size = cos * step / factor, sin * step / factor, (size - 1) / 2
    shift = x - left - 0.5 - (a - b) * half_size, y - top - 0.5 - (a + b) * half_size
    matrix = np.array([[a, -b, shift[0]], [b, a, shift[1]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(region, matrix, (size, size), flags=flags, borderMode=border))


def _get_complex_keypoints(face: Detection) -> list[complex]:
    return [complex(*xy) for xy in face.keypoints.tolist()]


def _clip_interval(center: float, radius: float, length: int) -> tuple[int, int]:
    """Return the nonempty index range within `length` that is nearest to `center` ± `radius`."""
    start = min(max(math.floor(center - radius), 0), length - 1)
    return start, min(max(math.ceil(center + radius), start + 1), length)


def _create_rotation_matrix(roll_rad: float) -> FloatArray:
    cos, sin = math.cos(roll_rad), math.sin(roll_rad)
    return np.array([[cos, -sin], [sin, cos]])

"""Template matching: a head's position between detections, and a face's appearance.

A distance is 1 minus the normalized cross-correlation (NCC) of two high-pass filtered templates.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from mien.core.geometry import Box
from mien.detection.alignment import warp_square_crop
from mien.detection.base import Detection
from mien.utils.typing import FloatArray, ImageArray

_SEARCH_RADIUS_PX = 4
_MAX_HEAD_DISTANCE = 0.15


class TemplateSpec(NamedTuple):
    """A square of `scale` face heights, resampled to `side_px`."""

    scale: float
    side_px: int


class HeadMatch(NamedTuple):
    face: Detection
    distance: float


# The head's outline locates it precisely, whatever the expression.
HEAD = TemplateSpec(1.3, 32)
# Appearance comes from within the face, since the background changes as a person moves.
FACE = TemplateSpec(0.7, 24)


def extract_template(
    image: ImageArray, box: Box, spec: TemplateSpec, margin_px: int = 0
) -> FloatArray:
    """Return the high-pass filtered template. Low frequencies are similar for all people."""
    size = spec.side_px + 2 * margin_px
    side = spec.scale * box.height * size / spec.side_px
    patch = warp_square_crop(image, box.center, side, size, approximate=True).astype(np.float32)
    return np.asarray(patch - cv2.GaussianBlur(patch, (0, 0), 2), np.float32)


def locate_head(image: ImageArray, face: Detection, template: FloatArray) -> HeadMatch | None:
    """Return `face` translated to the match of a `HEAD` template, or None without a close match."""
    radius = _SEARCH_RADIUS_PX
    window = extract_template(image, face.box, HEAD, radius)
    correlation = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
    _, peak, _, (x, y) = cv2.minMaxLoc(correlation)
    if peak < 1 - _MAX_HEAD_DISTANCE or not (0 < x < 2 * radius and 0 < y < 2 * radius):
        return None
    scale = HEAD.scale * face.box.height / HEAD.side_px
    dx = scale * (x - radius + _interpolate_peak(*correlation[y, x - 1 : x + 2].tolist()))
    dy = scale * (y - radius + _interpolate_peak(*correlation[y - 1 : y + 2, x].tolist()))
    return HeadMatch(replace(face.scale_and_translate(1, dx, dy), is_tracked=True), 1 - peak)


def compute_face_distance(
    image: ImageArray, box: Box, templates: Iterable[FloatArray], template_height: float
) -> float:
    """Return the minimum distance of the face in `box` to any of the `FACE` templates."""
    # Detected boxes jitter, so the height of the templates' box is tried too.
    resized_box = box._replace(y=box.center[1] - template_height / 2, height=template_height)
    windows = [extract_template(image, b, FACE, _SEARCH_RADIUS_PX) for b in (box, resized_box)]
    return 1 - max(
        cv2.minMaxLoc(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED))[1]
        for template in templates
        for window in windows
    )


def _interpolate_peak(left: float, peak: float, right: float) -> float:
    """Return the subpixel offset from `peak` of the parabola's vertex through three samples."""
    return (right - left) / max(2 * (2 * peak - left - right), 1e-6)

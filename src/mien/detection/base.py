"""A face detection, and the detector interface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mien.core.geometry import Box
from mien.utils.typing import FloatArray, ImageArray


@dataclass(frozen=True, slots=True)
class Detection:
    """One face, in pixels from the image's top left corner. The box may extend past the image.

    The keypoints are (5, 2): the eye on the image's left, the other eye, the nose tip, and the
    mouth corners, left first. `score` is None for a pre-cropped face that was not detected.

    A face from a rotated window has that window's roll in `window_roll_rad`. Its keypoints are in
    the order of the upright face, and `box` has the upright face's width and height.
    `is_tracked` marks a face that template matching moved here from an earlier frame.
    """

    box: Box
    keypoints: FloatArray
    score: float | None
    window_roll_rad: float = 0.0
    is_tracked: bool = False

    @property
    def image_box(self) -> Box:
        """The axis-aligned box of the ellipse that `box` bounds, after its rotation."""
        if not self.window_roll_rad:
            return self.box
        cos, sin = math.cos(self.window_roll_rad), math.sin(self.window_roll_rad)
        (x, y), (_, _, width, height) = self.box.center, self.box
        width, height = math.hypot(width * cos, height * sin), math.hypot(width * sin, height * cos)
        return Box(x - width / 2, y - height / 2, width, height)

    def rotate_about(self, pivot: tuple[float, float], roll_rad: float) -> Detection:
        """Return the detection rotated clockwise by `roll_rad`."""
        cos, sin = math.cos(roll_rad), math.sin(roll_rad)
        points = np.vstack([self.box.center, self.keypoints])
        points = (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
        (x, y), (_, _, width, height) = points[0].tolist(), self.box
        box = Box(x - width / 2, y - height / 2, width, height)
        return Detection(box, points[1:], self.score, self.window_roll_rad + roll_rad)

    def scale_and_translate(self, scale: float, x: float = 0, y: float = 0) -> Detection:
        """Return the detection scaled by `scale` and then translated by (x, y)."""
        old = self.box
        box = Box(old.x * scale + x, old.y * scale + y, old.width * scale, old.height * scale)
        keypoints = self.keypoints * scale + (x, y)
        return Detection(box, keypoints, self.score, self.window_roll_rad, self.is_tracked)

    def interpolate_to(self, other: Detection, weight: float) -> Detection:
        """Return `self + weight * (other - self)`, with the score and window roll of `other`."""
        box = Box(*(a + weight * (b - a) for a, b in zip(self.box, other.box, strict=True)))
        keypoints = self.keypoints + weight * (other.keypoints - self.keypoints)
        return replace(other, box=box, keypoints=keypoints)


class Detector(Protocol):
    """Detects faces about 10 to 300 pixels high. Thread-safe."""

    name: str

    def detect(self, rgb: ImageArray, min_score: float) -> list[Detection]: ...

    def detect_batch(self, images: Sequence[ImageArray], min_score: float) -> list[list[Detection]]:
        """Return the faces of each of `images`, which have one size."""
        ...

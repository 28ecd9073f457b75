"""Scene cuts and changed regions in video, computed from thumbnails."""

import math

import cv2
import numpy as np

from mien.core.geometry import Box
from mien.utils.typing import ImageArray

_THUMBNAIL_SIZE = (32, 18)
_MIN_CUT_MEAN_DIFFERENCE = 8
_MIN_CELL_DIFFERENCE = 4
_MIN_LOCAL_CUT_DIFFERENCE = 6
# Recent motion decays by this factor per frame, so that it outlasts duplicated frames.
_MOTION_DECAY = 0.75


class SceneChangeDetector:
    """Processes the grayscale frames of one source in order."""

    def __init__(self) -> None:
        self._thumbnail: ImageArray | None = None
        self._reference = np.zeros(_THUMBNAIL_SIZE[::-1], np.uint8)
        self._cell_size_px = (1.0, 1.0)
        self._previous_difference = 0.0
        self._is_cut = False
        self._coarse_image: ImageArray | None = None
        self._pixel_differences = np.zeros([4 * n for n in _THUMBNAIL_SIZE[::-1]], np.float32)
        self._recent_motion = self._pixel_differences

    def detect_cut(self, gray: ImageArray) -> bool:
        """Record the frame, and return whether it follows a scene cut."""
        coarse = np.asarray(cv2.resize(gray, [4 * length for length in _THUMBNAIL_SIZE]), np.uint8)
        self._recent_motion = np.maximum(
            _MOTION_DECAY * self._recent_motion, self._pixel_differences
        )
        if self._coarse_image is not None:
            self._pixel_differences = cv2.absdiff(coarse, self._coarse_image).astype(np.float32)
        self._coarse_image = coarse
        thumbnail = np.asarray(
            cv2.resize(coarse, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), np.uint8
        )
        previous = thumbnail if self._thumbnail is None else self._thumbnail
        difference = cv2.norm(thumbnail, previous, cv2.NORM_L1) / thumbnail.size
        # A camera pan gives as large a difference as a cut does, but over consecutive frames.
        is_cut = difference > _MIN_CUT_MEAN_DIFFERENCE + 2 * self._previous_difference
        self._thumbnail, self._previous_difference = thumbnail, difference
        self._cell_size_px = gray.shape[1] / _THUMBNAIL_SIZE[0], gray.shape[0] / _THUMBNAIL_SIZE[1]
        self._is_cut = is_cut
        return is_cut

    def measure_abruptness(self, box: Box) -> float:
        """Return the latest frame's change around the face in `box`, relative to recent motion.

        Steady motion gives up to about 1. A cut gives more, even if it is in only part of the
        frame, as when the tiles of a video call are swapped.
        """
        radius = 0.75 * box.height
        columns, rows = (
            slice(
                max(0, int((center - radius) * 4 / size)),
                max(0, int((center + radius) * 4 / size)) + 1,
            )
            for center, size in zip(box.center, self._cell_size_px, strict=True)
        )
        if not (differences := self._pixel_differences[rows, columns]).size:
            return math.inf if self._is_cut else 0.0
        motion = 0 if self._is_cut else cv2.mean(self._recent_motion[rows, columns])[0]
        return (cv2.mean(differences)[0] - _MIN_LOCAL_CUT_DIFFERENCE) / max(motion, 1e-3)

    def pop_changed_region(self) -> Box | None:
        """Return where the latest frame differs from the reference, and update the reference."""
        assert self._thumbnail is not None
        mask = cv2.absdiff(self._thumbnail, self._reference) > _MIN_CELL_DIFFERENCE
        # A face may extend into the adjacent static cells.
        dilated_mask = cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
        x, y, width, height = cv2.boundingRect(dilated_mask)
        cells = np.s_[y : y + height, x : x + width]
        self._reference[cells] = self._thumbnail[cells]
        x_scale, y_scale = self._cell_size_px
        region = Box(x * x_scale, y * y_scale, width * x_scale, height * y_scale).round_edges()
        return region if region.area else None

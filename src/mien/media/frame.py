"""Lazily converted frames, and frame rate subsampling."""

from collections.abc import Callable

import cv2
import numpy as np

from mien.utils.typing import ImageArray

# A "200 megapixel" phone camera produces 16320x12240 or 16384x12288.
MAX_PIXELS = 202_000_000


class Frame:
    """A frame whose pixels are converted on first access: most video frames never need RGB.

    `time_s` is None for a still image. `estimated_frame_count` is that of the source, and is
    suitable only for progress reporting.
    """

    def __init__(
        self,
        index: int,
        time_s: float | None,
        rgb: Callable[[], ImageArray],
        estimated_frame_count: int | None = None,
        luma: Callable[[], ImageArray] | None = None,
        notice: str | None = None,
        half_rgb: Callable[[], ImageArray] | None = None,
    ) -> None:
        self.notice, self._decode_half_rgb = notice, half_rgb
        self.index, self.time_s, self.estimated_frame_count = index, time_s, estimated_frame_count
        self._decode_rgb, self._decode_luma = rgb, luma
        self._rgb_cache: ImageArray | None = None
        self._gray_cache: ImageArray | None = None

    def get_rgb(self) -> ImageArray:
        """Return the RGB image in display orientation."""
        if self._rgb_cache is None:
            self._rgb_cache = self._decode_rgb()
        return self._rgb_cache

    def read_half_rgb(self) -> ImageArray | None:
        """Return the RGB image at half its size, or None unless that is faster to decode."""
        return self._decode_half_rgb() if self._decode_half_rgb else None

    def get_gray(self) -> ImageArray:
        """Return the grayscale image in display orientation.

        For most video this is the luma plane of the decoder, whose black level is 16.
        """
        if self._gray_cache is None:
            gray = (
                self._decode_luma()
                if self._decode_luma
                else cv2.cvtColor(self.get_rgb(), cv2.COLOR_RGB2GRAY)
            )
            self._gray_cache = np.asarray(gray)
        return self._gray_cache


class FrameSampler:
    """Selects the first frame of each `1 / rate_hz` interval, and all frames without a time."""

    def __init__(self, rate_hz: float | None) -> None:
        self._rate_hz = rate_hz
        self._last_interval_index = -float("inf")

    def should_sample(self, time_s: float | None) -> bool:
        if time_s is None or self._rate_hz is None:
            return True
        # The 0.6 ms tolerance covers containers that round timestamps to a millisecond.
        interval_index = (time_s + 0.0006) * self._rate_hz // 1
        is_selected, self._last_interval_index = (
            interval_index > self._last_interval_index,
            interval_index,
        )
        return is_selected

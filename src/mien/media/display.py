"""Decoded video frames as a player displays them."""

import threading
from typing import Literal

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from mien.errors import MediaError
from mien.utils.typing import ImageArray

_LUMA_PLANE_FORMATS = {"nv12", *(f"yuv{j}{kind}p" for j in ("", "j") for kind in (420, 422, 444))}
_thread_state = threading.local()


class DisplayConverter:
    """Applies deinterlacing, the container's crop, the pixel aspect ratio and the display matrix.

    Every frame gets the size of `first_frame`, so that one source has one coordinate system.
    """

    def __init__(self, stream: av.VideoStream, first_frame: av.VideoFrame, source: str) -> None:
        self._source = source
        aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self._aspect_ratio = aspect_ratio if 1 / 4 <= aspect_ratio <= 4 else 1
        margins = stream.cctx.coded_side_data.get("frame_cropping", bytes(16))
        self._margins: list[int] = np.frombuffer(margins, "<u4").tolist()
        self._first_shape = self._apply_geometry(first_frame, "gray").shape

    def convert_frame(
        self, frame: av.VideoFrame, pixel_format: Literal["gray", "rgb24"]
    ) -> ImageArray:
        image = self._apply_geometry(frame, pixel_format)
        return image if image.shape[:2] == self._first_shape else self._letterbox_image(image)

    def _apply_geometry(self, frame: av.VideoFrame, pixel_format: str) -> ImageArray:
        if pixel_format == "gray" and frame.format.name in _LUMA_PLANE_FORMATS:
            image = np.asarray(np.from_dlpack(frame.planes[0]), np.uint8)
        else:
            image = self._reformat_frame(frame, pixel_format)
        if frame.interlaced_frame:
            # The two fields show different moments, and their combing changes the scores.
            image = np.asarray(cv2.resize(image[::2], image.shape[1::-1]))
        top, bottom, left, right = self._margins
        if top + bottom < frame.height and left + right < frame.width and any(self._margins):
            image = image[top : frame.height - bottom, left : frame.width - right]
        if (width := max(1, round(image.shape[1] * self._aspect_ratio))) != image.shape[1]:
            image = np.asarray(cv2.resize(image, (width, len(image))))
        return _apply_display_matrix(image, frame)

    def _reformat_frame(self, frame: av.VideoFrame, pixel_format: str) -> ImageArray:
        reformatter = vars(_thread_state).setdefault(pixel_format, VideoReformatter())
        try:
            converted = reformatter.reformat(frame, format=pixel_format, threads=1)
        except av.FFmpegError as error:
            cause = f"its pixel format {frame.format.name} cannot be converted: {error.strerror}"
            raise MediaError(self._source, cause) from error
        return np.asarray(converted.to_ndarray())

    def _letterbox_image(self, image: ImageArray) -> ImageArray:
        height, width = self._first_shape
        scale = min(height / image.shape[0], width / image.shape[1])
        scaled_height, scaled_width = (max(1, round(side * scale)) for side in image.shape[:2])
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        scaled = cv2.resize(image, (scaled_width, scaled_height), interpolation=interpolation)
        canvas = np.zeros((height, width, *image.shape[2:]), np.uint8)
        top, left = (height - scaled_height) // 2, (width - scaled_width) // 2
        canvas[top : top + scaled_height, left : left + scaled_width] = scaled
        return canvas


def _apply_display_matrix(image: ImageArray, frame: av.VideoFrame) -> ImageArray:
    # `frame.side_data` would create a reference cycle, which keeps the frame until a collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if not matrix:
        return image
    # A stored point (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = np.asarray(cv2.transpose(image)), c, b
    if a < 0 or d < 0:
        image = np.asarray(cv2.flip(image, -1 if a < 0 and d < 0 else int(a < 0)))
    return image

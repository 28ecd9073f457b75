"""H.264 encoding with caller-supplied frame timestamps."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer

from mien.media.audio import SAMPLE_RATE_HZ
from mien.utils.typing import ImageArray

_DEFAULT_TIME_BASE_S = Fraction(1, 90_000)
_FAST_OPTIONS = {
    "preset": "superfast",
    "x264-params": "aq-mode=0:weightp=0:scenecut=0:partitions=none",
    # Players assume BT.709 for untagged HD video.
    "colorspace": "smpte170m",
}


@contextmanager
def open_video_writer(
    path: Path,
    crf: int = 20,
    rate_hz: int | None = None,
    audio: Iterator[av.AudioFrame] | None = None,
    is_fast: bool = False,
) -> Iterator[Callable[[float, ImageArray], None]]:
    """Yield `write_frame(time_s, pixels)`. The first RGB frame sets the resolution.

    With `rate_hz` the frame rate is constant, and the output is independent of the CPU count.
    Of `audio`, from `open_audio`, the part between the first and the last frame is kept.
    `is_fast` takes less than half the time, for a file that can be a third larger.
    """
    # Open by path, because PyAV suppresses the errors of a file object. An absolute path is never
    # parsed as a URL.
    with av.open(str(path.absolute()), "w") as container:
        # B-frames would give a variable frame rate file an incorrect duration.
        options = {"threads": "1"} if rate_hz else {"bf": "0"}
        options |= {"crf": str(crf), "preset": "veryfast"}
        options |= _FAST_OPTIONS if is_fast else {}
        stream = container.add_stream("libx264", rate_hz, options=options)
        assert isinstance(stream, av.VideoStream)
        if is_fast:
            # With frame threads, the caller does not wait for the encoder.
            stream.cctx.thread_type = "FRAME"
        stream.cctx.time_base = time_base_s = (
            Fraction(1, rate_hz) if rate_hz else _DEFAULT_TIME_BASE_S
        )

        write_audio = _add_audio_stream(container, audio) if audio else None

        def write_frame(time_s: float, pixels: ImageArray) -> None:
            # 4:2:0 chroma subsampling, which all players support, requires even dimensions.
            if pixels.shape[0] % 2 or pixels.shape[1] % 2:
                padding = ((0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0))
                pixels = np.pad(pixels, padding, mode="edge")
            if not stream.cctx.is_open:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            frame = (
                _convert_to_yuv(pixels) if is_fast else av.VideoFrame.from_ndarray(pixels, "rgb24")
            )
            frame.pts, frame.time_base = round(time_s / time_base_s), time_base_s
            container.mux(stream.encode(frame))
            if write_audio:
                write_audio(time_s)

        yield write_frame
        container.mux(stream.encode(None))
        for audio_stream in container.streams.audio:
            container.mux(audio_stream.encode(None))


def _convert_to_yuv(pixels: ImageArray) -> av.VideoFrame:
    """OpenCV converts to limited-range BT.601 five times as fast as FFmpeg does."""
    planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)
    return av.VideoFrame.from_numpy_buffer(planes, "yuv420p")


def _add_audio_stream(
    container: OutputContainer, frames: Iterator[av.AudioFrame]
) -> Callable[[float], None]:
    """Return a function that encodes the sound up to a time, starting at its first call's."""
    stream = container.add_stream("aac", SAMPLE_RATE_HZ, layout="stereo")
    assert isinstance(stream, av.AudioStream)
    start_s, end_s = None, -math.inf

    def write_audio(time_s: float) -> None:
        nonlocal start_s, end_s
        start_s = time_s if start_s is None else start_s
        while end_s <= time_s and (frame := next(frames, None)) is not None:
            end_s = ((frame.pts or 0) + frame.samples) / SAMPLE_RATE_HZ
            if end_s > start_s:
                container.mux(stream.encode(frame))

    return write_audio

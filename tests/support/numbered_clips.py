"""Synthetic clips whose frames encode their frame number in their pixels."""

from fractions import Fraction

import av
import numpy as np

from mien.errors import MediaError
from mien.media.sources import Source

BIT_COUNT = 8
B_FRAMES = {"bf": "2"}
FORMATS = {
    "clip.mp4": ("libx264", B_FRAMES, {"movflags": "faststart"}),
    "fragmented.mp4": ("libx264", B_FRAMES, {"movflags": "frag_keyframe+empty_moov"}),
    "clip.mov": ("mpeg4", B_FRAMES, {"movflags": "faststart"}),
    "clip.mkv": ("libx264", B_FRAMES, {"cluster_time_limit": "400"}),
    "clip.webm": ("libvpx", None, None),
    "live.webm": ("libvpx", None, {"live": "1"}),
    "clip.avi": ("mpeg4", None, None),
    "b-frames.avi": ("mpeg4", B_FRAMES, None),
    "h264.avi": ("libx264", B_FRAMES, None),
    "clip.wmv": ("wmv2", None, None),
    "clip.ts": ("libx264", B_FRAMES, None),
    "mpeg2.ts": ("mpeg2video", B_FRAMES, None),
    "clip.mpg": ("mpeg2video", None, None),
    "b-frames.mpg": ("mpeg2video", B_FRAMES | {"qmin": "8"}, None),
    "clip.ogv": ("libvpx", None, None),
    "clip.mxf": ("mpeg2video", B_FRAMES, None),
    "clip.flv": ("libx264", B_FRAMES, None),
    "clip.h264": ("libx264", B_FRAMES, None),
}


def draw_number(number, width=128, height=64):
    """The upper half is the number in binary. The lower half is noise, to enlarge the packets."""
    bits = (number >> np.arange(BIT_COUNT)) & 1
    image = np.tile(np.repeat(30 + 190 * bits, width // BIT_COUNT), (height, 1)).astype(np.uint8)
    image[height // 2 :] = np.random.default_rng(number).integers(90, 160, (height // 2, width))
    return np.dstack([image] * 3)


def read_number(image):
    height, width = image.shape[:2]
    cells = image[height // 4, width // BIT_COUNT // 2 :: width // BIT_COUNT]
    return int((cells > 128) @ (1 << np.arange(BIT_COUNT)))


def write_numbered_clip(
    path,
    codec="libx264",
    options=None,
    numbers=range(60),
    rate=25,
    start_s=0,
    audio_start_s=None,
    muxer_options=None,
):
    """Frame `n` is shown at `start_s + n / rate`."""
    with av.open(str(path), "w", options=muxer_options) as container:
        options = {"g": "10", **(options or {})}
        if codec not in ("libvpx", "libx265"):  # Noise would otherwise make every frame a keyframe.
            options["sc_threshold"] = "0" if codec == "libx264" else "1000000000"
        stream = container.add_stream(codec, rate, options=options)
        stream.cctx.width, stream.cctx.height, stream.cctx.bit_rate = 128, 64, 400_000
        if audio_start_s is not None:
            audio_stream = container.add_stream("aac", 48000, layout="mono")
        packets = []
        for number in numbers:
            frame = av.VideoFrame.from_ndarray(draw_number(number), "rgb24")
            frame.pts, frame.time_base = round(start_s * rate) + number, Fraction(1, rate)
            packets += stream.encode(frame)
        packets += stream.encode()
        if audio_start_s is not None:
            sample_count = round(48000 * (start_s + numbers[-1] / rate - audio_start_s))
            samples = np.zeros((1, sample_count), np.float32)
            audio = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            audio.sample_rate, audio.time_base = 48000, Fraction(1, 48000)
            audio.pts = round(48000 * audio_start_s)
            packets += audio_stream.encode(audio) + audio_stream.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def write_format(directory, name, **arguments):
    codec, options, muxer_options = FORMATS[name]
    path = directory / name
    return write_numbered_clip(path, codec, options, muxer_options=muxer_options, **arguments)


def zero_range(content, start_fraction, length_fraction):
    start = int(start_fraction * len(content))
    stop = min(len(content), start + int(length_fraction * len(content)))
    return content[:start] + bytes(stop - start) + content[stop:]


def read_numbered_clip(content, stream_index=None):
    """Return (time_s, number) for each frame, and the error's cause or None."""
    rows = []
    try:
        for frame in Source("clip", content).iter_frames(stream_index):
            rows.append((frame.time_s, read_number(frame.get_gray())))
    except MediaError as error:
        return rows, error.cause
    return rows, None

"""A video's sound, on the timeline of its frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard

from mien.errors import MediaError
from mien.media.images import open_binary
from mien.media.sources import Source
from mien.media.timestamps import DISCONTINUITY_S, get_origin_s
from mien.media.video_reader import open_container

SAMPLE_RATE_HZ = 48_000
# A decoder needs a few packets before its output is right.
_PREROLL_S = 2.0


@contextmanager
def open_audio(source: Source, start_s: float = 0) -> Iterator[Iterator[av.AudioFrame] | None]:
    """Yield the first audio stream as stereo frames with `pts` in samples; None without one.

    Decoding starts shortly before `start_s`.
    """
    with ExitStack() as stack:
        container = None
        if isinstance(source.content, Path) and source.content.is_file():
            # An animated image is not a container.
            with suppress(MediaError):
                file = stack.enter_context(open_binary(source.content))
                container = stack.enter_context(open_container(file, source.name))
        has_audio = container and container.streams.audio and container.streams.audio[0].cctx
        yield _iter_audio_frames(container, start_s) if container and has_audio else None


def _iter_audio_frames(container: InputContainer, start_s: float) -> Iterator[av.AudioFrame]:
    packets = _read_packets(container)
    origin_s, next_pts, resampler, layout = get_origin_s(container), None, None, None
    if start_s > _PREROLL_S:
        tick_s = float(container.streams.audio[0].time_base)
        origin_s = _skip_packets(packets, tick_s, origin_s, start_s - _PREROLL_S)
    for frame in _decode_packets(packets):
        time_s = frame.time
        end_s = (next_pts or 0) / SAMPLE_RATE_HZ
        if origin_s is None:
            origin_s = time_s or 0
        if time_s is not None:
            origin_s = origin_s if next_pts is None else _close_jump(origin_s, time_s, end_s)
            if next_pts is None or time_s - origin_s > end_s + 0.05:
                next_pts = round((time_s - origin_s) * SAMPLE_RATE_HZ)
        if resampler is None or layout != (frame.format.name, frame.layout.name, frame.sample_rate):
            resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE_HZ)
            layout = frame.format.name, frame.layout.name, frame.sample_rate
        frame.pts = None
        for resampled in resampler.resample(frame):
            resampled.pts, resampled.time_base = next_pts or 0, Fraction(1, SAMPLE_RATE_HZ)
            next_pts = (next_pts or 0) + resampled.samples
            yield resampled


def _skip_packets(
    packets: Iterator[av.Packet[av.AudioStream]],
    tick_s: float,
    origin_s: float | None,
    stop_s: float,
) -> float | None:
    """Consume `packets` up to `stop_s` without decoding them, and return the origin there."""
    previous_s = None
    for packet in packets:
        if packet.pts is None:
            continue
        time_s = packet.pts * tick_s
        origin_s = time_s if origin_s is None else origin_s
        if previous_s is not None:
            duration_s = (packet.duration or 0) * tick_s
            origin_s = _close_jump(origin_s, time_s, previous_s + duration_s)
        if (previous_s := time_s - origin_s) >= stop_s:
            break
    return origin_s


def _close_jump(origin_s: float, time_s: float, expected_s: float) -> float:
    """Return the origin that continues the timeline where recordings were joined, as for frames."""
    is_continuous = -1 < time_s - origin_s - expected_s < DISCONTINUITY_S
    return origin_s if is_continuous else time_s - expected_s


def _read_packets(container: InputContainer) -> Iterator[av.Packet[av.AudioStream]]:
    """Damage is skipped: the analysis of the video has reported it."""
    for stream in container.streams.video:
        stream.discard = Discard.all
    with suppress(av.FFmpegError, IndexError):
        yield from container.demux(container.streams.audio[0])


def _decode_packets(packets: Iterator[av.Packet[av.AudioStream]]) -> Iterator[av.AudioFrame]:
    for packet in packets:
        with suppress(av.FFmpegError):
            yield from packet.decode()

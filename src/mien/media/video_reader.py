"""Video files as sequences of `Frame`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from mien.errors import MediaError, NotMediaError
from mien.media.decode_errors import DecodeErrors
from mien.media.decoder import StreamDecoder
from mien.media.display import DisplayConverter
from mien.media.frame import MAX_PIXELS, Frame
from mien.media.integrity import get_declared_end_s
from mien.media.keyframes import Keyframe, SeekPoint
from mien.media.packets import PacketReader
from mien.media.timestamps import get_frame_period_s
from mien.utils.concurrency import get_cpu_count, prefetch_items

# Only containers that hold their own frames. A playlist would open other files and URLs.
_CONTAINERS = (
    "mov,matroska,avi,flv,mpegts,mpeg,mpegvideo,asf,ogg,mxf,dv,rm,ivf,yuv4mpegpipe,h264,hevc"
)
_PREFETCH_FRAMES = 6
_TRANSPORT_PACKET_BYTES = 188
_TIME_RESOLUTION_S = 1e-6


class _FileStart(NamedTuple):
    """What the first frame fixes for the whole file, wherever reading starts."""

    converter: DisplayConverter | None = None
    origin_s: float | None = None
    undecodable_count: int = 0


def iter_video_frames(
    file: BinaryIO,
    source: str,
    stream_index: int | None,
    start_s: float,
    end_s: float,
    seek_point: SeekPoint | None = None,
    errors: DecodeErrors | None = None,
) -> Iterator[Frame]:
    """Yield every intact frame, then raise `MediaError` if any are missing.

    The arguments are those of `Source.iter_frames`.
    """
    has_zeroed_start = not any(file.read(_TRANSPORT_PACKET_BYTES))
    with _open_reader(file, source, stream_index, start_s, seek_point) as (reader, file_start):
        stream, notice = _select_stream(reader.container, source, stream_index)
        duration_s = get_declared_end_s(stream) or (reader.container.duration or 0) / 1e6
        estimated_count = stream.frames or round(duration_s / get_frame_period_s(stream)) or None
        decoder, converter = StreamDecoder(reader, errors or DecodeErrors()), file_start.converter
        if has_zeroed_start:
            # FFmpeg finds a transport stream's packets anywhere, but the start time is unknown.
            decoder.errors.add_damage(0)
            decoder.errors.mark_uncertain(0)
        frame_count, time_s = 0, -1.0
        with closing(
            prefetch_items(decoder.iter_frames(start_s, end_s), _PREFETCH_FRAMES)
        ) as frames:
            for stored_time_s, frame in frames:
                if not frame_count:
                    converter = converter or DisplayConverter(stream, frame, source)
                    first_index = max(0, decoder.skipped_count - file_start.undecodable_count)
                assert converter is not None
                # Above 1,000 fps, Matroska gives several frames one timestamp.
                time_s = round(max(stored_time_s, time_s + _TIME_RESOLUTION_S), 6)
                rgb, luma = (partial(converter.convert_frame, frame, f) for f in ("rgb24", "gray"))
                yield Frame(first_index + frame_count, time_s, rgb, estimated_count, luma, notice)
                frame_count, notice = frame_count + 1, None
        is_range_empty = not frame_count and (start_s > 0 or end_s < math.inf)
        if not (errors or is_range_empty) and (cause := decoder.errors.format_cause(frame_count)):
            raise MediaError(source, cause)


def iter_video_keyframes(
    file: BinaryIO, source: str, stream_index: int | None, start_s: float
) -> Iterator[Keyframe]:
    """Yield the keyframes, from one that is not after `start_s`, without decoding them."""
    with _open_reader(file, source, stream_index, start_s, None) as (reader, _):
        yield from reader.iter_keyframes()


@contextmanager
def _open_reader(
    file: BinaryIO, source: str, stream_index: int | None, start_s: float, point: SeekPoint | None
) -> Iterator[tuple[PacketReader, _FileStart]]:
    """Yield a reader at a keyframe before `start_s`, or else at the start of the file."""
    file_start = _FileStart()
    if start_s > 0:
        if point is None:
            with _open_stream(file, source, stream_index) as stream:
                point = PacketReader(file, stream).find_seek_point(start_s)
        with _open_stream(file, source, stream_index) as stream:
            file_start = _read_file_start(PacketReader(file, stream), source)
            reader = PacketReader(file, stream, file_start.origin_s)
            if point is not None and reader.seek_keyframe(point):
                yield reader, file_start
                return
    with _open_stream(file, source, stream_index) as stream:
        yield PacketReader(file, stream, file_start.origin_s), file_start


def _read_file_start(reader: PacketReader, source: str) -> _FileStart:
    if (first := StreamDecoder(reader, DecodeErrors()).read_first_frame()) is None:
        return _FileStart()
    frame, undecodable_count = first
    converter = DisplayConverter(reader.stream, frame, source)
    return _FileStart(converter, reader.timeline.origin_s, undecodable_count)


@contextmanager
def _open_stream(file: BinaryIO, source: str, stream_index: int | None) -> Iterator[av.VideoStream]:
    file.seek(0)
    with open_container(file, source) as container:
        stream, _ = _select_stream(container, source, stream_index)
        # The codec's own threads cost half as much work again, and pay only on spare cores.
        stream.cctx.thread_type = "AUTO"
        stream.cctx.thread_count = min(get_cpu_count() // 2 or 1, 4)
        yield stream


def open_container(file: BinaryIO, source: str) -> InputContainer:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        return av.open(file, "r", container_options=options)
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = "its header is damaged, or it is not an image or video"
        raise NotMediaError(source, cause) from error


def _select_stream(
    container: InputContainer, source: str, stream_index: int | None
) -> tuple[av.VideoStream, str | None]:
    """Return the stream, and a notice if the file has others."""
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise NotMediaError(source, "it has no video stream")
    if stream_index is None:
        is_default = [bool(stream.disposition & Disposition.default) for stream in streams]
        stream_index = is_default.index(max(is_default))
    if stream_index >= len(streams):
        cause = f"it has no video stream {stream_index}; the last is {len(streams) - 1}"
        raise MediaError(source, cause)
    stream = streams[stream_index]
    if stream.cctx is None:
        raise MediaError(source, "its video codec is unknown, or its header is damaged")
    if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise MediaError(source, f"its frames are over the limit of {limit}")
    others = ", ".join(str(index) for index in range(len(streams)) if index != stream_index)
    notice = f"video stream {stream_index} was analyzed; not analyzed: stream {others}"
    return stream, notice if others else None

"""Detection of missing frames in a video file. FFmpeg skips most damage without an error."""

import math
import re
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from mien.media.timestamps import VideoPacket, get_frame_period_s

_END_TOLERANCE_S = 0.1
_ZERO_RUN = bytes(64)
# These containers put a small header before each packet, so little else is overhead.
_UNPADDED_FORMATS = ("matroska,webm", "flv")
# Byte counts that a container's own structure can explain: before its overhead has been observed,
# afterwards, and for each packet of another stream or each index entry.
_INITIAL_OVERHEAD_BYTES = 4096
_OVERHEAD_MARGIN_BYTES = 64
_OTHER_PACKET_BYTES = 188
_INDEX_ENTRY_BYTES = 32
_CALIBRATION_PACKETS = 8
# These containers pad freely, so only the content of the bytes tells damage. Transport packets of
# up to 204 bytes start with 0x47, program streams pad with 0xFF, and ASF packets start with 0x82.
_DAMAGE_PATTERNS = {
    "mpegts": re.compile(rb"(?:\A|\x47)[^\x47]{204}"),
    "mpeg": re.compile(rb"\0{2400}"),
    "asf": re.compile(rb"\0{64}[^\0\x82]"),
}
_MAX_INSPECTED_BYTES = 2**24


class OverheadMonitor:
    """Counts the bytes that belong to no packet.

    A pause in a recording is a jump in time alone. Damage also leaves such bytes, more than the
    container's overhead explains.

    Args:
        keyframe_count: The keyframes before the first packet that it gets.
        largest_step_bytes: The most overhead so far between two video packets.
    """

    def __init__(
        self, file: BinaryIO, format_name: str, keyframe_count: int = 0, largest_step_bytes: int = 0
    ) -> None:
        self._file, self._damage_pattern = file, _DAMAGE_PATTERNS.get(format_name)
        self._last_position = self._asf_packet_bytes = 0
        # ASF gives positions only to the nearest of its large packets, which hides small losses.
        self._is_asf = format_name == "asf"
        is_unpadded = format_name in _UNPADDED_FORMATS
        self._initial_margin_bytes = (
            4 * _OVERHEAD_MARGIN_BYTES if is_unpadded else _INITIAL_OVERHEAD_BYTES
        )
        self.end_s = 0.0
        self._payload_bytes = 0
        self._overhead_bytes = 0
        self.largest_step_bytes = largest_step_bytes
        self._allowance_bytes = 0
        self._video_packet_count = 0
        self._keyframe_count = keyframe_count

    def add_other_packet(self, packet: av.Packet[Any]) -> None:
        self._allowance_bytes += _OTHER_PACKET_BYTES + packet.size // 4
        self._add_payload(packet)

    def add_video_packet(self, packet: av.Packet[Any]) -> int:
        """Return the number of bytes before `packet` that the overhead so far does not explain."""
        step_bytes = max(0, (packet.pos or 0) - self._payload_bytes - self._overhead_bytes)
        excess_bytes = step_bytes - self._get_limit_bytes() if self._video_packet_count else 0
        is_calibrating = self._video_packet_count <= _CALIBRATION_PACKETS
        if self._video_packet_count and (excess_bytes <= 0 or not is_calibrating):
            # One large step must not hide later damage, so the limit grows gradually.
            observed_bytes = min(step_bytes, self._get_limit_bytes()) - self._allowance_bytes
            self.largest_step_bytes = max(self.largest_step_bytes, observed_bytes)
        self._overhead_bytes += step_bytes
        self._allowance_bytes = 0
        self._video_packet_count += 1
        self._keyframe_count += packet.is_keyframe
        self._add_payload(packet)
        start, self._last_position = self._last_position, packet.pos or self._last_position
        stop = self._last_position
        if self._is_asf:
            self._asf_packet_bytes = math.gcd(self._asf_packet_bytes, stop - start if start else 0)
            # After a zeroed segment, the demuxer reports a position inside that segment.
            has_zeroed_header = start > 0 and (
                self.read_range(stop, stop + len(_ZERO_RUN)) == _ZERO_RUN
                or self._may_be_damaged(start, stop + _INITIAL_OVERHEAD_BYTES)
            )
            return max(0, excess_bytes, int(has_zeroed_header))
        return excess_bytes if excess_bytes > 0 and self._may_be_damaged(start, stop) else 0

    def has_unread_tail(self, file_size: int) -> bool:
        if self._is_asf:
            # Padding never fills a whole packet.
            tail = self.read_range(self._last_position, file_size)
            return bytes(self._asf_packet_bytes or len(tail) + 1) in tail
        tail_bytes = file_size - self._payload_bytes - self._overhead_bytes
        index_bytes = _INDEX_ENTRY_BYTES * (self._keyframe_count + _CALIBRATION_PACKETS)
        is_excessive = tail_bytes > self._get_limit_bytes() + index_bytes
        return is_excessive and self._may_be_damaged(self._last_position, file_size)

    def read_range(self, start: int, stop: int) -> bytes:
        """Read from the file without moving the demuxer's position."""
        position = self._file.tell()
        self._file.seek(start)
        content = self._file.read(max(0, min(stop - start, _MAX_INSPECTED_BYTES)))
        self._file.seek(position)
        return content

    def _may_be_damaged(self, start: int, stop: int) -> bool:
        pattern = self._damage_pattern
        return pattern is None or pattern.search(self.read_range(start, stop)) is not None

    def _get_limit_bytes(self) -> int:
        is_calibrating = self._video_packet_count <= _CALIBRATION_PACKETS
        margin_bytes = self._initial_margin_bytes if is_calibrating else _OVERHEAD_MARGIN_BYTES
        return 2 * self.largest_step_bytes + margin_bytes + self._allowance_bytes

    def _add_payload(self, packet: av.Packet[Any]) -> None:
        self._payload_bytes += packet.size + sum(side.data_size for side in packet.iter_sidedata())
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is not None and packet.time_base:
            end_s = float((timestamp + (packet.duration or 0)) * packet.time_base)
            self.end_s = max(self.end_s, end_s)


def has_zero_run(packet: VideoPacket) -> bool:
    return _ZERO_RUN in bytes(packet)


def is_zeroed(packet: VideoPacket, format_name: str) -> bool:
    """Decoders take zeros for padding or a skipped frame. In raw pixels they are black."""
    assert packet.stream is not None
    codec = packet.stream.cctx.codec
    # These bitstreams cannot hold a run of zeros, except that MPEG-2 may pad before a start code.
    if format_name in ("h264", "hevc") or codec.name == "mpeg4":
        return has_zero_run(packet)
    if codec.name == "mpeg2video" and has_zero_run(packet):
        return re.search(rb"\0{64}[^\0\x01]", packet) is not None
    return memoryview(packet)[: len(_ZERO_RUN)] == _ZERO_RUN and not codec.intra_only


def get_declared_end_s(stream: av.VideoStream) -> float | None:
    """Return where the header says that the media ends, or None if FFmpeg only estimates it."""
    container = stream.container
    assert isinstance(container, InputContainer)
    name = container.format.name
    if name == "avi":
        # FFmpeg shortens an AVI's duration to what is left of the file, but not its frame count.
        return float(stream.frames * stream.time_base) or None
    if name.startswith("mov"):
        # The container's duration includes chapter tracks, which may outlast the video.
        end = (stream.start_time or 0) + (stream.duration or 0)
        return float(end * stream.time_base) if stream.frames else None
    if name.startswith(("matroska", "asf", "flv", "mxf", "rm", "ivf")) and container.duration:
        return container.duration / av.time_base
    return None


def describe_truncation(
    stream: av.VideoStream, end_s: float, last_time_s: float, has_unread_tail: bool
) -> str | None:
    """`end_s` is the end of the last packet, on the container's clock."""
    declared_end_s = get_declared_end_s(stream)
    if declared_end_s is None:
        cause = f"cut short: the data after {last_time_s:.1f} s is unreadable"
        return cause if has_unread_tail else None
    period_s = get_frame_period_s(stream)
    # Many muxers round the duration up, but those leave no bytes unread.
    name = stream.container.format.name
    is_exact = name == "mxf" or (has_unread_tail and name in (*_UNPADDED_FORMATS, "asf"))
    tolerance_s = period_s / 2 if is_exact else period_s + _END_TOLERANCE_S
    if 0 < end_s < declared_end_s - tolerance_s:
        return f"cut short: it ends at {end_s:.1f} s of {declared_end_s:.1f} s"
    return None

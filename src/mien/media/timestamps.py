"""One timeline for every container.

Times count from the start of the file's earliest audio or video stream. They are fixed on packets,
in decoding order, where a jump means something; frames then inherit them. A container either
stores timestamps, or (AVI and raw streams) implies them by each packet's position.
"""

from collections import deque
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

from mien.media.keyframes import SeekPoint

# The default of FFmpeg's `-dts_delta_threshold`.
DISCONTINUITY_S = 10.0
AVI_CHUNK_HEADER_BYTES = 8
MAX_REORDER_FRAMES = 16
_MPEG_CLOCK_TICKS = 2**33
_GAP_PERIODS = 1.5
_IMPLICIT_TIME_FORMATS = ("avi", "h264", "hevc", "mpegvideo", "dv", "yuv4mpegpipe")

type VideoPacket = av.Packet[av.VideoStream]


class TimedPacket(NamedTuple):
    """A packet on the timeline.

    Attributes:
        is_valid: False if its data or its timestamp is corrupt.
        follows_loss: Packets are missing before it.
        is_uncertain: The file does not say how many.
        offset: What was added to its stored timestamps.
        has_frame: As `FrameCounter.add_packet` returns.
    """

    packet: VideoPacket
    is_valid: bool = True
    follows_loss: bool = False
    is_uncertain: bool = False
    offset: int = 0
    has_frame: bool = True


def get_origin_s(container: InputContainer) -> float | None:
    """Return the start of the earliest audio or video stream on the container's clock."""
    # Without its index, an MXF file's times start at 1 frame, though its streams start at 0.
    if container.format.name in (*_IMPLICIT_TIME_FORMATS, "mxf"):
        return None
    starts_s = (
        float(stream.start_time * stream.time_base)
        for stream in container.streams
        if stream.type in ("audio", "video") and stream.start_time is not None
    )
    return min(starts_s, default=None)


def get_frame_period_s(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def create_timeline(
    stream: av.VideoStream, origin_s: float | None
) -> StoredTimeline | ImplicitTimeline:
    """`origin_s` is that of a timeline that has had the first frame of the same stream."""
    has_implicit_times = stream.container.format.name in _IMPLICIT_TIME_FORMATS
    return ImplicitTimeline(stream) if has_implicit_times else StoredTimeline(stream, origin_s)


class StoredTimeline:
    """Keeps the stored timestamps, and closes the jumps between recordings that were joined."""

    has_stored_times = counts_missing_frames = True
    has_unindexed_loss = False
    end_s = None
    max_delay_s = 0.0

    def __init__(self, stream: av.VideoStream, origin_s: float | None) -> None:
        self._format_name = stream.container.format.name
        self._packets_to_check = 0
        self._untimed_page_position: int | None = None
        assert isinstance(stream.container, InputContainer)
        self._tick_s = float(stream.time_base)
        self._period = get_frame_period_s(stream) / self._tick_s
        self._has_fixed_origin = origin_s is not None
        self.origin_s = get_origin_s(stream.container) if origin_s is None else origin_s
        container_format = stream.container.format
        self._may_jump = bool(container_format.flags & Flags.ts_discont.value)
        self._offset = 0
        self._last_dts: int | None = None
        self._last_pts: int | None = None
        self._last_time_s: float | None = None

    def resume_at(self, packet: VideoPacket, point: SeekPoint) -> bool:
        """Continue after a seek to `packet`. Return False if its time differs from `point`."""
        wrapped_ticks = 0 if point.stored_pts is None else point.stored_pts - (packet.pts or 0)
        self._offset = point.offset + wrapped_ticks
        return packet.pts is not None and not wrapped_ticks % _MPEG_CLOCK_TICKS

    def convert_timestamp(self, timestamp: int) -> float:
        """Return the time of a timestamp on the timeline. Without an origin, the first one is 0."""
        time_s = timestamp * self._tick_s
        if self.origin_s is None:
            self.origin_s = time_s
        return time_s - self.origin_s

    def add_packet(
        self,
        packet: VideoPacket,
        next_packet: VideoPacket | None,
        skipped_bytes: int,
        has_frame: bool,
    ) -> TimedPacket:
        """Move `packet.pts` onto the timeline."""
        dts, last_dts = _get_dts(packet), self._last_dts
        timed = TimedPacket(packet)
        if self._format_name == "ogg":
            # A page's times follow from the end of the previous page, so after a missing page they
            # are invalid.
            if skipped_bytes:
                self._untimed_page_position = packet.pos
            if packet.pos == self._untimed_page_position:
                return TimedPacket(packet, is_valid=False)
        # The demuxer flags the packet that it was assembling, and its parser delays that by one.
        may_be_corrupt = bool(skipped_bytes) or self._packets_to_check > 0 or packet.is_corrupt
        self._packets_to_check = 2 if packet.is_corrupt else self._packets_to_check - 1
        if dts is not None and last_dts is not None:
            step = dts - last_dts
            is_far = abs(step) * self._tick_s > DISCONTINUITY_S
            if is_far or step < -self._period:
                next_dts = _get_dts(next_packet) if next_packet else None
                if next_dts is not None and 0 <= next_dts - last_dts < abs(next_dts - dts):
                    return TimedPacket(packet, is_valid=False)
            # Matroska's decoding times are inferred, and in order only at keyframes.
            restarts = step < -self._period and (self._may_jump or packet.is_keyframe)
            if restarts or (is_far and self._may_jump and not skipped_bytes):
                pts = dts if packet.pts is None else packet.pts
                self._offset = round((self._last_pts or 0) + self._period) - pts
                # A recording starts with a keyframe. Anything else follows a deleted segment.
                follows_missing_packets = not packet.is_keyframe or bool(skipped_bytes)
                timed = TimedPacket(
                    packet,
                    follows_loss=follows_missing_packets,
                    is_uncertain=follows_missing_packets,
                )
            elif (may_be_corrupt and step > _GAP_PERIODS * self._period) or (
                # A program stream times only some frames, so the gap may show later.
                skipped_bytes and self._format_name == "mpeg"
            ):
                timed = TimedPacket(packet, follows_loss=True)
        self._last_dts = last_dts if dts is None else dts
        if packet.dts is not None:
            packet.dts += self._offset
        if packet.pts is not None:
            packet.pts += self._offset
        if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
            self._last_pts = timestamp if self._last_pts is None else max(self._last_pts, timestamp)
        if self._offset or not has_frame:
            return timed._replace(offset=self._offset, has_frame=has_frame)
        return timed

    def open_slot(self, packet: VideoPacket) -> None:
        """Frames carry their own times."""

    def get_packet_time_s(self, packet: VideoPacket) -> float:
        """Return when the packet's frame is shown, without decoding it."""
        timestamp = packet.dts if packet.pts is None else packet.pts
        return self.convert_timestamp((self._last_pts or 0) if timestamp is None else timestamp)

    def get_time_s(self, frame: av.VideoFrame) -> float:
        timestamp = frame.dts if frame.pts is None else frame.pts
        if timestamp is None:
            last_time_s = self._last_time_s
            time_s = 0 if last_time_s is None else last_time_s + self._period * self._tick_s
        else:
            time_s = timestamp * self._tick_s
            is_first = self._last_time_s is None and not self._has_fixed_origin
            if self.origin_s is None or (is_first and time_s < self.origin_s):
                self.origin_s = time_s
            time_s -= self.origin_s
        self._last_time_s = time_s
        return time_s


class ImplicitTimeline:
    """Each packet occupies a slot in time, and frames fill the slots in presentation order.

    `max_delay_s` is how much later than its packet's slot a frame can be shown.
    """

    has_stored_times = False
    origin_s = None

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._is_avi = stream.container.format.name == "avi"
        self._slot_s = float(stream.time_base) if self._is_avi else get_frame_period_s(stream)
        # FFmpeg counts the chunks that it finds, and so runs early after damage. The index does
        # not. Its positions are those of the chunk headers.
        entries = stream.index_entries if self._is_avi else ()
        rows = ((e.pos + AVI_CHUNK_HEADER_BYTES, e.size, e.timestamp) for e in entries)
        index = np.fromiter(rows, np.dtype((np.int64, 3)))
        self._positions, self._sizes, self._slots = index[np.argsort(index[:, 0])].T.copy()
        self._last_indexed_position = int(self._positions.max(initial=-1))
        is_reordered = stream.cctx.codec.reorder
        self.max_delay_s = MAX_REORDER_FRAMES * get_frame_period_s(stream) * is_reordered
        self._packet_count = 0
        self._offset = 0
        self._open_slots = deque[int]()
        self.counts_missing_frames = self._is_avi
        self.end_s = 0.0

    @property
    def has_unindexed_loss(self) -> bool:
        """Whether an AVI has no usable index, and fewer chunks than its header declares."""
        slot_count = round(self.end_s / self._slot_s)
        indexed_count = int(self._slots.max(initial=-1)) + 1
        return self._is_avi and indexed_count < slot_count < self._stream.frames

    def add_packet(
        self,
        packet: VideoPacket,
        next_packet: VideoPacket | None,
        skipped_bytes: int,
        has_frame: bool,
    ) -> TimedPacket:
        """Set `packet.pts` to the packet's slot."""
        if not (has_frame or self._is_avi):
            packet.pts = packet.dts = self._packet_count + self._offset - 1
            return TimedPacket(packet, has_frame=False)
        implicit_slot = self._get_implicit_slot(packet)
        self._packet_count += 1
        position = packet.pos or 0
        if (slot := self._find_indexed_slot(position, packet.size)) is not None:
            timed = TimedPacket(packet, follows_loss=slot - implicit_slot > self._offset)
            self._offset = slot - implicit_slot
        else:
            slot = implicit_slot + self._offset
            follows_missing_packets = self._is_avi and bool(skipped_bytes)
            # FFmpeg aligns the index with the first chunk that it finds, even after a missing one.
            is_misindexed = position <= self._last_indexed_position and not packet.is_corrupt
            timed = TimedPacket(
                packet, True, follows_missing_packets, follows_missing_packets or is_misindexed
            )
        packet.pts = packet.dts = slot
        self.end_s = (slot + 1) * self._slot_s
        return timed if has_frame else timed._replace(has_frame=False)

    def resume_at(self, packet: VideoPacket, point: SeekPoint) -> bool:
        """Continue after a seek to `packet`."""
        self._offset = point.offset - self._get_implicit_slot(packet)
        return True

    def convert_timestamp(self, timestamp: int) -> float:
        return timestamp * self._slot_s

    def get_packet_time_s(self, packet: VideoPacket) -> float:
        """Return the time of the packet's slot."""
        return self.convert_timestamp(packet.pts or 0)

    def open_slot(self, packet: VideoPacket) -> None:
        """Call it for each packet that goes to the decoder."""
        if not self._open_slots or self._open_slots[-1] != packet.pts:  # Two fields share a slot.
            self._open_slots.append(packet.pts or 0)

    def get_time_s(self, frame: av.VideoFrame) -> float:
        """Slots that no later frame can fill belong to missing frames, and are discarded."""
        packet_slot, slots = frame.pts or 0, self._open_slots
        depth = self._stream.cctx.reorder_depth
        # No keyframe is shown before its own packet's slot.
        while (frame.key_frame or not depth) and slots and slots[0] < packet_slot:
            slots.popleft()
        # `frame.dts` is the slot of the packet that released the frame, `depth` packets later.
        while frame.dts is not None and len(slots) > depth + 1 and slots[depth + 1] <= frame.dts:
            slots.popleft()
        return (slots.popleft() if slots else packet_slot) * self._slot_s

    def _get_implicit_slot(self, packet: VideoPacket) -> int:
        return packet.dts if self._is_avi and packet.dts is not None else self._packet_count

    def _find_indexed_slot(self, position: int, size: int) -> int | None:
        if position > self._last_indexed_position:
            return None
        row = self._positions.searchsorted(position)
        is_indexed = self._positions[row] == position and self._sizes[row] == size
        return int(self._slots[row]) if is_indexed else None


def _get_dts(packet: VideoPacket) -> int | None:
    return packet.pts if packet.dts is None else packet.dts

"""From one video stream's packets to its intact frames, in order of time."""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

import av

from mien.media.decode_errors import DecodeErrors
from mien.media.integrity import is_zeroed
from mien.media.packets import PacketReader
from mien.media.timestamps import MAX_REORDER_FRAMES, TimedPacket, VideoPacket, get_frame_period_s

# Frames after damage refer to missing ones and show stale or garbled faces, so they are dropped up
# to the next keyframe. If that is further away than this, they are kept as a player shows them.
_MAX_RECOVERY_S = 2.0
_REORDER_FRAMES = 2
# A gradual refresh of the image can outlast the group of pictures that it starts.
_MAX_REFRESH_GROUPS = 3
_TIME_TOLERANCE_S = 1e-6

type TimedFrame = tuple[float, av.VideoFrame]


class StreamDecoder:
    """Decodes packet by packet, since `container.decode` stops at the first damaged one.

    `errors` is complete once `iter_frames` is exhausted. `skipped_count`, the number of frames
    before its `start_s`, decodable or not, is known from its first frame on.
    """

    def __init__(self, reader: PacketReader, errors: DecodeErrors) -> None:
        self.errors = errors
        self.skipped_count = reader.seek_point.frame_count if reader.seek_point else 0
        self._reader, self._stream, self._timeline = reader, reader.stream, reader.timeline
        self._period_s = get_frame_period_s(reader.stream)
        self._last_time_s = 0.0

    def read_first_frame(self) -> tuple[av.VideoFrame, int] | None:
        """Return the first frame, and how many earlier ones cannot be decoded; or None."""
        timestamps: list[int] = []

        def record_timestamps() -> Iterator[TimedPacket]:
            for timed in self._reader.iter_packets(self.errors):
                if timed.packet.pts is not None and timed.has_frame:
                    timestamps.append(timed.packet.pts)
                yield timed

        # Sorting reads far enough to pass the leading frames of an open group of pictures.
        for time_s, frame in self._sort_frames(self._decode_frames(record_timestamps())):
            times_s = map(self._timeline.convert_timestamp, timestamps)
            return frame, sum(other_s < time_s - _TIME_TOLERANCE_S for other_s in times_s)
        return None

    def iter_frames(self, start_s: float, end_s: float) -> Iterator[TimedFrame]:
        """Yield the frames from `start_s` up to, but not including, `end_s`."""
        packets, last_time_s = self._reader.iter_packets(self.errors), -math.inf
        if start_s > 0:
            self._last_time_s = start_s
            packets = self._skip_packets(packets, start_s)
        for time_s, frame in self._sort_frames(self._decode_frames(packets)):
            if time_s < last_time_s:
                self.errors.add_damage(last_time_s)
            elif time_s >= end_s - _TIME_TOLERANCE_S:
                return
            elif time_s >= start_s - _TIME_TOLERANCE_S or not start_s:
                last_time_s = time_s
                yield time_s, frame
        self._check_end()

    def _skip_packets(
        self, packets: Iterator[TimedPacket], start_s: float
    ) -> Iterator[TimedPacket]:
        """Drop the packets before the last keyframe that is not after `start_s`, and count them."""
        groups = deque[list[TimedPacket]]([[]], _MAX_REFRESH_GROUPS)
        latest_keyframe_s = start_s - self._timeline.max_delay_s + 2 * _TIME_TOLERANCE_S
        packets = self._count_packets(packets, start_s)
        for timed in packets:
            packet = timed.packet
            if packet.is_keyframe and timed.is_valid and self._is_before(packet, latest_keyframe_s):
                if any(skipped.is_uncertain for skipped in (*groups[-1], timed)):
                    self._mark_uncertain_start(start_s)
                groups.append([TimedPacket(packet)])
            else:
                groups[-1].append(timed)
            if not self._is_before(packet, start_s):
                if len(groups) > 1 and self._is_self_contained(groups[-1][0].packet):
                    groups = deque([groups[-1]])
                yield from chain(*groups, packets)
                return

    def _count_packets(
        self, packets: Iterator[TimedPacket], start_s: float
    ) -> Iterator[TimedPacket]:
        for timed in packets:
            if self._is_before(timed.packet, start_s):
                self.skipped_count += timed.has_frame
            yield timed

    def _is_before(self, packet: VideoPacket, time_s: float) -> bool:
        return self._timeline.get_packet_time_s(packet) < time_s - _TIME_TOLERANCE_S

    def _mark_uncertain_start(self, start_s: float) -> None:
        if self.errors.uncertain_from_s is None:
            self.errors.add_damage(start_s)
            self.errors.mark_uncertain(start_s)

    def _is_self_contained(self, keyframe: VideoPacket) -> bool:
        """False for a damaged keyframe, or one that only starts a gradual refresh."""
        try:
            frames = self._stream.decode(keyframe) + self._stream.decode(None)
        except av.FFmpegError:
            frames = []
        self._stream.cctx.flush_buffers()
        return bool(frames) and not frames[0].is_corrupt

    def _sort_frames(self, frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
        """After damage, a decoder may release a frame that it held for reordering too late."""
        heap: list[tuple[float, int, av.VideoFrame]] = []
        for index, (time_s, frame) in enumerate(frames):
            heapq.heappush(heap, (time_s, index, frame))
            if len(heap) <= _REORDER_FRAMES:
                continue
            time_s, _, frame = heapq.heappop(heap)
            yield time_s, frame
            # A frame that more frames have overtaken has a corrupt timestamp.
            if stale := [item for item in heap if index - item[1] > MAX_REORDER_FRAMES]:
                heap = sorted(item for item in heap if item not in stale)
                self.errors.add_damage(time_s)
        yield from ((time_s, frame) for time_s, _, frame in sorted(heap))

    def _decode_frames(self, packets: Iterator[TimedPacket]) -> Iterator[TimedFrame]:
        lookahead = deque[TimedPacket]()
        is_concealing = False
        while timed := lookahead.popleft() if lookahead else next(packets, None):
            is_concealing &= not timed.packet.is_keyframe
            if timed.is_uncertain:
                self.errors.mark_uncertain(self._last_time_s)
            if timed.is_valid and (is_concealing or not timed.follows_loss):
                frames, is_damaged = self._decode_packet(timed.packet, is_concealing)
                yield from frames
                if not is_damaged:
                    continue
                if not self._timeline.counts_missing_frames:
                    self.errors.mark_uncertain(self._last_time_s)
            elif timed.is_valid:
                lookahead.appendleft(timed._replace(follows_loss=False))
            if is_concealing:
                continue
            self.errors.add_damage(self._last_time_s)
            if not self._skip_to_keyframe(lookahead, packets):
                is_concealing = self.errors.has_concealed_frames = True
                continue
            if self._timeline.has_stored_times and not self._infers_held_time():
                yield from self._decode_packet(None, False)[0]
            self._stream.cctx.flush_buffers()
        if not (self._infers_held_time() and self._reader.describe_truncation(0)):
            yield from self._decode_packet(None, is_concealing)[0]

    def _infers_held_time(self) -> bool:
        """Whether the time of a frame held for reordering may come from packets after a loss.

        In a program stream, an untimed reference frame gets the decoding time of the next one.
        """
        return self._reader.format_name == "mpeg" and self._stream.cctx.reorder_depth > 0

    def _skip_to_keyframe(
        self, lookahead: deque[TimedPacket], packets: Iterator[TimedPacket]
    ) -> bool:
        """Drop packets up to a nearby keyframe or the end. Return False if neither is near."""
        limit = math.ceil(_MAX_RECOVERY_S / self._period_s)
        lookahead.extend(islice(packets, max(0, limit - len(lookahead))))
        is_start = [timed.is_valid and timed.packet.is_keyframe for timed in lookahead]
        if not any(is_start) and len(lookahead) >= limit:
            return False
        for _ in range([*is_start, True].index(True)):
            if lookahead.popleft().is_uncertain:
                self.errors.mark_uncertain(self._last_time_s)
        if lookahead:
            lookahead[0] = lookahead[0]._replace(follows_loss=False)
        return True

    def _decode_packet(
        self, packet: VideoPacket | None, keep_corrupt: bool
    ) -> tuple[list[TimedFrame], bool]:
        """Return the frames that `packet` releases, and whether damage was found. None drains."""
        if packet is not None:
            if is_zeroed(packet, self._reader.format_name):
                return [], True
            self._timeline.open_slot(packet)
        try:
            frames: list[av.VideoFrame] = self._stream.decode(packet)
        except av.FFmpegError:
            return [], True
        timed_frames, is_damaged = [], False
        for frame in frames:
            time_s = self._timeline.get_time_s(frame)
            is_damaged |= frame.is_corrupt
            if keep_corrupt or not is_damaged:
                self._last_time_s = time_s
                timed_frames.append((time_s, frame))
        if is_damaged and packet is None:
            self.errors.add_damage(self._last_time_s)
        return timed_frames, is_damaged

    def _check_end(self) -> None:
        errors, reader = self.errors, self._reader
        if reader.ends_with_corrupt_packet and not errors.damage_times_s:
            errors.add_damage(self._last_time_s)
        errors.truncation = reader.describe_truncation(self._last_time_s)
        errors.needs_intact_index = reader.format_name == "mxf"
        if errors.needs_intact_index and errors.truncation:
            # Without the index, the last reordered frame's time is a guess.
            errors.mark_uncertain(max(0, self._last_time_s - self._period_s))
        elif self._timeline.has_unindexed_loss:
            riff_size = int.from_bytes(reader.overhead_monitor.read_range(4, 8), "little")
            errors.has_unlocated_loss = riff_size + 8 == reader.container.size

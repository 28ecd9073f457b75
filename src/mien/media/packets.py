"""One video stream's packets on the timeline, from the start of the file or from a seek point."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise, takewhile
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard

from mien.media.decode_errors import DecodeErrors
from mien.media.frame_counting import FrameCounter
from mien.media.integrity import OverheadMonitor, describe_truncation, has_zero_run
from mien.media.keyframes import Keyframe, SeekPoint, add_preroll
from mien.media.timestamps import (
    AVI_CHUNK_HEADER_BYTES,
    StoredTimeline,
    TimedPacket,
    VideoPacket,
    create_timeline,
)

# These have no index, and their timestamps may repeat.
_BYTE_SEEK_FORMATS = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc")
# In a program stream, the partial frame after a seek takes the timestamp of the next one.
_RESYNC_BYTES = 2**18
# Pulldown gives consecutive frames durations in the ratio 2 to 3.
_MAX_STEP_DURATIONS = 1.75


class PacketReader:
    """Makes one pass over the packets.

    Attributes:
        seek_point: Where the pass starts; None for the start of the file.
    """

    def __init__(
        self, file: BinaryIO, stream: av.VideoStream, origin_s: float | None = None
    ) -> None:
        assert isinstance(stream.container, InputContainer)
        self.container, self.stream, self._file = stream.container, stream, file
        self.format_name = self.container.format.name
        self.timeline = create_timeline(stream, origin_s)
        self.overhead_monitor = OverheadMonitor(file, self.format_name)
        self.seek_point: SeekPoint | None = None
        self.ends_with_corrupt_packet = False
        self._frame_counter = FrameCounter(stream)
        self._demuxed = self.container.demux()

    def iter_packets(self, errors: DecodeErrors) -> Iterator[TimedPacket]:
        """Yield the packets in decoding order. A failure to read is recorded in `errors`."""
        timed_packets = (
            self.timeline.add_packet(
                packet, next_packet, skipped_bytes, self._frame_counter.add_packet(packet)
            )
            for (packet, skipped_bytes), (next_packet, _) in pairwise(
                chain(self._read_packets(errors), [(None, 0)])
            )
            if packet is not None
        )
        for timed, following in pairwise(chain(timed_packets, [None])):
            assert timed is not None
            # The packet in which the damage starts often decodes without an error.
            precedes_loss = (
                following.follows_loss or self._has_gap(timed.packet, following.packet)
                if following
                else self.describe_truncation(0) is not None
            )
            if precedes_loss and has_zero_run(timed.packet):
                yield timed._replace(is_valid=False)
            else:
                yield timed

    def describe_truncation(self, last_time_s: float) -> str | None:
        """Return None if the stream's end is intact. All packets must have been read."""
        monitor = self.overhead_monitor
        has_unread_tail = monitor.has_unread_tail(self.container.size or 0)
        end_s = self.timeline.end_s or monitor.end_s
        return describe_truncation(self.stream, end_s, last_time_s, has_unread_tail)

    def iter_keyframes(self) -> Iterator[Keyframe]:
        """Read on to the end of the file without decoding, and yield the intact keyframes."""
        return add_preroll(self._list_keyframes(self.iter_packets(DecodeErrors())))

    def find_seek_point(self, time_s: float) -> SeekPoint | None:
        """Return a point before `time_s`, as quickly as the container allows."""
        if self._has_packet_index(time_s):
            keyframes = self._list_indexed_keyframes()
        elif isinstance(self.timeline, StoredTimeline):
            keyframes = self._list_keyframes(self._scan_packets(self.timeline))
        else:
            return None
        seek_point = None
        for keyframe in takewhile(lambda k: k.time_s <= time_s, add_preroll(keyframes)):
            seek_point = keyframe.seek_point
        return seek_point

    def seek_keyframe(self, point: SeekPoint) -> bool:
        """Continue at `point`. After False, for a packet not found, reopen the file."""
        with suppress(av.FFmpegError, OSError, IndexError):
            if self.format_name in _BYTE_SEEK_FORMATS:
                position = max(0, point.position - _RESYNC_BYTES * (self.format_name == "mpeg"))
                self.container.seek(position, unsupported_byte_offset=True)
            else:
                self.container.seek(point.seek_timestamp, stream=self.stream)
            self.stream.cctx.flush_buffers()
            demuxed = self.container.demux()
            for packet in demuxed:
                if packet.stream_index != self.stream.index or packet.pos is None:
                    continue
                if packet.pos > point.position:
                    break
                is_match = (packet.pos, packet.size) == (point.position, point.size)
                if is_match and self.timeline.resume_at(packet, point):  # type: ignore[arg-type]
                    self.overhead_monitor = OverheadMonitor(
                        self._file, self.format_name, point.keyframe_count, point.largest_step_bytes
                    )
                    self.seek_point, self._demuxed = point, chain([packet], demuxed)
                    return True
        return False

    def _has_gap(self, packet: VideoPacket, next_packet: VideoPacket) -> bool:
        """A program stream's padding hides a short loss from the overhead monitor."""
        if self.format_name != "mpeg" or packet.dts is None or next_packet.dts is None:
            return False
        return next_packet.dts - packet.dts > _MAX_STEP_DURATIONS * (packet.duration or math.inf)

    def _has_packet_index(self, time_s: float) -> bool:
        """Whether the header lists every packet up to `time_s`. In fragmented MP4 it may not."""
        entries = self.stream.index_entries
        if (
            not self.format_name.startswith(("mov", "avi"))
            or self._frame_counter.has_hidden_frames
            or not entries
        ):
            return False
        is_complete = self.format_name == "avi" or len(entries) >= self.stream.frames > 1
        return is_complete or self.timeline.convert_timestamp(entries[-1].timestamp) >= time_s

    def _list_keyframes(self, packets: Iterable[TimedPacket]) -> Iterator[Keyframe]:
        """Yield each intact keyframe with its own seek point."""
        timeline, start = self.timeline, self.seek_point
        frame_count, keyframe_count = (start.frame_count, start.keyframe_count) if start else (0, 0)
        for packet, is_valid, _, _, offset, has_frame in packets:
            if packet.is_keyframe and is_valid and not packet.is_corrupt:
                point = None
                if packet.pos is not None and packet.pts is not None:
                    seek_timestamp = packet.pts if packet.dts is None else packet.dts
                    point = SeekPoint(
                        packet.pos,
                        packet.size,
                        seek_timestamp - offset,
                        packet.pts - offset if timeline.has_stored_times else None,
                        offset if timeline.has_stored_times else packet.pts,
                        frame_count,
                        keyframe_count,
                        self.overhead_monitor.largest_step_bytes,
                    )
                yield Keyframe(timeline.get_packet_time_s(packet) + timeline.max_delay_s, point)
            keyframe_count += packet.is_keyframe
            frame_count += has_frame

    def _list_indexed_keyframes(self) -> Iterator[Keyframe]:
        """As `_list_keyframes`, from an index of every packet. Its times are decoding times."""
        is_avi, frame_count, keyframe_count = self.format_name == "avi", 0, 0
        for entry in self.stream.index_entries:
            if entry.is_keyframe:
                position = entry.pos + AVI_CHUNK_HEADER_BYTES * is_avi
                timestamp = entry.timestamp
                point = SeekPoint(
                    position,
                    entry.size,
                    timestamp,
                    None,
                    timestamp * is_avi,
                    frame_count,
                    keyframe_count,
                )
                yield Keyframe(self.timeline.convert_timestamp(timestamp), point)
                keyframe_count += 1
            frame_count += entry.size > 0 and not entry.is_discard

    def _scan_packets(self, timeline: StoredTimeline) -> Iterator[TimedPacket]:
        """Yield the packets up to the first discontinuity, without checking for damage."""
        for stream in self.container.streams:
            if stream.index != self.stream.index:
                stream.discard = Discard.all
        with suppress(av.FFmpegError, OSError, IndexError):
            for packet in self.container.demux(self.stream):
                if packet.size:
                    has_frame = self._frame_counter.add_packet(packet)
                    if (timed := timeline.add_packet(packet, None, 0, has_frame)).offset:
                        return
                    yield timed

    def _read_packets(self, errors: DecodeErrors) -> Iterator[tuple[VideoPacket | None, int]]:
        """Yield each of the stream's packets with the number of bytes skipped before it."""
        is_asf, monitor = self.format_name == "asf", self.overhead_monitor
        try:
            for packet in self._demuxed:
                if packet.stream_index != self.stream.index:
                    monitor.add_other_packet(packet)
                elif packet.size:
                    # ASF's demuxer fills the missing fragments of a packet with zeros.
                    packet.is_corrupt |= is_asf and has_zero_run(packet)  # type: ignore[arg-type]
                    self.ends_with_corrupt_packet = packet.is_corrupt
                    yield packet, monitor.add_video_packet(packet)  # type: ignore[misc]
        except (av.FFmpegError, OSError) as error:
            errors.read_error = error.strerror or str(error)
        except IndexError:
            pass  # PyAV's final flush fails on streams that began after the header.

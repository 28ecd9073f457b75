"""Which packets start a displayed frame, so that frames can be counted without decoding them."""

import av

from mien.media.timestamps import VideoPacket

_VP8_SHOW_FRAME_BIT = 0x10
# In these containers, FFmpeg's parser makes a packet of each separately coded H.264 field.
_PARSED_FORMATS = ("mpegts", "mpeg", "h264")
_PROGRESSIVE_FIELD_ORDER = 1
_MAX_FIELD_PERIODS = 0.75


class FrameCounter:
    """Gets a stream's packets in decoding order.

    Attributes:
        has_hidden_frames: Only a packet's content tells whether its frame is displayed.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        codec = stream.cctx
        self.has_hidden_frames = codec.name == "vp8"
        self._max_field_duration = 0.0
        is_parsed = codec.name == "h264" and stream.container.format.name in _PARSED_FORMATS
        if is_parsed and codec.framerate and codec.field_order > _PROGRESSIVE_FIELD_ORDER:
            self._max_field_duration = _MAX_FIELD_PERIODS / float(
                codec.framerate * stream.time_base
            )
        self._follows_first_field = self._follows_keyframe = False

    def add_packet(self, packet: VideoPacket) -> bool:
        """False for a second field, a hidden reference image, or a frame outside an edit list."""
        if self._max_field_duration and self._is_second_field(packet):
            packet.is_keyframe = False
            return False
        if self.has_hidden_frames and not memoryview(packet)[0] & _VP8_SHOW_FRAME_BIT:
            return False
        return not packet.is_discard

    def _is_second_field(self, packet: VideoPacket) -> bool:
        is_field = 0 < (packet.duration or 0) < self._max_field_duration
        # A keyframe restores the pairing after a lost field.
        starts_group = packet.is_keyframe and not self._follows_keyframe
        is_second = is_field and self._follows_first_field and not starts_group
        self._follows_first_field = is_field and not is_second
        self._follows_keyframe = packet.is_keyframe
        return is_second

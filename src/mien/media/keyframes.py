"""The positions in a video at which reading can start."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# The demuxer's timestamp inference and the damage detection need some packets to settle.
_MIN_PREROLL_S = 2.0


class SeekPoint(NamedTuple):
    """A keyframe's packet, and the state that reading the file up to it would give.

    Attributes:
        position: In bytes. With `size`, it identifies the packet after a seek.
        seek_timestamp: What to seek to, on the container's clock.
        stored_pts: The packet's timestamp in the file; None where it is not known or not stored.
        offset: What the timeline adds to `stored_pts`. For implicit times, the packet's slot.
        frame_count: The frames before it in decoding order.
        keyframe_count: As in `OverheadMonitor`, like `largest_step_bytes`.
    """

    position: int
    size: int
    seek_timestamp: int
    stored_pts: int | None
    offset: int
    frame_count: int
    keyframe_count: int
    largest_step_bytes: int = 0


class Keyframe(NamedTuple):
    """The frames from `time_s` on can be decoded without those before this keyframe.

    `seek_point` is where to seek to for that, or None to read from the start of the file.
    """

    time_s: float
    seek_point: SeekPoint | None


def add_preroll(keyframes: Iterable[Keyframe]) -> Iterator[Keyframe]:
    """Replace each keyframe's own seek point by that of a keyframe somewhat earlier."""
    recent, seek_point = deque[Keyframe](), None
    for keyframe in keyframes:
        while recent and recent[0].time_s <= keyframe.time_s - _MIN_PREROLL_S:
            seek_point = recent.popleft().seek_point or seek_point
        recent.append(keyframe)
        yield Keyframe(keyframe.time_s, seek_point)

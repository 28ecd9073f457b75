"""Overlapping windows over a stream of frames."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Protocol


class Timed(Protocol):
    @property
    def time_s(self) -> float | None: ...


def iter_windows[T: Timed](
    frames: Iterable[T], block_s: float, context_radius_s: float
) -> Iterator[tuple[list[T], slice]]:
    """Yield `(window, output_slice)` pairs. Frame times must increase.

    Each frame is in exactly one `output_slice`, and its window holds every frame within
    `context_radius_s` of it. A frame without a time gets a window of its own.
    """
    buffer: list[T] = []
    start = 0
    for frame in frames:
        if frame.time_s is None:
            if buffer:
                yield buffer, slice(start, len(buffer))
            yield [frame], slice(0, 1)
            buffer, start = [], 0
            continue
        buffer.append(frame)
        while frame.time_s > get_time_s(buffer[start]) + block_s + context_radius_s:
            end = bisect_right(buffer, get_time_s(buffer[start]) + block_s, key=get_time_s)
            yield buffer, slice(start, end)
            expired_count = bisect_left(
                buffer, get_time_s(buffer[end]) - context_radius_s, key=get_time_s
            )
            buffer, start = buffer[expired_count:], end - expired_count
    if buffer:
        yield buffer, slice(start, len(buffer))


def get_time_s(frame: Timed) -> float:
    return frame.time_s or 0.0

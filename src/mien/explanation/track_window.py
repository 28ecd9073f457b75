"""Selection of the track and the time window to explain."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mien.errors import MediaError, UsageError
from mien.utils.typing import FloatArray, ImageArray

_Observation = tuple[float | None, int, ImageArray]

WINDOW_DURATION_S = 30.0
MAX_GAP_S = 0.5


@dataclass(frozen=True, slots=True)
class TrackWindow:
    """One track's crops. An image has one crop, at time 0, and `has_timestamps` is false.

    `other_tracks` are the ids of the other tracks in the same time window.
    """

    track: int
    other_tracks: list[int]
    has_timestamps: bool
    times_s: FloatArray
    crops: ImageArray


def select_track_window(
    faces: Iterable[_Observation],
    name: str,
    track: int | None,
    time_s: float | None,
    on_error: Callable[[MediaError], None] | None = None,
) -> TrackWindow:
    """Read up to `WINDOW_DURATION_S` around `time_s`, or from the track's first frame.

    If `track` is None, select the track with the most frames; among ties, the lowest id.
    """
    if time_s is not None and not 0 <= time_s < math.inf:
        raise UsageError(f"The time must be finite and at least 0 seconds, got {time_s}.")
    start_s = None if time_s is None else time_s - WINDOW_DURATION_S / 2
    crops_by_track: defaultdict[int, list[tuple[float, ImageArray]]] = defaultdict(list)
    visible_tracks, has_timestamps = set(), False
    for frame_time_s, track_id, crop in _iterate_until_error(faces, on_error):
        has_timestamps = frame_time_s is not None
        if not has_timestamps and time_s is not None:
            raise UsageError(f"{name} is a still image, which has no timestamps.")
        frame_time_s = frame_time_s or 0.0
        if start_s is None and track in (None, track_id):
            start_s = frame_time_s
        if start_s is not None and frame_time_s > start_s + WINDOW_DURATION_S:
            break
        if start_s is None or frame_time_s >= start_s:
            visible_tracks.add(track_id)
            # In a multi-page TIFF, use only the first page that has the track.
            if track in (None, track_id) and (has_timestamps or track_id not in crops_by_track):
                crops_by_track[track_id].append((frame_time_s, crop))
    candidate_tracks = [
        track_id
        for track_id, observations in sorted(crops_by_track.items())
        if time_s is None
        or any(abs(frame_time_s - time_s) <= MAX_GAP_S for frame_time_s, _ in observations)
    ]
    if not visible_tracks and time_s is None and track is None:
        raise MediaError(name, "no face was found; for a pre-cropped face, set `cropped`")
    if not candidate_tracks:
        target_text = "face" if track is None else f"track {track}"
        time_text = "" if time_s is None else f" at {time_s:g} s"
        tracks_text = (
            f" Tracks seen: {format_track_ids(visible_tracks)}."
            if visible_tracks and track is not None
            else ""
        )
        raise UsageError(f"{name} has no {target_text}{time_text}.{tracks_text}")
    selected_track = max(candidate_tracks, key=lambda track_id: len(crops_by_track[track_id]))
    times_s, crops = zip(*crops_by_track[selected_track], strict=True)
    return TrackWindow(
        selected_track,
        sorted(visible_tracks - {selected_track}),
        has_timestamps,
        np.array(times_s),
        np.stack(crops),
    )


def format_track_ids(tracks: Iterable[int], max_count: int = 10) -> str:
    track_ids = sorted(tracks)
    return ", ".join(map(str, track_ids[:max_count])) + " and more" * (len(track_ids) > max_count)


def _iterate_until_error(
    faces: Iterable[_Observation], on_error: Callable[[MediaError], None] | None
) -> Iterator[_Observation]:
    has_observations = False
    try:
        for observation in faces:
            has_observations = True
            yield observation
    except MediaError as error:
        if on_error is None or not has_observations:
            raise
        on_error(error)

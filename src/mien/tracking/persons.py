"""Re-identification: tracks of one source are joined into persons, in bounded memory.

Two views are compared by the cosine similarity of their face embeddings, less a penalty for
differing colors of hair, skin and clothing. Nothing outlives the source.
"""

import cmath
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

import cv2
import numpy as np

from mien.core.batch import Predictions
from mien.detection.alignment import warp_square_crop
from mien.detection.base import Detection
from mien.temporal.frames import FramePredictions
from mien.temporal.windowing import get_time_s, iter_windows
from mien.tracking.assignment import solve_assignment
from mien.tracking.tracker import MAX_GAP_S
from mien.utils.typing import FloatArray, ImageArray

# No two people of KDEF's development subjects or the London set reach this, though clothing and
# light are equal there. With the full color penalty, a match needs a cosine similarity of 0.77.
_MIN_SIMILARITY = 0.47
_COLOR_PENALTY_PER_LEVEL = 0.03
_MAX_COLOR_PENALTY = 0.3
# The centers of the head's and the chest's color grids, in face heights below the face's center.
_COLOR_OFFSETS = (-0.2, 0.8)
_COLOR_GRID_SIDE = 4

_MAX_PERSONS = 128
_MAX_VIEWS_PER_PERSON = 32
_MAX_NEW_VIEW_SIMILARITY = 0.8
_MAX_TRACKS = 4096
_BLOCK_S = 0.5
_MATCH_INTERVAL_S = 0.25


class _View(NamedTuple):
    """A face's mean over a short interval. `colors` is None if no frame had them."""

    embedding: FloatArray
    colors: FloatArray | None


def describe_colors(rgb: ImageArray, face: Detection) -> FloatArray:
    """Return the mean RGB levels in a coarse grid over the head and the chest."""
    height, roll_rad, grids = face.box.height, face.window_roll_rad, []
    for offset in _COLOR_OFFSETS:
        center = complex(*face.box.center) + cmath.rect(offset * height, roll_rad) * 1j
        patch = warp_square_crop(
            rgb,
            (center.real, center.imag),
            height,
            4 * _COLOR_GRID_SIDE,
            roll_rad,
            approximate=True,
        )
        grids.append(cv2.resize(patch, (_COLOR_GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA))
    return np.ravel(grids).astype(np.float32)


def assign_persons(frames: Iterable[FramePredictions]) -> Iterator[FramePredictions]:
    """Yield one source's frames with the `person` output, from their `embedding` output."""
    gallery = PersonGallery()
    # The look-ahead covers the return of a missing track, whose person a new track must not take.
    for window, output_slice in iter_windows(frames, _BLOCK_S, MAX_GAP_S + _BLOCK_S):
        yield from gallery.assign_block(window[output_slice], window[output_slice.stop :])


class PersonGallery:
    """The persons of one source. The least recently seen is dropped beyond `_MAX_PERSONS`."""

    def __init__(self) -> None:
        self._views: OrderedDict[int, deque[_View]] = OrderedDict()
        self._person_by_track: OrderedDict[int, int] = OrderedDict()
        self._new_persons = count()

    def assign_block(
        self, frames: Sequence[FramePredictions], later_frames: Sequence[FramePredictions] = ()
    ) -> list[FramePredictions]:
        """Return `frames` with the `person` output. `later_frames` add evidence for new tracks."""
        window, results = [*frames, *later_frames], list[FramePredictions]()
        for tracks, group in groupby(frames, lambda f: tuple(face.track for face in f.faces)):
            run = list(group)
            self._drop_conflicting_tracks(tracks)
            if new_tracks := [track for track in tracks if track not in self._person_by_track]:
                self._match_tracks(new_tracks, window[len(results) :])
            persons = {"person": np.array([self._person_by_track[track] for track in tracks])}
            results += [
                replace(frame, predictions=Predictions(frame.predictions.data | persons))
                if frame.faces
                else frame
                for frame in run
            ]
            for track, view in _compute_views(run).items():
                self._record_view(self._person_by_track[track], view)
            for track in tracks:
                self._person_by_track.move_to_end(track)
        while len(self._person_by_track) > _MAX_TRACKS:
            self._person_by_track.popitem(last=False)
        return results

    def _drop_conflicting_tracks(self, tracks: Sequence[int]) -> None:
        """Two faces in one frame are never one person: the later track is matched anew."""
        persons = set()
        for track in sorted(self._person_by_track.keys() & tracks):
            if self._person_by_track[track] in persons:
                del self._person_by_track[track]
            else:
                persons.add(self._person_by_track[track])

    def _match_tracks(self, tracks: Sequence[int], frames: Sequence[FramePredictions]) -> None:
        """Give each of `tracks`, which start at `frames[0]`, a known person or a new one."""
        persons = list(self._views)
        costs = np.full((len(tracks), len(persons)), np.inf)
        # Short intervals are compared one by one, since pose and expression change in a window.
        intervals = groupby(frames, lambda frame: get_time_s(frame) // _MATCH_INTERVAL_S)
        interval_views = [_compute_views(list(group)) for _, group in intervals] if persons else []
        frame_tracks = {frozenset(face.track for face in frame.faces) for frame in frames}
        for row, track in enumerate(tracks):
            views = [by_track[track] for by_track in interval_views if track in by_track]
            if not views:
                continue
            visible_persons = {
                self._person_by_track.get(other)
                for others in frame_tracks
                if track in others
                for other in others
            }
            for column, person in enumerate(persons):
                similarity = max(_compute_similarity(view, self._views[person]) for view in views)
                if person not in visible_persons and similarity >= _MIN_SIMILARITY:
                    costs[row, column] = 1 - similarity
        columns = solve_assignment(costs)
        for row, track in enumerate(tracks):
            person = persons[columns[row]] if row in columns else next(self._new_persons)
            self._person_by_track[track] = person

    def _record_view(self, person: int, view: _View) -> None:
        views = self._views.setdefault(person, deque(maxlen=_MAX_VIEWS_PER_PERSON))
        if not views or (
            view.colors is not None and _compute_similarity(view, views) < _MAX_NEW_VIEW_SIMILARITY
        ):
            views.append(view)
        self._views.move_to_end(person)
        if len(self._views) > _MAX_PERSONS:
            self._views.popitem(last=False)


def _compute_views(frames: Sequence[FramePredictions]) -> dict[int, _View]:
    """Return each track's mean view. Low-quality faces are left out, since they all look alike."""
    embeddings, colors = defaultdict(list), defaultdict(list)
    for frame in frames:
        for row, face in enumerate(frame.faces):
            if face.quality == "ok":
                embeddings[face.track].append(frame.predictions.data["embedding"][row])
                if face.colors is not None:
                    colors[face.track].append(face.colors)
    views = {}
    for track, rows in embeddings.items():
        embedding = np.mean(rows, axis=0)
        mean_colors = np.mean(colors[track], axis=0) if colors[track] else None
        views[track] = _View(embedding / max(np.linalg.norm(embedding), 1e-9), mean_colors)
    return views


def _compute_similarity(view: _View, known_views: Iterable[_View]) -> float:
    """Return the highest similarity of `view` to any of `known_views`."""

    def compute_penalty(other: _View) -> float:
        if view.colors is None or other.colors is None:
            return _MAX_COLOR_PENALTY
        difference = cv2.norm(view.colors, other.colors, cv2.NORM_L1) / view.colors.size
        return min(_COLOR_PENALTY_PER_LEVEL * difference, _MAX_COLOR_PENALTY)

    return max(float(view.embedding @ v.embedding) - compute_penalty(v) for v in known_views)

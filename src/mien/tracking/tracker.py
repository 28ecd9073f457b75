"""Tracking by detection: a constant-velocity motion model, and optimal assignment.

While the image changes continuously, motion decides which track a detection continues, since a
face that turns or blurs can differ from itself as much as from another person's. Appearance
resolves crossings, and has to confirm a match after a gap or a cut.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from mien.core.geometry import Box
from mien.detection.base import Detection
from mien.tracking.assignment import solve_assignment
from mien.tracking.templates import (
    FACE,
    HEAD,
    HeadMatch,
    compute_face_distance,
    extract_template,
    locate_head,
)
from mien.utils.typing import FloatArray, ImageArray

MAX_GAP_S = 1.0

_VELOCITY_TIME_CONSTANT_S = 0.15
_MAX_EXTRAPOLATION_S = 0.5
# The motion gate's radius in face heights, and its growth with the time since the last match.
_GATE_RADIUS = 0.6
_GATE_GROWTH_PER_S = 2.0
_MAX_LOG_SCALE_CHANGE = 0.5
_MAX_CONTINUOUS_GAP_S = 0.25

# Two people photographed in one studio have a face distance over 0.3, with a median of 0.55.
_MAX_DISTANCE_AFTER_CUT = 0.3
_MAX_DISTANCE_AFTER_GAP = 0.55
_MAX_DISTANCE_AFTER_POSSIBLE_CUT = 0.65
_CUT_ABRUPTNESS = 2.0
# A cut out of a shot with fast motion changes the image little more than that motion did.
_POSSIBLE_CUT_ABRUPTNESS = 0.8
_TEMPLATE_HISTORY_LENGTH = 6
_TEMPLATE_INTERVAL_S = 0.4

_MIN_SMOOTHING_IOU = 0.8
_MIN_DETECTION_WEIGHT = 0.35
_NO_SMOOTHING_DISTANCE = 0.06


@dataclass(slots=True)
class _TrackState:
    """`velocity` is in pixels per second, as x + iy. `max_abruptness` is since the last match."""

    id: int
    face: Detection
    last_match_s: float
    velocity: complex = 0j
    missing_since_s: float | None = None
    max_abruptness: float = 0.0
    head_template: FloatArray | None = None
    face_templates: deque[FloatArray] = field(
        default_factory=lambda: deque(maxlen=_TEMPLATE_HISTORY_LENGTH)
    )
    last_appended_s: float = -math.inf

    def match_head(self, image: ImageArray) -> HeadMatch | None:
        """Matching the last detection's template, not the previous frame's, prevents drift."""
        if self.missing_since_s is not None or self.head_template is None:
            return None
        return locate_head(image, self.face, self.head_template)

    def compute_motion_cost(self, box: Box, time_s: float) -> float:
        """Return the prediction error in face heights, or infinity outside the gate."""
        last_box, elapsed_s = self.face.box, time_s - self.last_match_s
        height = max(box.height, last_box.height)
        shift = complex(*box.center) - complex(*last_box.center)
        error = abs(shift - self.velocity * min(elapsed_s, _MAX_EXTRAPOLATION_S)) / height
        scale_change = abs(math.log(box.height / last_box.height))
        # The gate includes the last position, since a head can stop or reverse at once.
        if (
            min(error, abs(shift) / height) > _GATE_RADIUS + _GATE_GROWTH_PER_S * elapsed_s
            or scale_change > _MAX_LOG_SCALE_CHANGE + elapsed_s / 2
        ):
            return math.inf
        return error + scale_change

    def get_max_face_distance(self, time_s: float) -> float:
        """Return the face distance that rejects a match: infinity while motion is continuous."""
        if self.max_abruptness > _CUT_ABRUPTNESS:
            return _MAX_DISTANCE_AFTER_CUT
        if self.get_missing_duration_s(time_s) > _MAX_CONTINUOUS_GAP_S:
            return _MAX_DISTANCE_AFTER_GAP
        if self.max_abruptness > _POSSIBLE_CUT_ABRUPTNESS:
            return _MAX_DISTANCE_AFTER_POSSIBLE_CUT
        return math.inf

    def get_missing_duration_s(self, time_s: float) -> float:
        return 0.0 if self.missing_since_s is None else time_s - self.missing_since_s

    def record_position(self, face: Detection, time_s: float) -> None:
        if (elapsed_s := time_s - self.last_match_s) > 0:
            velocity = (complex(*face.box.center) - complex(*self.face.box.center)) / elapsed_s
            gain = 1 - math.exp(-elapsed_s / _VELOCITY_TIME_CONSTANT_S)
            self.velocity += gain * (velocity - self.velocity)
        self.face, self.last_match_s = face, time_s
        self.missing_since_s, self.max_abruptness = None, 0.0

    def record_appearance(self, image: ImageArray) -> None:
        """The history holds the latest template, and one for each `_TEMPLATE_INTERVAL_S`."""
        self.head_template = extract_template(image, self.face.box, HEAD)
        if self.last_match_s - self.last_appended_s < _TEMPLATE_INTERVAL_S:
            self.face_templates.pop()
        else:
            self.last_appended_s = self.last_match_s
        self.face_templates.append(extract_template(image, self.face.box, FACE))


class Tracker:
    """The tracks of one source, from grayscale frames. Ids count from 0 and are never reused."""

    def __init__(self) -> None:
        self._tracks: list[_TrackState] = []
        self._next_id = 0

    def get_recent_faces(self, excluded_ids: Container[int] = ()) -> list[Detection]:
        """Return the distinct last faces of all tracks, including temporarily missing ones."""
        faces: list[Detection] = []
        for track in sorted(self._tracks, key=lambda track: -track.last_match_s):
            if track.id not in excluded_ids and all(
                track.face.box.compute_iou(face.box) < 0.5 for face in faces
            ):
                faces.append(track.face)
        return faces

    def allocate_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def record_changes(self, measure_abruptness: Callable[[Box], float]) -> None:
        """Call once a frame. The more abrupt a change, the closer the next match has to be."""
        for track in self._tracks:
            track.max_abruptness = max(track.max_abruptness, measure_abruptness(track.face.box))

    def match_heads(self, image: ImageArray) -> dict[int, HeadMatch]:
        """Return, by id, the tracks that template matching finds. No track is changed."""
        return {track.id: match for track in self._tracks if (match := track.match_head(image))}

    def follow_tracks(
        self,
        image: ImageArray,
        faces: list[Detection],
        time_s: float,
        matches: Mapping[int, HeadMatch],
    ) -> dict[int, Detection]:
        """Move the tracks in `matches`, assign `faces` to the others, and return all by id."""
        faces_by_id = {}
        for track in self._tracks:
            if match := matches.get(track.id):
                track.record_position(match.face, time_s)
                faces_by_id[track.id] = match.face
        if len(matches) == len(self._tracks) and not faces:
            return faces_by_id
        return faces_by_id | self._assign_faces(image, faces, time_s, {}, matches.keys())

    def update_tracks(
        self,
        image: ImageArray,
        faces: list[Detection],
        time_s: float,
        matches: Mapping[int, HeadMatch],
    ) -> dict[int, Detection]:
        """Assign this frame's detections to tracks, and return them by id."""
        return self._assign_faces(image, faces, time_s, matches, ())

    def _assign_faces(
        self,
        image: ImageArray,
        faces: list[Detection],
        time_s: float,
        matches: Mapping[int, HeadMatch],
        excluded_ids: Container[int],
    ) -> dict[int, Detection]:
        self._tracks = [t for t in self._tracks if t.get_missing_duration_s(time_s) <= MAX_GAP_S]
        tracks = [track for track in self._tracks if track.id not in excluded_ids]
        track_indices = solve_assignment(_compute_costs(image, faces, tracks, time_s))
        faces_by_id = {}
        for index, face in enumerate(faces):
            if index in track_indices:
                track = tracks[track_indices[index]]
                track.record_position(_smooth_detection(face, matches.get(track.id)), time_s)
            else:
                self._tracks.append(track := _TrackState(self.allocate_id(), face, time_s))
            track.record_appearance(image)
            faces_by_id[track.id] = track.face
        for track in tracks:
            if track.id not in faces_by_id and track.missing_since_s is None:
                track.missing_since_s = time_s
        return faces_by_id


def _smooth_detection(detection: Detection, match: HeadMatch | None) -> Detection:
    """Damp the detector's jitter on a static face, which would perturb the predictions."""
    if match is None or match.face.box.compute_iou(detection.box) < _MIN_SMOOTHING_IOU:
        return detection
    weight = min(1, max(_MIN_DETECTION_WEIGHT, match.distance / _NO_SMOOTHING_DISTANCE))
    return match.face.interpolate_to(detection, weight)


def _compute_costs(
    image: ImageArray, faces: list[Detection], tracks: list[_TrackState], time_s: float
) -> FloatArray:
    """Return a (faces, tracks) matrix, with infinity for each pair that cannot match."""
    costs = np.empty((len(faces), len(tracks)))
    for column, track in enumerate(tracks):
        costs[:, column] = [track.compute_motion_cost(face.box, time_s) for face in faces]
    pairs = np.argwhere(np.isfinite(costs)).tolist()
    row_counts, column_counts = Counter(row for row, _ in pairs), Counter(c for _, c in pairs)
    for row, column in pairs:
        track = tracks[column]
        max_distance = track.get_max_face_distance(time_s)
        # Appearance is costly, and matters only if it can reject the pair or choose another.
        if max_distance < math.inf or row_counts[row] > 1 or column_counts[column] > 1:
            distance = compute_face_distance(
                image, faces[row].box, track.face_templates, track.face.box.height
            )
            costs[row, column] += distance if distance < max_distance else math.inf
        # A track that is hidden behind a face must not take it from the track in front.
        costs[row, column] += track.get_missing_duration_s(time_s) / 2
    return costs

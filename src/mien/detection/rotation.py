"""Faces at any roll, found by rotating the detector's window.

The detector often fires on a sideways or inverted face, but with a lower score, and with keypoints
as if the face were upright. Only such low-score proposals are searched, so most upright
faces cost nothing more.
"""

import math
from collections.abc import Sequence

from mien.core.geometry import Box
from mien.detection.alignment import compute_roll_rad
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import apply_nms, refine_proposal
from mien.utils.typing import ImageArray

# Upright faces mostly score above 0.9, and faces at 45° of roll or more below it.
_MIN_CONFIDENT_SCORE = 0.905
# An upright profile scores lower. Its eyes are closer than this fraction of its height.
_MIN_CONFIDENT_PROFILE_SCORE = 0.86
_MAX_PROFILE_EYE_DISTANCE = 0.17
_MIN_ROTATED_SCORE = 0.87
_MIN_SCORE_GAIN = 0.02
# The score hardly falls within 30° of upright, so steps of 60° miss no face.
_SEARCH_ROLLS_RAD = tuple(map(math.radians, (180, 60, -60, 120, -120)))
_MIN_RELATIVE_HEIGHT = 0.5
_MIN_WINDOW_ROLL_RAD = math.radians(20)
_ROLL_TOLERANCE_RAD = math.radians(2)
_MAX_ROLL_ITERATIONS = 6


def search_rotations(
    detector: Detector, image: ImageArray, proposals: Sequence[Box], faces: Sequence[Detection]
) -> list[Detection]:
    """Return `faces`, which are the refined `proposals`, with rotated faces added or corrected.

    `proposals` are in order of falling score. The search ends at the first low-score one that is no
    rotated face.
    """
    faces = list(faces)
    for proposal in proposals:
        confident_boxes = [face.box for face in faces if _is_confident(face)]
        if any(box.compute_overlap(proposal) > 0.5 for box in confident_boxes):
            continue
        if any(proposal.height < _MIN_RELATIVE_HEIGHT * box.height for box in confident_boxes):
            continue
        overlapping_faces = [face for face in faces if face.box.compute_overlap(proposal) > 0.5]
        current_score = max(map(_get_score, overlapping_faces), default=0)
        min_score = max(_MIN_ROTATED_SCORE, current_score + _MIN_SCORE_GAIN)
        candidates = (refine_proposal(detector, image, proposal, r) for r in _SEARCH_ROLLS_RAD)
        best = max(candidates, key=_get_score)
        if best is None or _get_score(best) <= current_score:
            break
        best = refine_roll(detector, image, best)
        if best is None or _get_score(best) < min_score:
            break
        faces = apply_nms([best, *faces])
    return sorted(faces, key=lambda face: face.box.x)


def refine_roll(detector: Detector, image: ImageArray, face: Detection) -> Detection | None:
    """Detect `face` again, and turn the window until the keypoints are upright in it.

    The keypoints show only part of a face's roll, so this takes several iterations.
    """
    for _ in range(_MAX_ROLL_ITERATIONS):
        roll_rad = compute_roll_rad(face)
        if abs(roll_rad) < _MIN_WINDOW_ROLL_RAD:
            return refine_proposal(detector, image, face.box)
        if (refined := refine_proposal(detector, image, face.box, roll_rad)) is None:
            return None
        face = refined
        if abs(math.remainder(compute_roll_rad(face) - roll_rad, math.tau)) < _ROLL_TOLERANCE_RAD:
            break
    return face


def _is_confident(face: Detection) -> bool:
    is_profile = math.dist(*face.keypoints[:2]) < _MAX_PROFILE_EYE_DISTANCE * face.box.height
    return _get_score(face) >= (
        _MIN_CONFIDENT_PROFILE_SCORE if is_profile else _MIN_CONFIDENT_SCORE
    )


def _get_score(face: Detection | None) -> float:
    return (face.score or 0) if face else 0

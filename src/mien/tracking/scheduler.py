"""Scheduling for video: detection four times a second, and template tracking in between."""

from collections.abc import Callable

from mien.core.geometry import Box
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import (
    NMS_OVERLAP,
    apply_nms,
    detect_cropped_face,
    has_small_face,
    propose_faces,
    propose_faces_in_roi,
    refine_detections,
    refine_proposals,
)
from mien.detection.rotation import refine_roll, search_rotations
from mien.media.frame import Frame, FrameSampler
from mien.tracking.scene_change import SceneChangeDetector
from mien.tracking.templates import HeadMatch
from mien.tracking.tracker import Tracker
from mien.utils.typing import ImageArray

type TrackCallback = Callable[[float, dict[int, Detection]], None]

_DETECTION_RATE_HZ = 4.0
_FULL_FRAME_RATE_HZ = 1.0
# In a video's many frames, some small patches of background reach the detector's minimum score.
_MIN_SMALL_START_SCORE = 0.8
_MAX_SMALL_HEIGHT_PX = 48


class DetectionScheduler:
    """Processes the frames of one source in order. A frame without a timestamp is independent.

    Args:
        cropped: Each frame is a pre-cropped face.
        scan_every_frame: Run full-frame detection on every frame.
        on_tracks: Gets each video frame's time and its faces by track id.
    """

    def __init__(
        self,
        detector: Detector,
        cropped: bool,
        scan_every_frame: bool = False,
        on_tracks: TrackCallback | None = None,
    ) -> None:
        self._detector, self._cropped, self._on_tracks = detector, cropped, on_tracks
        self._detection_sampler = FrameSampler(_DETECTION_RATE_HZ)
        self._full_frame_sampler = FrameSampler(None if scan_every_frame else _FULL_FRAME_RATE_HZ)
        self._rotation_sampler = FrameSampler(_FULL_FRAME_RATE_HZ)
        self._tracker = Tracker()
        self._scene_changes = SceneChangeDetector()
        self._previous_face_count = 0

    def process_frame(self, frame: Frame) -> tuple[dict[int, Detection], bool]:
        """Return the faces by track id, and whether the detector confirmed all of them."""
        if frame.time_s is None:
            return self._assign_ids(self._run_detector(frame.get_rgb(), None, True, True)), True
        faces_by_id, is_detected = self._track_faces(frame, frame.time_s)
        if self._on_tracks:
            self._on_tracks(frame.time_s, faces_by_id)
        return faces_by_id, is_detected

    def process_photo(
        self, frame: Frame, min_height_px: float
    ) -> tuple[dict[int, Detection], ImageArray, int]:
        """Return the faces by track id, the image that they refer to, and its reduction factor.

        That is 2 if `frame` can be decoded at half its size, and each face is then at least
        `min_height_px` high.
        """
        detector, image, reduction = (
            self._detector,
            None if self._cropped else frame.read_half_rgb(),
            2,
        )
        if image is None:
            return self.process_frame(frame)[0], frame.get_rgb(), 1
        proposals = propose_faces(detector, image, reduction)
        if has_small_face(detector, image, proposals, min_height_px):
            proposals = [Box(*(reduction * value for value in box)) for box in proposals]
            image, reduction = frame.get_rgb(), 1
        faces = refine_detections(detector, image, proposals)
        faces = search_rotations(detector, image, proposals, faces)
        return self._assign_ids(faces), image, reduction

    def _assign_ids(self, faces: list[Detection]) -> dict[int, Detection]:
        return {self._tracker.allocate_id(): face for face in faces}

    def _track_faces(self, frame: Frame, time_s: float) -> tuple[dict[int, Detection], bool]:
        gray = frame.get_gray()
        is_cut = self._scene_changes.detect_cut(gray)
        self._tracker.record_changes(self._scene_changes.measure_abruptness)
        should_detect_full_frame = self._full_frame_sampler.should_sample(time_s) or is_cut
        should_detect = self._detection_sampler.should_sample(time_s) or should_detect_full_frame
        matches = self._tracker.match_heads(gray)
        if (
            not should_detect
            and (tracked := self._follow_faces(frame, time_s, matches)) is not None
        ):
            return tracked, False
        should_search = self._rotation_sampler.should_sample(time_s) or is_cut
        roi = self._scene_changes.pop_changed_region() if should_detect else None
        faces = self._run_detector(frame.get_rgb(), roi, should_detect_full_frame, should_search)
        faces = [face for face in faces if self._cropped or self._is_plausible(face)]
        self._previous_face_count = len(faces)
        return self._tracker.update_tracks(gray, faces, time_s, matches), True

    def _is_plausible(self, face: Detection) -> bool:
        """A small face with a low score can continue a track, but cannot start one."""
        return (
            face.box.height > _MAX_SMALL_HEIGHT_PX
            or (face.score or 0) >= _MIN_SMALL_START_SCORE
            or any(face.box.compute_overlap(f.box) for f in self._tracker.get_recent_faces())
        )

    def _follow_faces(
        self, frame: Frame, time_s: float, matches: dict[int, HeadMatch]
    ) -> dict[int, Detection] | None:
        """Accept `matches`, and detect only the other tracks. Return None if a face is lost."""
        faces = []
        if unmatched_faces := self._tracker.get_recent_faces(matches.keys()):
            if self._cropped:
                return None
            boxes = [match.face.box for match in matches.values()]
            faces = [
                face
                for face in apply_nms(self._redetect_faces(frame.get_rgb(), unmatched_faces))
                if all(face.box.compute_overlap(box) <= NMS_OVERLAP for box in boxes)
            ]
        if len(faces) + len(matches) < self._previous_face_count:
            return None
        self._previous_face_count = len(faces) + len(matches)
        return self._tracker.follow_tracks(frame.get_gray(), faces, time_s, matches)

    def _redetect_faces(self, image: ImageArray, faces: list[Detection]) -> list[Detection]:
        upright_boxes = [face.box for face in faces if not face.window_roll_rad]
        detections = refine_proposals(self._detector, image, upright_boxes)
        detections += [refine_roll(self._detector, image, f) for f in faces if f.window_roll_rad]
        return [detection for detection in detections if detection]

    def _run_detector(
        self, image: ImageArray, roi: Box | None, full_frame: bool, should_search_rotations: bool
    ) -> list[Detection]:
        detector = self._detector
        if self._cropped:
            return detect_cropped_face(detector, image)
        recent_faces = self._tracker.get_recent_faces()
        track_boxes = [face.box for face in recent_faces]
        candidates = self._redetect_faces(image, recent_faces)

        def merge_proposals(proposals: list[Box]) -> list[Detection]:
            new_boxes = [b for b in proposals if all(b.compute_iou(t) < 0.6 for t in track_boxes)]
            refined = [*candidates, *refine_proposals(detector, image, new_boxes)]
            return sorted(apply_nms(filter(None, refined)), key=lambda face: face.box.x)

        if not full_frame:
            faces = merge_proposals(propose_faces_in_roi(detector, image, roi) if roi else [])
            # A newly missing face triggers an early full-frame detection.
            if len(faces) >= self._previous_face_count:
                return faces
        faces = merge_proposals(proposals := propose_faces(detector, image))
        if should_search_rotations:
            return search_rotations(detector, image, proposals, faces)
        return faces

"""Labeled clips: frame access, single-face tracking and apex estimation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import cv2
import numpy as np

from mien.core.geometry import CropSpec
from mien.datasets.dataset import Apex, Sample, VideoSource, compute_file_fingerprint
from mien.detection.alignment import crop_face
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import detect_faces, refine_detections
from mien.errors import MediaError
from mien.media.frame import Frame, FrameSampler
from mien.media.images import read_image
from mien.media.sources import VIDEO_SUFFIXES, Source
from mien.tracking.scheduler import DetectionScheduler
from mien.utils.typing import FloatArray, ImageArray, IntArray

FRAME_RATE_HZ = 25.0
"""The frame rate assumed for frames without timestamps."""
CLIP_SUFFIXES = {*VIDEO_SUFFIXES, ".gif"}

_APEX_CROP = CropSpec(64, 1.1)
_APEX_RATE_HZ = 12.5
_APEX_TOLERANCE_S = 0.1
_APEX_PLATEAU_FRACTION = 0.9
_SAME_FACE_MIN_IOU = 0.3
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-3)


@dataclass(frozen=True, slots=True)
class Clip:
    """One video file, or one image file per frame.

    If `may_be_rotated`, the frames may be stored rotated by 90 degrees.
    """

    files: tuple[Path, ...]
    rate_hz: float = FRAME_RATE_HZ
    may_be_rotated: bool = False

    @property
    def fingerprint(self) -> str:
        files = [
            compute_file_fingerprint(file) if file.is_file() else repr(file) for file in self.files
        ]
        return f"{files} {self.rate_hz} {self.may_be_rotated}"

    def iter_frames(self) -> Iterator[Frame]:
        if len(self.files) > 1:
            for index, file in enumerate(self.files):
                yield Frame(index, index / self.rate_hz, partial(read_image, file, str(file)))
        else:
            yield from Source(str(self.files[0]), self.files[0]).iter_frames()


@dataclass(frozen=True, slots=True)
class ClipTrack:
    """The face of one clip, in the sampled frames in which it was detected.

    Attributes:
        crops: (n, size, size).
        indices: The frame index of each crop.
        frame_times_s: The time of every frame of the clip. The first need not be 0.
        quarter_turns: Counterclockwise rotations by 90 degrees that make the frames upright.
    """

    crops: ImageArray
    faces: list[Detection]
    indices: IntArray
    frame_times_s: FloatArray
    quarter_turns: int = 0

    @property
    def times_s(self) -> FloatArray:
        return self.frame_times_s[self.indices]

    def find_apex_s(self, sample: Sample) -> float:
        """Return the labeled apex or else the time of greatest change from the first crop."""
        if sample.apex is not None:
            return _resolve_apex_s(sample.apex, self.frame_times_s, sample.name)
        distances = _compute_appearance_distances(self.crops)
        # A sustained expression gives a plateau, so take its median time.
        return float(
            np.quantile(
                self.times_s[distances >= _APEX_PLATEAU_FRACTION * distances.max()],
                0.5,
                method="lower",
            )
        )

    def find_nearest_index(self, time_s: float) -> int:
        return int(np.abs(self.times_s - time_s).argmin())


def track_largest_face(
    sample: Sample, frames: Iterator[Frame], crop_spec: CropSpec, rate_hz: float, detector: Detector
) -> ClipTrack | None:
    """Track the largest face at about `rate_hz`, as analysis does. Return None without a face."""
    scheduler, sampler = DetectionScheduler(detector, sample.cropped), FrameSampler(rate_hz)
    crops, faces, indices, frame_times_s, quarter_turns = [], list[Detection](), [], [], 0
    for frame, next_frame in pairwise(chain(frames, [None])):
        assert frame
        frame_times_s.append(frame.index / FRAME_RATE_HZ if frame.time_s is None else frame.time_s)
        # Always sample the last frame, which is often the apex.
        if not sampler.should_sample(frame_times_s[-1]) and next_frame:
            continue
        if not faces and isinstance(sample.source, Clip) and sample.source.may_be_rotated:
            quarter_turns = max(
                (0, 1, 3), key=partial(_compute_face_score, detector, frame.get_rgb())
            )
        if quarter_turns:
            frame = Frame(
                frame.index, frame.time_s, partial(_rotate_image, frame.get_rgb(), quarter_turns)
            )
        detections = (
            refine_detections(detector, frame.get_rgb(), [sample.box]) if sample.box else []
        )
        if detections := detections or list(scheduler.process_frame(frame)[0].values()):
            overlapping = [
                face
                for face in detections
                if faces and face.box.compute_iou(faces[-1].box) > _SAME_FACE_MIN_IOU
            ]
            faces.append(max(overlapping or detections, key=lambda face: face.box.area))
            crops.append(crop_face(frame.get_gray(), faces[-1], crop_spec))
            indices.append(frame.index)
    if not faces:
        return None
    return ClipTrack(
        np.stack(crops), faces, np.array(indices), np.array(frame_times_s), quarter_turns
    )


def read_apex_image(sample: Sample, clip: VideoSource, detector: Detector) -> ImageArray:
    """Return the apex frame, as input for an image model, or the first frame if it has no face."""
    track = track_largest_face(sample, clip.iter_frames(), _APEX_CROP, _APEX_RATE_HZ, detector)
    if track is None:
        return next(clip.iter_frames()).get_rgb()
    index = track.indices[track.find_nearest_index(track.find_apex_s(sample))]
    return _rotate_image(
        next(frame for frame in clip.iter_frames() if frame.index == index).get_rgb(),
        track.quarter_turns,
    )


def _resolve_apex_s(apex: Apex, frame_times_s: FloatArray, name: str) -> float:
    """Convert `apex` to seconds on the timeline of `time_s`, where the first frame may follow 0."""
    minimum, maximum = {
        # An index equal to the frame count is accepted: it is the last frame, counted from 1.
        "frame": (0, len(frame_times_s)),
        "s": (frame_times_s[0] - _APEX_TOLERANCE_S, frame_times_s[-1] + _APEX_TOLERANCE_S),
        "fraction": (0, 1),
    }[apex.unit]
    if not minimum <= apex.value <= maximum:
        position = "before its first frame" if apex.value < minimum else "past its end"
        raise MediaError(
            name,
            f"its apex, {apex.value:g} ({apex.unit}), is {position}: it has {len(frame_times_s)} "
            f"frames, from {frame_times_s[0]:.2f} to {frame_times_s[-1]:.2f} s",
        )
    if apex.unit == "frame":
        return float(frame_times_s[min(int(apex.value), len(frame_times_s) - 1)])
    if apex.unit == "fraction":
        return float(frame_times_s[0] + apex.value * (frame_times_s[-1] - frame_times_s[0]))
    return apex.value


def _compute_appearance_distances(crops: ImageArray) -> FloatArray:
    """Return the temporally smoothed distance from each crop's center to the first crop's.

    Detector jitter exceeds the motion of many expressions, so each crop is aligned by ECC first.
    """
    margin = round(0.22 * crops.shape[1])
    template, distances = crops[0, margin:-margin, margin:-margin], []
    for crop in crops:
        matrix = np.array([[1, 0, margin], [0, 1, margin]], np.float32)
        try:
            correlation, _ = cv2.findTransformECC(
                template, crop, matrix, cv2.MOTION_AFFINE, _ECC_CRITERIA
            )
        except cv2.error:  # ECC did not converge, so count the frame as unchanged.
            correlation = 1.0
        distances.append(np.sqrt(max(0, 1 - correlation)))
    return np.convolve(np.pad(distances, 1, "edge"), (0.25, 0.5, 0.25), "valid")


def _compute_face_score(detector: Detector, image: ImageArray, quarter_turns: int) -> float:
    return max(
        (face.score or 0 for face in detect_faces(detector, _rotate_image(image, quarter_turns))),
        default=0,
    )


def _rotate_image(image: ImageArray, quarter_turns: int) -> ImageArray:
    return np.ascontiguousarray(np.rot90(image, quarter_turns))

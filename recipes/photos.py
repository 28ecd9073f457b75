"""Training records from real photos: FairFace, FER+, London and Pointing'04."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import Sample
from mien.datasets.face_cache import read_sample_image
from mien.detection.alignment import crop_face
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import detect_cropped_face, detect_faces
from mien.inference.model import Model
from mien.media.images import read_image
from mien.models.multitask import ACTION_UNITS
from mien.utils.typing import FloatArray, ImageArray
from recipes.face_mesh import FaceMesh, estimate_head_pose
from recipes.records import Records, create_record
from recipes.synthesis.action_units import convert_lip_gap, measure_action_units
from recipes.synthesis.fitting import fit_head
from recipes.synthesis.head_model import HeadModel

_POINTING_NAME = re.compile(r"person(\d\d)\d{3}([+-]\d+)([+-]\d+)")
# Pointing'04's subjects also moved their eyes, so its nominal angles overstate the head's. These
# factors approximate the face mesh's estimates for subjects 1 to 7. Positive pan is leftward.
_POINTING_SCALES = (-0.75, 0.5)
_LONDON_PROFILE_YAW_DEG = 87


@dataclass(frozen=True, slots=True)
class PointingPhoto:
    """A Pointing'04 photo with its nominal angles."""

    path: Path
    subject: int
    tilt_deg: int
    pan_deg: int


def list_pointing_photos(directory: Path, subjects: range) -> list[PointingPhoto]:
    """Return the photos of `subjects`, without those at a tilt of ±90°, which show no face."""
    matches = ((path, _POINTING_NAME.fullmatch(path.stem)) for path in directory.rglob("*.jpg"))
    photos = (PointingPhoto(path, *map(int, match.groups())) for path, match in matches if match)
    selected = (photo for photo in photos if photo.subject in subjects and abs(photo.tilt_deg) < 90)
    return sorted(selected, key=lambda photo: photo.path.name)


def read_fairface_image(directory: Path, index: int) -> ImageArray:
    path = directory / "train" / f"{index + 1}.jpg"
    return read_image(path, str(path))


def detect_largest_face(detector: Detector, image: ImageArray) -> Detection | None:
    return max(detect_faces(detector, image), key=lambda face: face.box.area, default=None)


@dataclass(frozen=True)
class PhotoLabeler:
    """Each `label_` method yields one record, or none if the photo has no usable face."""

    detector: Detector
    face_mesh: FaceMesh
    head_model: HeadModel
    teacher: Model

    def label_fairface(self, image: ImageArray, index: int) -> Iterator[Records]:
        """All labels are model-labelled: geometry by the face mesh, expression by `teacher`."""
        for detection in detect_cropped_face(self.detector, image):
            if (
                detection.score
                and (record := self._label_mesh(image, detection, index)) is not None
            ):
                crops = crop_face(image, detection, self.teacher.spec.crop)[None]
                record["probabilities"] = self.teacher.predict(crops).probabilities[0]
                yield record

    def label_ferplus(self, sample: Sample, index: int) -> Iterator[Records]:
        image = read_sample_image(sample)
        for detection in detect_cropped_face(self.detector, image):
            record = create_record(image, detection, index)
            record["probabilities"] = get_soft_labels(sample)
            yield record

    def label_london(self, sample: Sample, index: int) -> Iterator[Records]:
        image = read_sample_image(sample)
        if (detection := detect_largest_face(self.detector, image)) is None:
            return
        assert sample.view_deg is not None
        # The face mesh fails in profile, at times with high confidence.
        is_profile = abs(sample.view_deg) == 90
        record = None if is_profile else self._label_mesh(image, detection, index)
        if record is None:
            yaw_deg = np.sign(sample.view_deg) * _LONDON_PROFILE_YAW_DEG if is_profile else np.nan
            record = create_record(image, detection, index, angles_deg=np.array([yaw_deg, 0, 0]))
        record["probabilities"], record["view_deg"] = get_soft_labels(sample), sample.view_deg
        yield record

    def label_pointing(self, photo: PointingPhoto, index: int) -> Iterator[Records]:
        image = read_image(photo.path, str(photo.path))
        if detection := detect_largest_face(self.detector, image):
            angles_deg = np.array([photo.pan_deg, photo.tilt_deg, 0]) * (*_POINTING_SCALES, 0)
            record = create_record(image, detection, index, angles_deg=angles_deg)
            record["probabilities"] = [name == "neutral" for name in EXPRESSIONS]
            yield record

    def _label_mesh(self, image: ImageArray, detection: Detection, index: int) -> Records | None:
        mesh, model = self.face_mesh.predict_landmarks(image, detection), self.head_model
        if mesh is None:
            return None
        angles_deg = estimate_head_pose(mesh, model.landmark_model.neutral * (1, -1, 1))
        record = create_record(image, detection, index, mesh, angles_deg)
        fit = fit_head(model, mesh, model.build_weights({}))
        action_units = measure_action_units(model, fit.weights)
        lip_gap_cm = np.linalg.norm(mesh[62, :2] - mesh[66, :2]) / fit.pixels_per_cm
        action_units[ACTION_UNITS.index("au25")] = convert_lip_gap(np.asarray(lip_gap_cm))
        record["mesh"], record["action_units"] = mesh, action_units
        return record


def get_soft_labels(sample: Sample) -> FloatArray:
    """Return the sample's vote fractions in the order of `EXPRESSIONS`, or its one-hot label."""
    votes = sample.soft_labels or {sample.label: 1}
    return np.array([votes.get(name, 0) for name in EXPRESSIONS], float)


def sharpen_probabilities(probabilities: FloatArray) -> FloatArray:
    """Square and renormalize: a network that fits the raters' disagreement is underconfident."""
    squares = np.square(probabilities)
    return np.asarray(squares / squares.sum(axis=-1, keepdims=True))

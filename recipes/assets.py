"""The inputs that both recipes share: datasets, and the head model fitted to their faces."""

import argparse
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.face_cache import read_sample_image
from mien.datasets.loading import load_dataset
from mien.datasets.splits import hold_out_subjects
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import detect_cropped_face
from mien.detection.yunet import load_detector
from mien.inference.spec import TrainingData
from mien.models.multitask import PART_INDICES
from mien.utils.filesystem import atomic_write
from mien.utils.typing import ImageArray
from recipes import synthesis
from recipes.face_mesh import FaceMesh
from recipes.photos import detect_largest_face, get_soft_labels
from recipes.synthesis.expression_presets import compute_mean_weights
from recipes.synthesis.fitting import HeadFit, fit_head
from recipes.synthesis.head_model import FACE, LICENSE, HeadModel, read_head_model
from recipes.synthesis.scenes import FittedIdentity, SceneGenerator
from recipes.synthesis.textures import (
    compute_texture_transfer,
    extract_face_texture,
    extract_head_texture,
)

# scikit-image's images that show no person and are CC0 or in the public domain.
_BACKGROUNDS = ("brick", "grass", "gravel", "coffee", "rocket", "chelsea", "coins", "text", "clock")
_MAX_SOURCE_YAW_DEG = 25
_MIN_NEUTRAL_VOTES = 0.9


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the arguments that `TrainingAssets` reads."""
    parser = argparse.ArgumentParser(description=description)
    for name in ("ferplus", "london", "facekit", "mediapipe_wheel", "work_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--detector", type=Path)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    return parser


@dataclass(frozen=True, slots=True)
class LondonSubject:
    """A subject's neutral photos with their detections, by yaw, and the fit to the frontal one."""

    views: dict[float, tuple[ImageArray, Detection]]
    frontal_fit: HeadFit


@dataclass(frozen=True)
class TrainingAssets:
    """Loads each asset on first use.

    Attributes:
        max_fits_per_class: Fit the head model to at most this many FER+ faces of each class, those
            with the most votes first. None fits all.
        use_test_subjects: Use London's held-out subjects instead of its training subjects.
    """

    arguments: argparse.Namespace
    max_fits_per_class: int | None = None
    use_test_subjects: bool = False

    @cached_property
    def detector(self) -> Detector:
        return load_detector(self.arguments.detector)

    @cached_property
    def face_mesh(self) -> FaceMesh:
        return FaceMesh(self.arguments.mediapipe_wheel)

    @cached_property
    def head_model(self) -> HeadModel:
        return read_head_model(self.arguments.facekit)

    @cached_property
    def ferplus_splits(self) -> tuple[Dataset, Dataset]:
        """The training and validation rows, both from FER+'s Training split."""
        return hold_out_subjects(load_dataset(self.arguments.ferplus).get_split("train"), 20)

    @cached_property
    def london(self) -> Dataset:
        """The subjects whose number is a multiple of 5 are held out."""
        data = load_dataset(self.arguments.london).filter_samples(
            lambda sample: (int(str(sample.subject)) % 5 == 0) == self.use_test_subjects
        )
        return data.with_samples(
            replace(sample, candidate_classes=data.classes) for sample in data.samples
        )

    @cached_property
    def fitted_faces(self) -> dict[Sample, FittedIdentity]:
        """The FER+ training samples that have a fit, with its yaw and part landmarks set."""
        path = self.arguments.work_directory / f"ferplus-fits-{self.max_fits_per_class}.npz"
        samples = self.ferplus_splits[0].samples
        if not path.exists():
            with atomic_write(path) as partial_path, partial_path.open("wb") as file:
                np.savez(file, *zip(*self._fit_ferplus(samples), strict=True))
        faces = {}
        for index, yaw_deg, parts, weights, texture in zip(*np.load(path).values(), strict=True):
            sample = replace(samples[index], view_deg=float(yaw_deg), landmarks=parts)
            faces[sample] = FittedIdentity(weights, texture)
        return faces

    @cached_property
    def source_faces(self) -> dict[Sample, FittedIdentity]:
        """The near-frontal `fitted_faces`, whose expressions can be transferred to a head."""
        return {
            sample: replace(face, weights=face.weights - self._mesh_bias)
            for sample, face in self._frontal_faces.items()
        }

    @cached_property
    def london_subjects(self) -> list[LondonSubject]:
        """In the order of their ids, as are the heads of `scene_generator`."""
        subjects, model = [], self.head_model
        for subject in sorted(self.london.subjects):
            views = {}
            for sample in self.london.samples:
                if sample.subject == subject and sample.label == "neutral":
                    image = read_sample_image(sample)
                    detection = detect_largest_face(self.detector, image)
                    if detection and sample.view_deg is not None:
                        views[sample.view_deg] = image, detection
            mesh = self.face_mesh.predict_landmarks(*views[0])
            if mesh is None:
                raise ValueError(f"London subject {subject}: no face mesh in the frontal photo.")
            subjects.append(LondonSubject(views, fit_head(model, mesh, model.build_weights({}))))
        return subjects

    @cached_property
    def scene_generator(self) -> SceneGenerator:
        model, faces, heads = self.head_model, self.source_faces, []
        for subject in self.london_subjects:
            views, fit = subject.views, subject.frontal_fit
            texture = extract_head_texture(model, views[0][0], fit, [views[-90], views[90]])
            heads.append(FittedIdentity(fit.weights - self._mesh_bias, texture))
        mean_textures = {
            name: np.mean([f.texture for s, f in faces.items() if s.label == name], 0, np.float32)
            for name in EXPRESSIONS
        }
        zeros, neutral_texture = np.zeros_like(heads[0].texture), mean_textures["neutral"]
        class_textures = {
            name: compute_texture_transfer(model, zeros, texture - neutral_texture, 1)[FACE]
            for name, texture in mean_textures.items()
        }
        images = [getattr(skimage.data, name)() for name in _BACKGROUNDS]
        backgrounds = [cv2.cvtColor(i, cv2.COLOR_RGB2GRAY) if i.ndim == 3 else i for i in images]
        code = b"".join(map(Path.read_bytes, sorted(Path(*synthesis.__path__).glob("*.py"))))
        fingerprint = hashlib.sha256(code + heads[0].texture.tobytes()).hexdigest()[:12]
        neutral_faces = [f for s, f in faces.items() if get_soft_labels(s)[0] >= _MIN_NEUTRAL_VOTES]
        return SceneGenerator(fingerprint, model, heads, neutral_faces, class_textures, backgrounds)

    def list_training_data(self, ferplus_count: int, render_count: int) -> tuple[TrainingData, ...]:
        ferplus, london = self.ferplus_splits[0], self.london
        return (
            TrainingData(ferplus.name, ferplus.license, ferplus_count),
            TrainingData(london.name, london.license, len(london.samples)),
            TrainingData("Synthetic, on ICT-FaceKit's head", LICENSE, render_count),
        )

    @cached_property
    def _frontal_faces(self) -> dict[Sample, FittedIdentity]:
        faces = self.fitted_faces.items()
        return {s: face for s, face in faces if abs(s.view_deg or 0) < _MAX_SOURCE_YAW_DEG}

    @cached_property
    def _mesh_bias(self) -> np.ndarray:
        """The weights that absorb the offset between the mesh's and the model's landmarks."""
        faces = self._frontal_faces.items()
        return np.asarray(np.mean([f.weights for s, f in faces if s.label == "neutral"], axis=0))

    def _fit_ferplus(self, samples: Sequence[Sample]) -> Iterator[tuple[object, ...]]:
        model = self.head_model
        class_weights = np.array([compute_mean_weights(model, name) for name in EXPRESSIONS])
        votes = np.array([get_soft_labels(sample) for sample in samples])
        for class_index, name in enumerate(EXPRESSIONS):
            ranking = np.argsort(-votes[:, class_index], kind="stable").tolist()
            indices = [index for index in ranking if samples[index].label == name]
            for index in indices[: self.max_fits_per_class]:
                image = read_sample_image(samples[index])
                detections = [
                    face for face in detect_cropped_face(self.detector, image) if face.score
                ]
                mesh = self.face_mesh.predict_landmarks(image, *detections) if detections else None
                if mesh is not None:
                    fit = fit_head(model, mesh, 0.8 * votes[index] @ class_weights)
                    texture = extract_face_texture(model, image, fit).astype(np.float16)
                    yield index, fit.yaw_deg, mesh[list(PART_INDICES), :2], fit.weights, texture

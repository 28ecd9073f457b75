"""Synthetic training records: 3D renders, reenacted photos, and crops that contain no face."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mien.core.geometry import Box
from mien.core.labels import EXPRESSIONS
from mien.detection.alignment import crop_face, to_image_coordinates
from mien.detection.multiscale import create_default_detection, refine_detections
from mien.inference.model import Model
from mien.utils.typing import FloatArray, ImageArray
from recipes.assets import TrainingAssets
from recipes.face_mesh import estimate_head_pose
from recipes.photos import get_soft_labels, sharpen_probabilities
from recipes.records import Records, create_record
from recipes.synthesis.action_units import measure_action_units, sample_independent_units
from recipes.synthesis.expression_presets import sample_speech
from recipes.synthesis.fitting import fit_head
from recipes.synthesis.head_model import FACE, SKIN
from recipes.synthesis.portraits import Portrait, build_portrait
from recipes.synthesis.reenactment import reenact_scene
from recipes.synthesis.scenes import BASE_CAMERA, FittedIdentity, Scene, SceneGenerator
from recipes.synthesis.textures import (
    extract_face_texture,
    fit_profile,
    segment_foreground,
    smoothstep,
)

# The probabilities of: independent action units, speech, a class preset, a FER+ face's expression.
_CONTENT_PROBABILITIES = (0.6, 0.08, 0.28, 0.04)
_PITCH_SIGMA_DEG = 16
_MIN_SOURCE_VOTES = 0.5
_FAIRFACE_VARIANT_COUNT = 4
# Each set draws its seeds from its own range.
_RENDER_SEED, _LONDON_SEED, _FAIRFACE_SEED, _NEGATIVE_SEED = (n * 10**7 for n in range(1, 5))


@dataclass(frozen=True, slots=True)
class LabeledScene:
    """`probabilities` is NaN for independent action units, which belong to no class."""

    scene: Scene
    probabilities: FloatArray
    intensity: float


@dataclass(frozen=True)
class SyntheticRecords:
    """Each `create_` method yields the records of one item. Undetected faces are dropped.

    Attributes:
        teacher: Locates the part landmarks in profile photos, where the face mesh fails.
    """

    assets: TrainingAssets
    teacher: Model

    def create_render(self, index: int) -> Iterator[Records]:
        """Render a London head in 3D."""
        content = self._sample_content(self.assets.scene_generator, _RENDER_SEED + index)
        scene, rng = content.scene, np.random.default_rng([content.scene.seed, 4])
        camera = replace(scene.camera, pitch_deg=rng.normal(0, _PITCH_SIGMA_DEG))
        angles_deg = np.array([camera.yaw_deg, -camera.pitch_deg, -camera.roll_deg])
        for record in self._render_record(
            content, replace(scene, camera=camera), index, angles_deg
        ):
            record["view_deg"] = camera.yaw_deg
            yield record

    def create_london_reenactment(self, index: int) -> Iterator[Records]:
        """Reenact a neutral London photo. `source_index` is the index of its subject."""
        generator, portraits = self.assets.scene_generator, self._london_portraits
        subject_index, view_deg, portrait = portraits[index % len(portraits)]
        content = self._sample_content(generator, _LONDON_SEED + index)
        scene = reenact_scene(content.scene, generator.heads[subject_index], portrait, 0.5)
        angles_deg = np.array([portrait.camera.yaw_deg, np.nan, 0])
        for record in self._render_record(content, scene, subject_index, angles_deg):
            record["view_deg"] = view_deg
            yield record

    def create_fairface_reenactments(self, source: Records, image: ImageArray) -> Iterator[Records]:
        """Reenact `image`, the neutral FairFace photo of the record `source`, several times."""
        # A FER+ texture would hide the real skin, which is the reason to use these photos.
        generator = replace(self.assets.scene_generator, neutral_faces=())
        model, mesh = generator.model, source["mesh"].astype(float)
        fit = fit_head(model, mesh, model.build_weights({}))
        face_texture = extract_face_texture(model, image, fit)
        texture = np.full(SKIN.stop, np.median(face_texture), np.float32)
        texture[FACE] = face_texture
        foreground = np.ones(image.shape[:2], np.float32)
        portrait = build_portrait(model, image, foreground, fit, BASE_CAMERA)
        source_index = int(source["source_index"])
        for variant in range(_FAIRFACE_VARIANT_COUNT):
            seed = _FAIRFACE_SEED + _FAIRFACE_VARIANT_COUNT * source_index + variant
            content = self._sample_content(generator, seed)
            scene = reenact_scene(
                content.scene, FittedIdentity(fit.weights, texture), portrait, 0.2
            )
            reference = model.landmark_model.neutral * (1, -1, 1)
            angles_deg = estimate_head_pose(mesh, reference) * (1, 1, 0)
            for record in self._render_record(content, scene, source_index, angles_deg):
                record["view_deg"] = angles_deg[0]
                yield record

    def create_negative(self, index: int) -> Iterator[Records]:
        """Crop a background, or a region that misses the face in a London photo or a render."""
        generator, rng = self.assets.scene_generator, np.random.default_rng(_NEGATIVE_SEED + index)
        center: FloatArray
        if index % 3 == 0:
            image = generator.backgrounds[int(rng.integers(len(generator.backgrounds)))]
            center, side = rng.uniform(0.1, 0.9, 2) * image.shape[::-1], rng.uniform(40, 250)
        else:
            if index % 3 == 1:
                subjects = self.assets.london_subjects
                views = list(subjects[rng.integers(len(subjects))].views.values())
                image, detection = views[rng.integers(len(views))]
                center, side = detection.keypoints.mean(axis=0), detection.box.height
            else:
                scene = generator.sample_scene("neutral", _NEGATIVE_SEED + index)
                image, side = scene.render_image(), scene.box.height
                center = scene.project_landmarks()[17:].mean(axis=0)
            angle_rad = rng.uniform(0, 2 * np.pi)
            direction = np.array([np.cos(angle_rad), np.sin(angle_rad)])
            center = center + rng.uniform(0.5, 0.9) * side * direction
            side *= rng.uniform(0.5, 1.1)
        x, y = center - side / 2
        yield create_record(image, create_default_detection(Box(x, y, side, side)), index)

    def _sample_content(self, generator: SceneGenerator, seed: int) -> LabeledScene:
        rng, model = np.random.default_rng([seed, 2]), generator.model
        kind = rng.choice(len(_CONTENT_PROBABILITIES), p=_CONTENT_PROBABILITIES)
        neutral = np.eye(len(EXPRESSIONS))[0]
        if kind < 2:
            weights = (sample_speech if kind else sample_independent_units)(model, rng)
            scene = replace(generator.sample_scene("neutral", seed), expression_weights=weights)
            unknown = 1 if kind else np.nan
            return LabeledScene(scene, neutral * unknown, 0 * unknown)
        class_index = int(rng.integers(len(EXPRESSIONS)))
        source_face, votes = None, np.eye(len(EXPRESSIONS))[class_index]
        if kind == 3:
            candidates = self._source_faces[class_index]
            source_face, votes = candidates[rng.integers(len(candidates))]
        intensity = rng.uniform(0.7, 1.1) if rng.random() < 0.75 else rng.uniform(0, 0.7)
        scene = generator.sample_scene(EXPRESSIONS[class_index], seed, source_face)
        visibility = smoothstep(np.array(intensity), 0.05, 0.5)
        return LabeledScene(
            replace(scene, intensity=intensity),
            neutral + visibility * (votes - neutral),
            min(1, intensity * (1 - votes[0])),
        )

    def _render_record(
        self, content: LabeledScene, scene: Scene, source_index: int, angles_deg: FloatArray
    ) -> Iterator[Records]:
        image = scene.render_image()
        for detection in refine_detections(self.assets.detector, image, [scene.box]):
            landmarks = scene.project_landmarks()
            record = create_record(image, detection, source_index, landmarks, angles_deg)
            record["probabilities"], record["intensity"] = content.probabilities, content.intensity
            # A transferred texture shows action units that the fitted weights do not describe.
            if scene.source_face is None:
                weights = scene.intensity * scene.expression_weights
                record["action_units"] = measure_action_units(scene.generator.model, weights)
            yield record

    @cached_property
    def _source_faces(self) -> list[list[tuple[FittedIdentity, FloatArray]]]:
        """For each class, the FER+ faces with a clear majority, and their sharpened votes."""
        faces = [(face, get_soft_labels(s)) for s, face in self.assets.source_faces.items()]
        return [
            [(face, sharpen_probabilities(v)) for face, v in faces if v[index] >= _MIN_SOURCE_VOTES]
            for index in range(len(EXPRESSIONS))
        ]

    @cached_property
    def _london_portraits(self) -> list[tuple[int, float, Portrait]]:
        """The subject index, nominal yaw and portrait of each neutral London photo."""
        model, crop_spec, portraits = self.assets.head_model, self.teacher.spec.crop, []
        for subject_index, subject in enumerate(self.assets.london_subjects):
            for view_deg, (image, detection) in sorted(subject.views.items()):
                fit, landmarks = subject.frontal_fit, None
                if abs(view_deg) == 90:
                    fit = fit_profile(model, fit, image, detection)
                    predictions = self.teacher.predict(crop_face(image, detection, crop_spec)[None])
                    assert predictions.parts is not None
                    landmarks = to_image_coordinates(predictions.parts[0], detection, crop_spec)
                elif view_deg:
                    if (mesh := self.assets.face_mesh.predict_landmarks(image, detection)) is None:
                        continue
                    fit = fit_head(model, mesh, fit.weights)
                foreground = segment_foreground(image)
                portrait = build_portrait(model, image, foreground, fit, BASE_CAMERA, landmarks)
                portraits.append((subject_index, view_deg, portrait))
        return portraits

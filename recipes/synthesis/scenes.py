"""Renders of the head model at any pose and intensity, with known landmarks and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mien.core.geometry import Box
from mien.detection.alignment import warp_square_crop
from mien.rendering.mesh import Camera
from mien.rendering.rasterizer import compute_vertex_normals, rasterize_triangles
from mien.utils.typing import FloatArray, ImageArray
from recipes.synthesis.expression_presets import sample_expression, sample_resting_weights
from recipes.synthesis.hair import draw_fringe, draw_long_hair
from recipes.synthesis.head_model import FACE, HeadModel
from recipes.synthesis.texture_details import (
    STATIC_WRINKLE_BLENDSHAPES,
    compute_vertex_albedo,
    generate_wrinkles,
)
from recipes.synthesis.textures import compute_face_mask, compute_texture_transfer

BASE_CAMERA = Camera((0, 0.5, 7), 30.0, 200)

_EDGE_BLUR_PX = 0.5
_TEXTURE_TRANSFER_PROBABILITY = 0.35
_LONG_HAIR_PROBABILITY = 0.35
_FRINGE_PROBABILITY = 0.35


@dataclass(frozen=True, slots=True, eq=False)
class FittedIdentity:
    """The model weights fitted to a person's photo, and the texture of the head or of the face."""

    weights: FloatArray
    texture: FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class SceneGenerator:
    """Samples random scenes.

    Attributes:
        fingerprint: Changes whenever the rendered images would.
        heads: Neutral identities with whole-head textures.
        neutral_faces: Neutral identities whose face textures may be transferred to a head.
        class_textures: For each class, its mean face texture minus the mean neutral one.
        backgrounds: Gray images that contain no face.
    """

    fingerprint: str
    model: HeadModel
    heads: Sequence[FittedIdentity]
    neutral_faces: Sequence[FittedIdentity]
    class_textures: dict[str, FloatArray]
    backgrounds: Sequence[ImageArray]

    def sample_scene(
        self, label: str, seed: int, source_face: FittedIdentity | None = None
    ) -> Scene:
        """Return a random head with class `label`, or with the expression of `source_face`."""
        model, rng = self.model, np.random.default_rng(seed)
        head = self.heads[int(rng.integers(len(self.heads)))]
        is_identity = np.arange(len(head.weights)) < model.identity_count
        # A frontal photo barely constrains the profile, so the identity weights are randomized.
        identity = (source_face or head).weights * 0.8 + rng.normal(0, 0.6, len(is_identity))
        resting = np.where(is_identity, identity, sample_resting_weights(model, rng))
        expression = sample_expression(model, label, rng)
        if source_face:
            alpha = rng.uniform(0, 0.6)
            expression = alpha * expression + (1.15 - alpha) * source_face.weights * ~is_identity
        yaw_range_deg = [(0, 35), (35, 70), (70, 98)][rng.choice(3, p=(0.2, 0.36, 0.44))]
        yaw_deg = rng.uniform(*yaw_range_deg) * int(rng.choice((-1, 1)))
        roll_deg = rng.normal(0, 15 if rng.random() < 0.15 else 4)
        pitch_deg = rng.normal(0, 8)
        camera = replace(BASE_CAMERA, yaw_deg=yaw_deg, pitch_deg=pitch_deg, roll_deg=roll_deg)
        return Scene(self, label, seed, head, source_face, resting, expression, camera)


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    """One image. Replacing `intensity` or `camera` gives another frame of the same clip."""

    generator: SceneGenerator
    label: str
    seed: int
    target_head: FittedIdentity
    source_face: FittedIdentity | None
    resting_weights: FloatArray
    expression_weights: FloatArray
    camera: Camera
    intensity: float = 1.0

    @property
    def weights(self) -> FloatArray:
        return self.resting_weights + self.intensity * self.expression_weights

    @property
    def box(self) -> Box:
        """The approximate bounding box that a detector will report."""
        x, y, _ = self.camera.project_points(np.array([[0, 1.5, 7.0]]))[0].tolist()
        height = 20 * self.camera.size / self.camera.span
        return Box(x - 0.38 * height, y - height / 2, 0.76 * height, height)

    def project_landmarks(self) -> FloatArray:
        """Return (68, 2) pixel coordinates, including those of self-occluded landmarks."""
        landmarks = self.generator.model.landmark_model.compute_vertices(self.weights)
        return self.camera.project_points(landmarks)[:, :2]

    def render_image(self) -> ImageArray:
        vertices = self.generator.model.compute_vertices(self.weights)
        gray = self._render_gray(vertices, np.random.default_rng([self.seed, 1]))
        blurred = cv2.GaussianBlur(gray, (0, 0), _EDGE_BLUR_PX).clip(0, 255).astype(np.uint8)
        return np.asarray(cv2.cvtColor(blurred, cv2.COLOR_GRAY2RGB))

    def _render_gray(self, vertices: FloatArray, rng: np.random.Generator) -> FloatArray:
        model, camera, texture = self.generator.model, self.camera, self.target_head.texture
        if rng.random() < 0.5:
            texture = texture[model.mirror_indices]
        levels = compute_vertex_albedo(model, self._build_texture(texture, rng), vertices, rng)
        levels *= sample_shading(compute_vertex_normals(vertices, model.triangles), camera, rng)
        levels *= rng.uniform(0.9, 1.25)
        points, triangles = camera.project_points(vertices), model.triangles
        head = rasterize_triangles(points, triangles, levels[:, None], triangles, camera.size)[
            ..., 0
        ]
        background = self._sample_background(rng)
        if rng.random() < _LONG_HAIR_PROBABILITY:
            background = draw_long_hair(background, camera, rng)
        image = np.where(np.isnan(head), background, head).astype(np.float32)
        return draw_fringe(image, camera, rng) if rng.random() < _FRINGE_PROBABILITY else image

    def _build_texture(self, base_texture: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return `base_texture` with random variation and the expression's wrinkles."""
        model, faces = self.generator.model, self.generator.neutral_faces
        texture = base_texture.copy()
        if faces and not self.source_face and rng.random() < _TEXTURE_TRANSFER_PROBABILITY:
            face_texture = faces[int(rng.integers(len(faces)))].texture.astype(np.float32)
            transfer = compute_texture_transfer(model, texture, face_texture, 1)
            texture += rng.uniform(0.5, 1) * transfer
        contrast_gain = rng.uniform(-0.1, 0.5) * compute_face_mask(model, 1.0)
        texture += contrast_gain * (texture - np.median(texture[FACE][::16]))
        static_weights = {name: rng.exponential(0.15) for name in STATIC_WRINKLE_BLENDSHAPES}
        texture[FACE] += generate_wrinkles(model, model.build_weights(static_weights), rng)
        wrinkles = generate_wrinkles(model, self.expression_weights, rng)
        if self.source_face:
            face_texture = self.source_face.texture.astype(np.float32)
            offset = compute_texture_transfer(model, texture, face_texture, rng.uniform(0.6, 1))
            offset *= rng.uniform(0.7, 1)
            offset[FACE] += rng.uniform(0, 0.8) * wrinkles
        else:
            offset = np.zeros_like(texture)
            class_texture = self.generator.class_textures[self.label]
            offset[FACE] = rng.uniform(0.2, 1.1) * class_texture + wrinkles
        return np.asarray(texture + self.intensity * offset)

    def _sample_background(self, rng: np.random.Generator) -> FloatArray:
        size, backgrounds = self.camera.size, self.generator.backgrounds
        if rng.random() < 0.55:
            corner_levels = rng.uniform(20, 235) + rng.normal(0, 8, (2, 2))
            return np.asarray(cv2.resize(corner_levels.astype(np.float32), (size, size)))
        photo = backgrounds[int(rng.integers(len(backgrounds)))]
        center = rng.uniform(0.2, 0.8, 2) * photo.shape[::-1]
        patch = warp_square_crop(photo, center, rng.uniform(30, 250), size, rng.uniform(0, 7))
        return np.asarray(patch * np.float32(rng.uniform(0.4, 1.2)))


def sample_shading(
    vertex_normals: FloatArray, camera: Camera, rng: np.random.Generator
) -> FloatArray:
    """Return the Lambertian shading, up to 1, for a random light near the camera."""
    light = np.array([*rng.normal((0, 0.3), (0.45, 0.3)), 1]) @ camera.rotation
    cosines = vertex_normals @ (light / np.linalg.norm(light)).astype(np.float32)
    diffuse_fraction = rng.uniform(0.2, 0.8)
    return np.asarray(1 - diffuse_fraction + diffuse_fraction * cosines.clip(0))

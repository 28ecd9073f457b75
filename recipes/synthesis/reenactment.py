"""Scenes made by warping a real photo, which keeps the hair, lashes and pores that renders lack."""

from dataclasses import dataclass

import numpy as np

from mien.rendering.rasterizer import compute_vertex_normals
from mien.utils.typing import FloatArray
from recipes.synthesis.head_model import SKIN, VERTEX_COUNT
from recipes.synthesis.portraits import Portrait
from recipes.synthesis.scenes import FittedIdentity, Scene, sample_shading
from recipes.synthesis.texture_details import compute_vertex_albedo

# Without a limit, a transferred texture would brighten dark brows and nostrils to white.
_MAX_LOG_GAIN = 0.25


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ReenactedScene(Scene):
    """`portrait` shows `target_head`. The camera must remain the portrait's."""

    portrait: Portrait

    def project_landmarks(self) -> FloatArray:
        residuals = self.portrait.residuals[self.generator.model.landmark_indices]
        return np.asarray(Scene.project_landmarks(self) + residuals)

    def _render_gray(self, vertices: FloatArray, rng: np.random.Generator) -> FloatArray:
        model, base_texture = self.generator.model, self.target_head.texture
        texture = self._build_texture(base_texture, rng)
        both_normals = np.stack(
            [compute_vertex_normals(vertices, model.triangles), self.portrait.vertex_normals]
        )
        shading, original_shading = sample_shading(both_normals, self.camera, rng)
        shading *= rng.uniform(0.7, 1)
        gains = np.ones(VERTEX_COUNT, np.float32)
        gains[SKIN] = np.exp((texture - base_texture).clip(None, _MAX_LOG_GAIN))
        # An exponent of 1 keeps the photo's lighting and reshades only the surfaces that moved.
        gains *= shading / original_shading ** rng.random()
        albedo = compute_vertex_albedo(model, texture, vertices, rng) * shading
        background = self._sample_background(rng)
        return self.portrait.warp_photo(model, vertices, gains, albedo, background)


def reenact_scene(
    scene: Scene, target_head: FittedIdentity, portrait: Portrait, identity_sigma: float
) -> ReenactedScene:
    """Apply the expression of `scene` to `portrait`, with noise on the identity weights."""
    model = scene.generator.model
    # The photo's eyes cannot rotate, so the gaze blendshapes are zeroed.
    is_not_gaze = ["eyeLook" not in name for name in model.blendshape_names]
    blendshapes = scene.resting_weights[model.identity_count :] * is_not_gaze
    noise = np.random.default_rng([scene.seed, 3]).normal(0, identity_sigma, model.identity_count)
    return ReenactedScene(
        scene.generator,
        scene.label,
        scene.seed,
        target_head,
        scene.source_face,
        portrait.weights + np.concatenate([noise, blendshapes]),
        scene.expression_weights,
        portrait.camera,
        scene.intensity,
        portrait=portrait,
    )

"""Procedural textures that a photo of a neutral face lacks: wrinkles, eyeballs, mouth interior."""

import numpy as np

from mien.utils.typing import FloatArray
from recipes.synthesis.head_model import (
    EYE_SOCKETS,
    EYEBALLS,
    FACE,
    GUMS,
    MOUTH,
    SKIN,
    TEETH,
    VERTEX_COUNT,
    HeadModel,
)

# The blendshapes whose wrinkles many faces also have at rest.
STATIC_WRINKLE_BLENDSHAPES = ("browInnerUp", "browDown", "cheekRaiser", "mouthSmile")


def generate_wrinkles(
    model: HeadModel, weights: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the offset to the face's log-intensity texture for the blendshapes in `weights`."""
    x, y, _ = model.neutral[FACE].T
    x = np.abs(x)
    blendshapes = dict(zip(model.blendshape_names, weights[model.identity_count :], strict=True))

    def get_weight(*names: str) -> float:
        values = (blendshapes.get(f"{name}_L", blendshapes.get(name, 0)) for name in names)
        return float(min(1, max(0, *values)))

    def make_patch(center_x: float, center_y: float, width: float, height: float) -> FloatArray:
        return np.asarray(np.exp(-(((x - center_x) / width) ** 2) - ((y - center_y) / height) ** 2))

    def make_folds(distance_cm: FloatArray, period_cm: float) -> FloatArray:
        phase = distance_cm / (period_cm * rng.uniform(0.85, 1.25)) + rng.random()
        return np.asarray(np.cos(2 * np.pi * phase) + 0.4)

    def make_crease(distance_cm: FloatArray) -> FloatArray:
        return np.asarray(np.exp(-((distance_cm / 0.3) ** 2)))

    inner_brow, outer_brow = get_weight("browInnerUp"), get_weight("browOuterUp")
    brow_lowerer = get_weight("browDown")
    nasolabial_cm = x - np.interp(y, [-5, -3.3, -1.5, 0.8], [3.3, 3.3, 2.9, 1.7]).astype(np.float32)
    forehead = inner_brow * make_patch(0, 8, 2.8, 1.7) + outer_brow * make_patch(4, 8, 2, 1.5)
    shadows = (
        forehead * make_folds(y, 1.2),
        brow_lowerer * 3 * make_patch(rng.uniform(0.4, 0.9), 5.5, 0.3, rng.uniform(0.9, 1.5)),
        brow_lowerer * inner_brow * 2 * make_patch(1.6, 6.6, 1.2, 1) * make_folds(y - x, 1.8),
        get_weight("mouthFrown", "mouthStretch")
        * (1.5 * make_patch(3.3, -5, 2, 1.3) * make_crease(x - 1.7 + 0.3 * y)),
        get_weight("noseSneer") * 1.5 * make_patch(0.7, 3, 1.2, 1.2) * make_folds(y + 0.6 * x, 0.8),
        get_weight("cheekRaiser", "eyeSquint") * make_patch(5.3, 3, 1, 1.2) * make_folds(y, 0.8),
        get_weight("noseSneer", "mouthUpperUp", "mouthSmile")
        * (2 * make_patch(2.5, -1, 9, 2.5) * make_crease(nasolabial_cm)),
        get_weight("mouthShrugLower") * make_patch(0, -6, 1.6, 1) * make_folds(x + y, 0.7),
        get_weight("mouthDimple") * 2 * make_patch(3, -3.5, 0.35, 0.6),
    )
    return np.asarray(-sum(rng.uniform(0.02, 0.25) * shadow for shadow in shadows))


def compute_vertex_albedo(
    model: HeadModel, texture: FloatArray, vertices: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return a gray level for every vertex: `texture` on the skin, procedural values elsewhere."""
    albedo = np.zeros(VERTEX_COUNT, np.float32)
    albedo[SKIN] = np.exp(texture) - 16
    skin_level = float(np.median(albedo[FACE][::16]))
    white_level = rng.uniform(0.9, 1.25) * (0.6 * skin_level + 60)
    depth_cm = model.neutral[model.landmark_indices[62], 2] - model.neutral[:, 2]
    for region, level, falloff_cm in (
        (MOUTH, 0.5 * skin_level, 1.2),
        (GUMS, 0.6 * skin_level, 2),
        (TEETH, white_level, 5),
    ):
        albedo[region] = level * np.exp(-(depth_cm[region] - 0.7).clip(0) / falloff_cm)
    albedo[EYE_SOCKETS] = 0.45 * skin_level
    iris_level = rng.uniform(0.15, 0.5) * white_level
    levels = [10, iris_level, 0.8 * iris_level, 0.9 * white_level]
    for eyeball, lid_landmark in zip(EYEBALLS, (43, 38), strict=True):
        neutral = model.neutral[eyeball]
        radius_cm = np.hypot(*(neutral[:, :2] - neutral[neutral[:, 2].argmax(), :2]).T)
        below_lid_cm = vertices[model.landmark_indices[lid_landmark], 1] - vertices[eyeball, 1]
        lid_shadow = (0.5 + below_lid_cm).clip(0.4, 1)
        albedo[eyeball] = np.interp(radius_cm, [0.15, 0.25, 0.52, 0.66], levels) * lid_shadow
    return albedo

"""Extract skin textures from photos. A texture is log(gray level + 16) at each skin vertex."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from mien.detection.base import Detection
from mien.rendering.mesh import Camera
from mien.rendering.rasterizer import compute_vertex_normals, rasterize_triangles
from mien.utils.typing import FloatArray, ImageArray
from recipes.synthesis.fitting import HeadFit
from recipes.synthesis.head_model import FACE, SKIN, HeadModel

_PROFILE_YAW_DEG = 87.0
_SILHOUETTE_SIZE = 96


def extract_face_texture(model: HeadModel, image: ImageArray, fit: HeadFit) -> FloatArray:
    """Return the texture of the `FACE` vertices. Hidden vertices copy their mirror counterparts."""
    coordinates = fit.project_vertices(model, model.compute_vertices(fit.weights, FACE))
    texture = _sample_texture(image, fit.pixels_per_cm, coordinates)
    visibility = (_compute_neutral_normals(model)[FACE] @ fit.camera_direction).clip(0.01)
    mirror_indices = model.mirror_indices[FACE]
    alpha = smoothstep(visibility[mirror_indices] - visibility, 0.2, 0.6)
    return np.asarray(texture + alpha * (texture[mirror_indices] - texture), np.float32)


def extract_head_texture(
    model: HeadModel,
    frontal_image: ImageArray,
    frontal_fit: HeadFit,
    profiles: Sequence[tuple[ImageArray, Detection]],
) -> FloatArray:
    """Blend the texture of the `SKIN` vertices from photos with a white background."""
    vertices = model.compute_vertices(frontal_fit.weights)
    skin_normals, skin = compute_vertex_normals(vertices, model.triangles)[SKIN], vertices[SKIN]
    # The inner face uses only the frontal photo, or lips and lids would be doubled.
    inner_mask = compute_face_mask(model, 0.8)
    frontal_weight = skin_normals[:, 2].clip(0) ** 2 * smoothstep(skin[:, 2], 2, 7)
    views = [(frontal_image, frontal_fit, np.maximum(frontal_weight, inner_mask))]
    for image, detection in profiles:
        fit = fit_profile(model, frontal_fit, image, detection)
        is_visible = skin[:, 0] * fit.camera_direction[0] > 0
        weight = (1 - inner_mask) * is_visible * (0.05 + np.abs(skin_normals[:, 0])) ** 2
        views.append((image, fit, weight))
    textures, weights = [], []
    for image, fit, weight in views:
        coordinates = fit.project_vertices(model, skin)
        textures.append(_sample_texture(image, fit.pixels_per_cm, coordinates))
        mask = _sample_pixels(cv2.erode(segment_foreground(image), np.ones((7, 7))), coordinates)
        weights.append(weight * (np.maximum(mask, inner_mask) if fit is frontal_fit else mask))
    textures.append(np.full(len(skin), np.median(textures[0][FACE]) - 0.1))
    weights.append(np.full(len(skin), 1e-3))
    return np.asarray(np.average(textures, axis=0, weights=weights), np.float32)


def compute_texture_transfer(
    model: HeadModel, head_texture: FloatArray, face_texture: FloatArray, contrast: float
) -> FloatArray:
    """Return the offset that gives `head_texture` the details of `face_texture`.

    The low-frequency part of the difference is removed, so the head keeps its tone and lighting.
    """
    mask, basis, projection = _build_lighting_basis(model)
    difference = contrast * face_texture - head_texture[FACE]
    offset = np.zeros_like(head_texture)
    offset[FACE] = mask * (difference - basis @ (projection @ difference))
    return offset


def smoothstep(values: FloatArray, start: float, end: float) -> FloatArray:
    """Interpolate smoothly from 0 at `start` to 1 at `end`."""
    fraction = ((values - start) / (end - start)).clip(0, 1)
    return np.asarray(fraction * fraction * (3 - 2 * fraction))


@cache
def compute_face_mask(model: HeadModel, extent: float) -> FloatArray:
    """Return a soft mask of the skin vertices: 1 around brows, eyes, nose and mouth."""
    x, y, z = model.neutral[SKIN].T
    half_width = np.interp(y, [-9, -3, 3, 10], [4.2, 5.6, 6.8, 6.5])
    distance = (np.abs(x / half_width) ** 4 + np.abs((y - 0.7) / 9) ** 4) ** 0.25
    return smoothstep(distance, extent, 0.75 * extent) * smoothstep(z, 4, 6)


def fit_profile(
    model: HeadModel, frontal_fit: HeadFit, image: ImageArray, detection: Detection
) -> HeadFit:
    """Align the model's silhouette with a profile photo's, starting from the detected nose tip."""
    vertices, nose = model.compute_vertices(frontal_fit.weights), detection.keypoints[2]
    yaw_deg = math.copysign(_PROFILE_YAW_DEG, nose[0] - detection.box.center[0])
    nose_index, triangles = model.landmark_indices[30], model.triangles
    _, nose_y, nose_z = vertices[nose_index]
    camera = Camera((0, nose_y - 2, nose_z - 3), 18, _SILHOUETTE_SIZE, yaw_deg)
    points, ones = camera.project_points(vertices), np.ones((len(vertices), 1), np.float32)
    silhouette = np.nan_to_num(rasterize_triangles(points, triangles, ones, triangles, camera.size))
    scale = frontal_fit.pixels_per_cm * camera.span / camera.size
    mask = cv2.resize(segment_foreground(image), None, None, 1 / scale, 1 / scale, cv2.INTER_AREA)
    warp = np.column_stack([np.eye(2), nose / scale - points[nose_index, :2]]).astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT, 20, 0.0)
    for blur_size in (15, 5):
        _, warp = cv2.findTransformECC(  # type: ignore[call-overload]
            silhouette, mask, warp, cv2.MOTION_EUCLIDEAN, criteria, None, blur_size
        )
    origin, *axes = camera.project_points(np.vstack([np.zeros(3), np.eye(3)]))
    projection = np.vstack([np.array(axes) - origin, origin])
    projection[:, :2] = projection[:, :2] @ warp[:, :2].T
    projection[3, :2] += warp[:, 2]
    return replace(frontal_fit, projection=projection * scale, residuals=np.zeros((68, 2)))


def segment_foreground(image: ImageArray) -> FloatArray:
    """Return a mask that is 1 where `image` is darker or more saturated than a white background."""
    _, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    mask = np.asarray((saturation > 28) | (value < 140), np.float32)
    # Specular highlights on the skin are white too, so holes are filled.
    contours, _ = cv2.findContours(mask.astype("B"), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    for contour in contours:
        cv2.fillPoly(mask, [contour], (1,))
    return mask


@cache
def _build_lighting_basis(model: HeadModel) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the face mask, a cubic polynomial basis, and the least-squares projection onto it."""
    x, y, _ = model.neutral[FACE].T / 8
    basis = np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])
    mask = compute_face_mask(model, 1.0)[FACE]
    # Vertices are dense at the lids and lips, which are dark, so each is weighted by its area.
    corners = model.neutral[model.triangles]
    areas = np.linalg.norm(np.cross(*np.diff(corners, axis=1).swapaxes(0, 1)), axis=1)
    root_weights = np.sqrt(mask * np.bincount(model.triangles.ravel(), areas.repeat(3))[FACE])
    projection = np.linalg.pinv(basis * root_weights[:, None]) * root_weights
    return mask.astype(np.float32), basis.astype(np.float32), projection.astype(np.float32)


@cache
def _compute_neutral_normals(model: HeadModel) -> FloatArray:
    return np.asarray(compute_vertex_normals(model.neutral, model.triangles))


def _sample_texture(image: ImageArray, pixels_per_cm: float, coordinates: FloatArray) -> FloatArray:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # Vertices are millimeters apart, so finer detail would alias.
    blurred = cv2.GaussianBlur(gray, (0, 0), 0.06 * pixels_per_cm)
    return np.asarray(np.log(_sample_pixels(blurred, coordinates) + 16))


def _sample_pixels(image: np.ndarray, coordinates: FloatArray) -> FloatArray:
    x, y = (coordinates.T[:, None] - 0.5).astype(np.float32)
    values = cv2.remap(image, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return np.asarray(values[0]).clip(0)

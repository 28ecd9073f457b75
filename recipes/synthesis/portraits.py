"""Photos with a fitted head model, and their warping to other model shapes."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mien.models.multitask import PART_INDICES
from mien.rendering.mesh import Camera
from mien.rendering.rasterizer import compute_vertex_normals, rasterize_triangles
from mien.utils.typing import FloatArray, ImageArray
from recipes.synthesis.fitting import HeadFit, interpolate_offsets
from recipes.synthesis.head_model import EYE_SOCKETS, EYEBALLS, SKIN, VERTEX_COUNT, HeadModel

_CORRECTION_RADIUS_CM = 3.0
_FLOW_BLUR_PX = 0.7

# Two flags for each vertex: it lies behind the skin; it belongs to an eye.
_VERTEX_FLAGS = np.zeros((VERTEX_COUNT, 2), np.float32)
_VERTEX_FLAGS[SKIN.stop :, 0] = 1
_VERTEX_FLAGS[np.r_[EYE_SOCKETS, *EYEBALLS]] = 1


@dataclass(frozen=True, slots=True, eq=False)
class Portrait:
    """A photo of a neutral face, resampled to the view of `camera`.

    Attributes:
        layers: (size, size, 4): the gray level, and the foreground, head and eye masks.
        weights: The fitted model weights.
        coordinates: (vertices, 2) pixels, corrected to match the photo's landmarks.
        residuals: `coordinates` minus the camera's projection of the vertices.
    """

    layers: FloatArray
    camera: Camera
    weights: FloatArray
    coordinates: FloatArray
    residuals: FloatArray
    vertex_normals: FloatArray

    def warp_photo(
        self,
        model: HeadModel,
        vertices: FloatArray,
        gains: FloatArray,
        albedo: FloatArray,
        background: FloatArray,
    ) -> FloatArray:
        """Return the photo with the head in the shape `vertices`, composited over `background`.

        The skin is multiplied by the per-vertex `gains`. Surfaces that the photo does not show,
        such as the mouth interior, are drawn with the per-vertex `albedo`.
        """
        points, triangles = self.camera.project_points(vertices), model.triangles
        points[:, :2] += self.residuals
        values = np.column_stack([self.coordinates - points[:, :2], gains, albedo, _VERTEX_FLAGS])
        raster = rasterize_triangles(points, triangles, values, triangles, self.camera.size)
        is_off_head = np.isnan(raster[..., 0])
        # Hair and shoulders take the flow of the nearest head pixel.
        _, nearest_labels = cv2.distanceTransformWithLabels(
            is_off_head.astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        filled = raster[~is_off_head].take(np.asarray(nearest_labels - 1, int), axis=0)
        flow = cv2.GaussianBlur(filled[..., :2], (0, 0), _FLOW_BLUR_PX)
        grid = np.asarray(flow + np.indices(is_off_head.shape).T, np.float32)
        layers = cv2.remap(self.layers, grid, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        foreground, was_head, was_eye = cv2.split(layers[..., 1:].clip(0, 1))
        gain, level, is_interior, is_eye = cv2.split(filled[..., 2:])
        drawn_alpha = (is_interior - is_eye * was_eye).clip(0, 1) * ~is_off_head
        # In profile, the background is visible between parted lips.
        alpha = np.maximum(drawn_alpha, foreground * (1 - is_off_head * was_head))
        head = (1 - drawn_alpha) * gain * layers[..., 0] + drawn_alpha * level
        return np.asarray(alpha * head + (1 - alpha) * background)


def build_portrait(
    model: HeadModel,
    photo: ImageArray,
    foreground: FloatArray,
    fit: HeadFit,
    base_camera: Camera,
    part_landmarks: FloatArray | None = None,
) -> Portrait:
    """Resample `photo` and its `foreground` mask, upright, to the framing of `base_camera`.

    `part_landmarks`, (13, 2) pixels, corrects a `fit` that was made without landmarks.
    """
    vertices = model.compute_vertices(fit.weights)
    coordinates = fit.project_vertices(model, vertices)
    if part_landmarks is not None:
        anchors = coordinates[model.landmark_indices[list(PART_INDICES)]]
        radius = _CORRECTION_RADIUS_CM * fit.pixels_per_cm
        coordinates += interpolate_offsets(anchors, part_landmarks - anchors, coordinates, radius)
    _, y, z = fit.camera_direction
    pitch_deg = math.degrees(math.atan2(y, abs(z)))
    camera = replace(base_camera, yaw_deg=fit.yaw_deg, pitch_deg=pitch_deg)
    corners, size = np.vstack([np.zeros(3), camera.rotation[:2]]), camera.size
    point_sets = corners @ fit.projection[:3] + fit.projection[3], camera.project_points(corners)
    # OpenCV's origin is the first pixel's center; ours is its corner.
    warp = cv2.getAffineTransform(*((p[:, :2] - 0.5).astype(np.float32) for p in point_sets))
    coordinates = ((coordinates - 0.5) @ warp[:, :2].T + warp[:, 2] + 0.5).astype(np.float32)
    image = np.dstack([cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), foreground])
    image = cv2.GaussianBlur(image, (0, 0), 0.3 / math.hypot(*warp[0, :2]))
    image = cv2.warpAffine(image, warp, (size, size), borderMode=cv2.BORDER_REPLICATE)
    points, triangles = camera.project_points(vertices), model.triangles
    corrected_points = np.column_stack([coordinates, points[:, 2]])
    eye_mask = rasterize_triangles(corrected_points, triangles, _VERTEX_FLAGS, triangles, size)[
        ..., 1
    ]
    layers = np.dstack([image, np.isfinite(eye_mask), eye_mask > 0.5])
    residuals, vertex_normals = (
        coordinates - points[:, :2],
        compute_vertex_normals(vertices, triangles),
    )
    return Portrait(layers, camera, fit.weights, coordinates, residuals, vertex_normals)

"""Fit the head model's pose, identity and blendshape weights to 68 image landmarks."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mien.utils.typing import FloatArray
from recipes.synthesis.head_model import HeadModel

# The standard deviation of each landmark's error. Contour landmarks slide along the jaw, and depth
# is only the landmark model's estimate.
_LANDMARK_SIGMA_CM = np.array([1.5] * 7 + [0.6, 0.3, 0.6] + [1.5] * 7 + [0.25] * 19 + [0.1] * 32)
_DEPTH_SIGMA_CM = 2.0
_BLENDSHAPE_SIGMA = 0.2
# In a frontal image these are indistinguishable from a wide jaw or from yaw.
_FIXED_BLENDSHAPES = ("cheekPuff", "mouthLeft", "mouthRight", "jawLeft", "jawRight")
_FIXED_REGULARIZATION = 1e4
_ITERATION_COUNT = 5
_WARP_RADIUS_CM = 1.2


@dataclass(frozen=True, slots=True, eq=False)
class HeadFit:
    """The model weights and the weak-perspective projection that match one image.

    Attributes:
        projection: (4, 3). Maps a homogeneous vertex to x, y and depth in pixels. Depth increases
            toward the camera.
        residuals: (68, 2) pixel offsets from the projected landmarks to the image's landmarks.
    """

    weights: FloatArray
    projection: FloatArray
    residuals: FloatArray

    @property
    def pixels_per_cm(self) -> float:
        return float(np.linalg.norm(self.projection[0]))

    @property
    def camera_direction(self) -> FloatArray:
        """The unit vector toward the camera, in model coordinates."""
        return self.projection[:3, 2] / self.pixels_per_cm

    @property
    def yaw_deg(self) -> float:
        x, y, z = self.camera_direction
        return math.degrees(math.atan2(-x, math.copysign(math.hypot(y, z), z)))

    def project_vertices(self, model: HeadModel, vertices: FloatArray) -> FloatArray:
        """Return (n, 2) pixels, warped so that lids, brows and lips match the image's landmarks."""
        anchors = model.landmark_model.compute_vertices(self.weights)[17:]
        offsets = interpolate_offsets(anchors, self.residuals[17:], vertices, _WARP_RADIUS_CM)
        return np.asarray(vertices @ self.projection[:3, :2] + self.projection[3, :2] + offsets)


def interpolate_offsets(
    anchors: FloatArray, offsets: FloatArray, points: FloatArray, radius: float
) -> FloatArray:
    """Interpolate the anchors' `offsets` at `points` with Gaussian radial basis functions."""

    def compute_kernel(queries: FloatArray) -> FloatArray:
        squared_norms = np.square(queries).sum(1)[:, None] + np.square(anchors).sum(1)
        return np.asarray(np.exp((2 * queries @ anchors.T - squared_norms) / radius**2 / 2))

    coefficients = np.linalg.solve(compute_kernel(anchors) + 0.05 * np.eye(len(anchors)), offsets)
    return np.asarray(compute_kernel(points) @ coefficients)


def fit_head(model: HeadModel, landmarks: FloatArray, prior_weights: FloatArray) -> HeadFit:
    """Run Gauss-Newton on (68, 3) `landmarks`: x, y and depth in pixels.

    The weights are regularized toward `prior_weights`, which determines what one view cannot.
    """
    sparse, targets = model.landmark_model, landmarks * (1, -1, 1)
    sigmas = np.column_stack([_LANDMARK_SIGMA_CM, _LANDMARK_SIGMA_CM, np.full(68, _DEPTH_SIGMA_CM)])
    precision = 1 / sigmas.ravel()
    is_blendshape = np.arange(len(prior_weights)) >= sparse.identity_count
    regularization = np.where(is_blendshape, _BLENDSHAPE_SIGMA**-2, 1.0)
    is_fixed = model.build_weights(dict.fromkeys(_FIXED_BLENDSHAPES, 1)) > 0
    regularization[is_fixed] = _FIXED_REGULARIZATION
    weights, prior, rotation = prior_weights.copy(), prior_weights.copy(), np.eye(3)
    scale = float(targets[17:, :2].std(axis=0).sum() / sparse.neutral[17:, :2].std(axis=0).sum())
    translation = targets[17:].mean(axis=0) - scale * sparse.neutral[17:].mean(axis=0)
    for _ in range(_ITERATION_COUNT):
        rotated = sparse.compute_vertices(weights) @ rotation.T
        jacobian = np.concatenate(
            [
                np.cross(np.eye(3)[:, None], rotated),
                rotated[None],
                np.broadcast_to(np.eye(3)[:, None], (3, 68, 3)),
                sparse.offsets @ rotation.T,
            ]
        ).reshape(-1, 68 * 3)
        jacobian *= precision
        residuals = ((targets - translation) / scale - rotated).ravel() * precision
        prior_gradient = np.concatenate([np.zeros(7), regularization * (prior - weights)])
        step = np.linalg.solve(
            jacobian @ jacobian.T + np.diag([*[1e-6] * 7, *regularization]),
            jacobian @ residuals + prior_gradient,
        )
        rotation = cv2.Rodrigues(step[:3])[0] @ rotation
        translation, scale = translation + scale * step[4:7], scale * math.exp(step[3])
        weights = weights + step[7:]
        # Blendshape weights are non-negative: fix at 0 any that would fall below it.
        is_negative = is_blendshape & (weights < -0.02)
        prior[is_negative], regularization[is_negative] = 0, _FIXED_REGULARIZATION
    weights[is_blendshape] = weights[is_blendshape].clip(0)
    projection = np.vstack([scale * rotation.T, translation]) * (1, -1, 1)
    projected = sparse.compute_vertices(weights) @ projection[:3] + projection[3]
    return HeadFit(weights, projection, (landmarks - projected)[:, :2])

"""68 landmarks and head pose from MediaPipe's face mesh (Apache 2.0), run by OpenCV."""

import zipfile
from pathlib import Path

import cv2
import numpy as np

from mien.core.geometry import CropSpec
from mien.detection.alignment import compute_crop_transform, to_image_coordinates, warp_square_crop
from mien.detection.base import Detection
from mien.utils.typing import FloatArray, ImageArray

_MODEL_MEMBER = "mediapipe/modules/face_landmark/face_landmark.tflite"
_CROP = CropSpec(192, 1.4)
_MIN_CONFIDENCE_LOGIT = 3.0
_LANDMARK_INDICES = [
    *(127, 234, 93, 58, 172, 136, 149, 148, 152, 377, 378, 365, 397, 288, 323, 454, 356),
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300, 168, 197, 5, 4, 75, 97, 2, 326, 305),
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87),
]
_LOWER_BROW_INDICES = [46, 53, 52, 65, 55, 285, 295, 282, 283, 276]
# Temples, nose and eye corners: the landmarks that expressions barely move.
_RIGID_LANDMARKS = [0, 1, 2, 14, 15, 16, *range(27, 36), 36, 39, 42, 45]


class FaceMesh:
    """Reads the model from a mediapipe wheel, without installing it. Not thread-safe."""

    def __init__(self, wheel_path: Path) -> None:
        with zipfile.ZipFile(wheel_path) as wheel:
            self._content = np.frombuffer(wheel.read(_MODEL_MEMBER), np.uint8)
        self._network = cv2.dnn.readNetFromTFLite(self._content)

    def predict_landmarks(self, image: ImageArray, detection: Detection) -> FloatArray | None:
        """Return (68, 3) x, y and depth in pixels, or None if the model's confidence is low.

        Depth increases toward the camera.
        """
        center, side, roll_rad = compute_crop_transform(detection, _CROP)
        crop = warp_square_crop(image, center, side, _CROP.size, roll_rad)
        self._network.setInput(cv2.dnn.blobFromImage(crop, 1 / 255))
        mesh, confidence = self._network.forward(self._network.getUnconnectedOutLayersNames())
        if confidence.item() < _MIN_CONFIDENCE_LOGIT:
            return None
        vertices = np.asarray(mesh, np.float32).reshape(468, 3) / _CROP.size
        landmarks = vertices[_LANDMARK_INDICES]
        landmarks[17:27] = (landmarks[17:27] + vertices[_LOWER_BROW_INDICES]) / 2
        coordinates = to_image_coordinates(landmarks[:, :2] - 0.5, detection, _CROP)
        return np.column_stack([coordinates, -side * landmarks[:, 2]])


def estimate_head_pose(landmarks: FloatArray, reference: FloatArray) -> FloatArray:
    """Return the yaw, pitch and roll in degrees that rotate `reference` onto `landmarks` (Kabsch).

    Both are (68, 3) with y pointing down. Positive angles are nose right, nose up and clockwise.
    The rotation applies pitch first and roll last.
    """
    target, source = (points[_RIGID_LANDMARKS] * (1, -1, 1) for points in (landmarks, reference))
    u, _, vt = np.linalg.svd((target - target.mean(0)).T @ (source - source.mean(0)))
    rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    yaw_rad = -np.arcsin(rotation[2, 0])
    pitch_rad = -np.arctan2(rotation[2, 1], rotation[2, 2])
    roll_rad = -np.arctan2(rotation[1, 0], rotation[0, 0])
    return np.asarray(np.degrees([yaw_rad, pitch_rad, roll_rad]))

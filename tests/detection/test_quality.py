import cv2
import numpy as np
import pytest

from mien.core.batch import Predictions
from mien.core.geometry import CropSpec
from mien.detection.alignment import crop_face
from mien.detection.multiscale import detect_faces
from mien.detection.quality import (
    assess_quality,
    create_thumbnail,
    has_motion_blur,
    refine_qualities,
)


@pytest.mark.parametrize("wall_level", [15, 250])
@pytest.mark.parametrize(("exposure", "is_dark"), [(0.07, True), (0.5, False)])
def test_dark_depends_on_the_face_and_not_the_wall(
    detector, portrait, wall_level, exposure, is_dark
):
    (face,) = detect_faces(detector, portrait)
    box = face.box
    mask = cv2.ellipse(np.zeros((256, 256), np.uint8), (box.center, box[2:], 0), 1, -1)
    image = np.where(mask[..., None], portrait * exposure, wall_level).astype(np.uint8)
    thumbnail = create_thumbnail(crop_face(image, face, CropSpec(64, 0.8)))
    quality = assess_quality(image, box, 1, thumbnail)
    assert (quality == "dark") == is_dark


def apply_motion_blur(image, angle_deg, length_px):
    direction = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
    offset = np.rint(direction * length_px / 2).astype(int)
    kernel = cv2.line(np.zeros((41, 41)), (20 - offset).tolist(), (20 + offset).tolist(), 1)
    return cv2.filter2D(image, -1, kernel / kernel.sum())


@pytest.mark.parametrize("angle_deg", [0, 45, 90, 135])
@pytest.mark.parametrize(("length_fraction", "expected"), [(0.04, False), (0.2, True)])
def test_motion_blur_is_detected_in_any_direction(
    detector, portrait, angle_deg, length_fraction, expected
):
    (face,) = detect_faces(detector, portrait)
    image = apply_motion_blur(portrait, angle_deg, length_fraction * face.box.height)
    assert has_motion_blur(create_thumbnail(crop_face(image, face, CropSpec(64, 0.8)))) == expected


@pytest.mark.parametrize(("length_px", "expected"), [(4, "ok"), (15, "blurred")])
def test_motion_blur_is_reported_as_blurred(analyzer, portrait, length_px, expected):
    (frame,) = analyzer.analyze(apply_motion_blur(portrait, 45, length_px))
    assert frame.faces[0].quality == expected


@pytest.mark.parametrize(
    ("quality", "outputs", "expected"),
    [
        ("ok", {}, "ok"),
        ("ok", {"occlusion": [0.1, 0.3], "pitch_deg": 25, "roll_deg": -20}, "ok"),
        ("ok", {"occlusion": [0, 0.95]}, "occluded"),
        ("blurred", {"occlusion": [0.95, 0]}, "blurred"),
        ("dark", {"occlusion": [0.95, 0]}, "dark"),
        ("ok", {"pitch_deg": -30}, "extreme_pose"),
        ("ok", {"roll_deg": 170}, "extreme_pose"),
    ],
)
def test_model_outputs_refine_the_quality(quality, outputs, expected):
    predictions = Predictions({name: np.array([value]) for name, value in outputs.items()})
    assert refine_qualities([quality], predictions) == [expected]

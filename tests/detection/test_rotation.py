import math

import cv2
import numpy as np
import pytest

from mien.detection import rotation
from mien.detection.alignment import compute_roll_rad
from mien.detection.multiscale import propose_faces, refine_detections


def rotate_image(image, roll_deg):
    matrix = cv2.getRotationMatrix2D((127.5, 127.5), -roll_deg, 1)
    return cv2.warpAffine(image, matrix, (256, 256), borderMode=cv2.BORDER_REPLICATE)


def search_faces(detector, image):
    proposals = propose_faces(detector, image)
    faces = refine_detections(detector, image, proposals)
    return rotation.search_rotations(detector, image, proposals, faces)


@pytest.mark.parametrize("roll_deg", [60, 90, 135, 180, -90])
def test_rotated_face_is_found_and_aligned(analyzer, detector, portrait, roll_deg):
    image = rotate_image(portrait, roll_deg)
    (upright,), (rotated,) = search_faces(detector, portrait), search_faces(detector, image)
    difference_deg = math.degrees(compute_roll_rad(rotated) - compute_roll_rad(upright))
    assert abs(math.remainder(difference_deg - roll_deg, 360)) < 12
    assert [face.expression for face in next(analyzer.analyze(image)).faces] == ["happiness"]


def test_sideways_face_has_a_sideways_box(analyzer, portrait):
    upright, sideways = (
        next(analyzer.analyze(image)).faces[0].box for image in (portrait, np.rot90(portrait))
    )
    assert (sideways.height, sideways.width) == pytest.approx(upright[2:], rel=0.1)


def test_inverted_face_beside_an_upright_one_is_aligned(analyzer, portrait):
    faces = next(analyzer.analyze(np.hstack([portrait, portrait[::-1, ::-1]]))).faces
    assert [face.expression for face in faces] == ["happiness"] * 2


def test_confident_upright_face_is_not_searched(detector, monkeypatch, portrait):
    monkeypatch.setattr(rotation, "refine_proposal", lambda *_: pytest.fail("searched"))
    assert [face.window_roll_rad for face in search_faces(detector, portrait)] == [0]


def test_track_follows_a_face_that_turns_from_sideways_to_inverted(analyzer, portrait):
    session = analyzer.session()
    for index, roll_deg in enumerate([90, 91, 93, *range(96, 211, 6)]):
        faces = session.push(rotate_image(portrait, roll_deg), index / 25).faces
        assert [(face.track, face.expression) for face in faces] == [(0, "happiness")]

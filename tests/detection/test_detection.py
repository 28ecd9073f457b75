from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import load_astronaut

import mien
from mien.core.geometry import CropSpec
from mien.detection.alignment import (
    crop_face,
    to_crop_coordinates,
    to_image_coordinates,
    warp_square_crop,
)
from mien.detection.base import Detection
from mien.detection.multiscale import detect_faces

SPEC = CropSpec(64, 0.8)


@given(st.floats(20, 230), st.floats(20, 230), st.floats(16, 200), st.floats(-3, 3))
def test_square_crop_is_centered(x, y, side, roll_rad):
    ramp = np.arange(256, dtype=np.uint8)
    image = np.dstack([*np.meshgrid(ramp, ramp), np.zeros((256, 256), np.uint8)])
    crop = warp_square_crop(image, (x, y), side, 33, roll_rad)
    assert crop[16, 16, :2] == pytest.approx((x - 0.5, y - 0.5), abs=1.1)


def test_downscaling_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (1000, 500))
    assert np.ptp(warp_square_crop(stripes, (500, 500), 770, 64)) < 30


@pytest.mark.parametrize("scale", [1, 5])
def test_padded_crop_contains_inference_crop(detector, scale):
    image = cv2.resize(load_astronaut(), None, fx=scale, fy=scale)
    (face,) = detect_faces(detector, image)
    inner_crop = crop_face(image, face, SPEC.with_margin(8))[8:-8, 8:-8]
    assert np.abs(inner_crop.astype(int) - crop_face(image, face, SPEC)).max() <= 2


def test_crop_removes_roll(detector, portrait):
    (face,) = detect_faces(detector, portrait)
    rotation = cv2.getRotationMatrix2D((128, 120), 25, 1)
    rotated_face = replace(face, keypoints=face.keypoints @ rotation[:, :2].T + rotation[:, 2])
    crop = crop_face(cv2.warpAffine(portrait, rotation, (256, 256)), rotated_face, SPEC)
    assert np.corrcoef(crop.ravel(), crop_face(portrait, face, SPEC).ravel())[0, 1] > 0.97


@pytest.mark.parametrize(
    ("degrade", "expected_flag"),
    [
        (lambda p: p, "ok"),
        (lambda p: p // 2, "ok"),
        (lambda p: cv2.resize(p, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA), "small"),
        (lambda p: p // 16, "dark"),
        (lambda p: cv2.GaussianBlur(p, (0, 0), 4.5), "blurred"),
        (lambda p: p[:136], "cut_off"),
    ],
)
def test_quality_flag_identifies_degradation(analyzer, portrait, degrade, expected_flag):
    assert [face.quality for face in next(analyzer.analyze(degrade(portrait))).faces] == [
        expected_flag
    ]


@given(st.lists(st.floats(0, 200), min_size=10, max_size=10), st.floats(10, 300))
def test_crop_coordinates_round_trip(coordinates, height):
    points = np.reshape(coordinates, (5, 2))
    face = Detection(mien.Box(0, 0, height, height), points, 1.0)
    assert to_image_coordinates(
        to_crop_coordinates(points, face, SPEC), face, SPEC
    ) == pytest.approx(points, abs=1e-6)

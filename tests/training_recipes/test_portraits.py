import cv2
import numpy as np
import pytest

from mien.models.multitask import PART_INDICES
from mien.rendering.mesh import Camera
from recipes.synthesis.fitting import HeadFit
from recipes.synthesis.head_model import MOUTH, VERTEX_COUNT, HeadModel
from recipes.synthesis.portraits import build_portrait
from recipes.synthesis.textures import segment_foreground

CAMERA = Camera((0, 0, 0), 20, 100)
ONES = np.ones(VERTEX_COUNT, np.float32)
BACKGROUND_LEVEL, INTERIOR_LEVEL = 130, 200
GRID_SIZE, LOWER_LIP_ROW = 40, 20


def triangulate_rows(rows, column_count, first_index=0):
    cells = np.asarray(rows)[:, None] * column_count + np.arange(column_count - 1)
    top = first_index + cells.ravel()
    bottom = top + column_count
    return np.r_[np.c_[top, top + 1, bottom], np.c_[top + 1, bottom + 1, bottom]]


@pytest.fixture(scope="module")
def model():
    """A 12 cm square plane. jawOpen lowers its bottom half, exposing a mouth on the left side."""
    neutral = np.zeros((VERTEX_COUNT, 3), np.float32)
    heights = np.r_[np.linspace(6, 0, LOWER_LIP_ROW), np.linspace(0, -6, GRID_SIZE - LOWER_LIP_ROW)]
    grid = np.meshgrid(np.linspace(-6, 6, GRID_SIZE), heights)
    neutral[: GRID_SIZE**2, :2] = np.dstack(grid).reshape(-1, 2)
    neutral[MOUTH][:4] = [[-6, 1, -1], [0, 1, -1], [-6, -3, -1], [0, -3, -1]]
    rows = np.delete(np.arange(GRID_SIZE - 1), LOWER_LIP_ROW - 1)
    triangles = np.r_[triangulate_rows(rows, GRID_SIZE), triangulate_rows([0], 2, MOUTH.start)]
    offsets = np.zeros((1, VERTEX_COUNT, 3), np.float32)
    offsets[0, LOWER_LIP_ROW * GRID_SIZE : GRID_SIZE**2, 1] = -2
    return HeadModel(neutral, triangles.astype(np.int32), offsets, ("jawOpen",), np.arange(68) * 23)


def create_photo(roll_deg=0):
    """Return a photo of the plane with a marker 3 cm below its center, its mask and its fit."""
    camera = Camera((1, -1, 0), 30, 300, roll_deg=roll_deg)
    photo = np.full((300, 300, 3), 255, np.uint8)
    corners = camera.project_points(np.array([[-6.0, 6, 0], [6, 6, 0], [6, -6, 0], [-6, -6, 0]]))
    cv2.fillPoly(photo, [corners[:, :2].round().astype(np.int32)], (100,) * 3)
    x, y, _ = camera.project_points(np.array([[0.0, -3, 0]]))[0]
    rows, columns = np.indices((300, 300)) + 0.5
    photo[np.hypot(columns - x, rows - y) < 6] = 0
    origin, *axes = camera.project_points(np.vstack([np.zeros(3), np.eye(3)]))
    fit = HeadFit(np.zeros(1), np.vstack([axes - origin, origin]), np.zeros((68, 2)))
    return photo, segment_foreground(photo), fit


def warp_portrait(model, portrait, jaw_open, gain=1):
    vertices = model.compute_vertices(np.array([jaw_open]))
    background = np.full((100, 100), BACKGROUND_LEVEL)
    return portrait.warp_photo(model, vertices, gain * ONES, INTERIOR_LEVEL * ONES, background)


def locate_marker(image):
    darkness = (100 - image[55:85, 40:60]).clip(0)
    darkness *= darkness > 20
    pixel_centers = np.mgrid[55:85, 40:60].reshape(2, -1) + 0.5
    return np.average(pixel_centers, 1, darkness.ravel())


@pytest.mark.parametrize("roll_deg", [0, 25])
def test_identity_warp_returns_upright_photo_over_background(model, roll_deg):
    image = warp_portrait(model, build_portrait(model, *create_photo(roll_deg), CAMERA), 0)
    assert locate_marker(image) == pytest.approx((65, 50), abs=0.25)
    assert image[24:58, 24:76] == pytest.approx(100, abs=1)
    assert image[:15] == pytest.approx(BACKGROUND_LEVEL, abs=1)


def test_warp_moves_texture_with_vertices_and_applies_gain(model):
    portrait = build_portrait(model, *create_photo(), CAMERA)
    assert locate_marker(warp_portrait(model, portrait, 1)) == pytest.approx((75, 50), abs=0.25)
    assert warp_portrait(model, portrait, 1, gain=0.5)[24:46, 24:76] == pytest.approx(50, abs=1)


def test_lip_gap_shows_mouth_interior_or_background(model):
    gap = warp_portrait(model, build_portrait(model, *create_photo(), CAMERA), 1)[51:59]
    assert gap[:, 24:46] == pytest.approx(INTERIOR_LEVEL, abs=1)
    assert gap[:, 54:76] == pytest.approx(BACKGROUND_LEVEL, abs=1)


def test_part_landmarks_correct_translated_fit(model):
    photo, foreground, fit = create_photo()
    indices = model.landmark_indices[list(PART_INDICES)]
    landmarks = fit.project_vertices(model, model.neutral)[indices]
    projection = fit.projection + np.outer([0, 0, 0, 1], [0, 10, 0])
    translated_fit = HeadFit(fit.weights, projection, fit.residuals)
    portrait = build_portrait(model, photo, foreground, translated_fit, CAMERA, landmarks)
    # The fit determines the framing, so the plane now lies 1 cm higher in the portrait.
    expected = CAMERA.project_points(model.neutral[indices])[:, :2] - (0, 5)
    assert portrait.coordinates[indices] == pytest.approx(expected, abs=0.5)

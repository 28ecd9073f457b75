import numpy as np
import pytest

from mien.core.geometry import Box
from mien.detection.multiscale import create_default_detection
from mien.models.multitask import ACTION_UNITS
from mien.rendering.mesh import Camera
from recipes.augmentation import FLIPPED_LANDMARKS, AugmentationConfig, augment_records
from recipes.face_mesh import estimate_head_pose
from recipes.records import MODEL_CROP, build_records, create_record
from recipes.weak_labels import add_weak_labels

DETECTION = create_default_detection(Box(50, 50, 100, 100))


def create_blank_record(index=0):
    return create_record(np.zeros((200, 200), np.uint8), DETECTION, index)


@pytest.mark.parametrize("angles_deg", [(40, 0, 0), (0, 25, 0), (-60, -20, 130)])
def test_estimate_head_pose_inverts_camera_rotation(angles_deg):
    yaw_deg, pitch_deg, roll_deg = angles_deg
    points = np.random.default_rng(0).normal(size=(68, 3))
    # The camera's pitch is positive nose down, and its roll counterclockwise.
    projected = Camera((0, 0, 0), 10, 100, yaw_deg, -pitch_deg, -roll_deg).project_points(points)
    assert estimate_head_pose(projected, points * (1, -1, 1)) == pytest.approx(angles_deg, abs=1e-6)


def test_flipped_landmarks_is_an_involution_that_fixes_the_midline():
    permutation = np.array(FLIPPED_LANDMARKS)
    assert permutation[permutation].tolist() == list(range(68))
    fixed_indices = np.flatnonzero(permutation == np.arange(68)).tolist()
    assert fixed_indices == [8, 27, 28, 29, 30, 33, 51, 57, 62, 66]


def test_augmentation_moves_landmarks_and_roll_with_the_pixels():
    """The face is one bright marker above the center, at the midline landmark 27."""
    image, landmarks = np.zeros((200, 200), np.uint8), np.tile([100.0, 105.0], (68, 1))
    image[77:83, 97:103], landmarks[27] = 255, (100, 80)
    record = create_record(image, DETECTION, 0, landmarks, np.array([30, 10, 0]))
    records = np.array([record] * 32)
    config = AugmentationConfig(any_roll_probability=1)
    crops, _ = augment_records(records, config, np.random.default_rng(0))
    pixel_centers = (np.indices(crops.shape[1:])[::-1].reshape(2, -1) + 0.5) / MODEL_CROP.size - 0.5
    for crop, augmented in zip(crops, records, strict=True):
        marker = np.average(pixel_centers, 1, crop.ravel() > crop.max() / 2)
        assert augmented["landmarks"][27] == pytest.approx(marker, abs=0.012)
        x, y = augmented["landmarks"][27] - augmented["landmarks"][8]
        error_deg = np.degrees(np.arctan2(x, -y)) - augmented["angles_deg"][2]
        assert abs((error_deg + 180) % 360 - 180) < 4
    assert set(records["angles_deg"][:, 0].tolist()) == {-30, 30}
    assert set(records["angles_deg"][:, 1].tolist()) == {10}


def test_build_records_reuses_existing_shards(tmp_path):
    first = build_records(tmp_path, 3, lambda index: [create_blank_record(index)] * index)
    second = build_records(tmp_path, 3, lambda index: pytest.fail(f"item {index} was rebuilt"))
    assert first["source_index"].tolist() == [1, 2, 2]
    assert second.tobytes() == first.tobytes()


def test_weak_labels_leave_ambiguous_units_unknown():
    records = np.array([create_blank_record()] * 3)
    records["probabilities"] = np.eye(7)[[0, 1, 4]]
    labeled = add_weak_labels(records)
    units = dict(zip(ACTION_UNITS, labeled["action_units"].T, strict=True))
    assert units["au04"] == pytest.approx([0, 0, 0.7])
    # Without a face mesh, the size of a smile and the state of the lids are unknown.
    assert units["au12"] == pytest.approx([0, np.nan, 0], nan_ok=True)
    assert np.isnan(units["au43"]).all()
    assert labeled["intensity"] == pytest.approx([0, np.nan, 0.85], nan_ok=True)

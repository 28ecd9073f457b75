import numpy as np
import pytest
import torch

from mien.models.heads import HEADS, Head
from mien.training.augmentation import augment_crops

NOISE = torch.tensor(np.random.default_rng(0).integers(0, 256, (80, 80), np.uint8))
CENTER_CROP = NOISE[8:72, 8:72]


def augment_copies(padded_crop, augmentation, count, frame_count=1, allow_flip=True):
    padded_crops, indices = padded_crop.expand(count, frame_count, -1, -1), np.full(count, 5)
    return augment_crops(
        padded_crops, 64, augmentation, indices, np.random.default_rng(0), allow_flip
    )


def test_paper_augmentation_has_twelve_fixed_variants():
    variants = {crop.numpy().tobytes() for crop in augment_copies(NOISE, "paper", 200).crops}
    assert len(variants) == 12
    assert {CENTER_CROP.numpy().tobytes(), CENTER_CROP.flip(1).numpy().tobytes()} < variants


def test_unaugmented_crop_equals_the_inference_crop():
    assert (augment_copies(NOISE, "none", 8).crops == CENTER_CROP).all()
    assert (augment_copies(NOISE, "mirror", 8, allow_flip=False).crops == CENTER_CROP).all()


@pytest.mark.parametrize("augmentation", ["mirror", "paper", "strong"])
def test_landmarks_move_with_their_pixels(augmentation):
    y, x = np.mgrid[:80, :80] + 0.5
    blob = torch.tensor(255 * np.exp(-((x - 24.5) ** 2 + (y - 30.5) ** 2) / 8)).byte()
    landmarks = np.zeros((40, 13, 2))
    landmarks[:, 0] = (np.array([24.5, 30.5]) - 40) / 64
    batch = augment_copies(blob, augmentation, 40)
    rows, columns = np.divmod(batch.crops.flatten(1).argmax(1).numpy(), 64)
    # A flip turns the outer end of one brow into that of the other.
    points = batch.transform_targets(HEADS["parts"], landmarks)[
        np.arange(40), np.where(batch.is_flipped, 3, 0)
    ]
    errors_px = np.abs(64 * points + 31.5 - np.column_stack([columns, rows])).max(1)
    assert batch.is_flipped.any()
    assert np.mean(errors_px < 1) >= (0.9 if augmentation == "strong" else 1)


def test_roll_target_follows_the_warp_and_the_flip():
    batch = augment_copies(NOISE, "paper", 40)
    # A cross that is rotated clockwise by 20 degrees. Landmarks 0 and 3 swap in a flip.
    cos, sin = np.cos(np.radians(20)), np.sin(np.radians(20))
    points = np.zeros((40, 13, 2))
    points[:, 3], points[:, 0], points[:, 12] = (cos, sin), (-cos, -sin), (-2 * sin, 2 * cos)
    points = batch.transform_targets(HEADS["parts"], points)
    across, down = points[:, 3] - points[:, 0], points[:, 12] - points[:, 8]
    expected_deg = np.degrees(np.arctan2(across[:, 1] - down[:, 0], across[:, 0] + down[:, 1]))
    rolls_deg = batch.transform_targets(Head("roll_deg"), np.full(40, 20.0))
    assert rolls_deg == pytest.approx(expected_deg, abs=0.5)


def test_frames_of_a_clip_share_one_transformation():
    crops = augment_copies(NOISE, "strong", 16, frame_count=3).crops.int()
    assert (crops - crops[:, :1]).abs().max() <= 1
    assert len({crop.numpy().tobytes() for crop in crops}) == 16

import numpy as np
import pytest
import torch

from mien.training.face_mixing import mix_face_halves, sample_pairs


def test_pairs_have_the_same_class_and_nearly_always_the_same_yaw():
    indices = np.arange(700)
    labels, yaws = indices % 7, indices % 5 / 10
    pair_indices = sample_pairs(indices, labels, yaws, np.random.default_rng(0))
    assert np.array_equal(labels[pair_indices], labels)
    assert np.mean(pair_indices != indices) == pytest.approx(0.5, abs=0.1)
    assert np.mean(yaws[pair_indices] == yaws) > 0.95


def test_only_sample_of_a_class_is_paired_with_itself():
    indices = np.zeros(20, int)
    assert not sample_pairs(indices, np.arange(3), np.zeros(3), np.random.default_rng(0)).any()


def test_mixed_face_has_the_upper_half_of_one_and_the_lower_half_of_the_other():
    upper, lower = (torch.full((8, 1, 80, 80), level, dtype=torch.uint8) for level in (50, 200))
    faces = mix_face_halves(upper, lower, np.random.default_rng(0)).numpy()
    assert faces[:, :, :20] == pytest.approx(50, abs=1)
    assert faces[:, :, 60:] == pytest.approx(200, abs=1)
    seam_rows = (faces < 125).sum(2)
    assert seam_rows.mean() == pytest.approx(40, abs=1)
    assert 0.3 < seam_rows.std() < 2

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mien import DatasetError
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.face_cache import FaceExtraction
from mien.datasets.splits import split_by_subject, split_train_validation
from mien.evaluation.metrics import ViewMetrics, compute_metrics
from mien.evaluation.predictions import SamplePrediction


def create_prediction(
    class_index, probabilities, subject="a", view_deg=None, yaw_deg=None, is_blank=False
):
    sample = Sample("name", Path("file"), str(class_index), subject=subject, view_deg=view_deg)
    array = None if probabilities is None else np.array(probabilities)
    return SamplePrediction(sample, FaceExtraction(None, "", is_blank), class_index, array, yaw_deg)


def create_dataset(subjects_and_labels):
    samples = tuple(
        Sample("", Path(str(index)), label, subject=subject)
        for index, (subject, label) in enumerate(subjects_and_labels)
    )
    return Dataset("synthetic", "", ("x", "y"), samples)


def test_metrics_of_a_worked_example():
    predictions = [
        create_prediction(0, [0.95, 0.05, 0], "a", 0, 10),
        create_prediction(0, [0.95, 0.05, 0], "a", 0, 50),
        replace(create_prediction(0, [0.3, 0.15, 0.55], "b", 90, 80), is_duplicate=True),
        create_prediction(1, None, "b", 90),
        create_prediction(1, [0.05, 0.95, 0], "b", 90, 85),
        create_prediction(1, None, is_blank=True),
        create_prediction(None, [1, 0, 0]),
    ]
    metrics = compute_metrics(predictions, ["x", "y", "z"])
    assert metrics.sample_count == 5
    assert metrics.subject_count == 2
    assert metrics.accuracy == 0.6
    assert metrics.detection_rate == 0.8
    assert metrics.mean_recall == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert metrics.shared_class_accuracy == 0.8
    assert metrics.all_class_accuracy == 0.5
    assert metrics.confusion == [[2, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0]]
    assert metrics.pose_accuracy == 0.6
    assert metrics.by_view == {
        "0": ViewMetrics(2, 1, 1, 0.5),
        "90": ViewMetrics(3, 1 / 3, 1 / 4, 2 / 3),
    }
    assert metrics.calibration.expected_error == pytest.approx((3 * 0.05 + 0.55) / 4)
    assert metrics.calibration.brier == pytest.approx((3 * 0.005 + 0.49 + 0.0225 + 0.3025) / 4)
    assert metrics.overlap.duplicate_count == 1
    assert metrics.overlap.accuracy_without_overlap == 0.75
    assert metrics.excluded_counts == {"blank": 1, "the model has no class 'None'": 1}


def test_bootstrap_resamples_subjects_not_images():
    def compute_interval(get_subject):
        predictions = [create_prediction(0, [i % 2, 0.5], get_subject(i)) for i in range(400)]
        return compute_metrics(predictions, ["x", "y"]).accuracy_interval

    assert compute_interval(str) == pytest.approx((0.451, 0.549), abs=0.01)
    assert compute_interval(lambda index: str(index % 4)) == (0, 1)
    assert compute_interval(lambda index: "one") is None


@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("xy"))),
    st.integers(2, 5),
    st.integers(0, 9),
)
def test_folds_test_each_sample_once_and_share_no_subject(subjects_and_labels, fold_count, seed):
    dataset = create_dataset(subjects_and_labels)
    assume(len(dataset.subjects) >= fold_count)
    folds = split_by_subject(dataset, fold_count, seed)
    tested_ids = [id(sample) for _, test in folds for sample in test.samples]
    assert sorted(tested_ids) == sorted(map(id, dataset.samples))
    for training, test in folds:
        assert test.samples
        assert not training.subjects & test.subjects
        assert len(training.samples) + len(test.samples) == len(dataset.samples)


def test_folds_are_stratified_without_subjects():
    for _, test in split_by_subject(create_dataset([(None, "x")] * 12 + [(None, "y")] * 3), 3):
        assert sorted(sample.label for sample in test.samples) == ["x"] * 4 + ["y"]


def test_splits_with_too_few_subjects():
    dataset = create_dataset([("a", "x"), ("b", "y")])
    with pytest.raises(DatasetError, match="2 subjects, too few for 5"):
        split_by_subject(dataset, 5)
    training, validation = split_train_validation(dataset, 0)
    assert len(training.samples) == 2
    assert not validation.samples

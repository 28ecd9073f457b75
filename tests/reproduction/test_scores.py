import numpy as np
import pytest

from mien.datasets.dataset import Sample
from mien.datasets.face_cache import FaceExtraction
from mien.evaluation.predictions import SamplePrediction
from mien.reproduction.scores import (
    SeedScore,
    compute_paired_difference,
    format_comparisons,
    score_predictions,
)


def create_run(*correct_counts_by_seed):
    return [
        SeedScore(None, np.array([(count, 10) for count in correct_counts], float))
        for correct_counts in correct_counts_by_seed
    ]


def test_paired_interval_cancels_the_variation_that_both_runs_share():
    run, reference = create_run([2, 9, 5], [4, 10, 7]), create_run([1, 8, 4], [3, 9, 6])
    difference, interval = compute_paired_difference(run, reference)
    assert (difference, *interval) == pytest.approx([0.1] * 3)
    (table,) = format_comparisons("X", {"a": run, "b": reference}, [("b", "a"), ("a", "c")])
    assert "-10.0 to -10.0" in table
    assert len(table.splitlines()) == 5


@pytest.mark.parametrize("counts", [([7, 7], [4, 4]), ([7, 4], [7, 4])], ids=["seeds", "subjects"])
def test_paired_interval_includes_the_variation_of_the_difference(counts):
    difference, interval = compute_paired_difference(
        create_run(*counts), create_run([5, 5], [5, 5])
    )
    assert (difference, *interval) == pytest.approx([0.05, -0.1, 0.2])


def test_subject_counts_exclude_blank_images_and_count_a_missed_face_as_an_error():
    def create_prediction(subject, probabilities, is_blank=False):
        sample = Sample("a", np.zeros((2, 2), np.uint8), "x", subject=subject)
        return SamplePrediction(sample, FaceExtraction(None, "", is_blank), 0, probabilities, None)

    predictions = [
        create_prediction("b", np.array([0.9, 0.1])),
        create_prediction("b", None),
        create_prediction("a", np.array([0.2, 0.8])),
        create_prediction("a", None, is_blank=True),
    ]
    score = score_predictions(predictions, ("x", "y"))
    assert score.subject_counts.tolist() == [[0, 1], [1, 2]]
    assert score.metrics.accuracy == pytest.approx(1 / 3)

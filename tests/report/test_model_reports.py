"""The evaluation and training reports."""

import re
from copy import replace

import numpy as np
import pytest
from support.builders import save_image
from support.reports import MARKUP, read_rows

from mien import report
from mien.core.geometry import CropSpec
from mien.datasets.loading import load_dataset
from mien.evaluation.scoring import evaluate
from mien.inference.spec import ModelSpec, TrainingData


def test_evaluation_report_shows_confusion_and_views(page, tmp_path, portrait):
    save_image(tmp_path / "a.png", portrait)
    save_image(tmp_path / "b.png", np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8))
    (tmp_path / "l.csv").write_text("path,label,view\na.png,happiness,0\nb.png,anger,45\n")
    score = evaluate(load_dataset(tmp_path / "l.csv"))
    report.write_evaluation_report(score, tmp_path / "e.html", MARKUP)
    page.goto((tmp_path / "e.html").as_uri())
    assert page.inner_text("h1") == MARKUP
    assert read_rows(page.locator("table").first)[1] == ["anger", *[""] * 7, "1", "0.0"]
    assert [row[:2] for row in read_rows(page.locator("table").last)] == [["0°", "1"], ["45°", "1"]]
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True, True]
    leaked = replace(
        score,
        overlap=replace(
            score.overlap, subjects=["p1"], accuracy_without_overlap=0.25, leaked_count=1
        ),
    )
    report.write_evaluation_report(leaked, tmp_path / "e.html", "Leaked", overwrite=True)
    page.reload()
    assert page.locator("dd").first.inner_text() == "25.0%"
    assert page.locator("p").first.inner_text().startswith("1 of 2 pictures are leaked")


def test_evaluation_report_of_numeric_targets_has_no_class_metrics(tmp_path, portrait):
    save_image(tmp_path / "a.png", portrait)
    (tmp_path / "l.csv").write_text("path,au12\na.png,0.5\n")
    score = evaluate(load_dataset(tmp_path / "l.csv"))
    report.write_evaluation_report(score, tmp_path / "e.html", "Targets")
    text = (tmp_path / "e.html").read_text("utf-8")
    assert f"<td>{score.targets['au12'].mean_absolute_error:.3g}</td>" in text
    assert not re.search("Confusion|Accuracy|counts as an error", text)


@pytest.mark.parametrize(
    ("accuracies", "expected_epoch"), [((0.5, 0.8, 0.7), "2 of 3"), ([None] * 3, "3 of 3")]
)
def test_training_report_shows_best_epoch_and_escapes_markup(tmp_path, accuracies, expected_epoch):
    from mien.training.history import EpochMetrics, TrainingResult

    history = [EpochMetrics(1 / n, accuracy) for n, accuracy in enumerate(accuracies, 1)]
    data = (TrainingData("synthetic", MARKUP, 9),)
    spec = ModelSpec("mine", "cnn", ("a", MARKUP), (), CropSpec(32, 1), data)
    report.write_training_report(
        TrainingResult(spec, history, int(expected_epoch[0]), 9, 3, 0, [], []), tmp_path / "t.html"
    )
    text = (tmp_path / "t.html").read_text("utf-8")
    assert expected_epoch in text
    assert MARKUP not in text
    assert list(report.plot_training(history).axes[0].lines[0].get_ydata()) == [1, 1 / 2, 1 / 3]


def test_training_report_shows_the_concordance_of_targets_as_a_number(tmp_path):
    from mien.training.history import CONCORDANCE, EpochMetrics, TrainingResult

    spec = ModelSpec("mine", "cnn", ("a", "b"), (), CropSpec(32, 1))
    result = TrainingResult(spec, [EpochMetrics(1, 0.5)], 1, 9, 3, 0, [], [])
    result = replace(result, target_result=replace(result, metric=CONCORDANCE), notes=("A note.",))
    report.write_training_report(result, tmp_path / "t.html")
    text = (tmp_path / "t.html").read_text("utf-8")
    for fact in ("accuracy</dt><dd>50.0%", "mean CCC</dt><dd>0.500", "A note."):
        assert fact in text
    assert report.plot_training(result.history, CONCORDANCE).axes[1].lines[0].get_ydata() == [0.5]

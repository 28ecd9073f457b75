"""Numeric labels, from a label table to the tables of `mien analyze`."""

import json

import numpy as np
import pandas
import pytest
from support.builders import create_pattern, write_clip
from support.constant_models import ALL_OUTPUTS, write_constant_model
from support.servers import run_test_server

import mien
from mien.datasets.loading import load_dataset
from mien.evaluation.scoring import evaluate
from mien.inference.graph import Graph
from mien.inference.model import Model
from mien.report import write_report
from mien.tables import find_episodes, read_table, summarize, to_dataframe
from mien.training import loop
from mien.training.settings import Options
from mien.training.trainer import train

VALUES = {"bars": (0, -0.8), "rings": (2, 0.7), "stripes": (5, 0.1)}


def write_targets(path, patterns, has_classes=False):
    """Each pattern has its own au12 and valence. One subject lacks the valence."""
    lines = ["path,subject,label,au12,valence,au01"]
    for sample in load_dataset(patterns).samples:
        au12, valence = VALUES[sample.label]
        label = sample.label if has_classes and sample.subject != "p1" else ""
        valence = "" if sample.subject == "p2" else valence
        lines.append(f"{sample.source},{sample.subject},{label},{au12},{valence},0")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def trained(patterns, tmp_path_factory):
    """The labels' path, the model's path and the result of training on the targets alone."""
    directory = tmp_path_factory.mktemp("regression")
    labels_path, model_path = write_targets(directory / "l.csv", patterns), directory / "m.onnx"
    result = train(load_dataset(labels_path, cropped=True), model_path, Options(epochs=1))
    return labels_path, model_path, result


def compute_outputs(model):
    model = Model(model)
    crops = np.random.default_rng(0).integers(256, size=(2, *model.spec.crop.shape), dtype=np.uint8)
    return Graph(model.path, "cpu").compute_outputs(crops)


def test_training_on_targets_alone_changes_no_other_output(trained):
    _, model_path, result = trained
    assert result.history[0].accuracy > 0.8
    assert result.notes[0].endswith("fewer than two different values: au01.")
    before, after = compute_outputs("mien"), compute_outputs(model_path)
    assert after.keys() - before.keys() == {"targets"}
    for name, values in before.items():
        assert after[name] == pytest.approx(values, abs=1e-3), name


def test_targets_reach_tables_summaries_and_evaluation(trained, command, tmp_path, read_csv):
    labels_path, model_path, _ = trained
    samples = load_dataset(labels_path).samples
    model_args = ["--cropped", "--model", model_path]
    assert command("analyze", *(s.source for s in samples), *model_args, "-o", "t.csv")[0] == 0
    rows = {row["source"]: row for row in read_csv(tmp_path / "t.csv")}
    estimates = [float(rows[str(sample.source)]["target_au12"]) for sample in samples]
    errors = np.subtract(estimates, [sample.targets["au12"] for sample in samples])
    assert np.abs(errors).mean() < 0.6
    assert 0 <= min(estimates) < max(estimates) <= 5

    summary = to_dataframe(summarize(read_table(tmp_path / "t.csv"))).iloc[0]
    expected = float(rows[summary["source"]]["target_valence"])
    assert summary["mean_target_valence"] == pytest.approx(expected, abs=1e-4)
    results = list(mien.Analyzer(model_path).analyze(summary["source"], cropped=True))
    assert results[0].faces[0].targets["valence"] == pytest.approx(expected, abs=1e-4)
    assert list(to_dataframe(results)) == list(rows[summary["source"]])

    status, stdout, stderr = command("evaluate", labels_path, *model_args, "--json", "m.json")
    assert status == 0, stderr
    assert "ICC(3,1)" in stdout
    assert "Accuracy" not in stdout
    assert "Subjects on both sides of the split: 8" in stderr
    assert "show a training subject: 48 of 48." in stderr
    record = json.loads((tmp_path / "m.json").read_text())
    assert record["accuracy"] is None
    assert [record["targets"][name]["n"] for name in ("au12", "valence")] == [48, 42]
    assert record["targets"]["valence"]["ccc"] > 0.8
    assert record["targets"]["au01"]["ccc"] is None
    assert record["targets"]["au12"]["mean_absolute_error"] == pytest.approx(
        np.abs(errors).mean(), abs=1e-3
    )


def test_targets_reach_the_http_table_and_its_schema(trained, patterns):
    analyzer, image_path = mien.Analyzer(trained[1]), load_dataset(patterns).samples[-1].source
    with run_test_server(analyzer) as client:
        (row,) = client.post("/api/analyze?cropped=true", content=image_path.read_bytes()).json()
        schema = client.get("/openapi.json").text
    assert (row["target_au12"], row["target_valence"]) == pytest.approx(VALUES["stripes"], abs=0.7)
    assert '"target_valence"' in schema
    assert "au12 from 0 to 5, valence from -1 to 1" in schema


def test_episodes_of_a_target_are_found_on_its_scale(trained, command, tmp_path):
    frames = [
        create_pattern(label, 45, 0) for label in ("bars", "stripes", "bars") for _ in range(10)
    ]
    args = [write_clip(tmp_path / "a.mp4", frames), "--cropped", "--model", trained[1]]
    assert command("analyze", *args, "--scan-every-frame", "-o", "t.csv")[0] == 0
    # A pattern may be taken for an occluded face, and each one starts a track.
    pandas.read_csv("t.csv").assign(quality="ok", track=0).to_csv("t.csv")
    table = read_table(tmp_path / "t.csv")
    (episode,) = find_episodes(table, action_unit="target_au12")
    assert (episode.course.onset_s, episode.course.offset_s) == pytest.approx((0.4, 0.8), abs=0.05)
    maximum = table.videos[0].faces.measures["target_au12"].max()
    assert episode.course.peak_intensity == pytest.approx(maximum / 5)
    write_report(table, tmp_path / "a.html")
    assert "Target valence" in (tmp_path / "a.html").read_text("utf-8")


def test_classes_and_targets_resume_in_the_second_stage(
    trained, patterns, command, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    labels_path = write_targets(tmp_path / "l.csv", patterns, has_classes=True)
    labels_path.write_text("\n".join(labels_path.read_text().splitlines()[::2]))

    def interrupt_second_stage(task, *_):
        if (tmp_path / "m.onnx.targets.checkpoint").exists():
            raise KeyboardInterrupt

    dataset = load_dataset(labels_path, cropped=True, targets=["au12"])
    options = Options(initial_model=trained[1], epochs=1)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, "m.onnx", options, progress=interrupt_second_stage)
    args = ["--cropped", "--from", trained[1], "--epochs=1", "--target=au12", "--resume"]
    status, stdout, stderr = command("train", "l.csv", "-o", "m.onnx", *args)
    assert status == 0, stderr
    assert "Trained on 18 pictures.\nAccuracy on 3 validation" in stdout
    assert "Trained target_au12 on 21 pictures.\nMean CCC on 3 validation" in stdout
    assert "that this one lacks: valence." in stderr
    assert {path.name for path in tmp_path.iterdir()} == {"l.csv", "m.onnx", "m.onnx.private"}
    metrics = evaluate(dataset, "m.onnx")
    assert (metrics.sample_count, metrics.classes) == (21, list(VALUES))
    assert metrics.targets["au12"].sample_count == 24
    assert metrics.targets["au12"].ccc > 0.8


def test_action_units_of_a_model_are_scored_on_the_labels_scale(patterns, tmp_path):
    dataset = load_dataset(write_targets(tmp_path / "l.csv", patterns), cropped=True)
    model_path = write_constant_model(tmp_path / "m.onnx", ALL_OUTPUTS)
    targets = evaluate(dataset, model_path).targets
    # The model's au12 is always 0.9, or 4.5 of 5.
    assert targets["au12"].mean_absolute_error == pytest.approx((4.5 + 2.5 + 0.5) / 3)
    assert targets["au12"].f1 == pytest.approx(0.8)
    assert targets["valence"].sample_count == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["train", "-o", "m.onnx", "--arch", "mpcnn"], "which mpcnn cannot learn"),
        (["evaluate", "--target", "valence"], "the model predicts none of valence"),
        (["evaluate", "--confusion", "c.png"], "--confusion needs classes"),
        (["evaluate", "--tier", "a"], "--tier needs ELAN files"),
    ],
)
def test_commands_exit_2_for_unusable_targets(command, patterns, tmp_path, args, message):
    status, _, stderr = command(*args, write_targets(tmp_path / "l.csv", patterns))
    assert status == 2
    assert message in stderr

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.builders import PATTERNS, create_blank_image, create_pattern, save_image

from mien.cli.train import print_training_result
from mien.datasets.loading import load_dataset
from mien.evaluation.scoring import evaluate
from mien.inference.model import Model
from mien.training import loop
from mien.training.history import EpochMetrics, TrainingResult
from mien.training.settings import Options
from mien.training.trainer import train


def interrupt_at_step_3(task, done, total, note=""):
    if task == "Training" and done == 3:
        raise KeyboardInterrupt


@pytest.mark.parametrize("accuracy", [0.0, 1.0])
def test_drop_in_validation_accuracy_is_reported(patterns, capsys, accuracy):
    result = TrainingResult(Model().spec, [EpochMetrics(0, accuracy)], 1, 42, 6, 0, [], [], 1.0)
    print_training_result(result, load_dataset(patterns), expects_validation=True)
    stdout, stderr = capsys.readouterr()
    assert f"100.0% before, {accuracy:.1%} after" in stdout
    assert ("lower than before" in stderr) == (accuracy < 1)


def test_no_validation_trains_on_all_subjects(command, patterns):
    args = ["train", patterns, "-o", "m.onnx", "--cropped", "--epochs", 1, "--no-validation"]
    status, stdout, stderr = command(*args)
    assert status == 0, stderr
    assert "Trained on 48 " in stdout
    assert "validation" not in stdout + stderr


def test_finetune_interrupt_resume_analyze_and_evaluate(
    command, patterns, tmp_path, monkeypatch, read_csv
):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    dataset, options = load_dataset(patterns, cropped=True), Options(epochs=8, batch_size=8)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, "m.onnx", options, progress=interrupt_at_step_3)
    args = ["train", patterns, "-o", "m.onnx", "--cropped", "--epochs", 8, "--batch-size", 8]
    status, _, stderr = command(*args)
    assert status == 2
    assert "--resume" in stderr
    status, stdout, stderr = command(*args, "--resume", "--report", "t.html")
    assert status == 0, stderr
    assert "Trained on 42 " in stdout
    assert "Accuracy on 6 validation " in stdout
    assert "of 8" in (tmp_path / "t.html").read_text("utf-8")
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "m.onnx.private", "t.html"}
    assert command(*args)[0] == 2
    names = [entry.name for entry in Model("m.onnx").spec.training_data]
    assert names == [*(entry.name for entry in Model().spec.training_data), "private data"]

    for index, label in enumerate(PATTERNS * 4):
        save_image(
            tmp_path / "new" / label.title() / f"{index}.png",
            create_pattern(label, 45, 1000 + index),
        )
    model_args = ["--cropped", "--model", "m.onnx"]
    assert command("analyze", "new", *model_args, "-o", "out.csv")[0] == 0
    rows = read_csv(tmp_path / "out.csv")
    accuracy = np.mean([row["expression"].title() in row["source"] for row in rows])
    assert accuracy > 0.8
    command("evaluate", "new", *model_args, "--json", "new.json", "--report", "e.html")
    assert "stripes" in (tmp_path / "e.html").read_text("utf-8")
    record = json.loads((tmp_path / "new.json").read_text())
    assert record["accuracy"] == accuracy
    assert record["overlap"]["pictures"] == 0
    stderr = command("evaluate", patterns, *model_args)[2]
    assert "Subjects on both sides of the split: 8" in stderr
    assert "s, on both sides of the split: 48" in stderr


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda root: (root / "winks").mkdir(), "in the class 'winks'"),
        (lambda root: [shutil.rmtree(root / name) for name in PATTERNS[1:]], "only one class"),
        (
            lambda root: save_image(root / "walls" / "a.png", create_blank_image()),
            "with a face in the class 'walls'",
        ),
        (lambda root: (root / "t.csv").write_text("path,label\nno.png,a\n"), "line 2: no.png"),
    ],
)
def test_train_exits_2_for_unusable_data(command, patterns, tmp_path, corrupt, message):
    corrupt(shutil.copytree(next(patterns.parent.rglob("bars")).parent, tmp_path / "data"))
    status, _, stderr = command("train", "data", "-o", "m.onnx", "--cropped")
    assert status == 2
    assert message in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--arch", "nonesuch"], "Unknown architecture"),
        (["--arch", "resnet18.nonesuch"], "Unknown architecture"),
        (["--arch", "lbp-svm"], "mien evaluate"),
        (["--arch", "mpcnn", "--from", "mien"], "not both"),
        (["--arch", "detailed", "--from", "dap"], "not both"),
        (["--epochs", "0"], "--epochs must be greater than 0"),
        (["--device", "cuda"], "no CUDA device"),
    ],
)
def test_train_exits_2_for_invalid_options(command, patterns, monkeypatch, args, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, _, stderr = command("train", patterns, "-o", "m.onnx", *args)
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize(
    "args",
    [["train", "x", "-o", "m"], ["evaluate", "x", "--folds", 2], ["reproduce", "mpcnn", "x"]],
)
def test_missing_extra_prints_the_install_command(command, monkeypatch, args):
    monkeypatch.setattr("mien.utils.dependencies.find_spec", lambda name: None)
    status, _, stderr = command(*args)
    assert status == 2
    assert 'pip install ".[train]"' in stderr


def test_two_processes_train_one_model(patterns, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    args = ["train", patterns, "-o", "m.onnx", "--cropped", "--epochs=12", "--batch-size=4"]
    argv = [sys.executable, *launcher, "--nproc-per-node=2", "-m", "mien", *args]
    environment = os.environ | {"ACCELERATE_MIXED_PRECISION": "bf16"}
    stdout = subprocess.check_output(argv, cwd=tmp_path, env=environment, text=True, timeout=400)
    assert stdout.count("Trained on 42 ") == 1
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "m.onnx.private"}
    assert evaluate(load_dataset(patterns, cropped=True), tmp_path / "m.onnx").accuracy > 0.8


def test_command_that_imports_pytorch_exits_without_warnings():
    program = "import torch._dynamo; from mien.cli.main import main; main()"
    process = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert process.stderr == b""
    assert process.returncode == 0

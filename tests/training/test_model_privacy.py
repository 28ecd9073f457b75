"""A model file identifies no participant, and evaluation keeps no face crops."""

import hashlib
import shutil
import stat
import sys
from copy import replace

import numpy as np
import onnx
import pytest
import torch

import mien
from mien.datasets.loading import load_dataset
from mien.evaluation.scoring import evaluate
from mien.inference.model import Model
from mien.inference.spec import SPEC_KEY, USER_DATA_LICENSE, TrainingData
from mien.models.registry import create_network
from mien.models.transfer import transfer_weights
from mien.training import trainer
from mien.training.devices import create_accelerator, resolve_device
from mien.training.settings import Options

SUBJECT_HASH = hashlib.sha256(b"own tables\np3").hexdigest()[:12]


@pytest.fixture(scope="module")
def dataset(patterns):
    return load_dataset(patterns, cropped=True)


@pytest.fixture(scope="module")
def old_model(tmp_path_factory):
    """A model as Mien 0.1.0 wrote it, with a subject's hash and its label table's name."""
    pretrained = Model()
    training_data = (TrainingData("clinic-2026.csv", USER_DATA_LICENSE, 48),)
    classes = ("bars", "rings", "stripes", *pretrained.spec.classes[3:])
    spec = replace(pretrained.spec, classes=classes, training_data=training_data)
    graph, path = onnx.load(pretrained.path), tmp_path_factory.mktemp("old") / "old.onnx"
    onnx.helper.set_model_props(graph, {SPEC_KEY: spec.to_json(), "mien.seen": SUBJECT_HASH})
    onnx.save(graph, path)
    return path


@pytest.fixture(scope="module")
def trained_model(dataset, old_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "m.onnx"
    trainer.train(dataset, path, Options(initial_model=old_model, epochs=1))
    return path


def assert_anonymous(path):
    content = path.read_bytes()
    for text in (SUBJECT_HASH, "mien.seen", "labels.csv", "clinic-2026", str(path.parent)):
        assert text.encode() not in content


def test_trained_model_holds_no_hash_or_file_name(trained_model):
    assert_anonymous(trained_model)
    assert list(Model(trained_model).metadata) == [SPEC_KEY]


def test_private_file_detects_leakage_for_its_own_model_only(
    dataset, trained_model, command, patterns, tmp_path
):
    private_path = trained_model.with_name("m.onnx.private")
    assert sys.platform == "win32" or stat.S_IMODE(private_path.stat().st_mode) == 0o600
    overlap = evaluate(dataset, trained_model).overlap
    assert overlap.is_checked
    assert len(overlap.subjects) == 8
    shutil.copy(trained_model, tmp_path / "shared.onnx")
    _, _, stderr = command("evaluate", patterns, "--cropped", "--model", "shared.onnx")
    assert "was not checked" in stderr


def test_strip_keeps_predictions_and_the_leakage_check(command, dataset, old_model, tmp_path):
    assert evaluate(dataset, old_model).overlap.subjects == ["p3"]
    assert command("strip", old_model, "-o", "new.onnx")[0] == 0
    assert_anonymous(tmp_path / "new.onnx")
    assert evaluate(dataset, tmp_path / "new.onnx") == evaluate(dataset, old_model)


def test_run_record_of_an_old_model_omits_the_label_table(command, old_model, patterns, tmp_path):
    image = next(patterns.parent.rglob("*.png"))
    command("analyze", image, "--cropped", "--model", old_model, "-o", "out.csv")
    record = (tmp_path / "out.csv.run.json").read_text()
    assert "private data" in record
    assert "clinic" not in record


def test_evaluate_leaves_no_crops(command, old_model, patterns, tmp_path, monkeypatch):
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    assert command("evaluate", patterns, "--cropped", "--model", old_model)[0] == 0
    assert list(tmp_path.iterdir()) == []


def test_training_names_its_cache_which_can_be_listed_and_cleared(
    command, patterns, tmp_path, monkeypatch
):
    cache = tmp_path / "cache"
    monkeypatch.setenv("MIEN_CACHE", str(cache))
    _, _, stderr = command("evaluate", patterns, "--cropped", "--arch", "lbp-svm", "--folds", 2)
    assert f"Face crops are kept in {cache}" in stderr
    assert str(cache / "crops") in command("cache", "list")[1]
    (cache / "crops/mine.txt").touch()
    assert command("cache", "clear")[0] == 0
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["mine.txt"]


def test_resume_does_not_replace_a_model_that_the_run_did_not_write(dataset, tmp_path):
    for name in ("m.onnx", "m.onnx.checkpoint"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(mien.UsageError, match="exists"):
        trainer.train(dataset, tmp_path / "m.onnx", resume=True)


def test_checkpoint_stays_when_the_export_does_not_load(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("mien.models.onnx_io._build_graph", lambda *_: onnx.ModelProto())
    with pytest.raises(mien.ModelError):
        trainer.train(dataset, tmp_path / "m.onnx", Options(epochs=1))
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx.checkpoint"]


def test_evaluate_passes_the_device_to_onnx_runtime(command, patterns, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    status, _, stderr = command("evaluate", patterns, "--device", "cuda")
    assert status == 2
    assert "onnxruntime-gpu" in stderr


def test_provider_error_is_not_reported_as_a_damaged_model(monkeypatch):
    def create_session(graph, options, providers, **_):
        calls.append(providers[0])
        if providers == ["CUDAExecutionProvider"]:
            raise RuntimeError("CUDA failure 100")

        return type("Session", (), {"get_providers": lambda self: providers})()

    calls = []
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: providers)
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: calls.append("preload_dlls"))
    monkeypatch.setattr("onnxruntime.InferenceSession", create_session)
    with pytest.raises(mien.UsageError, match="device 'cuda': CUDA failure"):
        Model(device="cuda")
    assert calls[:2] == ["preload_dlls", "CUDAExecutionProvider"]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, False),
        ({"LOCAL_RANK": "0"}, True),
        ({"ACCELERATE_USE_CPU": "False"}, True),
        ({"LOCAL_RANK": "0", "ACCELERATE_USE_CPU": "True"}, False),
    ],
)
def test_launcher_with_gpus_selects_cuda(monkeypatch, environment, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert resolve_device(None) == ("cuda" if expected else "cpu")


def test_processes_wait_longer_than_the_nccl_default():
    assert create_accelerator("cpu").init_handler.timeout.total_seconds() > 3600


@pytest.mark.parametrize("architecture", ["levit_128s", "deit_tiny_distilled_patch16_224"])
def test_fine_tuning_transfers_both_classifiers_of_a_distilled_model(monkeypatch, architecture):
    start = Model()
    start.spec = replace(start.spec, architecture=architecture, views_deg=())
    weights = create_network(start.spec, pretrained=False).state_dict()
    monkeypatch.setattr("mien.models.transfer.read_weights", lambda path: weights)
    spec = replace(start.spec, classes=("wink", "neutral"))
    network = create_network(spec, pretrained=False)
    transfer_weights(network, spec, start)
    heads = {
        name: values
        for name, values in network.state_dict().items()
        if len(values.shape) == 2 and len(values) == 2
    }
    assert len(heads) == 2
    for name, values in heads.items():
        assert np.array_equal(values[1], weights[name][0])

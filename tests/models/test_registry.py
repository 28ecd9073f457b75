import subprocess
import sys
from copy import replace

import numpy as np
import pytest
import torch
from support.builders import load_astronaut, load_hopper
from torch import nn

import mien
from mien.core.attributes import ATTRIBUTES, Attribute, register_attribute
from mien.core.geometry import CropSpec
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.loading import load_dataset
from mien.detection.alignment import crop_face
from mien.detection.multiscale import detect_faces
from mien.inference.graph import Graph
from mien.inference.model import Model
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.models import registry
from mien.models.fusion import PoseAwareClassifier
from mien.models.graph_capture import capture_graph
from mien.models.heads import HEADS, Head, compute_binary_cross_entropy, register_head
from mien.models.hyperparameters import TrainingConfig
from mien.models.onnx_io import export_model
from mien.models.preprocessing import standardize_crops
from mien.models.registry import (
    ArchitectureConfig,
    create_network,
    get_architecture,
    get_architectures,
    load_entry_point,
    register_architecture,
)
from mien.models.transfer import load_network
from mien.training.settings import Options
from mien.training.trainer import train

NETWORK_NAMES = [
    name for name, entry in get_architectures().items() if entry.has_network and not entry.exporter
]
ANCHORS = tuple((index / 24 - 0.25,) * 2 for index in range(13))


def create_spec(entry):
    temporal = TemporalConfig(filter_count=1, anchors=ANCHORS) if entry.is_temporal else None
    views_deg = (-30.0, 30.0) * entry.has_pose
    return ModelSpec("a", entry.name, ("x", "y", "z"), views_deg, entry.crop, temporal=temporal)


def create_crops(spec, detector):
    """Return seven distinct crops: one segment, for a temporal network."""
    images = (load_astronaut(), load_hopper())
    crops = np.stack([crop_face(i, detect_faces(detector, i)[0], spec.crop) for i in images])
    return np.concatenate([crops, crops[:, :, ::-1], crops[:, ::-1], crops[:1, ::-1, ::-1]])


@torch.no_grad()
def create_random_network(spec, crops):
    """Its weights are exact in float16, and its batch normalization has real statistics."""
    torch.manual_seed(0)
    network = create_network(spec, pretrained=False).half().float()
    if layers := [layer for layer in network.modules() if hasattr(layer, "running_mean")]:
        for layer in layers:
            layer.momentum = 1.0
        method_name = get_architecture(spec.architecture).export_method or "forward"
        getattr(network.train(), method_name)(torch.from_numpy(crops))
    return network.eval()


@torch.no_grad()
def predict_with_pytorch(network, spec, crops):
    if spec.temporal:
        return network(torch.from_numpy(crops)[None])[0].numpy()
    return network(torch.from_numpy(crops)).compute_probabilities().numpy()


def export_random_network(name, detector, path):
    spec = create_spec(get_architecture(name))
    crops = create_crops(spec, detector)
    network = create_random_network(spec, crops)
    export_model(network, spec, path, {})
    return spec, crops, network


@pytest.fixture(scope="module")
def multitask_export(detector, tmp_path_factory):
    """Two tests share it, because this export is slow."""
    path = tmp_path_factory.mktemp("multitask") / "a.onnx"
    return path, *export_random_network("multitask", detector, path)


@pytest.mark.parametrize("name", [*NETWORK_NAMES, "test_resnet"])
def test_architecture_survives_export_and_reloading(name, detector, tmp_path, request):
    entry, path = get_architecture(name), tmp_path / "a.onnx"
    if name == "multitask":
        path, spec, crops, network = request.getfixturevalue("multitask_export")
    else:
        spec, crops, network = export_random_network(name, detector, path)
    for recipe in filter(None, (entry.recipe, entry.finetune_recipe)):
        assert all(network.get_submodule(module_name) for module_name in recipe.frozen)
    model, expected = Model(path), predict_with_pytorch(network, spec, crops)
    assert model.spec == spec
    assert b"site-packages" not in path.read_bytes()
    assert np.ptp(expected, axis=1 if spec.temporal else 0).max() > 1e-4
    outputs = Graph(path, "cpu").compute_outputs(crops)
    assert outputs["scores" if spec.temporal else "probabilities"] == pytest.approx(
        expected, abs=1e-4
    )
    reloaded = predict_with_pytorch(load_network(model), spec, crops)
    assert reloaded == pytest.approx(expected, abs=1e-5)
    (frame,) = mien.Analyzer(path).analyze(load_astronaut())
    assert (frame.faces[0].yaw_deg is not None) == entry.has_pose
    if not spec.temporal:
        assert list(frame.faces[0].probabilities.values()) == pytest.approx(expected[0], abs=1e-4)


class FixedBatchNetwork(nn.Module):
    """Tracing records `len(crops)` as a constant."""

    def forward(self, crops):
        return {"means": crops.float().reshape(len(crops), 2, -1).mean(2)}


def test_network_that_cannot_be_traced_is_exported_for_any_batch_size(tmp_path):
    crops = torch.arange(5 * 24, dtype=torch.uint8).reshape(5, 4, 6)
    graph = capture_graph(FixedBatchNetwork().eval(), crops[:3])
    (tmp_path / "a.onnx").write_bytes(graph.SerializeToString())
    means = Graph(tmp_path / "a.onnx", "cpu").compute_outputs(crops.numpy())["means"]
    assert means.ravel().tolist() == [5.5 + 12 * index for index in range(10)]


def test_every_entry_point_resolves_and_every_name_is_in_the_help(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    tokens = command("train", "--help")[1].replace(",", " ").replace(".", " ").split()
    for name, entry in get_architectures().items():
        assert name in tokens
        assert set(entry.parents) <= set(NETWORK_NAMES)
        for entry_point in filter(
            None, (entry.factory, entry.exporter, entry.trainer_hook, entry.stream_collector)
        ):
            assert callable(load_entry_point(entry_point))


def test_command_line_starts_without_pytorch():
    program = "import sys, mien.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_finetuning_multitask_changes_only_the_expression_outputs(multitask_export, tmp_path):
    initial_path, _, crops, _ = multitask_export
    samples = (Sample("a", load_astronaut(), "x"), Sample("b", load_hopper(), "wink"))
    options = Options(initial_model=initial_path, epochs=2)
    train(Dataset("portraits", "", ("x", "wink"), samples), tmp_path / "b.onnx", options)
    before, after = (
        Graph(path, "cpu").compute_outputs(crops) for path in (initial_path, tmp_path / "b.onnx")
    )
    assert {"action_units", "landmarks", "pitch_deg", "embedding"} < before.keys() == after.keys()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"probabilities", "pose", "intensity"}


class ToyNetwork(nn.Module):
    def __init__(self, class_count, view_count, _pretrained):
        super().__init__()
        self.heads = PoseAwareClassifier(256, class_count, view_count)
        self.regressor = nn.Sequential(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, crops):
        features = standardize_crops(crops).flatten(1)
        light_side, is_striped = self.regressor(features).unbind(1)
        auxiliary = {"light_side": light_side, "is_striped": is_striped}
        return replace(self.heads(features), auxiliary=auxiliary)


@pytest.fixture
def toy_architecture():
    register_attribute(Attribute("light_side", "1 if lit from the right, else -1.", flip="negate"))
    register_attribute(Attribute("is_striped", "The probability that the pattern is stripes."))
    register_head(Head("light_side", read_target=lambda sample, *_: np.sign(sample.view_deg)))
    register_head(Head("is_striped", compute_binary_cross_entropy, activation=torch.sigmoid))
    recipe = TrainingConfig(20, 8, 0.01, "adamw", 0, "mirror", "cross-entropy")
    yield register_architecture(ArchitectureConfig("toy", ToyNetwork, CropSpec(16, 0.8), recipe))
    del registry._REGISTRY["toy"]
    for name in ("light_side", "is_striped"):
        del ATTRIBUTES[name], HEADS[name]


def test_registered_architecture_and_heads_train_and_export(toy_architecture, patterns, tmp_path):
    dataset = load_dataset(patterns, cropped=True)
    # Only every other subject has the label `is_striped`.
    labeled = dataset.with_samples(
        replace(s, targets={"is_striped": s.label == "stripes"}) if s.subject[-1] in "0246" else s
        for s in dataset.samples
    )
    train(labeled, tmp_path / "toy.onnx", Options("toy", validation=False))
    analyzer = mien.Analyzer(tmp_path / "toy.onnx")
    for sample in dataset.samples[::5]:
        (frame,) = analyzer.analyze(sample.source, cropped=True)
        assert frame.faces[0].light_side == pytest.approx(np.sign(sample.view_deg), abs=0.3)
        assert frame.faces[0].is_striped == pytest.approx(float(sample.label == "stripes"), abs=0.3)


def test_invalid_registrations_and_targets_are_rejected(toy_architecture, tmp_path):
    with pytest.raises(mien.UsageError, match="'toy' is already registered"):
        register_architecture(toy_architecture)
    with pytest.raises(mien.UsageError, match="register_attribute for 'valence'"):
        register_head(Head("valence"))
    with pytest.raises(mien.UsageError, match="flipped_indices for its 68 points"):
        register_head(Head("landmarks"))
    sample = Sample("a.png", load_astronaut(), "x", view_deg=0, targets={"is_striped": [0, 1]})
    dataset = Dataset("portraits", "", ("x", "y"), (sample, replace(sample, label="y")))
    with pytest.raises(
        mien.DatasetError, match=r"a\.png: its is_striped has shape \[2\], not \[\]"
    ):
        train(dataset, tmp_path / "toy.onnx", Options("toy"))

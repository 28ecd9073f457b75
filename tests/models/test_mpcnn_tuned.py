import pytest
import torch

from mien.core.geometry import CropSpec
from mien.inference.model import Model
from mien.inference.spec import ModelSpec
from mien.models.mpcnn import FACE_SIZE, Mpcnn
from mien.models.mpcnn_tuned import TunedMpcnn, export_folded_model
from mien.models.transfer import load_network


@pytest.fixture(scope="module")
def crops():
    torch.manual_seed(0)
    return torch.randint(256, (16, FACE_SIZE, FACE_SIZE), dtype=torch.uint8)


@pytest.fixture(scope="module")
def network(crops):
    network = TunedMpcnn(3, 2, False)
    with torch.no_grad():
        for name, values in network.named_parameters():
            if "norm" in name:
                values.normal_(std=0.5)
        for layer in network.modules():
            layer.momentum = 1
        network(crops)
    return network.eval()


@torch.no_grad()
def test_folded_network_has_the_published_layers_and_the_same_outputs(network, crops):
    folded = network.fold_layers()
    Mpcnn(3, 2).load_state_dict(folded.state_dict())
    expected = network(crops[:3]).branches
    assert expected.std(0).mean() > 0.01
    torch.testing.assert_close(folded(crops[:3]).branches, expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_exported_file_runs_and_loads_as_mpcnn(network, crops, tmp_path):
    spec = ModelSpec("m", "mpcnn-tuned", ("a", "b", "c"), (0, 90), CropSpec(FACE_SIZE, 0.8))
    export_folded_model(network, spec, tmp_path / "m.onnx", {})
    model = Model(tmp_path / "m.onnx")
    assert type(load_network(model)) is Mpcnn
    expected = network(crops[:2]).compute_probabilities().numpy()
    assert model.predict(crops[:2].numpy()).probabilities == pytest.approx(expected, abs=0.005)


def test_train_command_writes_an_mpcnn_model(command, patterns, tmp_path):
    arguments = ["--cropped", "--arch", "mpcnn-tuned", "--epochs", 1, "-o", tmp_path / "m.onnx"]
    assert command("train", patterns, *arguments)[0] == 0
    spec = Model(tmp_path / "m.onnx").spec
    assert (spec.architecture, spec.flip_tta) == ("mpcnn", True)


def test_face_stream_trains_on_a_quarter_of_the_batch(crops):
    logits = TunedMpcnn(3, 2, False)(crops).streams[0].branches
    assert len(logits.unique(dim=0)) == 5
    assert len(logits[4:].unique(dim=0)) == 1

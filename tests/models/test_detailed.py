import numpy as np
import pytest
import torch

from mien.core.geometry import CropSpec
from mien.core.labels import EXPRESSIONS, FIVE_VIEWS_DEG
from mien.inference.model import Model
from mien.inference.spec import ModelSpec
from mien.models.compact import Detailed
from mien.models.onnx_io import export_model
from mien.models.preprocessing import standardize_crops


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Detailed(len(EXPRESSIONS), len(FIVE_VIEWS_DEG), pretrained=False)


def create_crops(size):
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, (3, size, size), np.uint8))


def test_stored_128_pixel_models_keep_their_pooling(network):
    maps = torch.randn(2, 80, 4, 8)
    assert torch.equal(network.eyes[2](maps), torch.nn.AvgPool2d((2, 3), 1)(maps).flatten(1))


@pytest.mark.parametrize("frozen_count", [0, 4])
def test_frozen_layers_give_the_features_of_a_whole_batch(network, frozen_count):
    crops = create_crops(160)
    network.shared[:frozen_count].eval()
    torch.manual_seed(1)
    expected = network.shared(standardize_crops(crops))
    torch.manual_seed(1)
    assert torch.allclose(network.extract_features(crops), expected, atol=1e-3)


@pytest.mark.parametrize("size", [128, 160])
def test_export_reproduces_the_network(network, tmp_path, size):
    spec = ModelSpec("test", "detailed", EXPRESSIONS, FIVE_VIEWS_DEG, CropSpec(size, 0.8))
    export_model(network.eval(), spec, tmp_path / "model.onnx", {})
    crops = create_crops(size)
    expected = network(crops).compute_probabilities().detach().numpy()
    actual = Model(tmp_path / "model.onnx").predict(crops.numpy()).probabilities
    assert actual == pytest.approx(expected, abs=0.01)

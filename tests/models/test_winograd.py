import pytest
import torch
from torch.nn import functional

from mien.models.mpcnn import build_stream
from mien.models.winograd import WinogradConv2d


def compute_gradients(outputs, inputs):
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad((outputs * weights).sum(), inputs)


@pytest.mark.parametrize("size", [(10, 35), (3, 4), (23, 31)])
def test_outputs_and_gradients_match_direct_convolution(size):
    torch.manual_seed(0)
    layer, images = WinogradConv2d(6, 4), torch.randn(3, 6, *size, requires_grad=True)
    inputs = (images, layer.weight, layer.bias)
    actual, expected = layer(images), functional.conv2d(*inputs, padding=2)
    assert not torch.equal(actual, expected)
    pairs = zip(compute_gradients(actual, inputs), compute_gradients(expected, inputs), strict=True)
    for values, expected_values in ((actual, expected), *pairs):
        assert (values - expected_values).abs().max() < 1e-3 * expected_values.std()


def test_stream_gives_same_features_in_training_and_inference():
    torch.manual_seed(0)
    stream, images = build_stream((4, 4, 4), (120, 160), 8), torch.randn(5, 1, 120, 160)
    torch.testing.assert_close(stream.train()(images), stream.eval()(images), atol=1e-3, rtol=0)

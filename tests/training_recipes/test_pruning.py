from copy import deepcopy

import pytest
import timm
import torch
from torch import nn

from recipes.pruning import LinearFit, prune_stream


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_selection_keeps_one_of_two_equal_inputs_and_drops_unused_ones():
    inputs, fit = torch.randn(500, 5), LinearFit()
    inputs[:, 1] = inputs[:, 0]
    fit.add_samples(inputs, inputs[:, :1] + inputs[:, 1:2] - 3 * inputs[:, 3:4] + 7)
    indices = fit.select_inputs(2)
    assert indices.tolist() in ([0, 3], [1, 3])
    weights, biases, _ = fit.solve_weights(indices)
    assert [*weights[0].tolist(), *biases.tolist()] == pytest.approx([2, -3, 7], abs=0.01)


@torch.no_grad()
def test_pruning_unused_channels_preserves_outputs():
    blocks = timm.create_model("mobilenetv3_large_100").blocks[3][:2].eval()
    stream = nn.Sequential(*blocks)
    for block in stream:
        block.conv_pwl.weight[:, 32:] = 0
        block.bn3.bias.normal_()
    inputs, original = torch.randn(40, 40, 12, 12), deepcopy(stream)
    prune_stream(stream, (32, 32), inputs)
    assert [len(block.conv_dw.weight) for block in stream] == [32, 32]
    new_inputs = torch.randn(4, 40, 12, 12)
    expected = original(new_inputs)
    assert (stream(new_inputs) - expected).std() < 0.05 * expected.std((0, 2, 3)).mean()

from copy import deepcopy

import pytest
import torch
from torch import nn

from mien.training.muon import Muon


def test_muon_steps_equally_far_in_strong_and_weak_directions():
    weights = nn.Parameter(torch.zeros(3, 3, 1, 1))
    weights.grad = torch.diag(torch.tensor([100.0, 10.0, -3.0]))[..., None, None]
    optimizer = Muon([{"params": [weights], "use_muon": True}], weight_decay=0)
    optimizer.param_groups[0]["lr"] = 1
    optimizer.step()
    steps = weights.detach()[..., 0, 0].diag() / (0.2 * 3**0.5)
    assert steps.tolist() == pytest.approx([-1, -1, 1], abs=0.35)


def create_optimizer(layer):
    return Muon([{"params": [layer.weight], "use_muon": True}, {"params": [layer.bias]}], 0.1)


def run_step(layer, optimizer):
    optimizer.zero_grad()
    layer(torch.arange(18.0).view(2, 3, 3)).square().sum().backward()
    optimizer.step()


def test_other_groups_take_adamw_steps():
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 4, 2)
    reference = deepcopy(layer)
    run_step(layer, create_optimizer(layer))
    run_step(reference, torch.optim.AdamW(reference.parameters(), 0.1))
    assert layer.bias.equal(reference.bias)
    assert not layer.weight.allclose(reference.weight, atol=0.01)


def test_restored_optimizer_takes_the_same_step():
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 4, 2)
    optimizer = create_optimizer(layer)
    run_step(layer, optimizer)
    restored_layer = deepcopy(layer)
    restored_optimizer = create_optimizer(restored_layer)
    restored_optimizer.load_state_dict(deepcopy(optimizer.state_dict()))
    run_step(layer, optimizer)
    run_step(restored_layer, restored_optimizer)
    assert restored_layer.weight.equal(layer.weight)

import pytest
import torch

from mien.models.multitask import ACTION_UNITS, ATTRIBUTE_MODULES, Multitask

EXPRESSION_OUTPUTS = {"probabilities", "pose", "intensity"}


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Multitask(7, 5, pretrained=False).eval().requires_grad_(False)


def test_attribute_outputs_depend_only_on_attribute_modules(network):
    crops = torch.randint(256, (2, 64, 64), dtype=torch.uint8)
    before = network.compute_outputs(crops)
    for name, parameter in network.named_parameters():
        if name.split(".")[0] not in ATTRIBUTE_MODULES:
            parameter += 0.1 * torch.randn_like(parameter)
    after = network.compute_outputs(crops)
    assert {
        name for name in before if not torch.equal(before[name], after[name])
    } == EXPRESSION_OUTPUTS


def test_upper_half_of_feature_map_changes_only_upper_face_units(network):
    features = torch.zeros(2, 40, 12, 12)
    features[1, :, :6] = 1000 * torch.randn(40, 6, 12)
    first, second = network.action_units(features)
    changed = [
        unit for unit, is_changed in zip(ACTION_UNITS, first != second, strict=True) if is_changed
    ]
    assert changed == ["au01", "au02", "au04", "au05", "au06", "au07", "au09", "au43"]

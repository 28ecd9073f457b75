"""The MPCNN paper's equations and layer sizes, against manually derived values."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from mien.models.fusion import Fusion, ModelOutput
from mien.models.losses import Targets, compute_joint_loss
from mien.models.mpcnn import Mpcnn, crop_eyes_and_mouth
from mien.training.image_dataset import compute_view_weights


def build_output():
    """Return logits for two images, two views and two classes, as log-probabilities."""
    branches = torch.tensor([[[0.8, 0.2], [0.4, 0.6]], [[0.5, 0.5], [0.3, 0.7]]])
    pose = torch.tensor([[0.75, 0.25], [0.4, 0.6]])
    return ModelOutput(branches.log().requires_grad_(), pose.log().requires_grad_())


def build_targets(pose=((1.0, 0), (0, 1)), class_mask=((True, True), (True, True))):
    return Targets(torch.eye(2), torch.tensor(pose), torch.tensor(class_mask))


def test_probabilities_weight_branches_by_pose():
    expected = [[0.75 * 0.8 + 0.25 * 0.4, 0.3], [0.4 * 0.5 + 0.6 * 0.3, 0.62]]
    assert build_output().compute_probabilities().detach().numpy() == pytest.approx(
        np.array(expected)
    )


def test_squared_joint_loss_matches_equations_1_to_3():
    # Eq. 1: 0.2² + 0.2² = 0.08 in view 0, and 0.3² + 0.3² = 0.18 in view 1, each over N_B = 2.
    # Eq. 2: (0.125 + 0.32) / 2. Eq. 3: λ is 0.75 and 0.6, and the pose loss weighs 0.5.
    expected = 0.75 * 0.04 + 0.6 * 0.09 + 0.5 * 0.2225
    assert compute_joint_loss(build_output(), build_targets(), "squared").item() == pytest.approx(
        expected
    )


def test_cross_entropy_joint_loss():
    expression = -(0.75 * math.log(0.8) + 0.6 * math.log(0.7)) / 2
    pose = -(math.log(0.75) + math.log(0.6)) / 2
    loss = compute_joint_loss(build_output(), build_targets(), "cross-entropy")
    assert loss.item() == pytest.approx(expression + 0.5 * pose)


def test_joint_loss_adds_weighted_stream_losses():
    output = build_output()
    output_with_streams = ModelOutput(output.branches, output.pose, (output,) * 3)
    assert compute_joint_loss(
        output_with_streams, build_targets(), "squared"
    ).item() == pytest.approx(1.9 * 0.19525)


def test_branch_gradient_is_view_specific_and_pose_gradient_is_equation_2():
    output = build_output()
    compute_joint_loss(output, build_targets(), "squared").backward()
    assert output.branches.grad.any(dim=2).tolist() == [[True, False], [False, True]]
    # d/dz of 0.5 * (1/2) * 2 (1 - p)², with p = softmax(z): -(1 - p) p (1 - p).
    assert output.pose.grad[0].tolist() == pytest.approx([-0.046875, 0.046875])


@pytest.mark.parametrize("loss_type", ["squared", "cross-entropy"])
def test_joint_loss_has_zero_gradient_for_missing_pose_and_masked_classes(loss_type):
    output = build_output()
    masked_targets = build_targets(
        pose=((0.0, 0), (0, 0)), class_mask=((True, False), (True, True))
    )
    compute_joint_loss(output, masked_targets, loss_type).backward()
    assert output.pose.grad.abs().max() < 1e-7
    assert output.branches.grad.any(dim=2).tolist() == [[False, False], [True, True]]


def test_table_1_fuses_the_mouth_last():
    fusion = Fusion((1, 1, 1), (1, 1), (0.7, 0.8)).eval()
    with torch.no_grad():
        fusion.first[0].weight[:] = torch.tensor([[1.0, -2.0]])
        fusion.second[0].weight[:] = torch.tensor([[3.0, 5.0]])
        fusion.second[0].bias[:] = 1
    face, eyes, mouth = torch.tensor([[[4.0], [1]], [[1], [4]], [[2], [2]]])
    # ReLU(4 - 2) = 2, then 3·2 + 5·2 + 1. ReLU(1 - 8) = 0, then 5·2 + 1.
    assert fusion([face, eyes, mouth]).flatten().tolist() == [17, 11]
    assert [fusion.first[2].p, fusion.second[2].p] == pytest.approx([0.3, 0.2])


def test_mpcnn_layer_shapes_match_paper():
    network, shapes = Mpcnn(class_count=7, view_count=5), []
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            assert module.kernel_size == (5, 5)
            module.register_forward_hook(lambda _, __, out: shapes.append(tuple(out.shape[1:])))
    output = network(torch.zeros(1, 200, 200, dtype=torch.uint8))
    stream_shapes = [(16, 40, 140), (32, 20, 70), (32, 10, 35)]
    assert shapes == [(32, 200, 200), (64, 100, 100), (64, 50, 50), *stream_shapes, *stream_shapes]
    assert network.recogniser.heads.expression.in_features == 1536
    assert (output.branches.shape, len(output.streams)) == ((1, 5, 7), 3)
    assert not torch.equal(output.branches[:, 0], output.branches[:, 1])


def test_eye_region_is_above_mouth_region():
    eyes, mouth = crop_eyes_and_mouth(torch.arange(200.0)[:, None].expand(1, 1, 200, 200))
    assert eyes.min() < 0.3 * 200 < eyes.max() < mouth.min() < 0.75 * 200 < mouth.max()


def test_yaw_is_interpolated_between_nearest_views():
    weights = compute_view_weights(np.array([-45, 30, 200, np.nan]), (-45, 0, 45))
    assert weights == pytest.approx(np.array([[1, 0, 0], [0, 1 / 3, 2 / 3], [0, 0, 1], [0, 0, 0]]))

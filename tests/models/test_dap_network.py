import numpy as np
import pytest
import torch
from torch.nn import functional

from mien.inference.spec import TemporalConfig
from mien.models.dap import Cnn3d, Dap, compute_squared_error
from mien.models.preprocessing import standardize_crops

ANCHORS = tuple(map(tuple, np.random.default_rng(0).uniform(-0.33, 0.33, (13, 2)).tolist()))


def build_network(deformation="published", **options):
    torch.manual_seed(0)
    network = Dap(2, TemporalConfig(filter_count=1, anchors=ANCHORS, **options), deformation)
    with torch.no_grad():
        network.convolutions.bias.normal_(0, 0.1)
        network.convolutions.level.uniform_(0, 0.2)
        network.convolutions.enable_lcn()
        if deformation != "none":
            network.costs.normal_(0, 0.01)
    return network


def generate_noise(*shape):
    return torch.randint(256, (*shape, 64, 64), dtype=torch.uint8)


def forward_dense(network, segments):
    """Score (batch, frames, 64, 64) segments by 3D convolution over the full maps."""
    _, d5 = network.compute_part_maps(segments)
    return network.forward_head(network.flatten_maps(network.crop_windows(d5)))


def test_dap_layer_shapes_match_paper():
    network = Dap(7, TemporalConfig(anchors=ANCHORS), "published")
    assert network.convolutions.generic.weight.shape == (64, 3, 9, 9)
    assert network.convolutions.get_filters().shape == (13, 7 * 2, 64, 3, 9, 9)
    with torch.no_grad():
        assert network.convolutions.forward_stem(generate_noise(1, 7)).shape == (1, 5, 64, 28, 28)
        assert [maps.shape for maps in network.compute_part_maps(generate_noise(1, 7))] == [
            (1, 13, 14, 3, 10, 10)
        ] * 2
        assert network(generate_noise(1, 12)).shape == (1, 12 - 7 + 1, 7)


@pytest.mark.parametrize(
    ("deformation", "options"),
    [
        ("published", {}),
        ("published", {"window": 10, "frame_count": 5}),
        ("softmax", {"window": 4}),
        ("none", {"frame_count": 9}),
    ],
)
def test_fast_path_matches_dense_scores_and_gradients(deformation, options):
    network = build_network(deformation, **options)
    sequence, targets = generate_noise(network.frame_count + 1), torch.rand(2, 2)
    fast_scores = network(sequence[None])[0]
    dense_scores = forward_dense(network, torch.stack([sequence[:-1], sequence[1:]]))
    assert (fast_scores[0] - fast_scores[1]).abs().max() > 1e-4
    torch.testing.assert_close(fast_scores, dense_scores, atol=1e-5, rtol=0)
    weights = list(network.parameters())
    gradients = (
        torch.autograd.grad(compute_squared_error(sample, targets), weights)
        for sample in (fast_scores, dense_scores)
    )
    for actual, expected in zip(*gradients, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm()


@pytest.mark.parametrize("deformation", ["published", "softmax"])
def test_static_crop_matches_repeated_segment(deformation):
    network, crops = build_network(deformation), generate_noise(2)
    scores = network(crops), network(crops[:, None].expand(-1, network.frame_count, -1, -1))
    torch.testing.assert_close(*scores, atol=1e-5, rtol=0)
    weights = list(network.parameters())
    gradients = (torch.autograd.grad(path_scores.square().sum(), weights) for path_scores in scores)
    for actual, expected in zip(*gradients, strict=True):
        assert (actual - expected).norm() <= 1e-2 * expected.norm()


def test_local_contrast_normalization_applies_only_if_enabled():
    layers, crops = Cnn3d(2, TemporalConfig(filter_count=1)).convolutions, generate_noise(1, 1)
    crops[..., :32] //= 3
    torch.testing.assert_close(layers.normalize_input(crops), standardize_crops(crops[0]))
    layers.enable_lcn()
    for region in layers.normalize_input(crops)[..., :20], layers.normalize_input(crops)[..., -20:]:
        assert (region.mean(), region.std()) == pytest.approx((0, 1), abs=0.15)


def test_cnn3d_fast_path_matches_dense_convolution():
    torch.manual_seed(0)
    layers, sequence = Cnn3d(2, TemporalConfig(filter_count=1)).convolutions, generate_noise(8)
    with torch.no_grad():
        dense = layers.forward_dense(torch.stack([sequence[:-1], sequence[1:]]))
        torch.testing.assert_close(layers(sequence[None], 7)[0], dense, atol=1e-5, rtol=0)


def test_gradients_match_equations_12_to_18():
    network, segment, y = build_network(window=10), generate_noise(1, 7), torch.tensor([0.2, 0.8])
    compute_squared_error(network(segment)[0], y[None]).backward()
    layers = network.convolutions

    def assert_gradient_close(actual, expected):
        assert expected.norm() > 0
        assert (actual - expected).norm() < 1e-3 * expected.norm()

    with torch.no_grad():
        s2 = layers.forward_stem(segment)[0].transpose(0, 1)
        d5 = network.compute_part_maps(segment)[1][0]
        p6 = network.compute_part_scores(d5.flatten(1))
        e = network.output(p6) - y
        assert_gradient_close(network.output.weight.grad, torch.outer(e, p6))  # Eq. 12
        active = p6.view(13, 2) > 0
        for part in active.any(1).nonzero()[:3, 0].tolist():
            delta6 = (network.output.weight.T @ e).view(13, 2)[part] * active[part]  # Eq. 13
            w6 = network.connections[part].weight
            assert_gradient_close(w6.grad, torch.outer(delta6, d5[part].flatten()))  # Eq. 14
            delta4 = (w6.T @ delta6).view_as(d5[part])  # Eq. 15 and 17
            z, row, column = np.mgrid[-1:2, :10, :10]
            anchor_x, anchor_y = np.array(ANCHORS[part]) * 16 + 4.5
            offsets = torch.tensor(np.array([column - anchor_x, row - anchor_y, z])).float()
            phi = torch.cat([offsets, offsets**2])  # Eq. 4 and 5
            # Eq. 16. The paper omits the minus sign that Eq. 3 requires.
            assert_gradient_close(network.costs.grad[part], -(delta4.sum(0) * phi).sum((1, 2, 3)))
            c3 = functional.conv3d(s2, layers.get_filters()[part], layers.bias[part])
            upsampled = delta4.repeat_interleave(2, 2).repeat_interleave(2, 3) / 4
            expected = functional.conv3d(s2[:, None], (upsampled * (c3 > 0))[:, None])  # Eq. 18
            actual = layers.banks[part].weight.grad.unflatten(0, (3, -1))
            assert_gradient_close(actual.permute(2, 1, 0, 3, 4), expected)
        assert active.any()


def test_deformation_cost_depends_on_input_only_with_softmax():
    sequences = generate_noise(2, 7)

    def measure_cost_effect(network):
        with torch.no_grad():
            before = network.forward_features(sequences)
            network.costs[:, 3:] += 1
            change = network.forward_features(sequences) - before
        return (change[0] - change[1]).abs().max()

    assert measure_cost_effect(build_network("published")) < 1e-5
    assert measure_cost_effect(build_network("softmax")) > 1e-2

"""Structured pruning of MobileNet's layers, without gradient descent.

Hidden channels are removed by optimal brain surgeon (Hassibi and Stork 1993). The layers that read
them are then refitted by least squares, to the unpruned network's activations.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mien.models.resizing import resize_layers

_BATCH_SIZE = 16
# The ridge penalty, as a fraction of the inputs' mean variance.
_DAMPING = 1e-3
_EXPANSION_LAYERS = ("conv_pw", "bn1", "conv_dw", "bn2")


class LinearFit:
    """Accumulates the moments for a ridge regression of outputs on inputs."""

    def __init__(self) -> None:
        self._moments, self._input_count = torch.zeros((), dtype=torch.float64), 0

    def add_samples(self, inputs: Tensor, outputs: Tensor) -> None:
        """The second axis of each tensor indexes the channels, and all others the samples."""
        rows = torch.cat([inputs, outputs, torch.ones_like(inputs[:, :1])], 1)
        rows = rows.movedim(1, -1).flatten(0, -2)
        self._moments, self._input_count = self._moments + (rows.T @ rows).double(), inputs.shape[1]

    def solve_weights(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights and biases on the inputs `indices`, and their inverse covariance."""
        moments = self._moments / self._moments[-1, -1]
        means, outputs = moments[-1], slice(self._input_count, -1)
        covariance = (moments - torch.outer(means, means))[indices]
        gram = covariance[:, indices]
        inverse = torch.linalg.inv(gram + _DAMPING * gram.diag().mean() * torch.eye(len(gram)))
        weights = (inverse @ covariance[:, outputs]).T
        return weights, means[outputs] - weights @ means[indices], inverse

    def select_inputs(self, count: int) -> Tensor:
        """Remove the input that raises the error least until `count` remain. Return those."""
        weights, _, inverse = self.solve_weights(torch.arange(self._input_count))
        keep_mask = torch.ones(self._input_count, dtype=torch.bool)
        for _ in range(self._input_count - count):
            errors = weights.square().sum(0) / inverse.diag()
            index = errors.masked_fill(~keep_mask, torch.inf).argmin()
            row = inverse[index] / inverse[index, index]
            weights.addr_(weights[:, index].clone(), row, alpha=-1)
            inverse.addr_(inverse[:, index].clone(), row, alpha=-1)
            keep_mask[index] = False
        return keep_mask.nonzero()[:, 0]


@torch.no_grad()
def prune_stream(stream: nn.Module, widths: Sequence[int], inputs: Tensor) -> None:
    """Reduce the hidden channels of each of `stream`'s first layers to its width, in place.

    Those layers are inverted residual blocks, optionally followed by a convolution that is pooled
    and projected. The blocks lose their squeeze-and-excitation layers. `inputs` are calibration
    samples.
    """
    layers, reference = list(stream.children()), inputs
    for index, width in enumerate(widths):
        layer = layers[index]
        if hasattr(layer, "conv_pw"):
            reference = run_batches(layer, reference)
            _prune_block(layer, width, inputs, reference)
            inputs = run_batches(layer, inputs)
        else:
            _prune_pooled_convolution(nn.Sequential(*layers[index:]), width, inputs, reference)


def run_batches(module: nn.Module, inputs: Tensor) -> Tensor:
    return torch.cat([module(batch) for batch in torch.split(inputs, _BATCH_SIZE)])


def _prune_block(block: nn.Module, width: int, inputs: Tensor, targets: Tensor) -> None:
    block.add_module("se", nn.Identity())
    expand, fit = nn.Sequential(*map(block.get_submodule, _EXPANSION_LAYERS)), LinearFit()
    targets = targets - inputs if block.has_skip else targets
    for start in range(0, len(inputs), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        fit.add_samples(expand(inputs[rows]), targets[rows])
    indices = fit.select_inputs(width)
    weights = _select_channels(block, _EXPANSION_LAYERS, indices)
    matrix, weights["bn3.running_mean"] = _solve_normalized(
        fit, indices, block.get_submodule("bn3")
    )
    weights["conv_pwl.weight"] = matrix[..., None, None]
    _load_weights(block, weights)


def _prune_pooled_convolution(
    layers: nn.Sequential, width: int, inputs: Tensor, reference: Tensor
) -> None:
    """`layers` are the convolution, pooling, flattening, a linear layer and its normalization."""
    fit = LinearFit()
    fit.add_samples(run_batches(layers[:3], inputs), run_batches(layers[:5], reference))
    indices = fit.select_inputs(width)
    weights = _select_channels(layers, ("0",), indices)
    weights["3.weight"], weights["4.running_mean"] = _solve_normalized(fit, indices, layers[4])
    _load_weights(layers, weights)


def _select_channels(module: nn.Module, names: Sequence[str], indices: Tensor) -> dict[str, Tensor]:
    """Return the weights of `module`, with only the outputs `indices` of its layers `names`."""
    prefixes = tuple(f"{name}." for name in names)
    return {
        name: values[indices] if name.startswith(prefixes) and values.ndim else values
        for name, values in module.state_dict().items()
    }


def _solve_normalized(fit: LinearFit, indices: Tensor, norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the weights and `running_mean` with which a layer and its `norm` compute the fit."""
    weights, biases, _ = fit.solve_weights(indices)
    state = norm.state_dict()
    scales = state["weight"] / (state["running_var"] + norm.eps).sqrt()
    return weights / scales[:, None], (state["bias"] - biases) / scales


def _load_weights(module: nn.Module, weights: dict[str, Tensor]) -> None:
    resize_layers(module, weights)
    module.load_state_dict(weights)

"""Fitting a MobileNet-based network to pruned weights, whose layers are narrower than its own."""

from collections.abc import Mapping

from torch import Tensor, nn


def resize_layers(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give each tensor of `network` that `weights` names its shape there, without its values.

    A block in `weights` that has no squeeze-and-excitation weights loses that layer.
    """
    for name, tensor in network.state_dict(keep_vars=True).items():
        if name in weights and weights[name].shape != tensor.shape:
            tensor.data = tensor.new_zeros(weights[name].shape)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.groups = len(layer.weight)
        if f"{name}.conv_pwl.weight" in weights and f"{name}.se.conv_reduce.weight" not in weights:
            layer.add_module("se", nn.Identity())

"""Loading a model file's weights into a network whose classes and views may differ."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from mien.core.labels import match_classes
from mien.errors import ModelError
from mien.inference.model import Model
from mien.inference.spec import ModelSpec
from mien.models.compact import Compact
from mien.models.onnx_io import TARGET_BRANCH_PREFIX, read_weights
from mien.models.registry import create_network
from mien.models.regression import TargetBranch
from mien.models.resizing import resize_layers
from mien.utils.typing import FloatArray


def load_network(model: Model) -> nn.Module:
    """Return the PyTorch network in a model file, in eval mode."""
    network: nn.Module = create_network(model.spec, pretrained=False)
    transfer_weights(network, model.spec, model)
    return network.eval()


def load_target_branch(model: Model) -> TargetBranch:
    """Return the branch that predicts `model.spec.targets`."""
    branch = TargetBranch(create_network(model.spec, pretrained=False), model.spec.targets)
    weights = read_weights(model.path, TARGET_BRANCH_PREFIX)
    resize_layers(branch.streams, {n.removeprefix("streams."): v for n, v in weights.items()})
    try:
        branch.load_state_dict(weights)
    except RuntimeError as error:
        raise ModelError(f"{model.path}: its weights do not fit its targets") from error
    return branch


def transfer_weights(
    network: nn.Module,
    spec: ModelSpec,
    model: Model,
    class_mapping: Mapping[str, FloatArray] | None = None,
) -> None:
    """Copy the weights of `model` into `network`, whose classes and views are those of `spec`.

    A class that `model` has by name keeps its output weights. A class in `class_mapping` starts
    from the mean of the model's output weights, weighted by its entry there.
    """
    one_hot = np.eye(len(model.spec.classes))
    class_indices = match_classes(spec.classes, model.spec.classes)
    mapping = {**(class_mapping or {}), **{name: one_hot[i] for name, i in class_indices.items()}}
    source, destination = read_weights(model.path), network.state_dict()
    if spec.architecture != model.spec.architecture:
        source = {name: values for name, values in source.items() if name in destination}
    if not source or not set(source) <= set(destination):
        raise ModelError(f"{model.path}: its weights do not fit the network {spec.architecture}")
    classifier_names = _find_classifier_layers(network, len(spec.classes))
    if isinstance(network, Compact):
        resize_layers(network, {name: v for name, v in source.items() if "heads." not in name})
        destination = network.state_dict()
    has_same_views = spec.views_deg == model.spec.views_deg
    with torch.no_grad():
        for name, values in source.items():
            layer_name = name.rpartition(".")[0]
            if layer_name in classifier_names:
                _copy_class_weights(values, destination[name], model.spec, spec, mapping)
            elif has_same_views or not layer_name.endswith("heads.pose"):
                destination[name].copy_(values)


def _find_classifier_layers(network: nn.Module, class_count: int) -> set[str]:
    """A distilled timm model has two classifiers, and each may have several layers."""
    classifiers: list[nn.Module] = []
    for child in network.children():
        if hasattr(child, "get_classifier"):
            heads = child.get_classifier()  # type: ignore[operator]
            classifiers += heads if isinstance(heads, tuple) else [heads]
    class_layers = {
        layer
        for layer in nn.ModuleList(classifiers).modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == class_count
    }
    return {
        name
        for name, layer in network.named_modules()
        if name.endswith(("heads.expression", "heads.by_view")) or layer in class_layers
    }


def _copy_class_weights(
    source: Tensor,
    destination: Tensor,
    source_spec: ModelSpec,
    destination_spec: ModelSpec,
    class_mapping: Mapping[str, FloatArray],
) -> None:
    source = torch.unflatten(source, 0, (-1, len(source_spec.classes)))
    destination = torch.unflatten(destination, 0, (-1, len(destination_spec.classes)))
    if source_spec.views_deg != destination_spec.views_deg:
        source = source.mean(0, keepdim=True)
    for name, weights in class_mapping.items():
        mean = source.float().movedim(1, -1) @ torch.tensor(weights, dtype=torch.float32)
        destination[:, destination_spec.classes.index(name)] = mean

"""Exporting a network to a model file, and reading its weights back."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxscript import ir, optimizer
from torch import Tensor, nn

from mien.inference.model import Model
from mien.inference.spec import SPEC_KEY, ModelSpec
from mien.models.graph_capture import capture_graph
from mien.models.heads import activate_output
from mien.models.multitask import Multitask
from mien.models.registry import get_architectures
from mien.models.regression import TargetBranch
from mien.utils.filesystem import write_output

_NETWORK_PREFIX = "network."
TARGET_BRANCH_PREFIX = "target_branch."
_WEIGHT_PREFIXES = (_NETWORK_PREFIX, TARGET_BRANCH_PREFIX)
_FLOAT16_SUFFIX = ".float16"


class _ExportWrapper(nn.Module):
    """Maps crops to named outputs. The names of its modules are the weights' stored prefixes."""

    def __init__(
        self, network: nn.Module, spec: ModelSpec, target_branch: TargetBranch | None
    ) -> None:
        super().__init__()
        config = get_architectures().get(spec.architecture)
        self.network, self.target_branch = network, target_branch
        self._method_name = config.export_method if config else None
        self._is_temporal = spec.temporal is not None

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        if self.target_branch:
            return self.target_branch.compute_outputs(cast(Multitask, self.network), crops)
        if self._method_name:
            return dict(getattr(self.network, self._method_name)(crops))
        if self._is_temporal:
            # The crops are the frames of one run, and each segment in it gets a row.
            return {"scores": self.network(crops[None])[0]}
        output = self.network(crops)
        return {
            "probabilities": output.compute_probabilities(),
            "pose": output.pose.softmax(1),
            **{name: activate_output(name, values) for name, values in output.auxiliary.items()},
        }


def export_model(
    network: nn.Module,
    spec: ModelSpec,
    path: Path,
    metadata: Mapping[str, str],
    target_branch: TargetBranch | None = None,
) -> None:
    """Write one ONNX file. Weight matrices are stored as float16 and cast to float32 on loading.

    Weights keep their PyTorch names and nothing is folded into them, so that the file can be
    fine-tuned. ONNX Runtime folds constants when it loads the file. `target_branch` predicts
    `spec.targets`.
    """
    model = _build_graph(_ExportWrapper(network, spec, target_branch).eval(), spec)
    _convert_weights_to_float16(model.graph)
    write_model(model, spec, path, metadata)


def write_model(
    model: onnx.ModelProto, spec: ModelSpec, path: Path, metadata: Mapping[str, str]
) -> None:
    graph = model.graph
    # The exporter records stack traces, which hold local file paths.
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del element.metadata_props[:]
    helper.set_model_props(model, {SPEC_KEY: spec.to_json(), **metadata})
    with write_output(path) as partial_path:
        partial_path.write_bytes(model.SerializeToString())
        # A file that cannot run must not be published, or replace the checkpoint.
        Model(partial_path).predict(np.zeros((1, *spec.crop.shape), np.uint8))


def read_weights(path: Path, prefix: str = _NETWORK_PREFIX) -> dict[str, Tensor]:
    """Return a model file's weights by their PyTorch names. Training-only layers are absent."""
    return {
        tensor.name.removeprefix(prefix).removesuffix(_FLOAT16_SUFFIX): torch.tensor(
            numpy_helper.to_array(tensor)
        )
        for tensor in onnx.load_model_from_string(path.read_bytes()).graph.initializer
        if tensor.name.startswith(prefix)
    }


def _convert_weights_to_float16(graph: onnx.GraphProto) -> None:
    casts = []
    for tensor in graph.initializer:
        if tensor.name.startswith(_WEIGHT_PREFIXES) and len(tensor.dims) > 1:
            name, values = tensor.name, numpy_helper.to_array(tensor)
            if values.dtype == np.float32:
                stored_name = name + _FLOAT16_SUFFIX
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored_name))
                casts.append(helper.make_node("Cast", [stored_name], [name], to=tensor.FLOAT))
    nodes = [*casts, *graph.node]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def _build_graph(wrapper: nn.Module, spec: ModelSpec) -> onnx.ModelProto:
    crop_count = 3 + (spec.temporal.frame_count if spec.temporal else 0)
    crops = np.random.default_rng(0).integers(256, size=(crop_count, *spec.crop.shape))
    wrapper.to(memory_format=torch.contiguous_format)
    model = ir.from_proto(capture_graph(wrapper, torch.from_numpy(crops).byte()))
    # This folds shape arithmetic but, unlike the full optimizer, leaves the weights unchanged.
    optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=_should_fold)
    optimizer.remove_unused_nodes(model)
    return ir.to_proto(model)


def _should_fold(node: ir.Node) -> bool | None:
    """Return False for a node that reads a weight. None leaves the decision to the optimizer."""
    names = [value.name or "" for value in node.inputs if value]
    return False if any(name.startswith(_WEIGHT_PREFIXES) for name in names) else None

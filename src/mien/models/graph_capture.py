"""Conversion of a PyTorch module to an ONNX graph whose first dimension may have any size."""

import logging
import warnings
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from mien.errors import ModelError
from mien.inference.session import RUNTIME_ERRORS, create_session

_INPUT_NAME = "crops"
_OPSET_VERSION = 20
_TOLERANCE = 1e-3


@torch.no_grad()
def capture_graph(module: nn.Module, crops: Tensor) -> onnx.ModelProto:
    """Convert `module`, which maps uint8 `crops` to named outputs. Weights keep their names.

    Tracing is about ten times as fast as `torch.export`, but it supports fewer operators, and it
    records a size such as `len(crops)` as a constant. So its graph is used only if it reproduces
    the module's outputs for another number of crops.
    """
    outputs: dict[str, Tensor] = module(crops)
    with warnings.catch_warnings(action="ignore"):
        with suppress(ModelError, *RUNTIME_ERRORS):
            model = _trace_module(module, crops[1:], outputs)
            session = create_session(model.SerializeToString(), Path("the traced graph"))
            arrays = session.run(None, {_INPUT_NAME: crops.numpy()})
            if all(map(_is_close, arrays, outputs.values(), strict=True)):
                return model
        return _export_module(module, crops, outputs)


def _is_close(actual: np.ndarray, expected: Tensor) -> bool:
    return actual.shape == expected.shape and np.allclose(
        actual, expected.numpy(), rtol=_TOLERANCE, atol=_TOLERANCE
    )


def _trace_module(module: nn.Module, crops: Tensor, outputs: dict[str, Tensor]) -> onnx.ModelProto:
    file = BytesIO()
    torch.onnx.export(
        module,
        (crops,),
        file,  # type: ignore[arg-type]
        input_names=[_INPUT_NAME],
        output_names=list(outputs),
        dynamic_axes={_INPUT_NAME: {0: "crop_count"}},
        opset_version=_OPSET_VERSION,
        dynamo=False,
        # Otherwise weights are folded, and equal ones are merged, which loses their names.
        do_constant_folding=False,
        keep_initializers_as_inputs=True,
    )
    model = onnx.load_model_from_string(file.getvalue())
    del model.graph.input[1:], model.graph.output[:]
    model.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, *values.shape[1:]])
        for name, values in outputs.items()
    )
    return model


def _export_module(module: nn.Module, crops: Tensor, outputs: dict[str, Tensor]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        module,
        (crops,),
        input_names=[_INPUT_NAME],
        output_names=list(outputs),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        opset_version=_OPSET_VERSION,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return program.model_proto

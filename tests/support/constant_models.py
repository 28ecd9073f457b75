"""Synthetic models whose outputs are constants, independent of the pretrained weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from mien.core.attributes import ACTION_UNITS
from mien.core.geometry import CropSpec
from mien.inference.spec import SPEC_KEY, ModelSpec

BASIC_OUTPUTS = {"probabilities": [0.25, 0.75], "pose": [1]}
ACTION_UNIT_INTENSITIES = {"au01": 0.4, "au06": 0.6, "au12": 0.9, "au25": 0.5}
ALL_OUTPUTS = BASIC_OUTPUTS | {
    "yaw_deg": 0,
    "pitch_deg": 30,
    "roll_deg": 0,
    "action_units": [ACTION_UNIT_INTENSITIES.get(unit, 0.1) for unit in ACTION_UNITS],
    "landmarks": [(0.2 * np.cos(angle), 0.2 * np.sin(angle)) for angle in np.linspace(0, 6, 68)],
}
_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
constant (uint8[N, 24, 24] crops) => () <int64[2] axes = {1, 2}> {
    pixels = Cast <to = 1> (crops)
    mean = ReduceMean <keepdims = 0> (pixels, axes)
    zeros = Sub (mean, mean)
}"""


def write_constant_model(path, outputs, name="constant", classes=("neutral", "happiness")):
    model = parser.parse_model(_GRAPH)
    for output_name, value in outputs.items():
        constant = np.asarray(value, np.float32)
        shape = np.array([-1] + [1] * constant.ndim, np.int64)
        model.graph.initializer.append(numpy_helper.from_array(constant, f"{output_name}.value"))
        model.graph.initializer.append(numpy_helper.from_array(shape, f"{output_name}.shape"))
        zeros_name = f"{output_name}.zeros"
        model.graph.node.extend(
            [
                helper.make_node("Reshape", ["zeros", f"{output_name}.shape"], [zeros_name]),
                helper.make_node("Add", [zeros_name, f"{output_name}.value"], [output_name]),
            ]
        )
        model.graph.output.append(
            helper.make_tensor_value_info(
                output_name, onnx.TensorProto.FLOAT, ["N", *constant.shape]
            )
        )
    spec = ModelSpec(name, "constant", classes, (), CropSpec(24, 1.0))
    helper.set_model_props(model, {SPEC_KEY: spec.to_json()})
    onnx.save(model, path)
    return path

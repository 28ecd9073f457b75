"""Access to the expression features inside an image model's ONNX graph."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnxscript import optimizer

from mien.errors import ModelError
from mien.inference.rewriting import add_row_loop
from mien.inference.session import create_session, read_graph
from mien.utils.typing import FloatArray, ImageArray

FEATURES_TENSOR = "backbone.features"
REPLACED_OUTPUTS = ("probabilities", "intensity")

# The layer with this weight reads the concatenated vectors of the face, eye and mouth streams.
_STREAM_READER_WEIGHT = "network.intensity.weight"
# The layers with these weights read the hidden vectors of the two action unit streams.
_UNIT_READER_WEIGHTS = {f"network.action_units.{half}.5.weight" for half in ("upper", "lower")}
_APPENDED_OUTPUTS = ("action_units", "probabilities")
_BATCH_SIZE = 16


class FeatureExtractor:
    """Computes `FEATURES_TENSOR`: a model's streams' vectors, action units and probabilities.

    Attributes:
        backbone: The serialized model with that tensor added, and without `REPLACED_OUTPUTS`.
    """

    def __init__(self, path: Path) -> None:
        model = onnx.load_model_from_string(read_graph(path))
        _add_features_tensor(model.graph, path)
        del model.metadata_props[:]
        self.backbone = model.SerializeToString()
        del model.graph.output[:]
        model.graph.output.append(helper.make_empty_tensor_value_info(FEATURES_TENSOR))
        optimizer.remove_unused_nodes(model)
        self._session = create_session(add_row_loop(model.SerializeToString()), path)

    def compute_features(self, crops: ImageArray) -> FloatArray:
        """Return (crops, features) float32."""
        batches = np.array_split(crops, max(1, round(len(crops) / _BATCH_SIZE)))
        return np.concatenate([self._session.run(None, {"crops": batch})[0] for batch in batches])


def _add_features_tensor(graph: onnx.GraphProto, path: Path) -> None:
    readers = [node for node in graph.node if _STREAM_READER_WEIGHT in node.input]
    if not readers:
        raise ModelError(f"{path}: no layer reads {_STREAM_READER_WEIGHT}, so it has no features.")
    readers[1:] = [node for node in graph.node if _UNIT_READER_WEIGHTS.intersection(node.input)]
    outputs = {value.name: value for value in graph.output}
    inputs = [node.input[0] for node in readers]
    inputs += [name for name in _APPENDED_OUTPUTS if name in outputs]
    graph.node.append(helper.make_node("Concat", inputs, [FEATURES_TENSOR], axis=1))
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"backbone.{name}" if name in REPLACED_OUTPUTS else name for name in names]
    for name in outputs.keys() & REPLACED_OUTPUTS:
        graph.output.remove(outputs[name])

"""Removing what earlier releases stored about participants from a model file."""

from copy import replace
from pathlib import Path

import onnx

from mien.evaluation.leakage import EMBEDDED_HASHES_KEY, TrainingFingerprints, reserve_model_files
from mien.inference.model import Model
from mien.inference.spec import SPEC_KEY, redact_training_data


def write_stripped_model(path: Path, output_path: Path, *, overwrite: bool = False) -> None:
    """The graph and weights are copied unchanged. The hashes move to the private file."""
    with reserve_model_files(output_path, overwrite, inputs=[path]) as output:
        model = Model(path)
        training_data = redact_training_data(model.spec.training_data)
        spec = replace(model.spec, name=output_path.stem, training_data=training_data)
        metadata = model.metadata | {SPEC_KEY: spec.to_json()}
        metadata.pop(EMBEDDED_HASHES_KEY, None)
        graph = onnx.load_model_from_string(path.read_bytes())
        onnx.helper.set_model_props(graph, metadata)
        with output.write_file() as partial_path:
            partial_path.write_bytes(graph.SerializeToString())
        if fingerprints := TrainingFingerprints.load(model.path, model.metadata):
            fingerprints.write_private_file(output.final_path)

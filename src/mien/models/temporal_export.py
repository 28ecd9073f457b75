"""Exporting a `TemporalNetwork` together with the image model whose features it reads."""

import base64
from collections.abc import Mapping
from pathlib import Path

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from mien.inference.feature_predictor import ENCODING_OUTPUT, TEMPORAL_HEAD_KEY
from mien.inference.spec import ModelSpec
from mien.models.feature_graph import FEATURES_TENSOR
from mien.models.graph_capture import capture_graph
from mien.models.onnx_io import write_model
from mien.models.temporal import TemporalNetwork

_PREFIX = "temporal."


class _FrameStage(nn.Module):
    """Maps each frame's features to its encoding, and to the probabilities of a static face."""

    def __init__(self, network: TemporalNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        encodings = self.network.encode_frames(features)
        probabilities = self.network.score_static_frames(encodings)
        return {ENCODING_OUTPUT: encodings, "probabilities": probabilities}


class _TrackStage(_FrameStage):
    def forward(self, features: Tensor) -> dict[str, Tensor]:
        return {"scores": self.network.score_segments(features[None])[0]}


@torch.no_grad()
def export_temporal_model(
    network: TemporalNetwork, spec: ModelSpec, path: Path, metadata: Mapping[str, str]
) -> None:
    """Write one ONNX file: the backbone and the frame stage, with the track stage as metadata."""
    features = torch.randn(network.frame_count + 3, len(network.feature_mean))
    frame_stage = capture_graph(_FrameStage(network).eval(), features).graph
    track_stage = capture_graph(_TrackStage(network).eval(), network.encode_frames(features))
    model = onnx.load_model_from_string(network.backbone)
    added, graph = compose.add_prefix_graph(frame_stage, _PREFIX), model.graph
    graph.node.append(helper.make_node("Identity", [FEATURES_TENSOR], [added.input[0].name]))
    graph.node.extend(added.node)
    graph.node.extend(
        helper.make_node("Identity", [_PREFIX + value.name], [value.name])
        for value in frame_stage.output
    )
    graph.initializer.extend(added.initializer)
    graph.output.extend(frame_stage.output)
    head = base64.b64encode(track_stage.SerializeToString()).decode()
    write_model(model, spec, path, {TEMPORAL_HEAD_KEY: head, **metadata})

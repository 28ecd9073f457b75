"""Predictions from an image model that has a temporal head over its per-frame encodings."""

import base64
from typing import override

import numpy as np

from mien.core.batch import Predictions
from mien.errors import ModelError
from mien.inference.clip_classifier import ClipClassifier
from mien.inference.graph import Graph
from mien.inference.image_predictor import ImagePredictor
from mien.inference.segments import compute_track_scores, convert_scores, get_context_s
from mien.inference.session import RUNTIME_ERRORS, create_session
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.utils.typing import FloatArray, ImageArray

TEMPORAL_HEAD_KEY = "mien.temporal_head"
"""In the metadata: a base64 ONNX graph from (frames, size) encodings to (segments, classes)."""
ENCODING_OUTPUT = "encoding"


class FeaturePredictor(ImagePredictor):
    """For a crop alone, the graph's `probabilities` are those of a face that does not move."""

    def __init__(
        self, graph: Graph, spec: ModelSpec, batch_size: int, config: TemporalConfig
    ) -> None:
        super().__init__(graph, spec, batch_size)
        self._config, self._class_count = config, len(spec.classes)
        self.context_s = get_context_s(config)
        try:
            head = base64.b64decode(graph.metadata[TEMPORAL_HEAD_KEY], validate=True)
            (encoding_size,) = graph.shapes[ENCODING_OUTPUT] or []
            self._head = create_session(head, graph.path, fixed_shapes=False)
            (self._input_name,) = (tensor.name for tensor in self._head.get_inputs())
            self._score_segments(np.zeros((config.frame_count, encoding_size)))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{graph.path}: its temporal head is damaged: {error!r}") from error

    @override
    def predict_track(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        data = super().predict_track(crops, times_s).data
        return Predictions(data | self.score_encodings(data[ENCODING_OUTPUT], times_s).data)

    def predict_clip(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        if len(crops) == 1:
            return self.predict_images(crops, flip=False)
        encodings = self.predict_frames(crops, np.zeros(len(crops), bool)).data[ENCODING_OUTPUT]
        scores = compute_track_scores(self._score_segments, self._config, encodings, times_s)
        graph = self._graph
        classifier = ClipClassifier.from_metadata(graph.metadata, scores.shape[1], str(graph.path))
        return classifier.predict_clip(scores, self._config.neutral_index)

    def score_encodings(self, encodings: FloatArray, times_s: FloatArray) -> Predictions:
        """Return `probabilities` and `intensity` for each frame of one track."""
        scores = compute_track_scores(self._score_segments, self._config, encodings, times_s)
        return convert_scores(scores, self._config)

    def _score_segments(self, encodings: FloatArray) -> FloatArray:
        failure = f"{self._graph.path}: its temporal head is damaged"
        try:
            (scores,) = self._head.run(None, {self._input_name: encodings.astype(np.float32)})
        except RUNTIME_ERRORS as error:
            raise ModelError(f"{failure}: {error}") from error
        shape = len(encodings) - self._config.frame_count + 1, self._class_count
        if np.shape(scores) != shape or not np.isfinite(scores).all():
            raise ModelError(f"{failure}: expected finite scores of shape {shape}.")
        return np.asarray(scores, float)

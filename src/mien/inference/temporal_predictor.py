"""Predictions from a model that scores segments of consecutive frames."""

import numpy as np

from mien.core.batch import Predictions
from mien.inference.clip_classifier import ClipClassifier
from mien.inference.graph import Graph
from mien.inference.segments import compute_track_scores, convert_scores, get_context_s
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.utils.typing import FloatArray, ImageArray


class TemporalPredictor:
    def __init__(self, graph: Graph, spec: ModelSpec, config: TemporalConfig) -> None:
        graph.check_shapes({"crops": list(spec.crop.shape), "scores": [len(spec.classes)]})
        self._graph, self._config = graph, config
        self.output_names = {"probabilities", "intensity"}
        self.context_s = get_context_s(config)

    def predict_images(self, crops: ImageArray, flip: bool) -> Predictions:
        """Each crop is repeated, as a face that does not move."""
        segments = (np.repeat(crop[None], self._config.frame_count, axis=0) for crop in crops)
        scores = np.concatenate(list(map(self._score_segments, segments)))
        return convert_scores(scores, self._config)

    def predict_track(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        return convert_scores(self._score_track(crops, times_s), self._config)

    def predict_clip(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        if len(crops) == 1:
            return self.predict_images(crops, flip=False)
        scores, graph = self._score_track(crops, times_s), self._graph
        classifier = ClipClassifier.from_metadata(graph.metadata, scores.shape[1], str(graph.path))
        return classifier.predict_clip(scores, self._config.neutral_index)

    def _score_track(self, crops: ImageArray, times_s: FloatArray) -> FloatArray:
        return compute_track_scores(self._score_segments, self._config, crops, times_s)

    def _score_segments(self, frames: ImageArray) -> FloatArray:
        return self._graph.compute_outputs(frames)["scores"]

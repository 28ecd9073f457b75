"""A model file, loaded for prediction."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mien.core.attributes import list_attributes
from mien.core.batch import Predictions
from mien.errors import ModelError, UsageError
from mien.inference.feature_predictor import TEMPORAL_HEAD_KEY, FeaturePredictor
from mien.inference.graph import Graph
from mien.inference.image_predictor import ImagePredictor
from mien.inference.pretrained import DEFAULT_MODEL, resolve_model_path
from mien.inference.spec import SPEC_KEY, ModelSpec
from mien.inference.temporal_predictor import TemporalPredictor
from mien.utils.typing import BoolArray, Device, FloatArray, ImageArray

# A larger batch no longer fits a CPU core's cache.
_BATCH_SIZES = {"cpu": 16, "cuda": 256}


class Model:
    """Safe to call from several threads; each call runs on its own thread alone.

    Attributes:
        attributes: The outputs that it predicts, and those derived from them.
        context_s: How many seconds of frames on either side of a frame can change its row.
        crop_context_s: `context_s` if the context is read as crops, and 0 with `temporal_head`.
        temporal_head: Scores a track from the encodings that `predict_frames` returns, or None.
        batch_size: How many crops to pass at once for the best speed.
        sha256: The digest of the file.
    """

    def __init__(self, model: str | Path = DEFAULT_MODEL, device: Device = "cpu") -> None:
        self.path = resolve_model_path(model)
        graph = Graph(self.path, device)
        self.metadata, self.batch_size = graph.metadata, _BATCH_SIZES[device]
        self.sha256 = graph.sha256
        if SPEC_KEY not in self.metadata:
            raise ModelError(f"{self.path}: an ONNX file, but not a Mien model: it has no spec")
        self.spec = spec = ModelSpec.from_json(self.metadata[SPEC_KEY], str(self.path))
        self.temporal_head = (
            FeaturePredictor(graph, spec, self.batch_size, spec.temporal)
            if spec.temporal and TEMPORAL_HEAD_KEY in self.metadata
            else None
        )
        self._predictor = self.temporal_head or (
            TemporalPredictor(graph, spec, spec.temporal)
            if spec.temporal
            else ImagePredictor(graph, spec, self.batch_size)
        )
        self.context_s = self._predictor.context_s
        self.crop_context_s = 0.0 if self.temporal_head else self.context_s
        names = self._predictor.output_names
        attributes = list_attributes(spec.targets)
        self.attributes = [a for a in attributes if (a.derived_from or a.name) in names]

    def predict(self, crops: ImageArray) -> Predictions:
        """Score one or more static crops, made by `crop_face` with this model's crop spec."""
        return self._predictor.predict_images(crops, self.spec.flip_tta)

    def predict_track(
        self, crops: ImageArray, times_s: Sequence[float] | FloatArray
    ) -> Predictions:
        """Return a row for each of one face's crops, at increasing, possibly irregular times.

        The ends are padded. A window with `context_s` of context on both sides gets the same rows
        as the full track.
        """
        return self._predictor.predict_track(crops, np.asarray(times_s, float))

    def predict_frames(self, crops: ImageArray, embedding_mask: BoolArray) -> Predictions:
        """Score video crops of any tracks with a static model.

        The `embedding` output is computed where `embedding_mask` is True, and is 0 elsewhere.
        """
        if not isinstance(self._predictor, ImagePredictor):
            raise UsageError(f"{self.path} is a temporal model, so it scores one track at a time.")
        return self._predictor.predict_frames(crops, embedding_mask)

    def predict_clip(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        """Return one row for a whole clip."""
        if not isinstance(self._predictor, TemporalPredictor | FeaturePredictor):
            raise UsageError(f"{self.path} is not a temporal model, so it cannot score a clip.")
        return self._predictor.predict_clip(crops, times_s)

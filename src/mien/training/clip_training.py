"""The steps before and after the loop that are specific to temporal networks."""

from collections.abc import Sequence
from copy import replace
from typing import Any

import numpy as np
import torch
from sklearn.svm import LinearSVC
from torch import nn

from mien.core.labels import find_neutral_class
from mien.datasets.dataset import Sample
from mien.detection.base import Detector
from mien.errors import UsageError
from mien.inference.clip_classifier import ClipClassifier, compute_clip_features
from mien.inference.model import Model
from mien.inference.segments import compute_track_scores
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.models.hyperparameters import TrainingConfig
from mien.models.registry import create_network
from mien.models.transfer import transfer_weights
from mien.training.clip_dataset import ClipDataset
from mien.training.devices import create_autocast
from mien.training.settings import ClipOptions
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray, ImageArray

_NEUTRAL_CLASS = "neutral"
_SVM_COST = 0.3


class TemporalHook:
    """An architecture's part in preparing a temporal network. A registry entry names a subclass."""

    def check_config(self, temporal: TemporalConfig) -> None:
        """Raise `UsageError` if the network cannot be built. This runs before any clip is read."""

    def configure_spec(
        self,
        spec: ModelSpec,
        options: ClipOptions,
        config: TrainingConfig,
        initial_model: Model | None,
    ) -> ModelSpec:
        """Return `spec` with the values that depend on the options, after `check_config`."""
        spec = add_temporal_config(spec, options, initial_model)
        assert spec.temporal
        self.check_config(spec.temporal)
        return spec

    def create_dataset(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        options: ClipOptions,
        initial_model: Model | None,
        detector: Detector,
        progress: ProgressCallback,
    ) -> ClipDataset:
        return ClipDataset(samples, spec, options.apex_width_s, detector, progress)

    def complete_spec(self, spec: ModelSpec, dataset: ClipDataset) -> ModelSpec:
        """Return `spec` with the values that depend on the training data."""
        return spec

    def initialize_network(
        self,
        spec: ModelSpec,
        dataset: ClipDataset,
        initial_model: Model | None,
        config: TrainingConfig,
        progress: ProgressCallback,
    ) -> nn.Module:
        """Return the network from which gradient descent starts."""
        network: nn.Module = create_network(spec, pretrained=False)
        if initial_model:
            transfer_weights(network, spec, initial_model)
        return network


def add_temporal_config(
    spec: ModelSpec, options: ClipOptions, initial_model: Model | None
) -> ModelSpec:
    """Set `spec.temporal`, and add a neutral class for frames far from an apex if there is none."""
    overrides: dict[str, Any] = {
        "frame_count": options.segment_frames,
        "filter_count": options.part_filters,
        "window": options.part_window,
    }
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if initial_model and (overrides or not options.initialize):
        raise UsageError(
            "A fine-tuned model keeps its weights, `segment_frames`, `part_filters` and "
            "`part_window`."
        )
    temporal = replace(
        (initial_model and initial_model.spec.temporal) or TemporalConfig(), **overrides
    )
    neutral_name = find_neutral_class(spec.classes)
    classes = spec.classes if neutral_name else (_NEUTRAL_CLASS, *spec.classes)
    neutral_index = classes.index(neutral_name or _NEUTRAL_CLASS)
    return replace(spec, classes=classes, temporal=replace(temporal, neutral_index=neutral_index))


@torch.no_grad()
def fit_clip_classifier(
    network: nn.Module,
    spec: ModelSpec,
    dataset: ClipDataset,
    max_clips_per_class: int,
    progress: ProgressCallback,
) -> ClipClassifier:
    """Fit a linear SVM for whole clips to the trained network's scores on its training clips."""
    assert spec.temporal

    def score_segments(frames: ImageArray | FloatArray) -> FloatArray:
        with create_autocast(network, "cpu"):
            return np.asarray(network(torch.from_numpy(frames)[None])[0])

    order = np.random.default_rng(0).permutation(len(dataset))
    indices_by_class = [order[dataset.labels[order] == label] for label in range(len(spec.classes))]
    indices = np.concatenate([group[:max_clips_per_class] for group in indices_by_class])
    features = []
    for inputs, times_s in map(dataset.read_inputs, indices.tolist()):
        scores = compute_track_scores(score_segments, spec.temporal, inputs, times_s)
        features.append(compute_clip_features(scores, spec.temporal.neutral_index))
        progress("Scoring whole clips", len(features), len(indices))
    svm = LinearSVC(C=_SVM_COST, class_weight="balanced", random_state=0)
    svm.fit(features, dataset.labels[indices])
    weights = np.column_stack([svm.coef_, svm.intercept_])
    return ClipClassifier(
        svm.classes_.tolist(), np.vstack([-weights, weights]) if len(weights) == 1 else weights
    )

"""Training of `TemporalNetwork`: labeled clips as sequences of a frozen model's features."""

import hashlib
import io
from collections.abc import Sequence
from copy import replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from mien.datasets.dataset import Sample
from mien.datasets.store import KeyValueStore
from mien.detection.base import Detector
from mien.errors import UsageError
from mien.inference.model import Model
from mien.inference.segments import resample_crops
from mien.inference.spec import ModelSpec
from mien.models.feature_graph import FeatureExtractor
from mien.models.hyperparameters import TrainingConfig
from mien.models.temporal import TemporalNetwork
from mien.training.batches import BatchRequest
from mien.training.clip_dataset import ClipDataset
from mien.training.clip_training import TemporalHook, add_temporal_config
from mien.training.settings import ClipOptions
from mien.utils.concurrency import get_cpu_count, map_in_order
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray

_DEFAULT_SEGMENT_FRAMES = 31
_MAX_SEGMENT_FRAMES = 99
_MAX_STANDARDIZATION_CLIPS = 500
# These runs repeat one frame, as a photo or a held expression does.
_STATIC_RUN_FRACTION = 0.2


class FeatureDataset(ClipDataset):
    """The features of each crop and of its horizontal flip are computed once, and cached."""

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        apex_width_s: float,
        detector: Detector,
        progress: ProgressCallback,
        model: Model,
    ) -> None:
        super().__init__(samples, spec, apex_width_s, detector, progress)
        extractor = FeatureExtractor(model.path)
        self.backbone = extractor.backbone
        self._store = KeyValueStore("tracks", persistent=True)
        self._model_digest = hashlib.sha256(self.backbone).hexdigest()
        self._keys = [f"features {self._model_digest} {digest}" for digest in self.digests]
        # Only the tracks' times stay in memory.
        self._timelines = [
            replace(self.read_track(index), crops=np.empty(0, np.uint8), faces=[])
            for index in range(len(self))
        ]
        pending = [index for index, key in enumerate(self._keys) if key not in self._store]
        tracks = (self.read_track(index).crops for index in pending)
        inputs = (np.concatenate([crops, crops[:, :, ::-1]]) for crops in tracks)
        results = map_in_order(extractor.compute_features, inputs, get_cpu_count())
        for done_count, (index, features) in enumerate(zip(pending, results, strict=True), 1):
            buffer = io.BytesIO()
            np.save(buffer, np.stack(np.split(features.astype(np.float16), 2)))
            self._store.put(self._keys[index], buffer.getvalue())
            progress("Computing features", done_count, len(pending))

    @override
    def compute_fingerprint(self) -> str:
        return super().compute_fingerprint() + self._model_digest

    @override
    def read_inputs(self, index: int, is_flipped: bool = False) -> tuple[FloatArray, FloatArray]:
        features = np.load(io.BytesIO(self._store.get(self._keys[index]) or b""))
        return features[int(is_flipped)].astype(np.float32), self._timelines[index].times_s

    @override
    def load_batch(self, request: BatchRequest) -> Sequence[Tensor]:
        """Return (batch, time, features) runs and (batch, segments, classes) targets."""
        runs, targets, rng = [], [], request.rng
        for index in request.indices.tolist():
            is_flipped = request.augmentation != "none" and rng.random() < 0.5
            features, times_s = self.read_inputs(index, is_flipped)
            run_times_s, intensities = self._sample_run(index, self._timelines[index], rng)
            if rng.random() < _STATIC_RUN_FRACTION:
                run_times_s[:] = run_times_s[len(run_times_s) // 2]
                intensities[:] = intensities[len(intensities) // 2]
            runs.append(resample_crops(features, times_s, run_times_s))
            targets.append(self._build_targets(index, intensities))
        return [torch.from_numpy(np.stack(runs)), torch.from_numpy(np.stack(targets))]

    @override
    def augment_batch(
        self, request: BatchRequest, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return tensors[0], tensors[1]


class FeatureHook(TemporalHook):
    """Prepares `TemporalNetwork`. The initial model is its frozen backbone."""

    @override
    def configure_spec(
        self,
        spec: ModelSpec,
        options: ClipOptions,
        config: TrainingConfig,
        initial_model: Model | None,
    ) -> ModelSpec:
        assert initial_model
        backbone = initial_model.spec
        if backbone.temporal:
            raise UsageError(
                f"{initial_model.path} cannot be fine-tuned. Train `architecture` "
                f"{spec.architecture} on all clips instead."
            )
        if options.part_filters or options.part_window or not options.initialize:
            raise UsageError(
                f"{spec.architecture} has no part filters to configure or initialize. Its clip "
                "options are `segment_frames` and `apex_width_s`."
            )
        if config.augmentation not in ("none", "mirror"):
            raise UsageError(
                f"{spec.architecture} computes its features once, so `augmentation` must be none "
                f"or mirror, got {config.augmentation}."
            )
        frame_count = options.segment_frames
        frame_count = _DEFAULT_SEGMENT_FRAMES if frame_count is None else frame_count
        if frame_count not in range(1, _MAX_SEGMENT_FRAMES + 1, 2):
            raise UsageError(
                f"`segment_frames` must be an odd number from 1 to {_MAX_SEGMENT_FRAMES}, got "
                f"{frame_count}."
            )
        spec = add_temporal_config(spec, replace(options, segment_frames=frame_count), None)
        return replace(
            spec,
            crop=backbone.crop,
            views_deg=backbone.views_deg,
            flip_tta=backbone.flip_tta and config.augmentation != "none",
            targets=backbone.targets,
        )

    @override
    def create_dataset(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        options: ClipOptions,
        initial_model: Model | None,
        detector: Detector,
        progress: ProgressCallback,
    ) -> FeatureDataset:
        assert initial_model
        apex_width_s = options.apex_width_s
        return FeatureDataset(samples, spec, apex_width_s, detector, progress, initial_model)

    @override
    def initialize_network(
        self,
        spec: ModelSpec,
        dataset: ClipDataset,
        initial_model: Model | None,
        config: TrainingConfig,
        progress: ProgressCallback,
    ) -> TemporalNetwork:
        assert spec.temporal and isinstance(dataset, FeatureDataset)
        indices = np.random.default_rng(0).permutation(len(dataset))[:_MAX_STANDARDIZATION_CLIPS]
        features = np.concatenate([dataset.read_inputs(index)[0] for index in indices.tolist()])
        feature_count = features.shape[1]
        network = TemporalNetwork(len(spec.classes), spec.temporal, feature_count, dataset.backbone)
        network.fit_standardization(torch.from_numpy(features))
        return network

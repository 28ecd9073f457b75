"""Rebuild the pretrained 3DCNN-DAP model from rendered clips and still photos.

python -m recipes.train_dap FERPLUS LONDON FACEKIT MEDIAPIPE_WHEEL WORK_DIRECTORY
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mien.cli.console import display_progress
from mien.core.labels import EXPRESSIONS
from mien.datasets.clips import ClipTrack
from mien.datasets.dataset import NAMED_APEXES, Sample
from mien.evaluation.leakage import TrainingFingerprints
from mien.inference.clip_classifier import BIN_COUNT, ClipClassifier
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.media.frame import Frame
from mien.models.dap import Dap
from mien.models.hyperparameters import DapInitConfig, TrainingConfig
from mien.models.onnx_io import export_model
from mien.models.registry import CLIP_CROP
from mien.reproduction.morphing import sample_intensity_curve
from mien.training.augmentation import augment_crops
from mien.training.batches import BatchDataset, BatchRequest
from mien.training.clip_dataset import SEGMENTS_PER_RUN, ClipDataset
from mien.training.dap_init import DapHook
from mien.training.loop import fit_network
from mien.training.objectives import SEGMENT_REGRESSION
from mien.training.settings import APEX_WIDTH_S
from mien.utils.typing import FloatArray
from recipes.assets import TrainingAssets, create_parser
from recipes.photos import get_soft_labels, sharpen_probabilities
from recipes.synthesis.scenes import Scene

TEMPORAL_CONFIG = TemporalConfig()
SPEC = ModelSpec("dap", "dap", EXPRESSIONS, (), CLIP_CROP, temporal=TEMPORAL_CONFIG)
CLIP_COUNT = 2100
# The maximum number of photos of a class: for the initialization, and for gradient descent.
INITIAL_PHOTO_COUNT, PHOTO_COUNT = 150, 2500
SETTINGS = TrainingConfig(
    1, 32, 4e-4, "adamw", 0.05, "strong", "squared", dap_init=DapInitConfig(300, 1.0, 600)
)

_KEYFRAME_COUNT = 3
_WIDE_YAW_PROBABILITY = 0.3
_LAYER_RESCALE_FACTOR = 3
_CLIP_BATCH_PROBABILITY, _CLIP_BATCH_SIZE = 0.04, 8
# Chosen on the KDEF subjects 01-04 and 06-09.
_CLASS_BIASES = {"neutral": 0.24, "fear": 0.08}
_LOGIT_SCALE = 3


@dataclass(frozen=True)
class Stage:
    """One run of gradient descent over `sample_count` random samples.

    Attributes:
        source_weights: The sampling weights of FER+, London and the renders.
        class_weights: The sampling weights of FER+'s classes.
    """

    name: str
    settings: TrainingConfig
    sample_count: int
    source_weights: tuple[float, float, float]
    class_weights: tuple[float, ...]


_FINAL_SETTINGS = replace(SETTINGS, learning_rate=2e-4, augmentation="paper", seed=1)
STAGES = (
    Stage("dap", SETTINGS, 128_000, (0.62, 0.05, 0.33), (1.7, 0.8, 1, 1.2, 1.1, 0.4, 0.8)),
    # Rendered fear differs from real fear, so the last stage favors photos, and that class.
    Stage(
        "dap-finish", _FINAL_SETTINGS, 48_000, (0.76, 0.06, 0.18), (1.6, 0.6, 1, 1, 1.1, 0.35, 1.5)
    ),
)


@dataclass(frozen=True)
class RenderedClip:
    """Keyframes of `scene` from neutral to its apex at 1 s. Frames between are interpolated."""

    scene: Scene

    @property
    def fingerprint(self) -> str:
        scene = self.scene
        fields = (scene.generator.fingerprint, scene.label, scene.seed, scene.intensity)
        return repr((*fields, scene.camera, _KEYFRAME_COUNT))

    def iter_frames(self) -> Iterator[Frame]:
        for index, fraction in enumerate(np.linspace(0, 1, _KEYFRAME_COUNT).tolist()):
            keyframe = replace(self.scene, intensity=fraction * self.scene.intensity)
            yield Frame(index, fraction, keyframe.render_image)


class RenderedClipDataset(ClipDataset):
    """Samples a new time course for a clip on every draw. Its known intensity is the label."""

    def _sample_run(
        self, index: int, track: ClipTrack, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        times_s, ramp, apex_s = sample_intensity_curve(rng, has_offset=True)
        frame_count = TEMPORAL_CONFIG.frame_count
        # Real expressions can be slow, or held.
        speed = rng.choice((1, 0.5, 0), p=(0.7, 0.15, 0.15))
        center_s = rng.normal(apex_s, 0.45)
        frame_times_s = center_s + speed * self._compute_offsets_s(
            SEGMENTS_PER_RUN + frame_count - 1
        )
        intensities = np.interp(frame_times_s, times_s, ramp)
        return intensities, intensities[frame_count // 2 : -(frame_count // 2)]


class Mixture(BatchDataset[Tensor]):
    """Random batches. Most hold still faces, which cost a tenth as much as a run of frames."""

    def __init__(
        self, stage: Stage, ferplus: ClipDataset, london: ClipDataset, clips: RenderedClipDataset
    ) -> None:
        self._sources, self._clips = (ferplus, london, clips), clips
        self._sample_count = stage.sample_count
        padded_crops, targets, probabilities = [], [], []
        neutral = np.eye(len(EXPRESSIONS))[0]
        class_weights = np.array(stage.class_weights) / np.bincount(ferplus.labels)
        for source, source_weight in zip(self._sources, stage.source_weights, strict=True):
            weights = []
            for index, sample in enumerate(source.samples):
                track = source.read_padded_track(index)
                intensities = track.times_s if source is clips else np.ones(1)
                apex_target = sharpen_probabilities(get_soft_labels(sample))
                padded_crops += list(track.crops)
                targets += list(neutral + intensities[:, None] * (apex_target - neutral))
                weight = class_weights[ferplus.labels[index]] if source is ferplus else 1
                # The neutral keyframes of all classes are alike, so they are sampled less.
                weights += list(weight * (0.25 + intensities**2))
            probabilities += list(source_weight * np.array(weights) / sum(weights))
        self._padded_crops = torch.tensor(np.array(padded_crops))
        self._targets = torch.tensor(np.array(targets))
        self._probabilities = np.array(probabilities)

    def __len__(self) -> int:
        return self._sample_count

    def compute_fingerprint(self) -> str:
        return repr([source.compute_fingerprint() for source in self._sources])

    def load_batch(self, request: BatchRequest) -> Sequence[Tensor]:
        """Return the padded crops, their targets and the indices that were drawn."""
        rng = request.rng
        if rng.random() < _CLIP_BATCH_PROBABILITY:
            indices = rng.choice(len(self._clips), _CLIP_BATCH_SIZE)
            tensors = self._clips.load_batch(replace(request, indices=indices))
        else:
            indices = rng.choice(
                len(self._probabilities), len(request.indices), p=self._probabilities
            )
            tensors = [self._padded_crops[indices, None], self._targets[indices, None].float()]
        return [*tensors, torch.from_numpy(indices)]

    def augment_batch(
        self, request: BatchRequest, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        padded_crops, targets, indices = tensors
        augmented = augment_crops(
            padded_crops, CLIP_CROP.size, request.augmentation, indices.cpu().numpy(), request.rng
        )
        # Still faces lose their time axis, which selects the network's cheaper path.
        return augmented.crops.squeeze(1), targets


def generate_clips(assets: TrainingAssets) -> Iterator[Sample]:
    """Cycle through the classes, alternating between presets and FER+ faces' expressions."""
    faces = assets.source_faces
    candidates = {label: _rank_by_votes(faces, label) for label in EXPRESSIONS}
    for index in range(CLIP_COUNT):
        cycle, class_index = divmod(index, len(EXPRESSIONS))
        label, rng = EXPRESSIONS[class_index], np.random.default_rng([index, 3])
        ranked = candidates[label]
        source_face = faces[ranked[cycle // 2 % len(ranked)]] if cycle % 2 else None
        scene = assets.scene_generator.sample_scene(label, 3 * 10**7 + index, source_face)
        yaw_deg = rng.uniform(-60, 60) if rng.random() < _WIDE_YAW_PROBABILITY else rng.normal(0, 8)
        camera = replace(scene.camera, yaw_deg=yaw_deg)
        scene = replace(scene, camera=camera, intensity=rng.uniform(0.8, 1.15))
        clip = RenderedClip(scene)
        yield Sample(f"render {index}", clip, label, box=scene.box, apex=NAMED_APEXES["last"])


def select_photos(assets: TrainingAssets, max_per_class: int) -> list[Sample]:
    """Return each class's FER+ photos with the most votes, among those with known landmarks."""
    rankings = (_rank_by_votes(assets.fitted_faces, label) for label in EXPRESSIONS)
    return [sample for ranking in rankings for sample in ranking[:max_per_class]]


def _rank_by_votes(samples: Iterable[Sample], label: str) -> list[Sample]:
    class_samples = (sample for sample in samples if sample.label == label)
    return sorted(class_samples, key=lambda sample: -get_soft_labels(sample).max())


@torch.no_grad()
def rescale_layers(network: Dap, factor: float) -> None:
    """Divide layer C1 by `factor` and multiply C3 by it, which changes no output."""
    layers = network.convolutions
    for values in (*layers.generic.parameters(), layers.level):
        values /= factor
    layers.set_filters(factor * layers.get_filters())


def build_clip_classifier() -> ClipClassifier:
    """Score a class by the rise of its output in the strongest fifth, plus part of its level.

    An SVM that is fitted to the renders classifies faint real expressions as neutral.
    """
    bin_weights = np.zeros(BIN_COUNT + 1)
    bin_weights[-3:] = 0.5
    biases = [_CLASS_BIASES.get(name, 0) for name in EXPRESSIONS]
    weights = np.column_stack([np.kron(bin_weights, np.eye(len(EXPRESSIONS))), biases])
    return ClipClassifier(list(range(len(EXPRESSIONS))), _LOGIT_SCALE * weights)


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    assets = TrainingAssets(arguments)
    with display_progress() as progress:
        london_photos = [s for s in assets.london.samples if abs(s.view_deg or 0) < 90]
        photo_sets = (select_photos(assets, count) for count in (INITIAL_PHOTO_COUNT, PHOTO_COUNT))
        initial, ferplus, london, validation = (
            ClipDataset(samples, SPEC, APEX_WIDTH_S, assets.detector, progress)
            for samples in (*photo_sets, london_photos, [])
        )
        clip_samples = list(generate_clips(assets))
        clips = RenderedClipDataset(clip_samples, SPEC, APEX_WIDTH_S, assets.detector, progress)
        hook = DapHook()
        spec = hook.complete_spec(SPEC, initial)
        torch.manual_seed(0)
        network = hook.initialize_network(spec, initial, None, SETTINGS, progress)
        assert isinstance(network, Dap)
        # One Adam learning rate then suits both layers. It is undone for fine-tuning with SGD.
        rescale_layers(network, _LAYER_RESCALE_FACTOR)
        for stage in STAGES:
            settings = replace(stage.settings, device=arguments.device)
            checkpoint_path = arguments.work_directory / f"{stage.name}.pt"
            mixture = Mixture(stage, ferplus, london, clips)
            fit_network(
                network,
                mixture,
                validation,
                settings,
                checkpoint_path,
                progress,
                SEGMENT_REGRESSION,
            )
        rescale_layers(network, 1 / _LAYER_RESCALE_FACTOR)
    spec = replace(spec, training_data=assets.list_training_data(len(ferplus), len(clips)))
    fingerprints = TrainingFingerprints.from_dataset(
        assets.london, ferplus.digests + london.digests
    )
    metadata = fingerprints.to_metadata() | build_clip_classifier().to_metadata()
    path = arguments.work_directory / "dap.onnx"
    export_model(network, spec, path, metadata)
    print(f"Model: {path}")


if __name__ == "__main__":
    main()

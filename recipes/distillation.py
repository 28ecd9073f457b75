"""Pruning the initial model, and the tasks that restore its accuracy by distillation."""

from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mien.core.labels import EXPRESSIONS, FIVE_VIEWS_DEG
from mien.models.fusion import ModelOutput
from mien.models.multitask import Multitask
from mien.models.onnx_io import read_weights
from mien.models.resizing import resize_layers
from mien.utils.filesystem import atomic_write
from recipes.augmentation import AugmentationConfig, augment_records
from recipes.corpus import Corpus
from recipes.frozen import Batch
from recipes.pruning import prune_stream
from recipes.records import Records
from recipes.tasks import Source, Task

# The hidden channels that each block keeps: multiples of 16, which ONNX Runtime vectorizes.
_UPPER_WIDTHS = {"eyes": (96, 80), "action_units.upper.0": (96, 80, 64, 64)}
_LOWER_WIDTHS = {"mouth": (96, 80), "action_units.lower.0": (96, 80, 64, 64)}
_FACE_WIDTHS = {
    "face": (144, 112, 96, 96, 256, 320, 320, 256, 256, 480),
    "geometry.stream.0": (80, 64, 64, 64),
}
_CALIBRATION_COUNT = 350


def load_initial_network(initial_model: Path) -> Multitask:
    """Load the shared stages and the expression streams from a `compact` model."""
    torch.manual_seed(0)
    network = Multitask(len(EXPRESSIONS), len(FIVE_VIEWS_DEG), pretrained=False)
    network.load_state_dict(read_weights(initial_model), strict=False)
    network.reset_branches()
    return network.eval()


def create_pruned_network(corpus: Corpus, path: Path) -> Multitask:
    """Return the pruned initial network, which is cached at `path`."""
    network = load_initial_network(corpus.teacher.path)
    if not path.exists():
        _prune_network(network, corpus)
        with atomic_write(path) as partial_path:
            torch.save(network.state_dict(), partial_path)
    weights = torch.load(path, weights_only=True)
    resize_layers(network, weights)
    network.load_state_dict(weights)
    return network


@torch.no_grad()
def _prune_network(network: Multitask, corpus: Corpus) -> None:
    rng = np.random.default_rng(0)
    records = np.concatenate([rng.choice(r, _CALIBRATION_COUNT) for r in corpus.list_record_sets()])
    crops = torch.from_numpy(augment_records(records, AugmentationConfig(), rng)[0])
    features = torch.cat([network.extract_features(batch) for batch in torch.split(crops, 16)])
    regions = zip(
        (features, *features.chunk(2, 2)), (_FACE_WIDTHS, _UPPER_WIDTHS, _LOWER_WIDTHS), strict=True
    )
    for region, streams in regions:
        for name, widths in streams.items():
            prune_stream(network.get_submodule(name), widths, region)


class ExpressionTask(Task):
    """The pruned expression streams learn the initial network's vectors and probabilities.

    Attributes:
        mixture: By record set, its fraction of a batch, and the weight of a record's own label in
            its target. The teacher has the remaining weight.
    """

    module_names = ("face", "eyes", "mouth", "recogniser")
    vector_loss_weight = 2.0
    mixture: ClassVar[dict[str, tuple[float, float]]] = {
        "ferplus": (0.24, 0.2),
        "rare_ferplus": (0.18, 0.2),
        "fairface": (0.06, 0),
        "rare_fairface": (0.1, 0),
        "london": (0.025, 0.3),
        "pointing": (0.02, 0.6),
        "synthetic": (0.06, 0),
        "rare_synthetic": (0.065, 0),
    }

    def __init__(self, corpus: Corpus, network: Multitask) -> None:
        super().__init__(corpus, load_initial_network(corpus.teacher.path))

    def compute_frozen_outputs(self, network: Multitask, crops: Tensor) -> Batch:
        """`network` is the initial one, which has the same shared stages."""
        features = network.extract_features(crops)
        vectors = network.encode_streams(features)
        scores: ModelOutput = network.recogniser(vectors)
        return {
            "features": features,
            "teacher_vectors": torch.cat(vectors, 1),
            "teacher_probabilities": scores.compute_probabilities(),
            "teacher_pose": scores.pose.softmax(1),
        }

    def list_sources(self, corpus: Corpus) -> list[Source]:
        synthetic = (corpus.renders, corpus.london_reenactments, corpus.fairface_reenactments)
        record_sets = {
            "ferplus": [corpus.ferplus],
            "rare_ferplus": [_select_rare_classes(corpus.ferplus)],
            "fairface": [corpus.fairface],
            "rare_fairface": [_select_rare_classes(corpus.fairface, 0.35)],
            "london": [corpus.london],
            "pointing": [corpus.pointing],
            "synthetic": list(synthetic),
            "rare_synthetic": [_select_rare_classes(records) for records in synthetic],
        }
        return [
            Source(records, fraction, {"label_weight": np.array([label_weight])})
            for name, (fraction, label_weight) in self.mixture.items()
            for records in record_sets[name]
        ]

    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor:
        vectors = network.encode_streams(batch["features"])
        # Without dropout, which the teacher's outputs would not match.
        scores: ModelOutput = network.recogniser.eval()(vectors)
        teacher, labels = batch["teacher_probabilities"], batch["probabilities"]
        labels = torch.where(labels.isnan(), teacher, labels)
        targets = teacher.lerp(labels, batch["label_weight"][:, None])
        vector_error = _compute_relative_error(torch.cat(vectors, 1), batch["teacher_vectors"])
        compute_divergence = partial(functional.kl_div, reduction="batchmean")
        return (
            compute_divergence((scores.compute_probabilities() + 1e-8).log(), targets)
            + 0.2 * compute_divergence(scores.pose.log_softmax(1), batch["teacher_pose"])
            + self.vector_loss_weight * vector_error
        )


class ExpressionLabelTask(ExpressionTask):
    """Continues on more of FER+ and its votes, which restores what imitation alone does not."""

    vector_loss_weight = 0.5
    mixture: ClassVar[dict[str, tuple[float, float]]] = {
        "ferplus": (0.5, 0.7),
        "rare_ferplus": (0.12, 0.35),
        "fairface": (0.04, 0),
        "rare_fairface": (0.04, 0),
        "london": (0.02, 0.3),
        "pointing": (0.02, 0.6),
        "synthetic": (0.04, 0),
        "rare_synthetic": (0.047, 0),
    }


def _select_rare_classes(records: Records, min_probability: float = 0.5) -> Records:
    """Return the records whose classes besides neutral and happiness exceed `min_probability`."""
    is_rare = ~np.isin(EXPRESSIONS, ("neutral", "happiness"))
    return records[records["probabilities"][:, is_rare].sum(1) > min_probability]


def _compute_relative_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error, as a fraction of the variance of `targets` in the batch."""
    return functional.mse_loss(outputs, targets) / (targets - targets.mean(0)).square().mean()

"""The data mixture, targets and loss for each branch of the default network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mien.core.labels import EXPRESSIONS
from mien.models.multitask import Multitask
from mien.utils.typing import FloatArray
from recipes.augmentation import AugmentationConfig, augment_records
from recipes.corpus import Corpus
from recipes.frozen import Batch, compile_function
from recipes.photos import sharpen_probabilities
from recipes.records import Records
from recipes.weak_labels import add_weak_labels, detect_sunglasses


@dataclass(frozen=True)
class Source:
    """`fraction` of each batch is drawn from `records`.

    Attributes:
        labels: Further targets, each with a row for every record or one row for all of them.
    """

    records: Records
    fraction: float
    labels: dict[str, FloatArray] = field(default_factory=dict)


class Task(ABC):
    """Trains the modules `module_names` of `Multitask`."""

    module_names: ClassVar[tuple[str, ...]]
    augmentation = AugmentationConfig()

    def __init__(self, corpus: Corpus, network: Multitask) -> None:
        self._sources = self.list_sources(corpus)
        self._run_frozen = compile_function(network, self.compute_frozen_outputs)

    def compute_frozen_outputs(self, network: Multitask, crops: Tensor) -> Batch:
        """Return the tensors of a batch that no trained module affects."""
        return {"features": network.extract_features(crops)}

    @abstractmethod
    def list_sources(self, corpus: Corpus) -> list[Source]: ...

    @abstractmethod
    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor: ...

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Batch:
        fractions = np.array([source.fraction for source in self._sources])
        counts = rng.multinomial(batch_size, fractions / fractions.sum())
        parts, labels = [], dict[str, list[FloatArray]]()
        for source, count in zip(self._sources, counts, strict=True):
            indices = rng.integers(len(source.records), size=count)
            parts.append(source.records[indices])
            for name, values in source.labels.items():
                labels.setdefault(name, []).append(values[indices % len(values)])
        records = np.concatenate(parts)
        crops, occlusion = augment_records(records, self.augmentation, rng)
        arrays = {name: records[name] for name in (records.dtype.names or ())[2:]}
        arrays |= {name: np.concatenate(values) for name, values in labels.items()}
        arrays["occlusion"] = occlusion
        arrays["probabilities"] = sharpen_probabilities(arrays["probabilities"])
        batch = {
            name: torch.tensor(np.array(values, np.float32)) for name, values in arrays.items()
        }
        batch["crops"] = torch.from_numpy(crops)
        return batch | self._run_frozen(batch["crops"])


class GeometryTask(Task):
    module_names = ("geometry",)
    augmentation = AugmentationConfig(9, 0.07, 0.035, 0.2, 0.33)

    def list_sources(self, corpus: Corpus) -> list[Source]:
        def create_source(records: Records, fraction: float, is_face: bool = True) -> Source:
            sunglasses = detect_sunglasses(records) if records is corpus.fairface else np.zeros(1)
            return Source(
                records, fraction, {"is_face": np.array([is_face]), "sunglasses": sunglasses}
            )

        return [
            create_source(corpus.fairface, 0.46),
            create_source(corpus.renders, 0.17),
            create_source(corpus.london_reenactments, 0.07),
            create_source(corpus.fairface_reenactments, 0.08),
            create_source(corpus.london, 0.05),
            create_source(corpus.pointing, 0.1),
            create_source(corpus.negatives, 0.07, is_face=False),
        ]

    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor:
        outputs = network.geometry(batch["features"])
        yaw_deg, pitch_deg, roll_deg = batch["angles_deg"].unbind(1)
        roll_vector = torch.stack([roll_deg.deg2rad().cos(), roll_deg.deg2rad().sin()], dim=1)
        eyes, mouth = batch["occlusion"].unbind(1)
        eyes = torch.where(eyes == 1, eyes, torch.maximum(eyes, batch["sunglasses"]))
        occlusion = torch.stack([eyes, mouth], dim=1)
        occlusion[batch["is_face"] == 0] = torch.nan
        return (
            40 * _compute_l1_loss(outputs.landmarks, batch["landmarks"])
            + 0.03 * _compute_l1_loss(outputs.yaw_deg, yaw_deg)
            + 0.06 * _compute_l1_loss(outputs.pitch_deg, pitch_deg)
            + 4 * _compute_l1_loss(outputs.roll_vector, roll_vector)
            + _compute_binary_loss(outputs.face_logits, batch["is_face"])
            + 2 * _compute_binary_loss(outputs.occlusion_logits, occlusion)
        )


class ActionUnitTask(Task):
    module_names = ("action_units",)

    def list_sources(self, corpus: Corpus) -> list[Source]:
        def create_source(records: Records, fraction: float, weight: float = 1.0) -> Source:
            is_labeled = np.isfinite(records["action_units"]).any(axis=1)
            return Source(records[is_labeled], fraction, {"weight": np.array([weight])})

        ferplus = add_weak_labels(corpus.ferplus)
        is_rare_class = ferplus["probabilities"].argmax(1) > EXPRESSIONS.index("happiness")
        return [
            create_source(corpus.renders, 0.28),
            create_source(corpus.london_reenactments, 0.22),
            create_source(corpus.fairface_reenactments, 0.28),
            create_source(add_weak_labels(corpus.fairface), 0.12, 0.7),
            create_source(ferplus[is_rare_class], 0.06, 0.5),
            create_source(add_weak_labels(corpus.london), 0.02, 0.7),
            create_source(add_weak_labels(corpus.pointing), 0.02, 0.7),
        ]

    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor:
        logits, weights = network.action_units(batch["features"]), batch["weight"][:, None]
        return 10 * _compute_binary_loss(logits, batch["action_units"], weights)


class UnitClassifierTask(Task):
    """Learns the classes without the expression streams, so that it does not copy their errors."""

    module_names = ("unit_classifier",)
    augmentation = AugmentationConfig(3, 0.04, 0.015)

    def compute_frozen_outputs(self, network: Multitask, crops: Tensor) -> Batch:
        features = network.extract_features(crops)
        pitch_deg = network.geometry(features).pitch_deg
        return {"unit_logits": network.action_units(features), "pitch_deg": pitch_deg}

    def list_sources(self, corpus: Corpus) -> list[Source]:
        def create_source(records: Records, fraction: float) -> Source:
            return Source(records[np.isfinite(records["probabilities"][:, 0])], fraction)

        return [
            create_source(corpus.renders, 0.26),
            create_source(corpus.london_reenactments, 0.26),
            create_source(corpus.fairface_reenactments, 0.26),
            create_source(corpus.ferplus, 0.18),
            create_source(corpus.pointing, 0.04),
        ]

    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor:
        logits, _ = network.unit_classifier(batch["unit_logits"], batch["pitch_deg"])
        return functional.cross_entropy(logits[:, 0], batch["probabilities"])


class IntensityTask(Task):
    """Refits the linear intensity heads, so that a faint smile scores lower than a laugh."""

    module_names = ("intensity", "unit_classifier.intensity")

    def list_sources(self, corpus: Corpus) -> list[Source]:
        def create_source(records: Records, fraction: float) -> Source:
            return Source(records[np.isfinite(records["intensity"])], fraction)

        ferplus = corpus.ferplus.copy()
        ferplus["probabilities"] = sharpen_probabilities(ferplus["probabilities"])
        return [
            create_source(add_weak_labels(ferplus), 0.3),
            create_source(add_weak_labels(corpus.fairface), 0.2),
            create_source(add_weak_labels(corpus.london), 0.03),
            create_source(add_weak_labels(corpus.pointing), 0.02),
            create_source(corpus.renders, 0.15),
            create_source(corpus.london_reenactments, 0.18),
            create_source(corpus.fairface_reenactments, 0.12),
        ]

    def compute_loss(self, network: Multitask, batch: Batch) -> Tensor:
        logits = network.run_branches(batch["features"])[0].auxiliary["intensity"]
        return _compute_binary_loss(logits, batch["intensity"])


def _compute_l1_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """NaN targets contribute no loss."""
    return ((outputs - targets.nan_to_num()).abs() * targets.isfinite()).mean()


def _compute_binary_loss(logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """NaN targets contribute no loss."""
    mask = targets.isfinite().float() * weights
    return functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), mask)

"""Every set of records that the default model trains on, built on first use and cached on disk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mien.inference.model import Model
from mien.models.multitask import ACTION_UNITS
from recipes.assets import TrainingAssets
from recipes.photos import PhotoLabeler, list_pointing_photos, read_fairface_image
from recipes.records import Records, build_records
from recipes.renders import SyntheticRecords
from recipes.weak_labels import detect_sunglasses

_FAIRFACE_COUNT = 30_000
_RENDER_COUNT = 30_000
_LONDON_REENACTMENT_COUNT = 16_000
_FAIRFACE_SOURCE_COUNT = 4_000
_NEGATIVE_COUNT = 3_000
_POINTING_SUBJECTS = range(1, 8)
_MIN_NEUTRAL_PROBABILITY = 0.6
_MAX_CLOSED_LIPS_AU25 = 0.05


@dataclass(frozen=True)
class Corpus:
    """The record sets.

    Attributes:
        teacher: Labels FairFace's expressions.
    """

    assets: TrainingAssets
    teacher: Model
    fairface_directory: Path
    pointing_directory: Path

    def list_record_sets(self) -> list[Records]:
        """Return every set of faces, and build those that are missing."""
        photos = [self.fairface, self.ferplus, self.london, self.pointing]
        return [*photos, self.renders, self.london_reenactments, self.fairface_reenactments]

    @cached_property
    def fairface(self) -> Records:
        def label_photo(index: int) -> Iterable[Records]:
            image = read_fairface_image(self.fairface_directory, index)
            return self._labeler.label_fairface(image, index)

        return self._build_records("fairface", _FAIRFACE_COUNT, label_photo)

    @cached_property
    def ferplus(self) -> Records:
        samples = self.assets.ferplus_splits[0].samples
        return self._label_items("ferplus", samples, self._labeler.label_ferplus)

    @cached_property
    def london(self) -> Records:
        return self._label_items("london", self.assets.london.samples, self._labeler.label_london)

    @cached_property
    def pointing(self) -> Records:
        photos = list_pointing_photos(self.pointing_directory, _POINTING_SUBJECTS)
        return self._label_items("pointing", photos, self._labeler.label_pointing)

    @cached_property
    def renders(self) -> Records:
        return self._build_records("renders", _RENDER_COUNT, self._synthesizer.create_render)

    @cached_property
    def london_reenactments(self) -> Records:
        create_records = self._synthesizer.create_london_reenactment
        return self._build_records("london-reenactments", _LONDON_REENACTMENT_COUNT, create_records)

    @cached_property
    def fairface_reenactments(self) -> Records:
        """Reenactments of neutral photos that show the eyes."""
        is_neutral = self.fairface["probabilities"][:, 0] > _MIN_NEUTRAL_PROBABILITY
        lips_part = self.fairface["action_units"][:, ACTION_UNITS.index("au25")]
        sources = self.fairface[is_neutral & (lips_part < _MAX_CLOSED_LIPS_AU25)]

        def reenact_photo(source: Records, _: int) -> Iterable[Records]:
            image = read_fairface_image(self.fairface_directory, int(source["source_index"]))
            return self._synthesizer.create_fairface_reenactments(source, image)

        # A warp of a dark or blurred photo does not show the action units that it is labeled with.
        sharpness = np.abs(np.diff(sources["crop"][:, 36:108, 36:108].astype(np.int16), 2, axis=1))
        ranking = np.argsort(-sharpness.mean(axis=(1, 2)), kind="stable")
        selected = list(sources[ranking[:_FAIRFACE_SOURCE_COUNT]])
        records = self._label_items("fairface-reenactments", selected, reenact_photo)
        clear_indices = sources["source_index"][detect_sunglasses(sources) == 0]
        return records[np.isin(records["source_index"], clear_indices)]

    @cached_property
    def negatives(self) -> Records:
        return self._build_records("negatives", _NEGATIVE_COUNT, self._synthesizer.create_negative)

    @cached_property
    def london_subject_indices(self) -> np.ndarray:
        """For each record of `london`, the index of its subject."""
        subjects = [str(sample.subject) for sample in self.assets.london.samples]
        _, subject_indices = np.unique(subjects, return_inverse=True)
        return np.asarray(subject_indices[self.london["source_index"]])

    @cached_property
    def pointing_subject_indices(self) -> np.ndarray:
        """For each record of `pointing`, the index of its subject."""
        photos = list_pointing_photos(self.pointing_directory, _POINTING_SUBJECTS)
        return np.array([photos[index].subject for index in self.pointing["source_index"]])

    @cached_property
    def _labeler(self) -> PhotoLabeler:
        assets = self.assets
        return PhotoLabeler(assets.detector, assets.face_mesh, assets.head_model, self.teacher)

    @cached_property
    def _synthesizer(self) -> SyntheticRecords:
        return SyntheticRecords(self.assets, self.teacher)

    @property
    def _directory(self) -> Path:
        return Path(self.assets.arguments.work_directory)

    def _build_records(
        self, name: str, item_count: int, create_records: Callable[[int], Iterable[Records]]
    ) -> Records:
        return build_records(self._directory / name, item_count, create_records)

    def _label_items[Item](
        self, name: str, items: Sequence[Item], label: Callable[[Item, int], Iterable[Records]]
    ) -> Records:
        return self._build_records(name, len(items), lambda index: label(items[index], index))

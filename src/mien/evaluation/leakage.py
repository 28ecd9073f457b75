"""Which subjects and images a model was trained on, to detect leakage into a test set.

Short ids can be recovered from their hashes by enumeration, so the hashes are kept in a private
file beside the model, and never in it.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mien.datasets.dataset import Dataset, Sample
from mien.utils.filesystem import PRIVATE_MODE, Reservation, reserve_output, write_output

EMBEDDED_HASHES_KEY = "mien.seen"
"""Holds the hashes in models from Mien 0.1, and in the pretrained ones, whose data is public."""


class _PrivateFile(msgspec.Struct):
    format_version: int
    model_sha256: str
    hashes: list[str]


@dataclass(frozen=True, slots=True)
class TrainingFingerprints:
    """Hashes of subject ids and of pixels."""

    hashes: frozenset[str] = frozenset()

    @classmethod
    def from_dataset(cls, dataset: Dataset, digests: Iterable[str]) -> TrainingFingerprints:
        subjects = {_hash_subject(dataset, sample) for sample in dataset.samples if sample.subject}
        return cls(frozenset(subjects.union(map(_hash_text, digests))))

    @classmethod
    def load(
        cls, model_path: Path | None, metadata: Mapping[str, str]
    ) -> TrainingFingerprints | None:
        """Return None if neither the model nor a private file that matches it has hashes."""
        if EMBEDDED_HASHES_KEY in metadata:
            return cls(frozenset(metadata[EMBEDDED_HASHES_KEY].split()))
        if model_path is None:
            return None
        stored = _read_private_file(get_private_path(model_path))
        if stored is None or stored.model_sha256 != _hash_file(model_path):
            return None
        return cls(frozenset(stored.hashes))

    def write_private_file(self, model_path: Path) -> None:
        content = _PrivateFile(1, _hash_file(model_path), sorted(self.hashes))
        with write_output(get_private_path(model_path), mode=PRIVATE_MODE) as partial_path:
            partial_path.write_bytes(msgspec.json.encode(content))

    def to_metadata(self) -> dict[str, str]:
        """Only for a model that was trained on public data alone."""
        return {EMBEDDED_HASHES_KEY: " ".join(sorted(self.hashes))}

    def __or__(self, other: TrainingFingerprints) -> TrainingFingerprints:
        return TrainingFingerprints(self.hashes | other.hashes)

    def has_image(self, digest: str) -> bool:
        return _hash_text(digest) in self.hashes

    def has_subject(self, dataset: Dataset, sample: Sample) -> bool:
        return sample.subject is not None and _hash_subject(dataset, sample) in self.hashes


def get_private_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.private")


@contextmanager
def reserve_model_files(
    model_path: Path, overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[Reservation]:
    """Reserve a model and its private file. One whose model was deleted may be replaced."""
    private_path = get_private_path(model_path)
    with (
        reserve_output(model_path, overwrite, inputs) as output,
        reserve_output(private_path, overwrite or _read_private_file(private_path) is not None),
    ):
        yield output


def _read_private_file(path: Path) -> _PrivateFile | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_PrivateFile)
    except OSError, ValueError:
        return None


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _hash_subject(dataset: Dataset, sample: Sample) -> str:
    # Subject 001 of one dataset is not subject 001 of another. Stored hashes fix this format.
    return _hash_text(f"{dataset.subject_scope or dataset.name}\n{sample.subject}")


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]

"""SFEW 2.0: frames from films. It has no subject ids, so the film serves as the subject."""

import re
from pathlib import Path

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import Dataset, Sample, Split

NAME = "SFEW"

_LABELS = {
    "neutral": "neutral",
    "happy": "happiness",
    "surprise": "surprise",
    "sad": "sadness",
    "angry": "anger",
    "disgust": "disgust",
    "fear": "fear",
}
_NAME_PATTERN = re.compile(r"(.+)_\d{9}_\d{8}\.(png|jpg)")
_SPLITS: dict[str, Split] = {"train": "train", "val": "val", "test": "test"}
_LICENSE = "Dhall et al. 2015. By agreement with its owners."


def read_dataset(files: list[Path]) -> Dataset | None:
    """Prefer a full frame to its aligned copy, since some aligned copies are black."""
    samples: dict[str, Sample] = {}
    image_names = set()
    for file in files:
        match = _NAME_PATTERN.fullmatch(file.name.lower())
        label = _LABELS.get(file.parent.name.lower())
        if match:
            image_names.add(file.stem.lower())
        if not (match and label):
            continue
        directory_names = [directory.name.lower() for directory in file.parents[1:3]]
        split = next(
            (
                candidate
                for directory_name in directory_names
                for prefix, candidate in _SPLITS.items()
                if directory_name.startswith(prefix)
            ),
            None,
        )
        is_aligned = any("aligned" in directory for directory in directory_names)
        name = file.stem.lower()
        if name not in samples or not is_aligned:
            samples[name] = Sample(name, file, label, None, match[1], None, split, is_aligned)
    if not samples:
        return None
    # The release has no labels for Test.
    unlabeled_count = len(image_names) - len(samples)
    notes = (f"Images with no label, not used: {unlabeled_count}.",) if unlabeled_count else ()
    return Dataset(NAME, _LICENSE, EXPRESSIONS, tuple(samples.values()), notes=notes)

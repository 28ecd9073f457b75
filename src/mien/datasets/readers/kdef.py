"""KDEF: 70 subjects, two sessions, seven expressions, five views. Available from kdef.se."""

import re
from pathlib import Path

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import SPLIT_NAMES, Dataset, Sample

NAME = "KDEF"

_LABELS = {
    "NE": "neutral",
    "HA": "happiness",
    "SU": "surprise",
    "SA": "sadness",
    "AN": "anger",
    "DI": "disgust",
    "AF": "fear",
}
_VIEWS_DEG = {"FL": -90.0, "HL": -45.0, "S": 0.0, "HR": 45.0, "FR": 90.0}
_NAME_PATTERN = re.compile(rf"[AB]([FM]\d\d)({'|'.join(_LABELS)})({'|'.join(_VIEWS_DEG)})")
_NAME_CORRECTIONS = {"AF31V": "AF31SAHL", "AM31H": "AM31SUHR"}
LICENSE = "Lundqvist, Flykt and Öhman 1998. Non-commercial research only; no redistribution."


def read_dataset(files: list[Path]) -> Dataset | None:
    """Return None if the images are sorted into a user's class directories."""
    samples, roots = [], set()
    for file in files:
        name = _NAME_CORRECTIONS.get(file.stem.upper(), file.stem.upper())
        match = _NAME_PATTERN.fullmatch(name)
        if match and file.suffix.lower() in (".jpg", ".jpeg", ".png"):
            # The first letter is the session, and is not part of the subject id.
            subject, label_code, view = match.groups()
            directory = file.parent.parent if subject in file.parent.name.upper() else file.parent
            split = SPLIT_NAMES.get(directory.name.lower())
            roots.add(directory.parent if split else directory)
            samples.append(
                Sample(name, file, _LABELS[label_code], None, subject, _VIEWS_DEG[view], split)
            )
    return Dataset(NAME, LICENSE, EXPRESSIONS, tuple(samples)) if len(roots) == 1 else None

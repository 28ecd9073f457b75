"""The Face Research Lab London Set: neutral and smiling, five views."""

import re
from pathlib import Path

from mien.core.labels import FIVE_VIEWS_DEG
from mien.datasets.dataset import Dataset, Sample

_LABELS = {"neutral": "neutral", "smiling": "happiness"}
_VIEWS = ("left_profile", "left_3quarter", "front", "right_3quarter", "right_profile")
_NAME_PATTERN = re.compile(rf"({'|'.join(_LABELS)})_({'|'.join(_VIEWS)})/(\d+)_\d+\.jpe?g")
_LICENSE = "DeBruine and Jones 2017, doi:10.6084/m9.figshare.5047666. CC BY 4.0."


def read_dataset(files: list[Path]) -> Dataset | None:
    samples = []
    for file in files:
        if match := _NAME_PATTERN.fullmatch(f"{file.parent.name}/{file.name}".lower()):
            label, view, subject = match.groups()
            view_deg = FIVE_VIEWS_DEG[_VIEWS.index(view)]
            samples.append(
                Sample(match[0], file, _LABELS[label], subject=subject, view_deg=view_deg)
            )
    return Dataset("London", _LICENSE, tuple(_LABELS.values()), tuple(samples)) if samples else None

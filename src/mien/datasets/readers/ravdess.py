"""RAVDESS: 24 actors who speak and sing in eight emotions."""

import re
from pathlib import Path

from mien.datasets.clips import Clip
from mien.datasets.dataset import Dataset, Sample

NAME = "RAVDESS"

_CLASSES = ("neutral", "calm", "happiness", "sadness", "anger", "fear", "disgust", "surprise")
_NAME_PATTERN = re.compile(r"0[12]-(0[12]-0([1-8])-0[12]-0[12]-0[12]-(\d\d))\.mp4")
_LICENSE = "Livingstone and Russo 2018. CC BY-NC-SA 4.0."


def read_dataset(files: list[Path]) -> Dataset | None:
    """Keep one of each trial's two copies, which differ only in having audio."""
    samples: dict[str, Sample] = {}
    for file in files:
        if match := _NAME_PATTERN.fullmatch(file.name.lower()):
            trial, code, actor = match.groups()
            sample = Sample(str(file), Clip((file,)), _CLASSES[int(code) - 1], subject=actor)
            samples.setdefault(trial, sample)
    return Dataset(NAME, _LICENSE, _CLASSES, tuple(samples.values())) if samples else None

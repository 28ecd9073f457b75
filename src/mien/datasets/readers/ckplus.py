"""CK+: posed frame sequences, from neutral to the apex in the last frame."""

import re
from collections import defaultdict
from pathlib import Path

from mien.datasets.clips import Clip
from mien.datasets.dataset import NAMED_APEXES, Dataset, Sample
from mien.errors import DatasetError

NAME = "CK+"

_CLASSES = ("anger", "contempt", "disgust", "fear", "happiness", "sadness", "surprise")
_NAME_PATTERN = re.compile(r"(S\d{3}_\d{3})_(\d{8})(\.PNG|_EMOTION\.TXT)")
_RATE_HZ = 30.0
_LICENSE = "Lucey et al. 2010. By agreement with its owners."


def read_dataset(files: list[Path]) -> Dataset | None:
    """Return None without label files, since the frames may be sorted into a user's classes."""
    frames: dict[str, dict[int, Path]] = defaultdict(dict)
    labels = {}
    for file in files:
        if match := _NAME_PATTERN.fullmatch(file.name.upper()):
            if match[3] == ".PNG":
                frames[match[1]][int(match[2])] = file
            else:
                labels[match[1]] = _read_label(file)
    if not labels:
        return None
    if not frames:
        raise DatasetError(
            f"{NAME}: found its labels but not its frames. Pass the directory that contains both "
            "Emotion and cohn-kanade-images."
        )
    samples = [
        Sample(name, clip, labels[name], subject=name[:4], apex=NAMED_APEXES["last"])
        for name, frames_by_number in frames.items()
        if name in labels
        for clip in [
            Clip(tuple(frames_by_number[number] for number in sorted(frames_by_number)), _RATE_HZ)
        ]
    ]
    missing_counts = {"label": len(frames) - len(samples), "frames": len(labels) - len(samples)}
    notes = tuple(
        f"Sequences with no {component}, not used: {count}."
        for component, count in missing_counts.items()
        if count
    )
    return Dataset(NAME, _LICENSE, _CLASSES, tuple(samples), notes=notes)


def _read_label(file: Path) -> str:
    try:
        return {float(code): name for code, name in enumerate(_CLASSES, 1)}[
            float(file.read_bytes())
        ]
    except (KeyError, ValueError) as error:
        raise DatasetError(f"{file} does not contain a class code from 1 to 7.") from error

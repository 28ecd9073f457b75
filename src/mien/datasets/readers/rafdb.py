"""RAF-DB's basic expressions, from its aligned images."""

import re
from pathlib import Path

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import SPLIT_NAMES, Dataset, Sample, build_missing_files_error
from mien.errors import DatasetError

_LABEL_FILE_NAME = "list_patition_label.txt"  # Misspelled in the release.
_LABELS = ("surprise", "fear", "disgust", "happiness", "sadness", "anger", "neutral")
_LINE_PATTERN = re.compile(r"((train|test)_\d+)\.jpg\s+([1-7])")
_LICENSE = "Li, Deng and Du 2017. Non-commercial research only, by agreement with its owners."


def read_dataset(files: list[Path]) -> Dataset | None:
    label_files = [file for file in files if file.name.lower() == _LABEL_FILE_NAME]
    if not label_files:
        return None
    # The compound subset uses the same names for its label list and its images.
    label_file = min(label_files, key=lambda file: file.parent.parent.name.lower() == "compound")
    root = label_file.parent.parent
    images = {file.name.lower(): file for file in files if file.is_relative_to(root)}
    samples, missing = [], []
    lines = label_file.read_text(encoding="utf-8-sig", errors="replace").lower().splitlines()
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        if not (match := _LINE_PATTERN.fullmatch(line)):
            raise DatasetError(
                f"{label_file}, line {line_number}: expected an image and a class, 1 to 7."
            )
        name, label = f"{match[1]}_aligned.jpg", _LABELS[int(match[3]) - 1]
        if name in images:
            split = SPLIT_NAMES[match[2]]
            samples.append(Sample(name, images[name], label, split=split, cropped=True))
        else:
            missing.append((line_number, name))
    if missing:
        raise build_missing_files_error(label_file, missing, "They belong in Image/aligned.")
    return Dataset("RAF-DB", _LICENSE, EXPRESSIONS, tuple(samples))

"""FER2013, relabeled with the FER+ votes if `fer2013new.csv` is present."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from mien.core.labels import EXPRESSIONS
from mien.datasets.dataset import Dataset, Sample, Split
from mien.errors import DatasetError

_NAME_PATTERN = re.compile(r"(fer2013|icml_face_data)\.csv(\.bz2|\.gz|\.xz)?")
_OPENERS: dict[str, Callable[..., IO[Any]]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_LABELS = ("anger", "disgust", "fear", "happiness", "sadness", "surprise", "neutral")
_SPLITS: dict[str, Split] = {"Training": "train", "PublicTest": "val", "PrivateTest": "test"}
# In the order of the FER+ file. A tie goes to the earlier column.
_VOTE_COLUMNS = (
    "neutral",
    "happiness",
    "surprise",
    "sadness",
    "anger",
    "disgust",
    "fear",
    "contempt",
    "unknown",
    "nf",
)
_LICENSE = "Goodfellow et al. 2013: web pictures with no stated licence."
_VOTE_LICENSE = "Votes: Barsoum et al. 2016, Microsoft, MIT licence."


def is_table(path: Path) -> bool:
    return bool(_NAME_PATTERN.fullmatch(path.name.lower()))


def read_dataset(files: list[Path]) -> Dataset | None:
    """Training, PublicTest and PrivateTest become the splits train, val and test."""
    table = next((file for file in files if is_table(file)), None)
    if table is None:
        return None
    samples = list(_parse_rows(table, _parse_sample))
    votes_file = next((file for file in files if file.name.lower() == "fer2013new.csv"), None)
    if votes_file is None:
        return Dataset("FER2013", _LICENSE, EXPRESSIONS, tuple(samples))
    votes = list(_parse_rows(votes_file, _parse_votes))
    # Join by row index: the numbers in the FER+ image names have gaps and offsets.
    if [split for split, _ in votes[: len(samples)]] != [sample.split for sample in samples]:
        raise DatasetError(f"{votes_file} does not match {table} row by row.")
    relabeled = (
        _apply_votes(sample, counts) for sample, (_, counts) in zip(samples, votes, strict=False)
    )
    return Dataset(
        "FER+", f"{_LICENSE} {_VOTE_LICENSE}", EXPRESSIONS, tuple(filter(None, relabeled))
    )


def _parse_sample(row: dict[str, str], row_index: int) -> Sample:
    pixels = np.fromstring(row["pixels"], np.uint8, sep=" ").reshape(48, 48)
    label, split = _LABELS[int(row["emotion"])], _SPLITS[row["usage"]]
    return Sample(f"row {row_index}", pixels, label, split=split, cropped=True)


def _parse_votes(row: dict[str, str], row_index: int) -> tuple[Split, dict[str, int]]:
    return _SPLITS[row["usage"]], {name: int(row[name]) for name in _VOTE_COLUMNS}


def _apply_votes(sample: Sample, counts: dict[str, int]) -> Sample | None:
    """Return None unless the top column of ten is an expression and expressions have 5 votes."""
    label = max(counts, key=counts.__getitem__)
    vote_count = sum(counts[name] for name in EXPRESSIONS)
    if label not in EXPRESSIONS or vote_count < 5:
        return None
    return replace(
        sample, label=label, soft_labels={name: counts[name] / vote_count for name in EXPRESSIONS}
    )


def _parse_rows(path: Path, parse: Callable[[dict[str, str], int], Any]) -> Iterator[Any]:
    line_number = 1
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            rows = csv.reader(file)
            header = [name.strip().lower() for name in next(rows, [])]
            for row_index, row in enumerate(filter(None, rows)):
                line_number = rows.line_num
                yield parse(dict(zip(header, map(str.strip, row), strict=True)), row_index)
    except (OSError, EOFError, LookupError, ValueError, csv.Error, lzma.LZMAError, zlib.error) as e:
        raise DatasetError(
            f"{path}, near line {line_number}: not in the official layout: {e!r}"
        ) from e

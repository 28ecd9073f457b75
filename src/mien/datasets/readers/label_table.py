"""A user's label table: `path`, then `label` or numeric targets, and optional columns."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mien.core.geometry import Box
from mien.datasets.clips import CLIP_SUFFIXES
from mien.datasets.dataset import Dataset, build_missing_files_error
from mien.datasets.readers.label_rows import LabelRow, build_dataset, resolve_path
from mien.datasets.targets import (
    TargetRequests,
    is_target,
    normalize_target_name,
    parse_target_value,
)
from mien.errors import DatasetError
from mien.tables.writers import unescape_formula
from mien.utils.csv_reader import (
    check_unique_columns,
    find_header,
    normalize_column_name,
    read_column_names,
    read_rows,
)

SUFFIXES = (".csv", ".tsv", ".txt")

_OPTIONAL_COLUMNS = ("subject", "view", "split", "apex", "start_s", "end_s", "track")
_TIME_COLUMNS = ("start_s", "end_s")
_TIME_NAME_PATTERN = re.compile(r"start|begin|end|stop|onset|offset|time|frame", re.IGNORECASE)


def is_table(path: Path, requests: TargetRequests | None = None) -> bool:
    """Return whether the file has the header of a label table."""
    if path.suffix.lower() not in SUFFIXES:
        return False
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = find_header(file, ["path"])
    return header is not None and any(
        name.lower() == "label" or is_target(name, requests or {}) for name in header.names
    )


def read_dataset(path: Path, requests: TargetRequests | None = None) -> Dataset:
    requests = requests or {}
    header = {normalize_column_name(name): name for name in read_column_names(path, ["path"])}
    columns = _select_columns(list(header))
    target_columns = [key for key in header if key not in columns and is_target(key, requests)]
    target_names = list(map(normalize_target_name, target_columns))
    check_unique_columns(path, target_names, target_names)
    # Beside targets, a class is optional in each row, so NA means that there is none.
    required = ["path", *(["label"] if "label" in header and not target_columns else [])]
    optional = [column for column in (*columns, *target_columns) if column not in required]
    cells_by_line = dict(read_rows(path, required, optional, [*_TIME_COLUMNS, *target_columns]))
    targets = {
        name: column
        for name, column in zip(target_names, target_columns, strict=True)
        # A column such as valence may hold words. It is then not a target, unless it was requested.
        if any(
            cells[column] and (requests or not math.isnan(parse_target_value(name, cells[column])))
            for cells in cells_by_line.values()
        )
    }
    if missing_names := [name for name in requests if name not in targets]:
        raise DatasetError(
            f"{path} has no values in a column {missing_names[0]}. Its columns are "
            f"{', '.join(header.values())}."
        )
    if "label" not in header and not targets:
        raise DatasetError(
            f"{path}: no header with the columns path and label. To use a numeric column instead "
            "of classes, name it in `targets`."
        )
    rows = _build_rows(path, cells_by_line, targets)
    unused_columns = [
        name for key, name in header.items() if key not in (*columns, *targets.values())
    ]
    notes = list(_collect_notes(list(header), unused_columns, rows))
    if skipped_count := len(cells_by_line) - len(rows):
        notes.append(f"Rows with no label and no target value, not used: {skipped_count:,}.")
    return build_dataset(path.name, rows, requests, notes)


def _select_columns(header: Sequence[str]) -> list[str]:
    columns = ["path", "label", *_OPTIONAL_COLUMNS]
    # Without times, a `person` column is more likely a misnamed `subject`.
    if not set(header).isdisjoint(_TIME_COLUMNS):
        columns.append("person")
    # By themselves, `width` and `height` are more likely the image's.
    if set(header).issuperset(Box._fields):
        columns += Box._fields
    return columns


def _build_rows(
    path: Path, cells_by_line: dict[int, dict[str, str]], targets: dict[str, str]
) -> list[LabelRow]:
    """`targets` gives the column of each target."""
    required_columns = ["path", *([] if targets else ["label"])]
    if any(cells["subject"] for cells in cells_by_line.values()):
        required_columns.append("subject")
    rows, missing_paths = [], []
    for line_number, cells in cells_by_line.items():
        values = {name: cells[column] for name, column in targets.items() if cells[column]}
        if targets and not (values or cells["label"]):
            continue
        for column in required_columns:
            if not cells[column]:
                raise DatasetError(
                    f"{path}, line {line_number}: the {column} is empty. Fill it in or remove the "
                    "row."
                )
        cells |= {name: unescape_formula(cells[name]) for name in ("path", "label", "subject")}
        if file := resolve_path(path.parent, cells["path"]):
            rows.append(LabelRow(path, f"line {line_number}", cells["path"], file, cells, values))
        else:
            missing_paths.append((line_number, cells["path"]))
    if missing_paths:
        raise build_missing_files_error(
            path, missing_paths, "Paths are relative to the table's directory."
        )
    return rows


def _collect_notes(
    header: Sequence[str], unused_columns: Sequence[str], rows: Sequence[LabelRow]
) -> Iterator[str]:
    """Yield warnings about columns that may be missing or misnamed."""
    segment_columns = (*_TIME_COLUMNS, "track")
    if "subject" not in header and any(any(map(row.get_cell, segment_columns)) for row in rows):
        yield "There is no subject column, so each recording is taken for one subject."
    time_columns = list(filter(_TIME_NAME_PATTERN.match, unused_columns))
    has_video = any(row.path.suffix.lower() in CLIP_SUFFIXES for row in rows)
    if time_columns and has_video and not set(header).issuperset(_TIME_COLUMNS):
        yield (
            f"{', '.join(time_columns)}: not read as times. To label part of a video, give seconds "
            "in start_s and end_s."
        )
    missing_columns = [name for name in ("subject", "split") if name not in header]
    if unused_columns and missing_columns:
        yield (
            f"Columns not used: {', '.join(unused_columns)}. If one holds the "
            f"{' or '.join(missing_columns)}, give it that name."
        )

"""Streaming row writers for CSV, JSON Lines and Parquet."""

import csv
import json
from collections.abc import Callable, Iterable
from itertools import batched
from pathlib import Path

from mien.tables.schema import Cell, Columns, Row
from mien.utils.filesystem import check_suffix, write_output

_PARQUET_ROW_GROUP_SIZE = 8192


def check_format(path: Path, *extra_suffixes: str) -> None:
    """Validate the suffix of `path`. The caller writes the formats in `extra_suffixes` itself."""
    check_suffix(path, [*_WRITERS_BY_SUFFIX, *extra_suffixes])


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `_escape_formula` prepended to a CSV cell."""
    return text[1:] if _escape_formula(text[1:]) == text else text


def write_table(path: Path, columns: Columns, rows: Iterable[Row]) -> None:
    """Write `rows` atomically: `path` appears only when the file is complete."""
    check_format(path)
    with write_output(path) as partial_path:
        write_rows(partial_path, columns, rows)


def write_rows(path: Path, columns: Columns, rows: Iterable[Row]) -> None:
    """Write directly to `path`, in the format given by its suffix."""
    _WRITERS_BY_SUFFIX[path.suffix.lower()](path, columns, rows)


def _write_csv(path: Path, columns: Columns, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        for row in rows:
            cells = map(row.get, columns)
            writer.writerow([_escape_formula(c) if isinstance(c, str) else c for c in cells])


def _escape_formula(cell: Cell) -> Cell:
    """Prepend an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def _write_json_lines(path: Path, columns: Columns, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write(json.dumps({name: row.get(name) for name in columns}) + "\n")


def _write_parquet(path: Path, columns: Columns, rows: Iterable[Row]) -> None:
    import pyarrow
    import pyarrow.parquet

    arrow_types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64()}
    schema = pyarrow.schema(
        [(name, arrow_types[column_type]) for name, column_type in columns.items()]
    )
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for row_group in batched(rows, _PARQUET_ROW_GROUP_SIZE, strict=False):
            writer.write_table(pyarrow.Table.from_pylist(row_group, schema))


_WRITERS_BY_SUFFIX: dict[str, Callable[[Path, Columns, Iterable[Row]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}

"""Batched, column-oriented readers for each result table format."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

from mien.errors import DatasetError, UsageError
from mien.tables.writers import unescape_formula
from mien.utils.csv_reader import open_text, read_cells, read_header
from mien.utils.typing import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas

_BATCH_SIZE = 4096


class UnsupportedTableError(Exception):
    """A fast reader declines a file, which may still be valid."""


@dataclass(frozen=True, slots=True)
class EncodedTexts:
    """A column of text, as each row's index in `texts`."""

    texts: list[str]
    indices: IntArray


type Column = Sequence[object] | FloatArray | EncodedTexts


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive rows by column. `row_numbers` are the line or row numbers for error messages."""

    row_numbers: Sequence[int]
    names: Sequence[str]
    columns: Sequence[Column]


@dataclass(frozen=True, slots=True)
class TableFormat:
    """A file format's reader, its term for a row in messages, and its decoder for text cells."""

    iter_batches: Callable[[Path], Iterator[Batch]]
    row_label: str = "line"
    decode_text: Callable[[str], str] = str


def get_table_format(path: Path) -> TableFormat:
    if not path.is_file():
        raise UsageError(f"{path}: no such file.")
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(
            f"{path} is not a result table: the name must end in {', '.join(_FORMATS)}. "
            "`mien analyze INPUT -o results.csv` makes one."
        )
    return _FORMATS[path.suffix.lower()]


def iter_row_batches(rows: Iterable[tuple[int, Mapping[str, object]]]) -> Iterator[Batch]:
    """Convert numbered rows to batches. A row may omit its empty cells."""
    for row_numbers, group in _group_rows(rows):
        names = list(dict.fromkeys(chain.from_iterable(group)))
        yield Batch(row_numbers, names, [[row.get(name) for row in group] for name in names])


def iter_dataframe_batches(dataframe: pandas.DataFrame) -> Iterator[Batch]:
    """Yield batches with rows numbered from 1. Named index levels count as columns."""
    levels = [name for name in dataframe.index.names if name and name not in dataframe.columns]
    dataframe = dataframe.reset_index(levels) if levels else dataframe
    names = list(map(str, dataframe.columns))
    for start_row in range(0, len(dataframe), _BATCH_SIZE):
        chunk = dataframe.iloc[start_row : start_row + _BATCH_SIZE]
        columns = [series.to_numpy(object, na_value=None).tolist() for _, series in chunk.items()]
        yield Batch(range(start_row + 1, start_row + 1 + len(chunk)), names, columns)


def _group_rows[T](rows: Iterable[tuple[int, T]]) -> Iterator[tuple[list[int], list[T]]]:
    for group in batched(rows, _BATCH_SIZE, strict=False):
        yield [row_number for row_number, _ in group], [row for _, row in group]


def _iter_csv_batches(path: Path) -> Iterator[Batch]:
    with open_text(path) as file:
        header = read_header(path, file, ["source"])
        for line_numbers, rows in _group_rows(read_cells(path, file, header)):
            yield Batch(line_numbers, header.names, list(zip(*rows, strict=True)))


def _iter_jsonl_batches(path: Path) -> Iterator[Batch]:
    def parse_line(line_number: int, line: str) -> tuple[int, dict[str, object]]:
        try:
            if isinstance(row := json.loads(line), dict):
                return line_number, row
        except RecursionError, ValueError:
            pass
        raise DatasetError(f"{path}, line {line_number}: not a complete JSON object.")

    with open_text(path) as file:
        yield from iter_row_batches(
            parse_line(n, line) for n, line in enumerate(file, 1) if line.strip()
        )


def _iter_parquet_batches(path: Path) -> Iterator[Batch]:
    import pyarrow
    import pyarrow.parquet

    start_row = 1
    with path.open("rb") as file:
        try:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(
                _BATCH_SIZE, use_threads=False
            ):
                columns = [column.to_pylist() for column in batch.columns]
                yield Batch(range(start_row, start_row + len(batch)), batch.schema.names, columns)
                start_row += len(batch)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise DatasetError(f"{path} is damaged, or is not Parquet: {error}") from error


_CSV_FORMAT = TableFormat(_iter_csv_batches, decode_text=unescape_formula)
_FORMATS = {
    ".csv": _CSV_FORMAT,
    ".tsv": _CSV_FORMAT,
    ".txt": _CSV_FORMAT,
    ".jsonl": TableFormat(_iter_jsonl_batches),
    ".parquet": TableFormat(_iter_parquet_batches, row_label="row"),
}

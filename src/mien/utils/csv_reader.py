"""A tolerant reader for delimited text, as exported by spreadsheets, R and SPSS."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from mien.errors import DatasetError

NA_VALUES = ("", "na", "n/a", "#n/a", "nan", "null")

_FORMULA_ERRORS = ("#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")
_NUMBER_CHARACTERS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{FULLWIDTH HYPHEN-MINUS}": "-",
        "\N{FULLWIDTH FULL STOP}": ".",
        ",": ".",
    }
)
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MAX_HEADER_LINE = 50
_MAX_HEADER_LENGTH = 50_000


@dataclass(frozen=True, slots=True)
class Header:
    """A header row. `line` is 1-based, and `names` keep their letter case."""

    line: int
    delimiter: str
    names: list[str]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def normalize_column_name(name: str) -> str:
    """Return the key by which a column is found: `Start (s)` gives `start_s`."""
    return "_".join(re.sub(r"[-()\[\]]", " ", name.lower()).split()) or name


def find_header(file: TextIO, required: Sequence[str]) -> Header | None:
    """Return the first line that has all `required` columns, leaving `file` at the next line."""
    lines = iter(lambda: file.readline(_MAX_HEADER_LENGTH), "")
    for line_number, line in enumerate(islice(lines, _MAX_HEADER_LINE), 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            if set(map(normalize_column_name, names)).issuperset(required):
                return Header(line_number, delimiter, names)
    return None


def read_header(path: Path, file: TextIO, required: Sequence[str]) -> Header:
    header = find_header(file, required)
    if header is None:
        raise DatasetError(
            f"{path}: no header with the column{'s' * (len(required) > 1)} "
            f"{' and '.join(required)}, separated by commas, semicolons or tabs."
        )
    return header


def check_unique_columns(
    path: Path | str, names: Sequence[str], selected_names: Sequence[str]
) -> None:
    if duplicates := [name for name in selected_names if names.count(name) > 1]:
        raise DatasetError(f"{path}: the column {duplicates[0]} is duplicated.")


def read_cells(path: Path, file: TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each data row, padded to the header's width.

    Blank rows and repetitions of the header are skipped.
    """
    column_count, first_name = len(header.names), header.names[0].lower()
    header_cells = [name.lower() for name in header.names]
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line_number = header.line + reader.line_num
            if len(cells) != column_count:
                if any(map(str.strip, cells[column_count:])):
                    raise DatasetError(
                        f"{path}, line {line_number}: more cells than the header has. Quote "
                        f"any value that contains {header.delimiter!r}."
                    )
                cells = (cells + [""] * column_count)[:column_count]
            if any(map(str.strip, cells)) and (
                cells[0].strip().lower() != first_name
                or [cell.strip().lower() for cell in cells] != header_cells
            ):
                yield line_number, cells
    except csv.Error as error:
        raise DatasetError(f"{path}, line {header.line + reader.line_num}: {error}") from error


def read_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), numeric: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and named cells of each non-blank row.

    `required` columns must exist. In `optional` columns, a missing-value marker such as `NA`
    becomes an empty string. In `numeric` ones, an ambiguous comma is an error.
    """
    selected_names = [*required, *optional]
    with open_text(path) as file:
        header = read_header(path, file, required)
        names = list(map(normalize_column_name, header.names))
        check_unique_columns(path, names, selected_names)
        for line_number, cells in read_cells(path, file, header):
            cells_by_name = dict(zip(names, map(str.strip, cells), strict=True))
            row = {name: cells_by_name.get(name, "") for name in selected_names}
            row |= {name: "" for name in optional if row[name].lower() in NA_VALUES}
            _check_cells(path, line_number, row)
            for name in numeric if header.delimiter == "," else ():
                if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(row[name]):
                    raise DatasetError(
                        f"{path}, line {line_number}: the comma in the {name} {row[name]} may "
                        "separate thousands or decimals. Save it with a decimal point and no "
                        "thousands separator."
                    )
            yield line_number, row


def read_column_names(path: Path, required: Sequence[str]) -> list[str]:
    with open_text(path) as file:
        return [name for name in read_header(path, file, required).names if name]


def parse_number(text: str) -> float:
    """Parse a float with a decimal point or comma, or raise `ValueError`."""
    return float(text.translate(_NUMBER_CHARACTERS).lstrip("' "))


def _check_cells(path: Path, line_number: int, row: dict[str, str]) -> None:
    for name, cell in row.items():
        if "\n" in cell or "\r" in cell:
            raise DatasetError(
                f"{path}, up to line {line_number}: the {name} contains a line break, or a "
                "quotation mark is not closed."
            )
        if cell in _FORMULA_ERRORS:
            raise DatasetError(
                f"{path}, line {line_number}: the {name} is {cell}, left by a formula that "
                "failed. Fill it in or remove the row."
            )

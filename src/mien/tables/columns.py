"""A compact column store for result tables, with errors that locate the invalid cell."""

from collections.abc import Callable, Iterable, Sequence
from math import inf, nan

import numpy as np

from mien.core.attributes import TARGET_PREFIX, get_measure_columns
from mien.errors import DatasetError
from mien.inference.spec import ModelSpec
from mien.tables.readers import Batch, Column, EncodedTexts
from mien.utils.csv_reader import NA_VALUES, check_unique_columns, parse_number
from mien.utils.typing import BoolArray, FloatArray, IntArray

BOX_COLUMNS = ("x", "y", "width", "height")

_TEXT_COLUMNS = ("source", "status", "expression", "quality", "error", "person")
# Inclusive (minimum, maximum). Scores have a tolerance for other programs' rounding errors.
_TOLERANCE = 1e-6
_SCORE_RANGE = (-_TOLERANCE, 1 + _TOLERANCE)
_NUMERIC_RANGES: dict[str, tuple[float, float]] = {
    "frame": (0, 2**31 - 1),
    "track": (0, 2**31 - 1),
    "time_s": (0, 4e6),
    **dict.fromkeys(BOX_COLUMNS, (-1e6, 1e6)),
}
_INTEGER_COLUMNS = ("frame", "track")


class ColumnStore:
    """Numeric columns as arrays, and text columns as dictionary-encoded arrays.

    Args:
        origin, row_label: The names of the table and of a row in error messages.
        decode_text: Applied to each distinct text value.
        model: The model whose `p_` and `target_` columns are read. None reads all `p_` columns, and
            the `target_` columns that hold numbers.
    """

    def __init__(
        self,
        batches: Iterable[Batch],
        origin: str,
        row_label: str,
        decode_text: Callable[[str], str],
        model: ModelSpec | None,
    ) -> None:
        self.origin, self._row_label, self._decode_text = origin, row_label, decode_text
        self._class_keys = set(map(normalize_class_name, model.classes)) if model else None
        self._ignored_names: set[str] = set()
        self._categories: dict[str, dict[str, int]] = {name: {"": 0} for name in _TEXT_COLUMNS}
        self._columns: dict[str, bytearray] = {}
        self._row_numbers = bytearray()
        self._ranges = dict(_NUMERIC_RANGES)
        self._add_ranges(TARGET_PREFIX + target.name for target in (model.targets if model else ()))
        for batch in batches:
            self._append_batch(batch)

    def __len__(self) -> int:
        return len(self._row_numbers) // 8

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def measure_columns(self) -> list[str]:
        """The registered measures, whether the table has them or not, and its targets."""
        return list(get_measure_columns(self._columns))

    @property
    def raw_columns(self) -> list[str]:
        """The names of the `raw_` columns, in lowercase."""
        return [name for name in self._columns if name.startswith("raw_")]

    @property
    def class_columns(self) -> list[str]:
        return [name for name in self._columns if name.startswith("p_")]

    def get_numbers(self, name: str) -> FloatArray:
        """Return a numeric column. Empty cells, and all cells of a missing column, are NaN."""
        return self._get_column(name)

    def get_categories(self, name: str) -> tuple[list[str], IntArray]:
        """Return a text column's distinct values and each row's code. Code 0 is an empty cell."""
        return list(self._categories[name]), self._get_column(name)

    def raise_for_rows(self, mask: BoolArray, cause: str | Callable[[int], str]) -> None:
        """Raise `DatasetError` for the first row that is set in `mask`, if any."""
        if mask.any():
            row = int(mask.argmax())
            row_number = np.frombuffer(self._row_numbers, np.int64)[row]
            raise self._build_error(row_number, cause if isinstance(cause, str) else cause(row))

    def _get_column(self, name: str) -> np.ndarray:
        empty_column = _create_empty_column(name, len(self))
        return (
            np.frombuffer(self._columns[name], empty_column.dtype) if name in self else empty_column
        )

    def _add_ranges(self, names: Iterable[str]) -> None:
        self._ranges |= {
            name: (attribute.value_range[0] - _TOLERANCE, attribute.value_range[1] + _TOLERANCE)
            for name, attribute in get_measure_columns(names).items()
        }

    def _append_batch(self, batch: Batch) -> None:
        names = list(map(_normalize_column_name, batch.names))
        if self._class_keys is None:
            self._add_ranges(names)
        selected_names = [name for name in names if self._is_used(name)]
        check_unique_columns(self.origin, names, selected_names)
        for name in selected_names:
            cells = batch.columns[names.index(name)]
            if name not in self:
                self._columns[name] = bytearray(_create_empty_column(name, len(self)).tobytes())
            try:
                values = (
                    self._encode_texts(name, cells)
                    if name in _TEXT_COLUMNS
                    else self._parse_numbers(name, cells, batch)
                )
            except DatasetError:
                if self._class_keys is not None or not name.startswith(TARGET_PREFIX):
                    raise
                # It is a column of the user's own, such as `target_emotion`.
                self._ignored_names.add(name)
                del self._columns[name]
                continue
            self._columns[name] += values.astype(_get_dtype(name)).data
        for name in self._columns.keys() - selected_names:
            self._columns[name] += _create_empty_column(name, len(batch.row_numbers)).tobytes()
        self._row_numbers += np.asarray(batch.row_numbers, np.int64).data

    def _is_used(self, name: str) -> bool:
        if name.startswith("p_"):
            return self._class_keys is None or normalize_class_name(name[2:]) in self._class_keys
        if name.startswith("raw_"):
            return name.startswith("raw_p_") or name.removeprefix("raw_") in get_measure_columns()
        return name in _TEXT_COLUMNS or (name in self._ranges and name not in self._ignored_names)

    def _encode_texts(self, name: str, cells: Column) -> IntArray:
        if isinstance(cells, EncodedTexts):
            return self._encode_texts(name, cells.texts)[cells.indices]
        texts = ["" if cell is None else str(cell) for cell in cells]
        categories, codes = self._categories[name], {}
        for text in dict.fromkeys(texts):
            decoded_text = (
                self._decode_text(text.strip()).encode(errors="backslashreplace").decode()
            )
            codes[text] = categories.setdefault(decoded_text, len(categories))
        return np.array([codes[text] for text in texts])

    def _parse_numbers(self, name: str, cells: Column, batch: Batch) -> FloatArray:
        assert not isinstance(cells, EncodedTexts)
        values = cells if isinstance(cells, np.ndarray) else _parse_cells(cells)
        minimum, maximum = self._ranges.get(name.removeprefix("raw_"), _SCORE_RANGE)
        is_invalid = (values < minimum) | (values > maximum)
        if name in _INTEGER_COLUMNS:
            is_invalid |= values > np.floor(values)
        if is_invalid.any():
            row, expected_type = (
                int(is_invalid.argmax()),
                "an integer" if name in _INTEGER_COLUMNS else "a number",
            )
            raise self._build_error(
                batch.row_numbers[row],
                f"{name} is {str(cells[row])[:40]!r}, not {expected_type} from {minimum:z,.0f} to "
                f"{maximum:,.0f}. Save numbers without a unit or thousands separator.",
            )
        return values

    def _build_error(self, row_number: int, cause: str) -> DatasetError:
        return DatasetError(f"{self.origin}, {self._row_label} {row_number}: {cause}")


def get_column_type(header_name: str) -> type[str] | type[float] | None:
    """Return the type that a `ColumnStore` needs a column in, or None if it never reads it."""
    name = _normalize_column_name(header_name)
    if name in _TEXT_COLUMNS:
        return str
    is_score = name.startswith(("p_", "raw_")) or name in get_measure_columns([name])
    return float if is_score or name in _NUMERIC_RANGES else None


def normalize_class_name(name: str) -> str:
    """Return a key that is invariant to how R and SPSS rewrite a class name in a header."""
    return "".join(character if character.isalnum() else "_" for character in name.casefold())


def _normalize_column_name(header_name: str) -> str:
    name = header_name.strip()
    return f"p_{name[2:]}" if name.lower().startswith("p_") else name.lower()


def _get_dtype(name: str) -> type[np.int32 | np.float32 | np.float64]:
    if name in _TEXT_COLUMNS:
        return np.int32
    return np.float64 if name in (*_INTEGER_COLUMNS, "time_s") else np.float32


def _create_empty_column(name: str, row_count: int) -> np.ndarray:
    return np.broadcast_to(_get_dtype(name)(0 if name in _TEXT_COLUMNS else nan), row_count)


def _parse_cells(cells: Sequence[object]) -> FloatArray:
    try:
        return np.fromiter((nan if c in ("", None) else c for c in cells), float, len(cells))
    except OverflowError, TypeError, ValueError:
        return np.array([_parse_cell(str(cell)) for cell in cells])


def _parse_cell(text: str) -> float:
    """Parse a cell. Non-numeric text gives infinity, which fails every range check."""
    try:
        return parse_number(text)
    except ValueError:
        return nan if text.strip().lower() in (*NA_VALUES, "none", "<na>", ".") else inf

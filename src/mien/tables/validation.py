"""Construction and validation of a `Table` from a file, a DataFrame or frame results."""

# Annotations stay strings so that `inspect.signature` works without importing pandas.
from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np

from mien.core.attributes import get_measure_columns
from mien.core.labels import EXPRESSIONS
from mien.errors import DatasetError, UsageError
from mien.results import HIDDEN_EXPRESSION_QUALITIES, FrameResult, Status
from mien.tables.arrow_readers import iter_arrow_batches
from mien.tables.columns import BOX_COLUMNS, ColumnStore, get_column_type, normalize_class_name
from mien.tables.readers import (
    Batch,
    UnsupportedTableError,
    get_table_format,
    iter_dataframe_batches,
    iter_row_batches,
)
from mien.tables.run_record import RunRecord, read_run_record
from mien.tables.schema import get_record_path, iter_rows
from mien.tables.table import FaceArrays, Recording, Table, split_contiguous_runs
from mien.tables.writers import unescape_formula
from mien.utils.csv_reader import NA_VALUES
from mien.utils.typing import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    import pandas

type TableLike = Table | pandas.DataFrame | Iterable[FrameResult]

# The maximum error of a probability that a spreadsheet rounded to two decimals.
_ROUNDING_TOLERANCE = 0.005
_OPTIONAL_COLUMNS = ("intensity", "yaw_deg", "quality")


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read a table written by `mien analyze`, including one re-saved by a spreadsheet or R."""
    path = Path(path)
    table_format, run = get_table_format(path), read_run_record(path)

    def build_from_batches(batches: Iterable[Batch]) -> Table:
        row_label, decode_text = table_format.row_label, table_format.decode_text
        cells = ColumnStore(batches, str(path), row_label, decode_text, run.model if run else None)
        return _build_table(cells, path, run)

    # After any error the tolerant reader decides, and its message names the line.
    with suppress(UnsupportedTableError, DatasetError):
        return build_from_batches(iter_arrow_batches(path, get_column_type))
    return build_from_batches(table_format.iter_batches(path))


def table_of(results: TableLike) -> Table:
    """Convert frame results, or a DataFrame with the result columns, to a `Table`."""
    if isinstance(results, Table):
        return results
    if isinstance(results, str | os.PathLike):
        raise UsageError(
            f"Expected results or a DataFrame, got a path. Use read_table({results!r})."
        )
    # A DataFrame can exist only if pandas, which is optional and slow to import, is loaded.
    if "pandas" in sys.modules and isinstance(results, sys.modules["pandas"].DataFrame):
        # `pandas.read_csv` keeps the apostrophes that escape formulas in a CSV file.
        batches = iter_dataframe_batches(results)
        return _build_table(
            ColumnStore(batches, "The DataFrame", "row", unescape_formula, None), None, None
        )
    result_rows = chain.from_iterable(map(iter_rows, reject_exhausted_iterator(results)))
    cells = ColumnStore(
        iter_row_batches(enumerate(result_rows, 1)), "The result list", "row", str, None
    )
    return replace(_build_table(cells, None, None), has_trusted_paths=True)


def reject_exhausted_iterator[T](items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, and raise `UsageError` if it is an iterator that yields nothing."""
    is_empty = True
    for item in items:
        is_empty = False
        yield item
    if is_empty and isinstance(items, Iterator):
        raise UsageError(
            "The iterator is already consumed: analyze() and summarize() yield their items only "
            "once. Store them with list(...) to use them again."
        )


def _build_table(cells: ColumnStore, path: Path | None, run: RunRecord | None) -> Table:
    if not len(cells):
        raise DatasetError(f"{cells.origin} has no rows.")
    if "source" not in cells:
        raise _build_missing_column_error(cells, "source")
    names, source_codes = cells.get_categories("source")
    cells.raise_for_rows(source_codes == 0, "the source is empty. Fill it in or remove the row.")
    has_face, is_unreadable = _classify_rows(cells)
    columns = _map_class_columns(cells, path, run) if has_face.any() or cells.class_columns else {}
    frame, time_s, track = map(cells.get_numbers, ("frame", "time_s", "track"))
    order = np.lexsort((frame, time_s, track, source_codes))
    _check_order(cells, has_face, order)
    faces = _build_faces(cells, columns, has_face, order[has_face[order]])
    errors, error_codes = cells.get_categories("error")
    recordings, start = [], 0
    for source_slice in split_contiguous_runs(np.diff(source_codes[order]) != 0):
        row_indices = order[source_slice]
        causes = [errors[code] for code in error_codes[row_indices[is_unreadable[row_indices]]]]
        cause = (_drop_missing_marker(causes[0]) or "the table gives no cause") if causes else None
        stop = start + int(has_face[row_indices].sum())
        recordings.append(
            Recording(
                names[source_codes[row_indices[0]]],
                faces[start:stop],
                *_compute_timing(time_s[row_indices]),
                cause,
            )
        )
        start = stop
    recordings.sort(key=lambda recording: recording.name)
    return Table(path, tuple(columns), recordings, run, _collect_warnings(cells, len(faces), run))


def _classify_rows(cells: ColumnStore) -> tuple[BoolArray, BoolArray]:
    """Return masks of the rows that hold a face and of the rows that mark an unreadable source."""
    has_scores = np.zeros(len(cells), bool)
    for name in ("track", *cells.class_columns):
        has_scores |= ~np.isnan(cells.get_numbers(name))
    if "status" not in cells:
        if "frame" not in cells:
            raise _build_missing_column_error(cells, "status")
        return has_scores, ~has_scores & np.isnan(cells.get_numbers("frame"))
    values, codes = cells.get_categories("status")
    is_ok, is_no_face, is_unreadable = (
        np.array([value.lower() == status for value in values])[codes]
        for status in get_args(Status)
    )
    cells.raise_for_rows(
        ~(is_ok | is_no_face | is_unreadable),
        lambda row: f"the status {values[codes[row]]!r} is not ok, no_face or unreadable.",
    )
    return is_ok, is_unreadable


def _map_class_columns(
    cells: ColumnStore, path: Path | None, run: RunRecord | None
) -> dict[str, str]:
    """Map each class to its column: pretrained classes first, then the others alphabetically."""
    # Without a record, a header in another letter case is matched to the known class names.
    class_names = run.model.classes if run else cells.get_categories("expression")[0]
    class_index = _ClassIndex([column[2:] for column in cells.class_columns])
    default_classes = [] if run else list(EXPRESSIONS)
    names_by_index = {
        class_index.find_index(name): name
        for name in [*default_classes, *sorted(class_names)]
        if name
    }
    columns = {
        names_by_index.get(index, column[2:]): column
        for index, column in enumerate(cells.class_columns)
    }
    if (
        path
        and run
        and (missing_classes := [name for name in run.model.classes if name not in columns])
    ):
        raise DatasetError(
            f"{path} has no column p_{missing_classes[0]}, though {get_record_path(path).name} "
            "lists that class. Keep all p_ columns."
        )
    if not columns:
        raise _build_missing_column_error(cells, "p_<class>")
    rank = {name: index for index, name in enumerate(EXPRESSIONS)}
    return dict(sorted(columns.items(), key=lambda pair: (rank.get(pair[0], len(rank)), pair)))


class _ClassIndex:
    """Looks up a class by exact name, then by normalized name. Unknown names give -1."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_name = {name: index for index, name in enumerate(names)}
        self._by_normalized_name = {
            normalize_class_name(name): index for index, name in enumerate(names)
        }

    def find_index(self, name: str) -> int:
        return self._by_name.get(name, self._by_normalized_name.get(normalize_class_name(name), -1))


def _check_order(cells: ColumnStore, has_face: BoolArray, order: IntArray) -> None:
    """Check that each face has a unique time in its track, consistent with its frame index."""
    source_codes = cells.get_categories("source")[1]
    frame, time_s, track = map(cells.get_numbers, ("frame", "time_s", "track"))
    if has_face.any() and "track" not in cells:
        raise _build_missing_column_error(cells, "track")
    # Still images have no times, and users often delete empty columns.
    if "time_s" not in cells and ("frame" not in cells or (frame > 0).any()):
        raise _build_missing_column_error(cells, "time_s")
    cells.raise_for_rows(has_face & np.isnan(track), "the status is ok, but the track is empty.")
    has_time = ~np.isnan(time_s)
    in_video = np.bincount(source_codes, has_time)[source_codes] > 0
    cells.raise_for_rows(has_face & in_video & ~has_time, "time_s is empty, in a video.")
    order = order[has_face[order]]
    is_duplicate = np.zeros(len(cells), bool)
    is_duplicate[order[1:]] = True
    for key in (source_codes, track, np.where(has_time, time_s, np.nan_to_num(frame))):
        is_duplicate[order[1:]] &= np.diff(key[order]) == 0
    cells.raise_for_rows(
        is_duplicate,
        "another row has the same source, track and time. Were rows copied, two tables of one "
        "file joined, or times rounded?",
    )
    is_out_of_order = np.zeros(len(cells), bool)
    same_track = (np.diff(source_codes[order]) == 0) & (np.diff(track[order]) == 0)
    is_out_of_order[order[:-1]] = same_track & (np.diff(frame[order]) < 0)
    cells.raise_for_rows(
        is_out_of_order,
        lambda row: (
            f"frame {frame[row]:.0f} has the time {time_s[row]:g} s, which lies before that of an "
            "earlier frame. Was time_s saved with a thousands separator, or sorted by itself? If "
            "you moved the times on purpose, remove the column frame."
        ),
    )


def _build_faces(
    cells: ColumnStore, columns: dict[str, str], has_face: BoolArray, order: IntArray
) -> FaceArrays:
    probability_sums = np.zeros(len(cells), np.float32)
    for column in columns.values():
        scores = cells.get_numbers(column)
        cells.raise_for_rows(has_face & np.isnan(scores), f"{column} is empty, for a face.")
        probability_sums += scores
    expression = _resolve_expressions(cells, columns, has_face)
    cells.raise_for_rows(
        has_face & (np.abs(probability_sums - 1) > _ROUNDING_TOLERANCE * len(columns) + 1e-4),
        lambda row: (
            f"the p_ columns add up to {probability_sums[row]:.3f}, not 1. "
            "One was removed, added or changed."
        ),
    )
    has_intensity_cell = ~np.isnan(cells.get_numbers("intensity"))
    source_codes = cells.get_categories("source")[1]
    source_has_intensity = (
        np.bincount(source_codes, has_intensity_cell & has_face)[source_codes] > 0
    )
    cells.raise_for_rows(
        has_face & source_has_intensity & ~has_intensity_cell,
        "intensity is empty, unlike in the other rows.",
    )
    qualities, quality_codes = cells.get_categories("quality")
    low_quality_by_code = [
        value.lower() != "ok" if _drop_missing_marker(value) else np.nan for value in qualities
    ]
    is_hidden_by_code = [value.lower() in HIDDEN_EXPRESSION_QUALITIES for value in qualities]
    persons, person_codes = cells.get_categories("person")
    raw_columns = {normalize_class_name(name): name for name in cells.raw_columns}
    raw_names = [f"raw_{name}" for name in (*get_measure_columns(), *(f"p_{c}" for c in columns))]
    return FaceArrays(
        person=np.array(list(map(_parse_person, persons)), object)[person_codes[order]],
        is_unreliable=np.array(is_hidden_by_code)[quality_codes[order]],
        raw_measures={
            name: cells.get_numbers(raw_columns[key])[order]
            for name in raw_names
            if (key := normalize_class_name(name)) in raw_columns
        },
        frame=cells.get_numbers("frame")[order],
        time_s=cells.get_numbers("time_s")[order],
        track=cells.get_numbers("track")[order].astype(np.int32),
        box=_stack_columns(cells, BOX_COLUMNS, order),
        measures={
            name: cells.get_numbers(name)[order]
            for name in cells.measure_columns
            if name in cells or name in _OPTIONAL_COLUMNS
        },
        probabilities=_stack_columns(cells, list(columns.values()), order),
        expression=expression[order],
        low_quality=np.array(low_quality_by_code, np.float32)[quality_codes[order]],
    )


def _parse_person(text: str) -> str | int | None:
    """Users replace the numbers with names, and pandas writes 1 as 1.0 if a cell is empty."""
    if match := re.fullmatch(r"(0|[1-9]\d{0,8})([.,]0+)?", text):
        return int(match[1])
    return _drop_missing_marker(text) or None


def _resolve_expressions(
    cells: ColumnStore, columns: dict[str, str], has_face: BoolArray
) -> IntArray:
    """Return each row's class index.

    The `expression` column takes precedence over the argmax, because it is unaffected by rounding
    and holds manual corrections.
    """
    if columns and "expression" not in cells:
        return np.asarray(np.argmax([cells.get_numbers(name) for name in columns.values()], axis=0))
    values, codes = cells.get_categories("expression")
    class_indices = np.array(list(map(_ClassIndex(list(columns)).find_index, values)), np.int32)[
        codes
    ]
    cells.raise_for_rows(
        has_face & (class_indices < 0),
        lambda row: f"the expression {values[codes[row]]!r} has no p_ column.",
    )
    return class_indices


def _stack_columns(cells: ColumnStore, names: Sequence[str], order: IntArray) -> FloatArray:
    matrix = np.empty((len(order), len(names)), np.float32)
    for index, name in enumerate(names):
        matrix[:, index] = cells.get_numbers(name)[order]
    return matrix


def _compute_timing(times_s: FloatArray) -> tuple[float | None, float]:
    """Return a source's last frame time and its median frame interval."""
    times_s = times_s[~np.isnan(times_s)]
    if not len(times_s):
        return None, 0.0
    steps_s = np.diff(np.unique(times_s))
    return float(times_s.max()), float(np.median(steps_s)) if len(steps_s) else 0.0


def _collect_warnings(cells: ColumnStore, face_count: int, run: RunRecord | None) -> list[str]:
    warnings = [
        f"The table has no column {name}, so the statistics that need it are empty."
        for name in _OPTIONAL_COLUMNS
        if face_count and name not in cells
    ]
    if run and run.statistics.face_count != face_count:
        warnings.append(
            f"The table holds {face_count:,} faces, but its run record counts "
            f"{run.statistics.face_count:,}: rows were removed or added."
        )
    return warnings


def _drop_missing_marker(text: str) -> str:
    return "" if text.lower() in NA_VALUES else text


def _build_missing_column_error(cells: ColumnStore, column: str) -> DatasetError:
    return DatasetError(
        f"{cells.origin} has no column {column}. Use a table from `mien analyze`, and keep that "
        "column."
    )

"""Fast readers for well-formed result tables, which parse whole columns with Arrow.

They know no line numbers, and accept less than `mien.tables.readers`. Whatever they cannot read
exactly as those do raises `UnsupportedTableError`, and is then read row by row.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mien.tables.readers import Batch, EncodedTexts, UnsupportedTableError
from mien.utils.csv_reader import open_text, read_header
from mien.utils.typing import FloatArray

if TYPE_CHECKING:
    import pyarrow

type TypeSelector = Callable[[str], type[str] | type[float] | None]
"""Returns the type of a column by its name in the file, or None if it is not needed."""

# A smaller text file is parsed in less time than Arrow takes to import.
MIN_TEXT_BYTES = 500_000

_BLOCK_BYTES = 2**20
_PARQUET_BATCH_SIZE = 2**15


def iter_arrow_batches(path: Path, get_type: TypeSelector) -> Iterator[Batch]:
    """Yield the needed columns. The row numbers of the batches are meaningless."""
    suffix = path.suffix.lower()
    if suffix != ".parquet" and path.stat().st_size < MIN_TEXT_BYTES:
        raise UnsupportedTableError
    import pyarrow

    read_batches = {".parquet": _read_parquet, ".jsonl": _read_jsonl}.get(suffix, _read_csv)
    try:
        with pyarrow.OSFile(str(path)) as file:
            yield from read_batches(path, file, get_type)
    except (pyarrow.ArrowException, OSError, RecursionError, ValueError) as error:
        raise UnsupportedTableError from error


def _read_csv(path: Path, file: pyarrow.NativeFile, get_type: TypeSelector) -> Iterator[Batch]:
    import pyarrow
    import pyarrow.csv

    with open_text(path) as text_file:
        header = read_header(path, text_file, ["source"])
        first_rows = text_file.read(10_000)
    # Names may repeat, so columns are addressed by index.
    names = {str(index): name for index, name in enumerate(header.names)}
    arrow_types = {
        str: pyarrow.dictionary(pyarrow.int32(), pyarrow.string()),
        float: pyarrow.float64(),
    }
    column_types = {
        key: arrow_types[column_type]
        for key, name in names.items()
        if (column_type := get_type(name))
    }
    has_decimal_commas = header.delimiter != "," and first_rows.count(",") > first_rows.count(".")
    reader = pyarrow.csv.open_csv(
        file,
        pyarrow.csv.ReadOptions(
            block_size=_BLOCK_BYTES, skip_rows=header.line, column_names=list(names)
        ),
        pyarrow.csv.ParseOptions(delimiter=header.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=column_types,
            include_columns=list(column_types),
            null_values=["", "NA"],
            decimal_point="," if has_decimal_commas else ".",
        ),
    )
    with reader:
        for batch in _convert_batches(reader, {key: names[key] for key in column_types}, get_type):
            for column in batch.columns:
                # After a space, Arrow takes a quotation mark for part of the text.
                if isinstance(column, EncodedTexts) and any(t[:1] == " " for t in column.texts):
                    raise UnsupportedTableError
            yield batch


def _read_jsonl(path: Path, file: pyarrow.NativeFile, get_type: TypeSelector) -> Iterator[Batch]:
    import pyarrow
    import pyarrow.json

    with open_text(path) as text_file:
        first_row = json.loads(text_file.readline())
    if not isinstance(first_row, dict):
        raise UnsupportedTableError

    def get_arrow_type(name: str) -> pyarrow.DataType:
        is_text = isinstance(first_row[name], str) or (get_type(name) is str and name != "person")
        return pyarrow.string() if is_text else pyarrow.float64()

    schema = pyarrow.schema([(name, get_arrow_type(name)) for name in first_row])
    with pyarrow.json.open_json(
        file,
        pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
    ) as reader:
        yield from _convert_batches(reader, {n: n for n in first_row if get_type(n)}, get_type)


def _read_parquet(path: Path, file: pyarrow.NativeFile, get_type: TypeSelector) -> Iterator[Batch]:
    import pyarrow.parquet

    parquet_file = pyarrow.parquet.ParquetFile(file)
    names = list(filter(get_type, parquet_file.schema_arrow.names))
    if not names or len(set(names)) < len(names):
        raise UnsupportedTableError
    batches = parquet_file.iter_batches(_PARQUET_BATCH_SIZE, columns=names, use_threads=False)
    yield from _convert_batches(batches, {name: name for name in names}, get_type)


def _convert_batches(
    batches: Iterable[pyarrow.RecordBatch], names: Mapping[str, str], get_type: TypeSelector
) -> Iterator[Batch]:
    """`names` maps the key of each needed column in `batches` to its name in the file."""
    converters = {
        key: _convert_texts if get_type(name) is str else _convert_numbers
        for key, name in names.items()
    }
    for batch in batches:
        columns = [convert_column(batch[key]) for key, convert_column in converters.items()]
        yield Batch(range(len(batch)), list(names.values()), columns)


def _convert_numbers(column: pyarrow.Array) -> FloatArray:
    import pyarrow.types

    if not (pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)):
        raise UnsupportedTableError
    return _convert_to_numpy(column, np.nan)


def _convert_texts(column: pyarrow.Array) -> EncodedTexts:
    import pyarrow.types

    encoded = column if pyarrow.types.is_dictionary(column.type) else column.dictionary_encode()
    texts = ["" if value is None else str(value) for value in encoded.dictionary.to_pylist()]
    return EncodedTexts([*texts, ""], _convert_to_numpy(encoded.indices, len(texts)).astype(int))


def _convert_to_numpy(column: pyarrow.Array, null_value: float) -> FloatArray:
    """`Array.to_numpy` would import pandas, which takes longer than reading an hour of rows."""
    validity, data = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    dtype: Any = {"halffloat": "float16", "float": "float32"}.get(
        str(column.type), str(column.type)
    )
    values = np.frombuffer(data or b"", dtype, rows.stop)[rows].astype(float)
    if column.null_count:
        is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
        values[is_valid == 0] = null_value
    return values

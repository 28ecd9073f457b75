"""The table and run record of a job, for uploads and live streams alike."""

import json
from collections.abc import Generator, Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.recording import create_run_record, record_results
from mien.results import FrameResult
from mien.server.errors import NotFoundError
from mien.tables.schema import Columns, Row, iter_rows
from mien.tables.writers import write_rows


class JobTable:
    """A JSON Lines file that grows by one source at a time.

    A source counts only once all its rows are written, so a failure leaves the earlier ones intact.
    """

    def __init__(self, path: Path, analyzer: Analyzer, config: AnalysisConfig) -> None:
        self.path, self.config = path, config
        self.columns = analyzer.build_columns(config)
        self.record = create_run_record(analyzer, config)
        self._byte_ranges: dict[str, range] = {}
        self._size_bytes = 0
        path.touch()

    def has_source(self, name: str) -> bool:
        return name in self._byte_ranges

    def get_byte_range(self, source_name: str | None) -> range:
        """Return the position of one source's rows in the file, or of all rows for None."""
        if source_name is None:
            return range(self._size_bytes)
        if source_name not in self._byte_ranges:
            raise NotFoundError(f"The table has no source {source_name!r}.")
        return self._byte_ranges[source_name]

    def append_source(
        self, source: Source, results: Iterable[FrameResult]
    ) -> Generator[tuple[FrameResult, list[Row]]]:
        """Write and yield each result with its rows, before the next result is requested."""
        record = deepcopy(self.record)
        with self.path.open("r+b") as file:
            file.seek(self._size_bytes)
            for result in record_results(results, [source], record):
                rows = [{name: row.get(name) for name in self.columns} for row in iter_rows(result)]
                file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
                yield result, rows
            end = file.tell()
        self._byte_ranges[source.name] = range(self._size_bytes, end)
        self.record, self._size_bytes = record, end


def convert_table(file: BinaryIO, byte_range: range, columns: Columns, path: Path) -> None:
    """Convert the rows in `byte_range` of a `JobTable`'s file to the format of `path`'s suffix."""
    lines = _iter_lines(file, byte_range)
    if path.suffix != ".json":
        write_rows(path, columns, map(json.loads, lines))
        return
    with path.open("wb") as output:
        output.write(b"[")
        output.writelines(b"," + line if index else line for index, line in enumerate(lines))
        output.write(b"]")


def _iter_lines(file: BinaryIO, byte_range: range) -> Iterator[bytes]:
    position = file.seek(byte_range.start)
    while position < byte_range.stop and (line := file.readline()):
        position += len(line)
        yield line

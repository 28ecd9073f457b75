"""The schema of `TABLE.run.json`, which records what produced a table.

These classes are a file format: their keys are the field names, or what `rename` maps those to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from mien.errors import DatasetError
from mien.inference.spec import ModelSpec
from mien.results import FrameResult
from mien.tables.schema import FORMAT_VERSION, get_record_path
from mien.utils.csv_reader import open_text
from mien.utils.filesystem import reserve_output, write_json
from mien.utils.migrations import Migration, migrate_document

_MIGRATIONS: dict[int, Migration] = {}


class RecordedModel(ModelSpec, frozen=True):
    sha256: str = ""


class RecordedSettings(Struct, frozen=True):
    """The detector's name, and the keyword arguments of `analyze`."""

    detector: str
    fps: float | None
    cropped: bool
    smooth_s: float
    baseline_s: float
    scan_every_frame: bool
    stream: int | None = None
    start_s: float = 0.0
    end_s: float | None = None
    region: tuple[int, int, int, int] | None = None
    max_faces: int | None = None
    sequence_fps: float | None = None
    landmarks: bool = False
    embedding: bool = False


class RunStatistics(
    Struct, rename={"source_count": "sources", "frame_count": "frames", "face_count": "faces"}
):
    """What a run has read so far.

    Attributes:
        unreadable: The cause, for each source that was lost in whole or in part.
        notices: What was skipped on purpose, such as other video streams, by source.
    """

    complete: bool = True
    source_count: int = 0
    frame_count: int = 0
    face_count: int = 0
    unreadable: dict[str, str] = {}
    notices: dict[str, str] = {}

    def add_result(self, result: FrameResult) -> None:
        self.face_count += len(result.faces)
        if result.notice is not None:
            self.notices[result.source] = result.notice
        if result.error is None:
            self.frame_count += 1
        else:
            self.unreadable[result.source] = result.error


class RunRecord(Struct, rename={"statistics": "progress"}):
    """`fingerprints` identifies the content of each source, by its name."""

    format_version: int
    version: str
    model: RecordedModel
    settings: RecordedSettings
    statistics: RunStatistics
    fingerprints: dict[str, str] = {}


def read_run_record(table_path: Path) -> RunRecord | None:
    path = get_record_path(table_path)
    if not path.exists():
        return None
    try:
        with open_text(path) as file:
            document = migrate_document(file.read(), FORMAT_VERSION, _MIGRATIONS)
        return msgspec.convert(document, RunRecord)
    except (RecursionError, ValueError) as error:
        raise DatasetError(
            f"{path} cannot be read: {error}. Move it away to read the table without it."
        ) from error


def write_run_record(table_path: Path, record: RunRecord) -> None:
    write_json(get_record_path(table_path), record)


@contextmanager
def reserve_run_record(table_path: Path, overwrite: bool) -> Iterator[None]:
    """A record whose table was deleted may be replaced without `overwrite`. Other files may not."""
    try:
        overwrite = overwrite or read_run_record(table_path) is not None
    except DatasetError, OSError:
        overwrite = False
    with reserve_output(get_record_path(table_path), overwrite):
        yield

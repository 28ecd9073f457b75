"""Names for a run's intermediate files, which change with all that determines their content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from mien.media.sources import Source
from mien.tables.run_record import RunRecord
from mien.utils.filesystem import get_file_state


def compute_key(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def compute_run_key(record: RunRecord) -> str:
    """It covers the version, the model and the settings."""
    return compute_key(msgspec.json.encode([record.version, record.model, record.settings]))


def get_source_states(sources: Iterable[Source]) -> list[tuple[object, ...]]:
    return [_get_source_state(source) for source in sources]


def _get_source_state(source: Source) -> tuple[object, ...]:
    if not isinstance(source.content, Path) or not source.content.exists():
        return (source.name,)
    status = source.content.stat()
    if source.sequence_fps:
        return source.name, sorted((f.name, get_file_state(f)) for f in source.content.iterdir())
    return source.name, source.is_optional, status.st_size, status.st_mtime_ns, status.st_mode

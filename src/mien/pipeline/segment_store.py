"""The finished segments of the videos that a run is analyzing, kept so that it can be resumed.

They hold identity embeddings. So only their owner can read them, and they are deleted as soon as
their video is finished.
"""

import shutil
import zipfile
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

from mien.media.sources import Source
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.segment_messages import SegmentEnd, decode_message
from mien.pipeline.segment_runner import SegmentFunction
from mien.pipeline.segments import Segment
from mien.pipeline.shard_keys import compute_key, get_source_states
from mien.utils.filesystem import PRIVATE_MODE, atomic_write
from mien.utils.progress import ProgressCallback


class SegmentStore:
    """Caches `predict` in `directory`. Each file is a ZIP archive, for its checksums."""

    def __init__(self, predict: SegmentFunction, directory: Path, run_key: str) -> None:
        self._predict, self._directory, self._run_key = predict, directory, run_key

    def predict_segment(
        self, source: Source, config: AnalysisConfig, segment: Segment, progress: ProgressCallback
    ) -> Generator[bytes]:
        key = compute_key(self._run_key, get_source_states([source]), segment)
        path = self._get_directory(source) / key
        if _is_reusable(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
            return
        with (
            closing(self._predict(source, config, segment, progress)) as messages,
            atomic_write(path, PRIVATE_MODE) as partial_path,
            zipfile.ZipFile(partial_path, "w") as archive,
        ):
            for index, message in enumerate(messages):
                archive.writestr(str(index), message)
                yield message

    def remove_segments(self, source: Source) -> None:
        """Also remove those from other settings, and those that a kill left incomplete."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._get_directory(source))

    def _get_directory(self, source: Source) -> Path:
        return self._directory / f"{compute_key(source.name)}.segments"


def _is_reusable(path: Path) -> bool:
    """False also if reading the video failed, since its drive may have been disconnected."""
    try:
        with zipfile.ZipFile(path) as archive:
            end = (
                None if archive.testzip() else decode_message(archive.read(archive.namelist()[-1]))
            )
    except OSError, ValueError, IndexError, EOFError, NotImplementedError, zipfile.BadZipFile:
        return False
    return isinstance(end, SegmentEnd) and not (end.failure or end.errors.read_error)

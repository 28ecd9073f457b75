"""The completed shards of a run, kept beside its table until that is complete.

A shard holds the results of one video or of a few photos. Its name changes with its files and with
all that determines their results, so a resumed run can reuse whichever shards it finds.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path

import msgspec

from mien.errors import MienError
from mien.media.sources import Source
from mien.pipeline.shard_keys import compute_key, get_source_states
from mien.results import FrameResult
from mien.utils.filesystem import atomic_write
from mien.utils.progress import ProgressCallback

_PHOTOS_PER_SHARD = 16
# A larger file of an unknown type, such as `.ts`, may be a long video.
_MAX_SMALL_FILE_BYTES = 2**20
_NO_ERROR = b'"error":null'
_encoder, _decoder = msgspec.json.Encoder(), msgspec.json.Decoder(FrameResult)


@dataclass(frozen=True, slots=True)
class Shard:
    sources: list[Source]
    path: Path

    def is_reusable(self) -> bool:
        """False if a source was unreadable, since its drive may have been disconnected."""
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            return all(_NO_ERROR in line for line in file)

    def write_lines(self, lines: Iterable[bytes]) -> None:
        with atomic_write(self.path) as partial_path, partial_path.open("wb") as file:
            file.writelines(lines)

    def read_results(self) -> Iterator[FrameResult]:
        try:
            with self.path.open("rb") as file:
                yield from map(_decoder.decode, file)
        except ValueError as error:
            raise MienError(f"{self.path} is damaged. Delete it, and use `resume`.") from error


def plan_shards(sources: Sequence[Source], directory: Path, run_key: str) -> list[Shard]:
    return [
        Shard(list(group), directory / compute_key(run_key, get_source_states(group)))
        for are_small, consecutive_sources in groupby(sources, _is_small)
        for group in batched(
            consecutive_sources, _PHOTOS_PER_SHARD if are_small else 1, strict=False
        )
    ]


def encode_result(result: FrameResult) -> bytes:
    return _encoder.encode(result) + b"\n"


def run_shards(
    shards: Sequence[Shard],
    write_shard: Callable[[Shard, ProgressCallback], None],
    worker_count: int,
    progress: ProgressCallback,
) -> Generator[Shard]:
    """Write the shards, `worker_count` at a time, and yield them in order."""
    lock, stopped = threading.Lock(), threading.Event()
    source_count, completed_count = sum(len(shard.sources) for shard in shards), 0.0

    def run_shard(shard: Shard) -> Shard:
        previous_completed = 0.0

        def report_progress(
            task: str, completed: float, total: float | None, note: str = ""
        ) -> None:
            nonlocal completed_count, previous_completed
            if stopped.is_set():
                raise CancelledError
            with lock:
                completed_count += completed - previous_completed
                previous_completed = completed
                progress(task, round(completed_count, 6), source_count, note)

        write_shard(shard, report_progress)
        return shard

    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(run_shard, shards)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def _is_small(source: Source) -> bool:
    if source.is_optional and isinstance(source.content, Path):
        with suppress(OSError):
            return source.content.stat().st_size <= _MAX_SMALL_FILE_BYTES
    return source.is_likely_image or source.is_optional

"""Locking, overwrite checks and atomic writing of output files.

A run reserves each output before it starts work. The reservation holds a lock, and remembers which
file, if any, the user agreed to replace. A file gets its name only when it is complete, and never
replaces any other file.
"""

import hashlib
import os
import stat
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec

from mien.errors import OutputConflictError, UsageError

PARTIAL_MARKER = "mien-partial"
PRIVATE_MODE = 0o600

_FINGERPRINT_BLOCKS = 4
_FINGERPRINT_BLOCK_BYTES = 2**16

type FileState = tuple[int, int] | None
"""A file's size and modification time in nanoseconds; None if there is no file."""


@dataclass(slots=True)
class Reservation:
    """An exclusive lock on the output `path`.

    Attributes:
        replaceable: The state of the file that may be replaced.
        final_path: Where the result is. It differs from `path` if another file took that name.
    """

    path: Path
    replaceable: FileState
    final_path: Path = field(init=False)

    def __post_init__(self) -> None:
        self.final_path = self.path

    @property
    def conflict(self) -> str | None:
        if self.final_path == self.path:
            return None
        return (
            f"{self.path} appeared or changed during the run, and was kept. The result is in "
            f"{self.final_path}."
        )

    @contextmanager
    def write_file(self, mode: int = 0o666) -> Iterator[Path]:
        """Yield a hidden path, which is published if the block succeeds."""
        with _create_partial_file(self.path, mode) as partial_path:
            yield partial_path
            self.publish_file(partial_path)

    def publish_file(self, partial_path: Path) -> None:
        state = get_file_state(self.path)
        if state not in (None, self.replaceable):
            names = (self.path.with_stem(f"{self.path.stem}-{index}") for index in count(2))
            self.final_path = next(path for path in names if not os.path.lexists(path))
        elif state is not None:
            # Replacing a file must not widen its permissions.
            allowed_mode = self.path.lstat().st_mode | PRIVATE_MODE
            with suppress(OSError):  # FAT has no permissions.
                partial_path.chmod(stat.S_IMODE(partial_path.stat().st_mode & allowed_mode))
        partial_path.replace(self.final_path)
        if self.final_path == self.path:
            self.replaceable = get_file_state(self.path)


class _ThreadReservations(threading.local):
    def __init__(self) -> None:
        self.by_path: dict[Path, Reservation] = {}


_reservations = _ThreadReservations()


@contextmanager
def reserve_output(
    path: Path, overwrite: bool = False, inputs: Iterable[Path] = ()
) -> Iterator[Reservation]:
    """Check and lock `path`. Within an earlier reservation of this thread, yield that one.

    Raises:
        UsageError: `path` exists without `overwrite`, is an input, is locked or cannot be written.
        OutputConflictError: On exit, if the result had to take another name.
    """
    key = path.absolute()
    if key in _reservations.by_path:
        yield _reservations.by_path[key]
        return
    with lock_output(path):
        _check_replaceable(path, overwrite, inputs)
        _get_partial_path(path).unlink(missing_ok=True)
        reservation = _reservations.by_path[key] = Reservation(path, get_file_state(path))
        try:
            yield reservation
        finally:
            del _reservations.by_path[key]
    if reservation.conflict:
        raise OutputConflictError(reservation.conflict)


@contextmanager
def reserve_outputs(
    paths: Iterable[Path | None], overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[None]:
    """Reserve each path that is not None."""
    inputs, named_paths = list(inputs), [path for path in paths if path is not None]
    if len({os.path.realpath(path) for path in named_paths}) < len(named_paths):
        raise UsageError(f"Two outputs have the same path: {', '.join(map(str, named_paths))}.")
    with ExitStack() as stack:
        for path in named_paths:
            stack.enter_context(reserve_output(path, overwrite, inputs))
        yield


@contextmanager
def write_output(path: Path, overwrite: bool = False, mode: int = 0o666) -> Iterator[Path]:
    """Reserve `path`, unless the caller has, and yield the hidden path to write to."""
    with reserve_output(path, overwrite) as output, output.write_file(mode) as partial_path:
        yield partial_path


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Replace one of Mien's own working files, such as a checkpoint. The caller holds its lock."""
    with _create_partial_file(path, mode) as partial_path:
        yield partial_path
        partial_path.replace(path)


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """The operating system releases the lock of a killed run, and the next run removes its file."""
    from filelock import FileLock, Timeout

    lock_path = _get_hidden_path(path, "mien-lock")
    lock = FileLock(lock_path, blocking=False)
    new_directories = [parent for parent in lock_path.parents if not os.path.lexists(parent)]
    try:
        with suppress(FileNotFoundError):
            path.lstat()  # Reports a name that is too long, which `exists` would hide.
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise UsageError(f"Another run is writing {path}. Choose another name.") from error
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes it on release.
            lock_path.unlink()
        lock.release()
        with suppress(OSError):
            for directory in new_directories:
                directory.rmdir()


def write_json(path: Path, content: object) -> None:
    with write_output(path) as partial_path:
        partial_path.write_bytes(encode_json(content))


def encode_json(content: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content, enc_hook=os.fspath)) + b"\n"


def check_suffix(path: Path, suffixes: Collection[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: the name must end in {', '.join(suffixes)}.")


def get_file_state(path: Path) -> FileState:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def compute_content_fingerprint(path: Path) -> str | None:
    """Hash the size and a few evenly spaced blocks, which copying keeps. None if unreadable."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(str(size).encode())
            last_start = max(0, size - _FINGERPRINT_BLOCK_BYTES)
            for index in range(_FINGERPRINT_BLOCKS):
                file.seek(last_start * index // (_FINGERPRINT_BLOCKS - 1))
                digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
    except OSError:
        return None
    return digest.hexdigest()[:32]


def _check_replaceable(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    if path.exists() and any(item.exists() and path.samefile(item) for item in inputs):
        raise UsageError(f"{path} is one of the inputs. Choose another name.")
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or replace it with `overwrite`.")


def _get_hidden_path(path: Path, ending: str) -> Path:
    """The name stays short however long that of `path` is."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow a link at `path`.
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]
    return path.with_name(f".{path.stem[:40]}.{digest}.{ending}")


def _get_partial_path(path: Path) -> Path:
    return _get_hidden_path(path, f"{PARTIAL_MARKER}{path.suffix[:20]}")


@contextmanager
def _create_partial_file(path: Path, mode: int) -> Iterator[Path]:
    partial_path = _get_partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path.unlink(missing_ok=True)
        partial_path.touch(mode, exist_ok=False)
        yield partial_path
    except OSError as error:
        # A write that fails, as on a full disk, names no file or the hidden one.
        if error.errno and error.filename in (None, str(partial_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial_path.unlink(missing_ok=True)

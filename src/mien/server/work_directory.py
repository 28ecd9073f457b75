"""The server's private temporary directory for uploads and tables, deleted at shutdown."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = "mien-serve-"
_LOCK_NAME = ".lock"
# Created after the lock is acquired, so that a starting server is not mistaken for a killed one.
_MARKER_NAME = ".locked"


class WorkDirectory:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self.path / _LOCK_NAME, thread_local=False)
        self._lock.acquire()
        (self.path / _MARKER_NAME).touch()

    def is_intact(self) -> bool:
        return _is_directory_owned_by_user(self.path)

    def remove(self) -> None:
        self._lock.release()
        if self.is_intact():
            shutil.rmtree(self.path, ignore_errors=True)


def remove_orphaned_directories() -> None:
    """Delete the directories of this user's killed servers, whose locks the OS has released."""
    for path in filter(
        _is_directory_owned_by_user, Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")
    ):
        with suppress(Timeout, OSError):
            if (path / _MARKER_NAME).exists():
                with FileLock(path / _LOCK_NAME, blocking=False):
                    pass
                shutil.rmtree(path)


def _is_directory_owned_by_user(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    return not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()

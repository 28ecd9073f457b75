"""A file or directory of outputs that mirror the sources, under the one output policy."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mien.errors import OutputConflictError, UsageError
from mien.media.sources import Source
from mien.utils.filesystem import (
    PARTIAL_MARKER,
    FileState,
    Reservation,
    get_file_state,
    lock_output,
)


class _Journal:
    """The files that a run may replace: its own and, with `overwrite`, those there at its start.

    It is saved with the run's shards, so that a resumed run knows them.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._states: dict[str, list[FileState]] = {}
        for line in path.read_text().splitlines() if path and path.exists() else ():
            with suppress(ValueError):  # A kill can truncate the last line.
                name, state = json.loads(line)
                self._states.setdefault(name, []).append(state and (state[0], state[1]))

    def add_file(self, path: Path, state: FileState) -> None:
        self._states.setdefault(os.path.realpath(path), []).append(state)
        self.save_file(path, state)

    def save_file(self, path: Path, state: FileState) -> None:
        """Record a file for a resumed run only, so that memory does not grow with the crops."""
        if self._path is not None:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps([os.path.realpath(path), state])}")

    def get_replaceable_state(self, path: Path) -> FileState:
        states = self._states.get(os.path.realpath(path), ())
        return state if states and (state := get_file_state(path)) in states else None

    def has_file(self, path: Path) -> bool:
        return os.path.realpath(path) in self._states


class OutputTree:
    """`target` is locked as a whole, so its files need no lock of their own."""

    def __init__(self, target: Path, sources: list[Source], journal: _Journal) -> None:
        self.target, self._journal = target, journal
        self.conflicts: list[str] = []
        self._relative_paths = _get_relative_paths(sources)

    def get_mirrored_path(self, source: Source) -> Path:
        return self.target / self._relative_paths[source.name]

    @contextmanager
    def write_file(self, path: Path, source: Source) -> Iterator[Path]:
        """Yield the hidden path of a file that shows `source`."""
        output = Reservation(path, self._journal.get_replaceable_state(path))
        with output.write_file(_get_copy_mode(source)) as partial_path:
            yield partial_path
            # Renaming keeps the state. A kill right after it must not leave an unknown file.
            self._journal.save_file(path, get_file_state(partial_path))
        if output.conflict:
            self.conflicts.append(output.conflict)


@contextmanager
def open_output_tree(
    target: Path, is_file: bool, sources: list[Source], overwrite: bool, journal_path: Path | None
) -> Iterator[OutputTree]:
    """Lock and check `target`. A journal at `journal_path` is that of the run being resumed."""
    if any(_is_inside(source, target) for source in sources):
        raise UsageError(f"{target} is or holds one of the inputs. Choose another path.")
    if target.exists() and target.is_dir() == is_file:
        raise UsageError(
            f"{target} cannot be written: it is a {'directory' if is_file else 'file'}."
        )
    with lock_output(target):
        journal = _Journal(journal_path)
        for partial_path in target.rglob(f".*.{PARTIAL_MARKER}*"):
            partial_path.unlink()
        existing_paths = [path for path in (target, *target.rglob("*")) if path.is_file()]
        if overwrite:
            for path in existing_paths:
                journal.add_file(path, get_file_state(path))
        elif existing_paths and not journal.has_file(target):
            problem = "exists" if is_file else "is not empty"
            raise UsageError(f"{target} {problem}. Choose another name, or add `overwrite`.")
        if not journal.has_file(target):
            journal.add_file(target, None)
        tree = OutputTree(target, sources, journal)
        yield tree
    if tree.conflicts:
        raise OutputConflictError("\n".join(tree.conflicts))


def exclude_resumed_outputs(
    sources: list[Source], target: Path, journal_path: Path | None
) -> list[Source]:
    """Drop the copies that an interrupted run wrote into a directory that is also an input."""
    if not _Journal(journal_path).has_file(target):
        return sources
    return [source for source in sources if not _is_inside(source, target)]


def _is_inside(source: Source, target: Path) -> bool:
    # `Path.resolve` would raise at a link that points to itself.
    content = source.content
    return isinstance(content, Path) and Path(os.path.realpath(content)).is_relative_to(
        os.path.realpath(target)
    )


def _get_copy_mode(source: Source) -> int:
    """A copy is readable by no more users than its source, whose group may be another."""
    if not isinstance(source.content, Path) or not source.content.exists():
        return 0o600
    status = source.content.stat()
    has_same_group = not hasattr(os, "getegid") or status.st_gid == os.getegid()
    is_public = status.st_mode & stat.S_IROTH
    return 0o600 | status.st_mode & (0o066 if has_same_group or is_public else 0)


def _get_relative_paths(sources: list[Source]) -> dict[str, Path]:
    """Return each file's path below the deepest directory that holds them all."""
    below_drive = {
        source.name: Path(*Path(os.path.normpath(source.content.absolute())).parts[1:])
        for source in sources
        if isinstance(source.content, Path)
    }
    root = os.path.commonpath([path.parent for path in below_drive.values()] or [Path()])
    return {name: path.relative_to(root) for name, path in below_drive.items()}

"""Directory traversal that skips hidden and file manager files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_IGNORED_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


def list_visible_files(
    directory: Path, listing_errors: list[tuple[Path, OSError]] | None = None
) -> list[Path]:
    """List files recursively in natural order, excluding hidden and file manager files.

    Symbolic links are followed unless they point to an ancestor directory. An `OSError` from
    listing a directory is appended to `listing_errors`, or raised if that is None.
    """
    return list(_walk_directory(directory, frozenset(), listing_errors))


def list_visible_directories(directory: Path) -> list[Path]:
    """List the immediate subdirectories of `directory`, including empty ones."""
    return sorted(path for path in directory.iterdir() if _is_visible(path.name) and path.is_dir())


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _IGNORED_NAMES


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts `take2` before `take10`."""
    tokens = re.split(r"(\d+)", name.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def _walk_directory(
    directory: Path, ancestors: frozenset[Path], listing_errors: list[tuple[Path, OSError]] | None
) -> Iterator[Path]:
    resolved_path = directory.resolve()
    if resolved_path in ancestors:
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: _get_natural_sort_key(entry.name))
    except OSError as error:
        if listing_errors is None:
            raise
        listing_errors.append((directory, error))
        return
    for entry in entries:
        if not _is_visible(entry.name):
            continue
        if (directory / entry.name).is_dir():
            yield from _walk_directory(
                directory / entry.name, ancestors | {resolved_path}, listing_errors
            )
        elif entry.is_symlink() or entry.is_file():
            yield directory / entry.name

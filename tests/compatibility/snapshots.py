"""Snapshots of released behavior, in `expected/`. To update them after an intended change:

MIEN_UPDATE_SNAPSHOTS=1 pytest tests/compatibility
"""

import os
from pathlib import Path

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
SHOULD_UPDATE = os.environ.get("MIEN_UPDATE_SNAPSHOTS") == "1"


def assert_names_preserved(snapshot_name, actual_names):
    """An addition passes; a removal or a rename fails. An update only ever adds names."""
    path, actual = EXPECTED_DIRECTORY / f"{snapshot_name}.txt", set(actual_names)
    if SHOULD_UPDATE:
        previous = path.read_text("utf-8").splitlines() if path.exists() else []
        path.write_text("".join(f"{name}\n" for name in sorted({*previous, *actual})), "utf-8")
    expected = set(path.read_text("utf-8").splitlines())
    assert expected, f"{path.name} is empty"
    assert expected <= actual, f"Missing released names in {path.name}: {sorted(expected - actual)}"


def list_key_paths(document, prefix=""):
    """Yield the dotted path of every key in a JSON document."""
    if isinstance(document, list):
        for item in document:
            yield from list_key_paths(item, f"{prefix}[]")
    elif isinstance(document, dict):
        for key, value in document.items():
            yield (path := f"{prefix}.{key}".removeprefix("."))
            yield from list_key_paths(value, path)

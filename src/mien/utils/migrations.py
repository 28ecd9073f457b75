"""Upgrading stored JSON documents to the current format version."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

type Document = dict[str, Any]
type Migration = Callable[[Document], Document]


def migrate_document(
    text: str, current_version: int, migrations: Mapping[int, Migration]
) -> Document:
    """Parse `text` and upgrade it. `migrations[n]` converts format n to format n + 1.

    Raises:
        ValueError: `text` is not a JSON object, or its format is unknown or newer.
    """
    document = msgspec.json.decode(text, type=dict[str, Any])
    version = document.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"format_version must be a positive integer, got {version!r}")
    if version > current_version:
        raise ValueError(
            f"its format is {version}, and this release reads formats up to {current_version}. "
            "Upgrade Mien"
        )
    for step in range(version, current_version):
        document = migrations[step](document)
    return document

"""The cache directory, for optimized graphs, and for training's face crops and models."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

type CacheName = Literal["crops", "tracks", "folds", "reproduce", "graphs"]

# MIEN_CACHE may name a directory that holds other files, so only these patterns are Mien's.
_CONTENTS: dict[CacheName, tuple[str, tuple[str, ...]]] = {
    "crops": ("face crops of training images", ("crops.sqlite*",)),
    "tracks": ("face crops of training clips", ("tracks.sqlite*",)),
    "folds": ("models of an unfinished cross-validation", (f"{'[0-9a-f]' * 16}-*",)),
    "reproduce": (
        "models and synthetic clips of the papers' experiments",
        (f"*/*/{'[0-9a-f]' * 16}.onnx*", "*/curves.png", "morphs"),
    ),
    "graphs": ("pretrained models, optimized for this CPU", (f"{'[0-9a-f]' * 16}*",)),
}


@dataclass(frozen=True, slots=True)
class CacheEntry:
    directory: Path
    description: str
    paths: list[Path]

    @property
    def size_bytes(self) -> int:
        files = (file for path in self.paths for file in (path, *path.rglob("*")))
        return sum(file.stat().st_size for file in files if file.is_file())


def get_cache_root() -> Path:
    return Path(os.environ.get("MIEN_CACHE") or user_cache_path("mien"))


def create_cache_directory(name: CacheName) -> Path:
    """It may hold images of people, so only its owner can read it."""
    directory = get_cache_root() / name
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def list_cache() -> list[CacheEntry]:
    entries = []
    for name, (description, patterns) in _CONTENTS.items():
        directory = get_cache_root() / name
        if paths := [path for pattern in patterns for path in directory.glob(pattern)]:
            entries.append(CacheEntry(directory, description, paths))
    return entries


def clear_cache_entry(entry: CacheEntry) -> None:
    for path in entry.paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for directory, _, _ in entry.directory.walk(top_down=False):
        if not any(directory.iterdir()):
            directory.rmdir()

"""Optimized graphs of the pretrained models, which load five times as fast as the model files.

An entry is a directory that appears atomically. Its weights are memory-mapped, so processes share
them. A cache that cannot be read or written only costs the time that it would have saved.
"""

import hashlib
import platform
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from mien.errors import ModelError
from mien.inference.session import (
    RUNTIME_ERRORS,
    RUNTIME_VERSION,
    InferenceSession,
    load_optimized_session,
)
from mien.utils.cache import create_cache_directory, get_cache_root

# Increase it when a rewrite of the graphs changes.
_FORMAT_VERSION = 2
_GRAPH_NAME = "graph.onnx"
_MAX_ENTRIES = 4


def load_cached_session(
    model_sha256: str, create_session: Callable[[Path | None], InferenceSession]
) -> InferenceSession:
    """Return a CPU session. `create_session` saves its optimized graph to the path that it gets."""
    # An optimized graph's weight layout depends on the width of the CPU's vector registers.
    cpu_features = np.show_config("dicts").get("SIMD Extensions")
    key = f"{_FORMAT_VERSION} {model_sha256} {RUNTIME_VERSION} {platform.machine()} {cpu_features}"
    entry = get_cache_root() / "graphs" / hashlib.sha256(key.encode()).hexdigest()[:16]
    with suppress(*RUNTIME_ERRORS):
        return load_optimized_session(entry / _GRAPH_NAME)
    try:
        directory = create_cache_directory("graphs")
        with tempfile.TemporaryDirectory(prefix=entry.name, dir=directory) as partial_directory:
            session = create_session(Path(partial_directory, _GRAPH_NAME))
            with suppress(OSError):
                _publish_entry(Path(partial_directory), entry)
            return session
    except OSError, ModelError:
        return create_session(None)


def _publish_entry(partial_directory: Path, entry: Path) -> None:
    """Replace `entry`, and delete the oldest entries beyond `_MAX_ENTRIES`."""
    shutil.rmtree(entry, ignore_errors=True)
    partial_directory.rename(entry)
    entries = sorted(entry.parent.glob(f"{'[0-9a-f]' * 16}*"), key=lambda p: p.stat().st_mtime)
    for expired_entry in entries[:-_MAX_ENTRIES]:
        shutil.rmtree(expired_entry)

"""Mien reads facial expressions from photos and video, from the front to full profile."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from mien.core.geometry import Box
from mien.errors import (
    DatasetError,
    MediaError,
    MienError,
    ModelError,
    OutputConflictError,
    TooManyFacesError,
    UsageError,
)
from mien.results import Face, FrameResult

if TYPE_CHECKING:
    from mien.pipeline.analyzer import Analyzer, analyze
    from mien.pipeline.visualization import crop_faces, plot_result

# Each library reads its variable once, on import, so they are set before any module of Mien runs.
# Child processes inherit them. `onnxruntime.disable_telemetry_events` would come after the first
# event and after the device id is written.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0"
)

__version__ = "0.2.0"
__all__ = [
    "Analyzer",
    "Box",
    "DatasetError",
    "Face",
    "FrameResult",
    "MediaError",
    "MienError",
    "ModelError",
    "OutputConflictError",
    "TooManyFacesError",
    "UsageError",
    "analyze",
    "crop_faces",
    "plot_result",
]

# These load on first use, so that `mien --help` does not wait for OpenCV and ONNX Runtime.
_LAZY_NAMES = {
    "Analyzer": "mien.pipeline.analyzer",
    "analyze": "mien.pipeline.analyzer",
    "crop_faces": "mien.pipeline.visualization",
    "plot_result": "mien.pipeline.visualization",
}
_LAZY_PACKAGES = ("datasets", "evaluation", "explanation", "report", "tables", "training")


def __getattr__(name: str) -> object:
    if name in _LAZY_PACKAGES:
        return import_module(f"mien.{name}")
    if name in _LAZY_NAMES:
        return getattr(import_module(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module 'mien' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LAZY_PACKAGES, "__version__", "results"]

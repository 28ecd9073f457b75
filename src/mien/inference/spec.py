"""The schema of the metadata in which a model file describes itself.

These classes are a file format: their keys are the field names, or what `rename` maps those to.
"""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from mien.core.attributes import Target
from mien.core.geometry import CropSpec
from mien.errors import ModelError
from mien.utils.migrations import Migration, migrate_document

FORMAT_VERSION = 1
SPEC_KEY = "mien.spec"
USER_DATA_LICENSE = "The user's own data."

_MIGRATIONS: dict[int, Migration] = {}


class TrainingData(Struct, frozen=True, rename={"license": "terms", "sample_count": "samples"}):
    name: str
    license: str
    sample_count: int


class TemporalConfig(
    Struct,
    frozen=True,
    rename={"frame_count": "frames", "filter_count": "filters", "neutral_index": "neutral"},
):
    """How a temporal model is built and fed.

    Attributes:
        frame_count: Frames in a segment; n in the 3DCNN-DAP paper.
        rate_hz: The frame rate within a segment.
        filter_count: Filters for each part and class; the paper's k.
        window: The side, in pooled cells, of the square around an anchor in which its part is read.
        neutral_index: The index of the class that stands for no expression.
        anchors: Each part's (x, y), as fractions of the crop's side from its center.
    """

    frame_count: Annotated[int, Meta(gt=0, lt=100)] = 7
    rate_hz: Annotated[float, Meta(ge=1, le=240)] = 12.5
    filter_count: int = 2
    window: int = 3
    neutral_index: Annotated[int, Meta(ge=0)] = 0
    anchors: tuple[tuple[float, float], ...] = ()


class ModelSpec(
    Struct,
    frozen=True,
    rename={"normalization": "normalisation", "temporal": "motion", "flip_tta": "symmetric"},
):
    """Stored as JSON under `SPEC_KEY` in the ONNX metadata.

    Attributes:
        architecture: A name in the architecture registry, or a timm model.
        classes: In the order of the `probabilities` output.
        views_deg: Ascending, in the order of the `pose` output; empty without a pose head.
        normalization: The graph's first step. `per_crop` gives mean 0 and standard deviation 1.
        temporal: None for a model of static images.
        flip_tta: Whether a photo's predictions are averaged with those of its horizontal flip.
        targets: The numeric labels that it predicts, in the order of the `targets` output.
    """

    name: str
    architecture: str
    classes: tuple[str, ...]
    views_deg: tuple[float, ...]
    crop: CropSpec
    training_data: tuple[TrainingData, ...] = ()
    normalization: str = "per_crop"
    temporal: TemporalConfig | None = None
    flip_tta: bool = False
    targets: tuple[Target, ...] = ()

    def __post_init__(self) -> None:
        if len(set(self.classes)) != len(self.classes):
            raise ValueError(f"classes has duplicates: {self.classes}")
        if self.temporal and self.temporal.neutral_index >= len(self.classes):
            raise ValueError(
                f"motion.neutral is {self.temporal.neutral_index}, past the last class"
            )

    def to_json(self) -> str:
        document = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(self)}
        return msgspec.json.encode(document).decode()

    @classmethod
    def from_json(cls, text: str, origin: str) -> ModelSpec:
        try:
            document = migrate_document(text, FORMAT_VERSION, _MIGRATIONS)
            return msgspec.convert(document, cls)
        except ValueError as error:
            raise ModelError(f"{origin}: its spec cannot be read: {error}") from error


def redact_training_data(entries: Iterable[TrainingData]) -> tuple[TrainingData, ...]:
    """Drop the names of users' label tables and directories, which can identify a study."""
    return tuple(
        TrainingData("private data", entry.license, entry.sample_count)
        if entry.license == USER_DATA_LICENSE
        else entry
        for entry in entries
    )

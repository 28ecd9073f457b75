"""The options that change an analysis's results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mien.core.attributes import ATTRIBUTES, Attribute
from mien.errors import UsageError

DEFAULT_SMOOTH_S = 0.3
_MAX_DURATION_S = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class AnalysisConfig:
    """The keyword arguments of `Analyzer.analyze`, which describes them."""

    fps: float | None = None
    cropped: bool = False
    smooth_s: float = DEFAULT_SMOOTH_S
    baseline_s: float = 0.0
    scan_every_frame: bool = False
    stream: int | None = None
    start_s: float = 0.0
    end_s: float | None = None
    region: tuple[int, int, int, int] | None = None
    max_faces: int | None = None
    sequence_fps: float | None = None
    landmarks: bool = False
    embedding: bool = False

    def __post_init__(self) -> None:
        for name, rate in (("fps", self.fps), ("sequence_fps", self.sequence_fps)):
            if rate is not None and not 0 < rate < math.inf:
                raise UsageError(f"`{name}` must be finite and greater than 0, got {rate}.")
        if not 0 <= self.start_s < self.frame_selection[2]:
            raise UsageError(
                f"`start_s` must be 0 or greater and before `end_s`, got {self.start_s} and "
                f"{self.end_s}."
            )
        if (region := self.region) and (len(region) != 4 or min(region) < 0 or min(region[2:]) < 1):
            raise UsageError(
                f"`region` must be x and y from 0, a width and a height, got {region}."
            )
        if self.max_faces is not None and self.max_faces < 1:
            raise UsageError(f"`max_faces` must be at least 1, got {self.max_faces}.")
        for name, duration_s in (("smooth_s", self.smooth_s), ("baseline_s", self.baseline_s)):
            if not 0 <= duration_s <= _MAX_DURATION_S:
                raise UsageError(
                    f"`{name}` must be from 0 to {_MAX_DURATION_S} s, got {duration_s}."
                )
        if self.stream is not None and self.stream < 0:
            raise UsageError(f"`stream` must be 0 or greater, got {self.stream}.")

    @property
    def frame_selection(self) -> tuple[int | None, float, float]:
        """The arguments of `Source.iter_frames`."""
        return self.stream, self.start_s, math.inf if self.end_s is None else self.end_s

    def select_attributes(self, available: Sequence[Attribute]) -> list[Attribute]:
        """Return those of a model's attributes that the analysis reports."""
        selected = []
        # A model supplies the labels of some attributes, so its own entries are preferred.
        for attribute in (ATTRIBUTES | {entry.name: entry for entry in available}).values():
            is_requested = attribute.is_optional and getattr(self, attribute.name, False)
            if is_requested and attribute not in available:
                raise UsageError(f"`{attribute.name}` is set, but the model has no such output.")
            is_default = attribute.scope != "model" and not attribute.is_optional
            if is_requested or (is_default and attribute in available):
                selected.append(attribute)
        return selected

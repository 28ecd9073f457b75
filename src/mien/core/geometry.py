"""Boxes, and the specification of a face crop."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


class Box(NamedTuple):
    """A rectangle, in pixels of the image as a viewer or player shows it."""

    x: float
    y: float
    width: float
    height: float

    @property
    def center(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    def round_edges(self) -> Box:
        """Return the box with its edges on whole pixels."""
        x, y = round(self.x), round(self.y)
        return Box(x, y, round(self.x + self.width) - x, round(self.y + self.height) - y)

    def intersect_box(self, other: Box) -> Box:
        """Return the intersection, whose area is 0 if the boxes are disjoint."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))

    def compute_overlap(self, other: Box) -> float:
        """Return the fraction of the smaller box that the other covers."""
        overlap_area = self.intersect_box(other).area
        return overlap_area / min(self.area, other.area) if overlap_area else 0.0

    def compute_iou(self, other: Box) -> float:
        """Return the intersection over union."""
        overlap_area = self.intersect_box(other).area
        return overlap_area / (self.area + other.area - overlap_area) if overlap_area else 0.0


@dataclass(frozen=True, slots=True)
class CropSpec:
    """A roll-aligned square around a face. The field names are keys in model files.

    Attributes:
        size: The side in pixels.
        scale: The side as a fraction of the face's height, from hairline to chin.
        channels: 1 for grayscale, or 3 for RGB.
    """

    size: int
    scale: float
    channels: Literal[1, 3] = 1

    def __post_init__(self) -> None:
        if not (8 <= self.size <= 4096 and 0.1 <= self.scale <= 10):
            raise ValueError(f"{self} is out of range: size must be 8 to 4096, scale 0.1 to 10")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one crop's array."""
        return (self.size, self.size) if self.channels == 1 else (self.size, self.size, 3)

    def with_margin(self, margin: int) -> CropSpec:
        """Return the same crop with `margin` more pixels of context on each side."""
        size = self.size + 2 * margin
        return replace(self, size=size, scale=self.scale * size / self.size)

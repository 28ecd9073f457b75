"""Model outputs for several faces, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mien.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, slots=True)
class Predictions:
    """Arrays by attribute name, each with a row for each face. Without faces it may have none."""

    data: dict[str, FloatArray] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, batches: Sequence[Predictions]) -> Predictions:
        columns = [batch.data for batch in batches if batch.data]
        names = columns[0] if columns else ()
        return cls({name: np.concatenate([data[name] for data in columns]) for name in names})

    def __getitem__(self, rows: slice | IntArray) -> Predictions:
        return Predictions({name: values[rows] for name, values in self.data.items()})

    @property
    def probabilities(self) -> FloatArray:
        """(faces, classes)."""
        return self.data["probabilities"]

    @property
    def intensity(self) -> FloatArray | None:
        return self.data.get("intensity")

    @property
    def yaw_deg(self) -> FloatArray | None:
        return self.data.get("yaw_deg")

    @property
    def parts(self) -> FloatArray | None:
        """(faces, 13, 2), as fractions of the crop's side from its center."""
        return self.data.get("parts")

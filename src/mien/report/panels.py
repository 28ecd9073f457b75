"""The timeline panels of the attributes that only some models have."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mien.core.attributes import TARGET_PREFIX, get_measure_columns
from mien.tables.table import FaceArrays

_FIXED_PANEL_COLUMNS = ("intensity", "yaw_deg")
_ANGLE_LIMITS_DEG = (45, 90)


@dataclass(frozen=True, slots=True)
class Panel:
    """A curve of one column, or a heat map with a row for each of several."""

    name: str
    unit: str
    columns: list[str]
    value_range: tuple[float, float]

    @property
    def is_heat_map(self) -> bool:
        return len(self.columns) > 1


def select_extra_panels(faces: FaceArrays) -> list[Panel]:
    """Return a panel for each attribute with a value in `faces`, except intensity and yaw."""
    attributes, panels = get_measure_columns(faces.measures), []
    measured_columns = [
        column
        for column, values in faces.measures.items()
        if column not in _FIXED_PANEL_COLUMNS and not np.isnan(values).all()
    ]
    for attribute, group in groupby(measured_columns, attributes.__getitem__):
        columns, value_range = list(group), attribute.value_range
        if is_angle := attribute.kind == "angle":
            # A nod would be invisible on the whole circle.
            extreme_deg = np.nanmax(np.abs(faces.measures[columns[0]]))
            limit_deg = next((a for a in _ANGLE_LIMITS_DEG if a >= extreme_deg), value_range[1])
            value_range = (-limit_deg, limit_deg)
        elif columns[0].startswith(TARGET_PREFIX):
            # The table does not state the scale.
            values = faces.measures[columns[0]]
            minimum = int(np.floor(np.nanmin(values)))
            value_range = (minimum, max(minimum + 1, int(np.ceil(np.nanmax(values)))))
        name = attribute.name if len(columns) > 1 else columns[0]
        label = name.removesuffix("_deg").replace("_", " ").capitalize()
        panels.append(Panel(label, "°" if is_angle else "", columns, value_range))
    return sorted(panels, key=lambda panel: panel.is_heat_map)

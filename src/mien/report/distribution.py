"""Class counts of the faces in still images, by head pose."""

import numpy as np

from mien.core.labels import FIVE_VIEWS_DEG, find_nearest_view
from mien.tables.table import Table
from mien.utils.typing import IntArray

ALL_VIEWS = "All"


def count_classes_by_view(table: Table) -> dict[str, IntArray]:
    """Return class counts overall, and for each of the five yaw bins that has a face."""
    counts = {view: np.zeros(len(table.classes), int) for view in (None, *FIVE_VIEWS_DEG)}
    for photo in table.photos:
        for yaw_deg, class_index in zip(photo.faces.yaw_deg, photo.faces.expression, strict=True):
            counts[None][class_index] += 1
            if not np.isnan(yaw_deg):
                counts[find_nearest_view(float(yaw_deg), FIVE_VIEWS_DEG)][class_index] += 1
    return {
        ALL_VIEWS if view is None else f"{view:g}°": class_counts
        for view, class_counts in counts.items()
        if class_counts.any()
    }

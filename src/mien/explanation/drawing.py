"""Drawing functions that all explanation panels share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch

from mien.core.colors import get_class_colors
from mien.utils.typing import FloatArray


def set_heading(panel: SubFigure, text: str) -> None:
    panel.suptitle(text, x=0.006, ha="left", fontweight="bold", fontsize=10)


def hide_ticks_and_frame(axes: Axes) -> Axes:
    """Hide the ticks and the frame. Unlike `set_axis_off`, this keeps the labels."""
    axes.set(xticks=[], yticks=[], frame_on=False)
    return axes


def build_mosaic(tiles: FloatArray, gap: int = 1) -> FloatArray:
    """Join (rows, columns, height, width) tiles into one image, with NaN between them."""
    padded = np.pad(tiles, ((0, 0), (0, 0), (0, gap), (0, gap)), constant_values=np.nan)
    row_count, column_count, height, width = padded.shape
    return padded.transpose(0, 2, 1, 3).reshape(row_count * height, column_count * width)[
        :-gap, :-gap
    ]


def normalize_min_max(maps: FloatArray) -> FloatArray:
    """Scale each of the (..., height, width) maps to the range 0 to 1."""
    low, high = maps.min((-2, -1), keepdims=True), maps.max((-2, -1), keepdims=True)
    return np.asarray((maps - low) / np.maximum(high - low, 1e-9))


def add_class_legend(axes: Axes, classes: Sequence[str]) -> None:
    handles = [Patch(color=color) for color in get_class_colors(classes).values()]
    column_count = 1 + len(classes) // 12
    axes.legend(
        handles, classes, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=column_count
    )

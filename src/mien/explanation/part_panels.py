"""The panels for 3DCNN-DAP, after Figs. 2, 3 and 4 of its paper."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from mien.explanation.drawing import (
    build_mosaic,
    hide_ticks_and_frame,
    normalize_min_max,
    set_heading,
)
from mien.explanation.part_maps import PartLayout
from mien.results import PARTS
from mien.utils.typing import FloatArray, ImageArray

_PART_LABELS = [f"{number}\n" + name.replace("_", "\n") for number, name in enumerate(PARTS, 1)]


def draw_part_maps(
    panel: SubFigure, s4: FloatArray, d5: FloatArray, part_layout: PartLayout, name: str
) -> None:
    """`s4` and `d5` are the (13, cells, cells) maps of the class `name`."""
    set_heading(panel, f"Part detection maps for {name}, with anchors (+) and pooling windows")
    # A part's two maps share one scale, so that regions penalized by deformation appear dark.
    maxima = np.maximum(s4.max((1, 2), keepdims=True), 1e-9)
    tiles = np.stack([s4 / maxima, normalize_min_max(d5 - s4), d5 / maxima])
    axes = panel.subplots()
    _draw_grid(axes, tiles, ["Before (S4)", "Deformation", "After (D5)"], "viridis", 0)
    tile_stride = part_layout.cells + 1
    for row in range(len(tiles)):
        offsets = np.array([(part * tile_stride, row * tile_stride) for part in range(len(PARTS))])
        axes.scatter(*(part_layout.anchors + offsets).T, marker="+", color="#d55e00", linewidths=1)
        for corner in part_layout.corners + offsets:
            axes.add_patch(_build_window_patch(corner, part_layout, "white"))


def draw_class_maps(
    panel: SubFigure,
    crop: ImageArray,
    d5: FloatArray,
    part_layout: PartLayout,
    classes: Sequence[str],
) -> None:
    """`d5` is (classes, 13, cells, cells)."""
    set_heading(panel, "Input crop and each class's mean part map after deformation")
    maps = d5.clip(0).mean(1)
    low, high = part_layout.crop_edges
    anchor_axes, *class_axes = panel.subplots(1, 1 + len(classes))
    for axes in (anchor_axes, *class_axes):
        hide_ticks_and_frame(axes).imshow(crop, cmap="gray", extent=(low, high, high, low))
    anchor_axes.scatter(*part_layout.anchors.T, marker="+", color="#d55e00", linewidths=1)
    anchor_axes.set_title("Anchors")
    for axes, name, values in zip(class_axes, classes, maps, strict=True):
        axes.imshow(values, cmap="viridis", vmin=0, vmax=maps.max(), alpha=0.75)
        axes.set(title=name, xlim=(low, high), ylim=(high, low))


def draw_anchors(panel: SubFigure, part_layout: PartLayout) -> None:
    set_heading(panel, "Part anchors and pooling windows in the crop")
    axes, (low, high) = panel.subplots(), part_layout.crop_edges
    axes.set(xlim=(low, high), ylim=(high, low), aspect="equal", xticks=[], yticks=[])
    for number, (anchor, corner) in enumerate(
        zip(part_layout.anchors, part_layout.corners, strict=True), 1
    ):
        axes.add_patch(_build_window_patch(corner, part_layout, "#bbbbbb"))
        axes.annotate(str(number), anchor, (0, 5), textcoords="offset points", ha="center")
    axes.scatter(*part_layout.anchors.T, color="#d55e00", zorder=3)


def draw_filters(panel: SubFigure, images: FloatArray, classes: Sequence[str]) -> None:
    set_heading(panel, "Part filters at their middle frame, back-projected to pixel space")
    maxima = np.maximum(np.abs(images).max((2, 3), keepdims=True), 1e-9)
    _draw_grid(panel.subplots(), images / maxima, classes, "gray", -1)


def _draw_grid(
    axes: Axes, tiles: FloatArray, row_labels: Sequence[str], colormap: str, minimum: float
) -> None:
    side = tiles.shape[-1]
    axes.imshow(build_mosaic(tiles), cmap=colormap, vmin=minimum, vmax=1, interpolation="nearest")
    hide_ticks_and_frame(axes).tick_params(length=0)
    axes.set_xticks(np.arange(len(PARTS)) * (side + 1) + (side - 1) / 2, _PART_LABELS, fontsize=8)
    axes.set_yticks(np.arange(len(row_labels)) * (side + 1) + (side - 1) / 2, row_labels)


def _build_window_patch(corner: FloatArray, part_layout: PartLayout, color: str) -> Rectangle:
    x, y = corner - 0.5
    return Rectangle(
        (x, y), part_layout.window, part_layout.window, fill=False, color=color, linewidth=0.7
    )

"""The panels for an image model: its streams, as in MPCNN's Fig. 4, and its branches."""

import numpy as np
from matplotlib.figure import SubFigure

from mien.core.colors import get_class_colors
from mien.explanation.activations import StreamActivations
from mien.explanation.drawing import (
    add_class_legend,
    build_mosaic,
    hide_ticks_and_frame,
    normalize_min_max,
    set_heading,
)
from mien.inference.spec import ModelSpec
from mien.utils.typing import FloatArray

_ROWS, _COLUMNS = 2, 3
_TILE_WIDTH_PX = 96


def draw_streams(panel: SubFigure, activations: StreamActivations) -> None:
    set_heading(
        panel,
        f"Streams and the {_ROWS * _COLUMNS} highest-variance feature maps of three layers",
    )
    streams = activations.streams
    grid = panel.subplots(
        len(streams),
        4,
        squeeze=False,
        height_ratios=[len(stream.image) / stream.image.shape[1] for stream in streams],
        width_ratios=[_ROWS, *[_COLUMNS] * 3],
    )
    for stream, (input_axes, *layer_axes) in zip(streams, grid, strict=True):
        hide_ticks_and_frame(input_axes).imshow(stream.image, cmap="gray")
        input_axes.set_title(stream.name)
        for axes, (name, maps) in zip(layer_axes, stream.layers.items(), strict=True):
            hide_ticks_and_frame(axes).imshow(
                _tile_highest_variance_maps(maps), cmap="viridis", interpolation="nearest"
            )
            axes.set_title("{}: {} maps of {}x{}".format(name, *maps.shape))


def draw_branch_probabilities(
    panel: SubFigure, activations: StreamActivations, spec: ModelSpec
) -> None:
    branch_probabilities, row_labels = activations.probabilities[None], ["Prediction"]
    if spec.views_deg:
        set_heading(panel, "Class probabilities of each view's branch, and their pose-weighted sum")
        pose_axes, axes = panel.subplots(1, 2, sharey=True, width_ratios=[1, 3])
        branch_probabilities = np.vstack([activations.branch_probabilities, branch_probabilities])
        row_labels = [*(f"{view:g}°" for view in spec.views_deg), "Weighted sum"]
        bars = pose_axes.barh(range(len(activations.pose)), activations.pose, color="#555555")
        pose_axes.bar_label(bars, fmt="{:.0%}", padding=3)
        pose_axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], xlabel="Pose weight")
    else:
        set_heading(panel, "Class probabilities; this model has no pose head")
        axes = panel.subplots()
    positions = np.arange(len(branch_probabilities), dtype=float)
    positions[-1] += 0.5
    starts = branch_probabilities.cumsum(1) - branch_probabilities
    for column, color in enumerate(get_class_colors(spec.classes).values()):
        probabilities = branch_probabilities[:, column]
        bars = axes.barh(
            positions, probabilities, left=starts[:, column], color=color, edgecolor="white"
        )
        name = spec.classes[column]
        labels = [
            f"{name} {probability:.0%}" if probability > 0.06 + len(name) / 70 else ""
            for probability in probabilities
        ]
        axes.bar_label(bars, labels, label_type="center", fontsize=8)
    axes.set_yticks(positions, row_labels)
    axes.set(xlim=(0, 1), ylim=(positions[-1] + 0.6, positions[0] - 0.6), xlabel="Probability")
    add_class_legend(axes, spec.classes)


def _tile_highest_variance_maps(maps: FloatArray) -> FloatArray:
    selected_maps = normalize_min_max(maps[np.argsort(-maps.std((1, 2)))[: _ROWS * _COLUMNS]])
    # Upscale, so that the gaps are equally thin for maps of any size.
    factor = max(1, round(_TILE_WIDTH_PX / maps.shape[2]))
    upscaled = selected_maps.repeat(factor, 1).repeat(factor, 2)
    return build_mosaic(upscaled.reshape(_ROWS, _COLUMNS, *upscaled.shape[1:]), gap=3)

"""Matplotlib figures. They bypass pyplot, so they open no window and need no closing."""

# Annotations stay strings so that `inspect.signature` works without importing Matplotlib.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mien.core.action_units import ACTION_UNIT_NAMES
from mien.core.colors import get_class_colors
from mien.errors import UsageError
from mien.report.distribution import count_classes_by_view
from mien.report.figures import create_figure
from mien.report.panels import Panel, select_extra_panels
from mien.tables.episodes import iter_track_episodes
from mien.tables.table import Table, Track
from mien.tables.validation import TableLike, table_of
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds
from mien.training.history import ACCURACY, EpochMetrics, Metric
from mien.utils.typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from mien.evaluation.metrics import Calibration, EvaluationMetrics

_FOREGROUND, _BLUE, _ORANGE = "#222222", "#0072b2", "#d55e00"
_SMALL_SIZE_INCHES = (4.2, 3.2)


def plot_timeline(
    table: TableLike,
    source: str | None = None,
    track: int | None = None,
    thresholds: Thresholds = DEFAULT_THRESHOLDS,
) -> Figure:
    """Plot a track's probabilities, intensity, episodes and yaw; by default the longest track.

    Each further attribute of the table, such as pitch, roll or the action units, gets a panel.
    """
    table = table_of(table)
    selected_track = _select_longest_track(table, source, track)
    faces, colors = selected_track.faces, get_class_colors(table.classes)
    panels = select_extra_panels(faces)
    heights = [3, 3, 2, *(max(2, len(panel.columns) / 4) for panel in panels)]
    figure = create_figure((11 if panels else 9, 1 + sum(heights) / 2))
    all_axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    probability_axes, intensity_axes, yaw_axes, *extra_axes = all_axes
    segment_starts = [segment.start for segment in selected_track.segments[1:]]

    def insert_gaps(values: FloatArray) -> FloatArray:
        return np.insert(values, segment_starts, np.nan, axis=0)

    time_s, layers = insert_gaps(faces.time_s), insert_gaps(faces.probabilities).T
    probability_axes.stackplot(time_s, layers, colors=list(colors.values()), linewidth=0)
    for episode in iter_track_episodes(selected_track, table.classes, thresholds):
        timing, color = episode.course, colors[episode.expression]
        intensity_axes.axvspan(timing.onset_s, timing.offset_s, color=color, alpha=0.5, linewidth=0)
        intensity_axes.plot(timing.apex_s, 1, "v", color=_FOREGROUND, markersize=5, clip_on=False)
    for axes, values in ((intensity_axes, faces.intensity), (yaw_axes, faces.yaw_deg)):
        axes.plot(time_s, insert_gaps(values), color=_FOREGROUND, linewidth=1)
    for axes, panel in zip(extra_axes, panels, strict=True):
        _draw_panel(axes, panel, time_s, [insert_gaps(faces.measures[c]) for c in panel.columns])
    low_quality = insert_gaps(faces.low_quality) > 0
    for axes in all_axes:
        hatching = axes.fill_between(time_s, 0, 1, where=low_quality.tolist(), hatch="///")
        hatching.set(transform=axes.get_xaxis_transform(), fc="none", ec="#666666", linewidth=0)
    probability_axes.set(ylabel="Probability", ylim=(0, 1))
    probability_axes.set_title(
        f"{selected_track.recording.name}, track {selected_track.track_id}", parse_math=False
    )
    intensity_axes.set(ylabel="Intensity", ylim=(0, 1))
    all_axes[-1].set_xlabel("Time (s)")
    yaw_axes.set(ylabel="Yaw (°)", ylim=(-95, 95), yticks=(-90, 0, 90))
    yaw_axes.set_xlim(0, selected_track.recording.end_s or 1)
    _add_legend(figure, colors, has_low_quality=bool(low_quality.any()))
    return figure


def plot_distribution(table: TableLike) -> Figure:
    """Plot the class proportions of faces in still images, overall and by head pose."""
    table = table_of(table)
    counts, colors = count_classes_by_view(table), get_class_colors(table.classes)
    if not counts:
        raise UsageError(f"{table.name} holds no photo with a face.")
    figure = create_figure((7, max(1.2 + 0.45 * len(counts), 0.5 + 0.25 * len(colors))))
    axes = figure.subplots()
    views = [f"{view} (n = {row.sum():,})" for view, row in counts.items()]
    percentages = np.array([100 * row / row.sum() for row in counts.values()])
    left_edges = percentages.cumsum(axis=1) - percentages
    for class_index, color in enumerate(colors.values()):
        axes.barh(
            views,
            percentages[:, class_index],
            left=left_edges[:, class_index],
            color=color,
            edgecolor="white",
        )
    axes.set(xlabel="Proportion of faces (%)", ylabel="View", xlim=(0, 100))
    axes.invert_yaxis()
    _add_legend(figure, colors)
    return figure


def plot_training(history: Sequence[EpochMetrics], metric: Metric = ACCURACY) -> Figure:
    """Plot the training loss and, if available, the result's validation `metric` per epoch."""
    curves = {"Training loss": [epoch.loss for epoch in history]}
    factor, unit = (100, " (%)") if metric.format_spec.endswith("%") else (1, "")
    if scores := [factor * epoch.accuracy for epoch in history if epoch.accuracy is not None]:
        curves[f"Validation {metric.name}{unit}"] = scores
    figure = create_figure((_SMALL_SIZE_INCHES[0], 0.8 + 1.9 * len(curves)))
    panels = figure.subplots(len(curves), sharex=True, squeeze=False)[:, 0]
    for axes, (name, values) in zip(panels, curves.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, ".-", color=_BLUE)
        axes.set_ylabel(name)
        axes.grid(color="#e5e5e5")
    panels[-1].set_xlabel("Epoch")
    panels[-1].locator_params("x", integer=True, min_n_ticks=1)
    return figure


def plot_views(score: EvaluationMetrics) -> Figure:
    """Plot accuracy and mean recall against the labeled yaw."""
    if not score.by_view:
        raise UsageError("The data has no views.")
    figure, axes = _create_percent_axes("Yaw (°)", "%")
    views_deg, views = list(map(float, score.by_view)), score.by_view.values()
    axes.plot(views_deg, [100 * view.accuracy for view in views], "o-", color=_BLUE, clip_on=False)
    axes.plot(
        views_deg, [100 * view.mean_recall for view in views], "x--", color=_ORANGE, clip_on=False
    )
    axes.set_xticks(views_deg[:: 1 + len(views_deg) // 10])
    axes.legend(["Accuracy", "Mean recall"])
    return figure


def plot_confusion(score: EvaluationMetrics) -> Figure:
    """Plot the row-normalized confusion matrix, annotated with counts."""
    from mien.evaluation.metrics import NO_FACE

    true_labels = [name for name in score.classes if name in score.recall]
    counts = np.array([score.confusion[score.classes.index(name)] for name in true_labels])
    percentages = 100 * counts / counts.sum(axis=1, keepdims=True)
    figure = create_figure((2.8 + 0.6 * counts.shape[1], 1.9 + 0.55 * len(true_labels)))
    axes = figure.subplots()
    image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if percentages[row, column] > 55 else "black"
        axes.text(column, row, str(count or ""), color=color, ha="center", va="center")
    predicted_labels = [*score.classes, NO_FACE]
    axes.set_xticks(
        range(len(predicted_labels)), predicted_labels, rotation=40, ha="right", parse_math=False
    )
    axes.set_yticks(range(len(true_labels)), true_labels, parse_math=False)
    title = f"Accuracy {score.accuracy:.1%} on {score.sample_count:,} {score.unit}s"
    axes.set(xlabel="Prediction", ylabel="Label", title=title)
    figure.colorbar(image, label=f"Proportion of the label's {score.unit}s (%)", shrink=0.8)
    return figure


def plot_calibration(calibration: Calibration) -> Figure:
    """Plot a reliability diagram. Marker area increases with the bin's sample count."""
    figure, axes = _create_percent_axes("Confidence (%)", "Accuracy (%)")
    counts, confidences, accuracies = np.array(calibration.bins).T
    axes.plot((0, 100), (0, 100), "--", color="#888888", linewidth=1)
    axes.plot(100 * confidences, 100 * accuracies, color=_BLUE, linewidth=1)
    areas = 10 + 150 * counts / counts.max()
    axes.scatter(100 * confidences, 100 * accuracies, areas, color=_BLUE, clip_on=False, zorder=3)
    axes.set_xlim(0, 100)
    return figure


def _draw_panel(axes: Axes, panel: Panel, time_s: FloatArray, series: list[FloatArray]) -> None:
    minimum, maximum = panel.value_range
    axes.set_ylabel(f"{panel.name} ({panel.unit})" if panel.unit else panel.name)
    if not panel.is_heat_map:
        axes.plot(time_s, series[0], color=_FOREGROUND, linewidth=1)
        axes.set(ylim=panel.value_range, yticks=np.linspace(minimum, maximum, 3))
        return
    # A gap's NaN time becomes the end of the preceding cell, which is one median step long.
    step_s = np.nanmedian(np.append(np.diff(time_s), 0.04))
    edges_s = np.append(time_s, np.nan)
    gaps = np.flatnonzero(np.isnan(edges_s))
    edges_s[gaps] = edges_s[gaps - 1] + step_s
    row_edges = np.arange(len(series) + 1) - 0.5
    image = axes.pcolorfast(
        edges_s, row_edges, np.array(series), cmap="Blues", vmin=minimum, vmax=maximum
    )
    labels = [f"{column} {ACTION_UNIT_NAMES.get(column, '')}".strip() for column in panel.columns]
    axes.set_yticks(range(len(labels)), labels, fontsize=7)
    axes.set_ylim(row_edges[-1], row_edges[0])
    axes.figure.colorbar(image, axes.inset_axes((1.02, 0, 0.02, 1)))


def _create_percent_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = create_figure(_SMALL_SIZE_INCHES)
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 100))
    axes.grid(color="#e5e5e5")
    return figure, axes


def _add_legend(figure: Figure, colors: Mapping[str, str], has_low_quality: bool = False) -> None:
    from matplotlib.patches import Patch

    patches, names = [Patch(color=color) for color in colors.values()], list(colors)
    if has_low_quality:
        patches.append(Patch(facecolor="none", edgecolor="#666666", hatch="///"))
        names.append("low quality")
    for text in figure.legend(patches, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)


def _select_longest_track(table: Table, source: str | None, track_id: int | None) -> Track:
    tracks = [
        track
        for video in table.videos
        for track in video.iter_tracks()
        if source in (None, video.name) and track_id in (None, track.track_id)
    ]
    if not tracks:
        track_suffix = "" if track_id is None else f" {track_id}"
        raise UsageError(f"{table.name} has no track{track_suffix} in {source or 'any video'}.")
    return max(tracks, key=lambda track: track.weights.sum())

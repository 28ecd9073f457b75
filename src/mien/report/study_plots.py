"""Figures of a study: event-locked means, and several persons on one time axis."""

# Annotations stay strings so that `inspect.signature` works without importing Matplotlib.
from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, product
from typing import TYPE_CHECKING, Literal

import numpy as np

from mien.errors import UsageError
from mien.report.figures import create_figure
from mien.tables.event_means import ConditionMeans, compute_event_means
from mien.tables.events import Events
from mien.tables.person_map import People, SourceIndex
from mien.tables.signals import build_time_grid, get_start_s, iter_signals, resolve_measures
from mien.tables.trials import Interval
from mien.tables.validation import TableLike, table_of
from mien.utils.typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# Line styles and the Okabe-Ito colors that are legible on white.
_STYLES = list(
    product(("-", "--"), ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222"))
)
_MAX_PERSONS = 6
_MAX_BIN_COUNT = 3000


def plot_event_means(
    table: TableLike,
    events: Events,
    window_s: Interval | None = None,
    baseline_s: Interval | None = None,
    *,
    measures: Sequence[str] = ("intensity",),
    condition: str | None = None,
    people: People | None = None,
) -> Figure:
    """Plot each condition's mean time course around the onset, with a 95% confidence band.

    The band is a t interval over persons or, with one person, over trials. `condition` is a column
    of the events, by default `condition` or `trial_type`. The rest is as for `compute_trials`.
    """
    table = table_of(table)
    measures = resolve_measures(table, measures)
    times_s, conditions = compute_event_means(
        table, events, measures, window_s, baseline_s, condition, people
    )
    return draw_event_means(times_s, conditions, dict(enumerate(measures)), baseline_s)


def draw_event_means(
    times_s: FloatArray,
    conditions: Sequence[ConditionMeans],
    measures: dict[int, str],
    baseline_s: Interval | None,
) -> Figure:
    """Draw a panel for each of `measures`, whose keys index the arrays of `conditions`."""
    figure = create_figure((5, 0.7 + 0.22 * len(conditions) + 2.1 * len(measures)))
    panels = figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]
    lines: list[Line2D] = []
    for axes, (index, measure) in zip(panels, measures.items(), strict=True):
        lines = []
        for condition, (style, color) in zip(conditions, cycle(_STYLES)):
            means, margins = condition.means[:, index], condition.margins[:, index]
            lines += axes.plot(times_s, means, style, color=color, linewidth=1.5)
            axes.fill_between(times_s, means - margins, means + margins, fc=color, alpha=0.2)
        axes.axvline(0, color="#888888", linewidth=1)
        if baseline_s:
            axes.axvspan(*baseline_s, color="#f0f0f0", zorder=0)
            axes.axhline(0, color="#888888", linewidth=0.5)
        if not conditions:
            axes.text(0.5, 0.5, "No trial has a face", ha="center", transform=axes.transAxes)
        _label_axes(axes, f"Change in {measure}" if baseline_s else measure)
    panels[-1].set_xlabel("Time from onset (s)")
    labels = [
        f"{c.name} (trials: {c.trial_count:,}, persons: {c.person_count:,})" for c in conditions
    ]
    _add_legend(figure, lines, labels, "outside upper center")
    return figure


def plot_persons(
    table: TableLike,
    measures: Sequence[str] = ("intensity",),
    *,
    sources: Sequence[str] = (),
    rate_hz: float = 10,
    people: People | None = None,
) -> Figure:
    """Plot up to six persons, those longest in view, on one time axis: a panel for each measure.

    `sources` selects videos, by default all. A long recording is drawn at a lower `rate_hz`.
    """
    table = table_of(table)
    measures, index, videos = resolve_measures(table, measures), SourceIndex(table), []
    for source in sources:
        video = index.find_recording(source, "`sources`")
        if video is None or not video.is_video:
            raise UsageError(f"{table.name} has no video {source}.")
        videos.append(video)
    videos = videos or table.videos
    start_s, end_s = get_start_s(table), max(video.length_s for video in videos)
    rate_hz = min(rate_hz, _MAX_BIN_COUNT / max(end_s - start_s, 1))
    times_s = build_time_grid(start_s, end_s, rate_hz)
    curves = {
        f"{video.name}, " * (len(videos) > 1) + signal.title: signal.resample_values(
            times_s, rate_hz
        )
        for video in videos
        for signal in iter_signals(table, video, measures, people)
    }
    longest = sorted(curves, key=lambda label: np.isnan(curves[label]).sum())[:_MAX_PERSONS]
    labels = [label for label in curves if label in longest]
    figure = create_figure((9, 1 + 2 * len(measures)))
    panels = figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]
    lines: list[Line2D] = []
    for column, (axes, measure) in enumerate(zip(panels, measures, strict=True)):
        lines = []
        for label, (_, color) in zip(labels, _STYLES, strict=False):
            lines += axes.plot(times_s + 0.5 / rate_hz, curves[label][:, column], color=color, lw=1)
        _label_axes(axes, measure)
    panels[-1].set(xlabel="Time (s)", xlim=(start_s, max(end_s, start_s + 0.1)))
    title = videos[0].name if len(videos) == 1 else table.name
    if len(labels) != len(curves) or not curves:
        title += f": {len(labels)} of {len(curves):,} persons" if curves else ": no face"
    panels[0].set_title(title, parse_math=False)
    _add_legend(figure, lines, labels, "outside right upper")
    return figure


def _label_axes(axes: Axes, label: str) -> None:
    axes.set_ylabel(label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0)


def _add_legend(
    figure: Figure,
    lines: list[Line2D],
    labels: list[str],
    location: Literal["outside upper center", "outside right upper"],
) -> None:
    if lines:
        for text in figure.legend(lines, labels, loc=location, frameon=False).get_texts():
            text.set_parse_math(False)

"""Statistics of each person's scores in a window around each event."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isfinite
from pathlib import PureWindowsPath

import numpy as np

from mien.errors import UsageError
from mien.tables.derived import DerivedTable, round_cells, summarize_problems
from mien.tables.events import Event, Events
from mien.tables.person_map import People
from mien.tables.schema import Columns, Row
from mien.tables.signals import (
    Signal,
    collect_smoothing_warnings,
    get_start_s,
    iter_signals,
    resolve_measures,
)
from mien.tables.summary import sanitize_class_names
from mien.tables.table import Table
from mien.tables.validation import TableLike, table_of
from mien.utils.typing import FloatArray

type Interval = tuple[float, float]
"""A start and an exclusive end, in seconds from an event's onset."""

_PROBLEMS = {
    "unknown_source": "Events whose source is not a video of the table",
    "outside_recording": "Events whose window is outside the analyzed part of the recording",
    "truncated": "Events whose window is partly outside the analyzed part of the recording",
    "no_face": "Trials with no usable face in the window",
    "no_baseline": "Trials with no usable face in the baseline",
}


def compute_trials(
    table: TableLike,
    events: Events,
    window_s: Interval | None = None,
    baseline_s: Interval | None = None,
    *,
    measures: Sequence[str] = (),
    people: People | None = None,
) -> DerivedTable:
    """Return a row for each event and person, from unsmoothed scores.

    A statistic without data is an empty cell, and `status` gives the cause.

    Args:
        events: From `read_events`.
        window_s: Start and end, in seconds from the onset. By default, the event's duration.
        baseline_s: The interval whose mean the `delta_` columns subtract from the window's.
        measures: Columns such as `au12` or `p_happiness`. By default, all.
    """
    table = table_of(table)
    measures = resolve_measures(table, measures)
    check_interval(window_s, "window_s")
    check_interval(baseline_s, "baseline_s")
    statistics = ("mean", "max", "delta") if baseline_s else ("mean", "max")
    value_columns = [
        "coverage",
        *(["baseline_coverage"] if baseline_s else []),
        *(f"{s}_{name}" for name in sanitize_class_names(measures) for s in statistics),
    ]
    reserved_names = {"person", "status", "onset_s", "duration_s", *value_columns}
    event_columns = {
        name: f"event_{name}" if name.lower() in reserved_names else name for name in events.columns
    }
    columns: Columns = {
        "source": str,
        "person": str,
        "onset_s": float,
        "duration_s": float,
        **{event_columns[name]: cell_type for name, cell_type in events.columns.items()},
        "status": str,
        **dict.fromkeys(value_columns, float),
    }
    windows_s = compute_windows(events.events, window_s)
    person_rows: dict[int, list[Row]] = defaultdict(list)
    for signal, indices in iter_event_signals(table, events, measures, people):
        onsets_s = np.array([events.events[index].onset_s for index in indices])
        values = _compute_statistics(signal, onsets_s, windows_s[indices], baseline_s)
        for index, row_values in zip(indices, values.tolist(), strict=True):
            cells = round_cells(dict(zip(value_columns, row_values, strict=True)))
            person_rows[index].append({"person": signal.label} | cells)
    rows, examples = [], {problem: list[str]() for problem in _PROBLEMS}
    for index, event in enumerate(events.events):
        event_cells: Row = dict.fromkeys(columns)
        event_cells |= {name: getattr(event, name) for name in ("source", "onset_s", "duration_s")}
        event_cells |= {event_columns[name]: cell for name, cell in event.cells.items()}
        description = (
            f"{event.location}, {PureWindowsPath(event.source).name} at {event.onset_s:g} s"
        )
        start_s, end_s = windows_s[index]
        if event_status := _check_event(event, start_s, end_s, get_start_s(table)):
            examples[event_status].append(description)
        for cells in person_rows[index] or [{"coverage": 0.0} if event.recording else {}]:
            status = _get_status(event_status, cells)
            if status not in ("ok", event_status):
                person = cells.get("person")
                examples[status].append(
                    f"{description}, person {person}" if person else description
                )
            rows.append(event_cells | cells | {"status": status})
    warnings = summarize_problems({_PROBLEMS[key]: value for key, value in examples.items()})
    return DerivedTable(columns, rows, collect_smoothing_warnings(table) + warnings)


def check_interval(interval_s: Interval | None, name: str) -> None:
    if interval_s and not (all(map(isfinite, interval_s)) and interval_s[0] < interval_s[1]):
        raise UsageError(
            f"`{name}` must be a start and a later end, not {interval_s[0]:g} {interval_s[1]:g}."
        )


def compute_windows(events: Sequence[Event], window_s: Interval | None) -> FloatArray:
    """Return each event's window in the time of its video, (events, 2)."""
    for event in events:
        if not (window_s or event.duration_s):
            raise UsageError(f"{event.location}: the event has no duration, so set `window_s`.")
    return np.array([np.add(e.onset_s, window_s or (0, e.duration_s or 0)) for e in events])


def iter_event_signals(
    table: Table, events: Events, measures: Sequence[str], people: People | None
) -> Iterator[tuple[Signal, list[int]]]:
    """Yield each person of each video that has events, with the indices of those events."""
    indices_by_source = defaultdict(list)
    for index, event in enumerate(events.events):
        if event.recording:
            indices_by_source[event.source].append(index)
    for video in table.videos:
        if indices := indices_by_source.get(video.name):
            for signal in iter_signals(table, video, measures, people):
                yield signal, indices


def compute_baselines(signal: Signal, onsets_s: FloatArray, baseline_s: Interval) -> FloatArray:
    """Return the mean of each event's baseline, (events, measures)."""
    edges_s = signal.align_to_frames(onsets_s + baseline_s[0], onsets_s + baseline_s[1])
    return signal.compute_means(*edges_s)


def _compute_statistics(
    signal: Signal, onsets_s: FloatArray, windows_s: FloatArray, baseline_s: Interval | None
) -> FloatArray:
    """Return (events, columns): the coverages, then each measure's statistics."""
    aligned_edges_s = signal.align_to_frames(*windows_s.T)
    coverages = [signal.compute_coverage(*windows_s.T)]
    statistics = [signal.compute_means(*aligned_edges_s), signal.compute_maxima(*aligned_edges_s)]
    if baseline_s:
        coverages.append(signal.compute_coverage(*np.add.outer(baseline_s, onsets_s)))
        baselines = compute_baselines(signal, onsets_s, baseline_s)
        statistics.append(signal.subtract_values(statistics[0], baselines))
    return np.column_stack([*coverages, np.stack(statistics, axis=2).reshape(len(onsets_s), -1)])


def _check_event(event: Event, start_s: float, end_s: float, first_s: float) -> str | None:
    """Return a key of `_PROBLEMS`, unless the window lies within the recording."""
    if event.recording is None:
        return "unknown_source"
    length_s, step_s = event.recording.length_s, event.recording.step_s
    if end_s <= first_s or start_s >= length_s:
        return "outside_recording"
    return "truncated" if start_s < first_s - step_s or end_s > length_s + step_s else None


def _get_status(event_status: str | None, cells: Row) -> str:
    if event_status and event_status != "truncated":
        return event_status
    if not cells["coverage"]:
        return "no_face"
    return "no_baseline" if cells.get("baseline_coverage") == 0 else event_status or "ok"

"""Event-locked mean time courses by condition, with confidence intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mien.core.labels import canonicalize_labels
from mien.errors import UsageError
from mien.tables.events import CONDITION_COLUMNS, Events
from mien.tables.person_map import People
from mien.tables.signals import build_time_grid
from mien.tables.table import Table
from mien.tables.trials import (
    Interval,
    check_interval,
    compute_baselines,
    compute_windows,
    iter_event_signals,
)
from mien.utils.typing import FloatArray

_MAX_CONDITIONS = 12
_MAX_BIN_COUNT = 150


@dataclass(frozen=True, slots=True)
class ConditionMeans:
    """`means` and `margins` are (times, measures). A margin is half a 95% interval."""

    name: str
    trial_count: int
    person_count: int
    means: FloatArray
    margins: FloatArray


def compute_event_means(
    table: Table,
    events: Events,
    measures: Sequence[str],
    window_s: Interval | None,
    baseline_s: Interval | None,
    condition: str | None,
    people: People | None,
) -> tuple[FloatArray, list[ConditionMeans]]:
    """Return bin centers in seconds from the onset, and each condition that has data.

    Trials of one person are not independent, so they are averaged first, and the interval is that
    of the persons' mean. With a single person it is that of the trials' mean.
    """
    check_interval(window_s, "window_s")
    check_interval(baseline_s, "baseline_s")
    conditions = _list_conditions(events, condition)
    windows_s = compute_windows(events.events, window_s)
    window_s = window_s or (0, float(np.median(np.diff(windows_s))))
    limits_s = [*window_s, *(baseline_s or ())]
    step_s = max(np.ptp(limits_s) / _MAX_BIN_COUNT, *(v.step_s for v in table.videos), 0.001)
    offsets_s = build_time_grid(min(limits_s), max(limits_s), 1 / step_s)
    trials: dict[str, dict[tuple[str, str], list[FloatArray]]] = {c: {} for c in conditions}
    trial_counts = Counter[str]()
    for signal, indices in iter_event_signals(table, events, measures, people):
        onsets_s = np.array([events.events[index].onset_s for index in indices])
        curves = signal.resample_values(np.add.outer(onsets_s, offsets_s).ravel(), 1 / step_s)
        curves = curves.reshape(len(indices), len(offsets_s), -1)
        if baseline_s:
            baselines = compute_baselines(signal, onsets_s, baseline_s)
            curves = signal.subtract_values(curves, baselines[:, None])
        # A name identifies a person across videos; a number does so only within one.
        key = ("" if isinstance(signal.person, str) else signal.recording.name, signal.label)
        for index, curve in zip(indices, curves, strict=True):
            if not np.isnan(curve).all():
                trials[conditions[index]].setdefault(key, []).append(curve)
                trial_counts[conditions[index]] += 1
    condition_means = []
    for name, trials_by_person in trials.items():
        if groups := list(trials_by_person.values()):
            samples = [_compute_mean(np.array(g)) for g in groups] if groups[1:] else groups[0]
            estimates = _estimate_mean(np.array(samples))
            condition_means.append(
                ConditionMeans(name, trial_counts[name], len(groups), *estimates)
            )
    return offsets_s + step_s / 2, condition_means


def _list_conditions(events: Events, condition: str | None) -> list[str]:
    columns = {name.lower(): name for name in events.columns}
    if condition and condition.lower() not in columns:
        raise UsageError(
            f"The events have no column {condition!r} for `condition`. Their other columns: "
            f"{', '.join(events.columns) or 'none'}."
        )
    candidates = [condition.lower()] if condition else CONDITION_COLUMNS
    column = next((columns[name] for name in candidates if name in columns), None)
    if column is None:
        return ["all events"] * len(events.events)
    cells = [event.cells.get(column) for event in events.events]
    names = [f"no {column}" if cell is None else str(cell) for cell in cells]
    canonical_names = canonicalize_labels(names)
    if (count := len(set(canonical_names.values()))) > _MAX_CONDITIONS:
        raise UsageError(
            f"The events' {column} has {count:,} values, and a figure shows {_MAX_CONDITIONS}. "
            "Set `condition` to another column."
        )
    return [canonical_names[name] for name in names]


def _compute_mean(samples: FloatArray) -> FloatArray:
    """Average over the first axis, ignoring NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(samples, axis=0) / (~np.isnan(samples)).sum(axis=0))


def _estimate_mean(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the margin of its 95% t interval, which one sample leaves NaN."""
    means, counts = _compute_mean(samples), (~np.isnan(samples)).sum(axis=0)
    quantiles = np.full(len(samples) + 1, np.nan)
    for count in np.unique(counts[counts > 1]):
        quantiles[count] = _compute_t_quantile(count - 1)
    errors = np.sqrt(_compute_mean((samples - means) ** 2) / (counts - 1).clip(1))
    return means, quantiles[counts] * errors


def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile. With t = sqrt(df) tan(a), a has the density cos(a) ** (df - 1)."""
    edges = np.linspace(0, np.pi / 2, 2001)
    masses = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))
    return float(
        np.sqrt(degrees_of_freedom) * np.tan(np.interp(0.95 * masses[-1], masses, edges[1:]))
    )

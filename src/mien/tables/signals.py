"""A person's unsmoothed scores as functions of time, and their statistics over intervals."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import ceil, floor

import numpy as np

from mien.core.attributes import TARGET_PREFIX, get_measure_columns
from mien.errors import UsageError
from mien.tables.person_map import People, iter_persons
from mien.tables.table import FaceArrays, Recording, Table, Track
from mien.utils.typing import FloatArray, IntArray

# Frame times are rounded in tables, and sums of onsets and offsets are inexact.
_TOLERANCE_S = 1e-5
_MIN_BIN_COVERAGE = 0.5
_MAX_RATE_HZ = 1000


class Signal:
    """A step function: each face's scores hold until the next frame.

    Gaps, and faces that are occluded or in an extreme pose, have no value.

    Attributes:
        label: The `person` cell of a derived table; `track N` for a track without a person.
        title: The label in a figure.
    """

    def __init__(
        self, track: Track, label: str, classes: Sequence[str], measures: Sequence[str]
    ) -> None:
        self.recording, self.person, self.label = track.recording, track.person, label
        self.title = f"person {label}" if isinstance(track.person, int) else label
        columns = _get_unsmoothed_columns(track.faces, classes)
        # Each measure is processed by itself, so that its temporary arrays stay in the CPU's cache.
        self._columns = [
            np.where(track.faces.is_unreliable, np.nan, columns[name]) for name in measures
        ]
        self._starts_s, self._durations_s = track.faces.time_s, track.weights
        self._ends_s = self._starts_s + self._durations_s
        self._is_reliable = ~track.faces.is_unreliable
        attributes = get_measure_columns()
        # Roll covers the whole circle, so 179 and -179 must average to 180.
        self._is_circular = np.array(
            [name in attributes and attributes[name].is_crop_rotation for name in measures]
        )

    def compute_coverage(self, starts_s: FloatArray, ends_s: FloatArray) -> FloatArray:
        """Return the fraction of each interval in which the face was scored."""
        covered_s = self._create_integrator(starts_s, ends_s)(self._is_reliable)
        return np.where(covered_s > _TOLERANCE_S, covered_s / (ends_s - starts_s), 0)

    def compute_means(
        self, starts_s: FloatArray, ends_s: FloatArray, min_coverage: float = 0
    ) -> FloatArray:
        """Return time-weighted means, (intervals, measures); NaN with too little coverage."""
        integrate_values = self._create_integrator(starts_s, ends_s)
        min_covered_s = np.maximum(min_coverage * (ends_s - starts_s) - _TOLERANCE_S, _TOLERANCE_S)
        reliable_s, means = integrate_values(self._is_reliable), []
        for values, is_circular in zip(self._columns, self._is_circular, strict=True):
            has_value = ~np.isnan(values)
            is_complete = np.array_equal(has_value, self._is_reliable)
            covered_s = reliable_s if is_complete else integrate_values(has_value)
            covered_s = np.where(covered_s > min_covered_s, covered_s, np.nan)
            if is_circular:
                vectors = np.where(has_value, np.exp(1j * np.radians(values, dtype=float)), 0)
                # Adding 0 * NaN leaves an uncovered interval without a value.
                means.append(np.angle(integrate_values(vectors), deg=True) + 0 * covered_s)
            else:
                means.append(integrate_values(np.where(has_value, values, 0)) / covered_s)
        return np.column_stack(means)

    def compute_maxima(self, starts_s: FloatArray, ends_s: FloatArray) -> FloatArray:
        """Return maxima, (intervals, measures); NaN for an interval without a value."""
        first_rows = np.searchsorted(self._ends_s, starts_s + _TOLERANCE_S)
        stop_rows = np.searchsorted(self._starts_s, ends_s - _TOLERANCE_S)
        # `reduceat` also reduces the rows between two intervals. In this order those are disjoint.
        order = np.argsort(first_rows)
        boundaries = np.column_stack([first_rows, stop_rows])[order].ravel()
        maxima = np.empty((len(order), len(self._columns)))
        for index, values in enumerate(self._columns):
            padded_values = np.append(values, values.dtype.type(np.nan))
            maxima[order, index] = np.fmax.reduceat(padded_values, boundaries)[::2]
        maxima[stop_rows <= first_rows] = np.nan
        return maxima

    def subtract_values(self, values: FloatArray, baselines: FloatArray) -> FloatArray:
        """Subtract along the shorter arc for a circular measure, which is on the last axis."""
        differences = values - baselines
        return np.where(self._is_circular, (differences + 180) % 360 - 180, differences)

    def align_to_frames(
        self, starts_s: FloatArray, ends_s: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Move intervals so that they hold exactly the frames that start in them.

        The frame on display at a stimulus's onset was recorded before it. An interval in which no
        frame starts, and an edge within a frame much longer than the usual step, stay as they are.
        """
        edges_s = np.array([starts_s, ends_s])
        next_edges_s = self._frame_edges_s[
            np.searchsorted(self._frame_edges_s, edges_s - _TOLERANCE_S)
        ]
        is_near = next_edges_s - edges_s <= 1.5 * self.recording.step_s
        aligned_s = np.where(is_near, next_edges_s, edges_s)
        has_value = self._create_integrator(*aligned_s)(self._is_reliable)
        aligned_s = np.where(has_value > _TOLERANCE_S, aligned_s, edges_s)
        return aligned_s[0], aligned_s[1]

    def resample_values(self, starts_s: FloatArray, rate_hz: float) -> FloatArray:
        """Return the means of bins of `1 / rate_hz` seconds; NaN where under half is covered."""
        return self.compute_means(starts_s, starts_s + 1 / rate_hz, _MIN_BIN_COVERAGE)

    @cached_property
    def _frame_edges_s(self) -> FloatArray:
        return np.sort(np.concatenate([self._starts_s, self._ends_s, [np.inf]]))

    def _create_integrator(
        self, starts_s: FloatArray, ends_s: FloatArray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from a value for each face to its integral over each interval."""
        edges_s = np.array([starts_s, ends_s])
        rows: IntArray = (np.searchsorted(self._starts_s, edges_s, "right") - 1).clip(0)
        elapsed_s = (edges_s - self._starts_s[rows]).clip(0, self._durations_s[rows])

        def integrate_values(values: np.ndarray) -> np.ndarray:
            areas = values * self._durations_s
            totals = np.cumsum(areas)[rows] - areas[rows] + values[rows] * elapsed_s
            return np.asarray(totals[1] - totals[0])

        return integrate_values


def iter_signals(
    table: Table, recording: Recording, measures: Sequence[str], people: People | None
) -> Iterator[Signal]:
    """Yield a signal for each person, and for each track without one."""
    tracks = list(iter_persons(recording, people))
    counts = Counter(track.person for track in tracks)
    for track in tracks:
        label = f"track {track.track_id}"
        if track.person is not None:
            label = f"{track.person} {label}" if counts[track.person] > 1 else str(track.person)
        yield Signal(track, label, table.classes, measures)


def resolve_measures(table: Table, names: Sequence[str] = ()) -> list[str]:
    """Return the columns that `names` refer to, ignoring case; by default, all of them."""
    if not table.videos:
        raise UsageError(f"{table.name} holds no video.")
    columns = list(_get_unsmoothed_columns(table.videos[0].faces, table.classes))
    columns_by_name = {column.removeprefix(TARGET_PREFIX): column for column in columns}
    columns_by_name |= {name.casefold(): f"p_{name}" for name in table.classes}
    columns_by_name |= {column.casefold(): column for column in columns}
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name.casefold() not in columns_by_name:
            raise UsageError(f"{table.name} has no measure {name!r}. It has {', '.join(columns)}.")
    return list(dict.fromkeys(columns_by_name[name.casefold()] for name in names)) or columns


def collect_smoothing_warnings(table: Table) -> list[str]:
    """Return a warning if the table's scores may be smoothed, and it has no unsmoothed ones."""
    if table.videos[0].faces.raw_measures or (table.run and not table.run.settings.smooth_s):
        return []
    return [f"{table.name} has no raw_ columns, so its scores, which may be smoothed, are used."]


def get_start_s(table: Table) -> float:
    """Return the time at which the analysis of each video started."""
    return table.run.settings.start_s if table.run else 0.0


def build_time_grid(start_s: float, end_s: float, rate_hz: float) -> FloatArray:
    """Return the multiples of `1 / rate_hz` whose bins overlap the interval."""
    if not 0 < rate_hz <= _MAX_RATE_HZ:
        raise UsageError(f"`rate_hz` must be above 0 and at most {_MAX_RATE_HZ}, not {rate_hz:g}.")
    first, stop = floor((start_s + _TOLERANCE_S) * rate_hz), ceil((end_s - _TOLERANCE_S) * rate_hz)
    return np.arange(first, stop, dtype=float) / rate_hz


def _get_unsmoothed_columns(faces: FaceArrays, classes: Sequence[str]) -> dict[str, FloatArray]:
    probabilities = {f"p_{name}": faces.probabilities[:, i] for i, name in enumerate(classes)}
    columns = {"intensity": faces.intensity} | probabilities | faces.measures
    for name, values in columns.items():
        if (raw_values := faces.raw_measures.get(f"raw_{name}")) is not None:
            columns[name] = np.where(np.isnan(raw_values), values, raw_values)
    return columns

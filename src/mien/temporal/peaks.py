"""Detection of onset, apex and offset in an intensity time series.

Peaks are selected by prominence, so a constant high intensity yields no episode.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mien.temporal.thresholds import Thresholds
from mien.utils.typing import FloatArray

# Fractions of an episode's height that define its onset and offset, and its plateau.
_ONSET_FRACTION = 0.1
_PLATEAU_FRACTION = 0.9
# Search radius for the onset around half height, so that slow drift does not extend an episode.
_ONSET_SEARCH_RADIUS_S = 1.5
# The unsmoothed level before an onset is the median over this duration.
_RAW_BASE_DURATION_S = 0.2


@dataclass(frozen=True, slots=True)
class EpisodeTiming:
    """Timing of one episode. Level crossings are interpolated linearly between frames.

    Attributes:
        plateau_s: The first and last time near the peak.
        onset_seen: False if the series starts during the episode; `onset_s` is then its first time.
        offset_seen: False if the series ends during the episode; `offset_s` is then its last time.
    """

    onset_s: float
    plateau_s: tuple[float, float]
    offset_s: float
    peak_intensity: float
    onset_seen: bool
    offset_seen: bool

    @property
    def apex_s(self) -> float:
        """The midpoint of the plateau, which is less sensitive to noise than the maximum."""
        return sum(self.plateau_s) / 2


def find_episode_timings(
    times_s: FloatArray, intensity: FloatArray, thresholds: Thresholds
) -> Iterator[EpisodeTiming]:
    """Yield non-overlapping episodes in time order. `times_s` must increase without gaps."""
    intensity = intensity.astype(float)
    extrema = _find_extrema(intensity.tolist(), thresholds.min_rise)
    for index, peak_index in enumerate(extrema):
        previous_index = extrema[index - 1] if index else None
        next_index = extrema[index + 1] if index + 1 < len(extrema) else None
        minima = [
            intensity[extremum] for extremum in (previous_index, next_index) if extremum is not None
        ]
        peak = float(intensity[peak_index])
        if peak < max(*minima, thresholds.min_peak):
            continue
        rise_slice = slice(previous_index or 0, peak_index + 1)
        fall_slice = slice(peak_index, None if next_index is None else next_index + 1)
        onset_s, half_rise_s, plateau_start_s = _measure_rising_edge(
            times_s[rise_slice], intensity[rise_slice], previous_index is not None, min(minima)
        )
        # The falling edge is a rising edge in reversed time.
        offset_s, half_fall_s, plateau_end_s = (
            -time_s
            for time_s in _measure_rising_edge(
                -times_s[fall_slice][::-1],
                intensity[fall_slice][::-1],
                next_index is not None,
                min(minima),
            )
        )
        if half_fall_s - half_rise_s >= thresholds.min_duration_s:
            plateau_s = (plateau_start_s, plateau_end_s)
            yield EpisodeTiming(
                onset_s,
                plateau_s,
                offset_s,
                peak,
                previous_index is not None,
                next_index is not None,
            )


def refine_timing(
    timing: EpisodeTiming, times_s: FloatArray, raw_values: FloatArray
) -> EpisodeTiming:
    """Measure the onset and offset again in the unsmoothed series, since smoothing widens both."""
    start_s, end_s = timing.plateau_s
    plateau_values = raw_values[
        times_s.searchsorted(start_s) : times_s.searchsorted(end_s, "right")
    ]
    peak = compute_median(plateau_values)
    onset_s, offset_s = timing.onset_s, timing.offset_s
    if timing.onset_seen:
        onset_s = _find_raw_onset_s(times_s, raw_values, onset_s, start_s, peak)
    if timing.offset_seen:
        start, stop = times_s.searchsorted([end_s, offset_s + _RAW_BASE_DURATION_S])
        rows = slice(start, stop + 1)
        reversed_series = -times_s[rows][::-1], raw_values[rows][::-1]
        offset_s = -_find_raw_onset_s(*reversed_series, -offset_s, -end_s, peak)
    return replace(timing, onset_s=onset_s, offset_s=offset_s)


def _find_raw_onset_s(
    times_s: FloatArray, values: FloatArray, onset_s: float, plateau_s: float, peak: float
) -> float:
    """Return the last crossing of the onset level before half height, from `onset_s` on."""
    onset_index, stop = times_s.searchsorted([onset_s, plateau_s], "right")
    start = min(int(times_s.searchsorted(onset_s - _RAW_BASE_DURATION_S)), onset_index - 1)
    base = compute_median(values[start:onset_index])
    times_s, values = times_s[onset_index - 1 : stop + 1], values[onset_index - 1 : stop + 1]
    level = base + _ONSET_FRACTION * (peak - base)
    half_index = int(np.argmax(values >= (base + peak) / 2))
    if peak <= base or not (indices := np.flatnonzero(values[:half_index] <= level)).size:
        return onset_s
    crossing_s = _interpolate_crossing_s(times_s, values, int(indices[-1]) + 1, level)
    return min(max(crossing_s, onset_s), plateau_s)


def compute_median(values: FloatArray) -> float:
    """Equals `np.median`, in a tenth of its time for a few values, and NaN for none."""
    if not len(values):
        return np.nan
    ordered = np.sort(values)
    return float((ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2)


def _find_extrema(values: list[float], min_rise: float) -> list[int]:
    """Return indices of alternating minima and maxima that differ by at least `min_rise`.

    The result is empty or has at least two entries.
    """
    extrema: list[int] = []
    min_index = max_index = 0
    is_rising: bool | None = None
    for index, value in enumerate(values):
        if value < values[min_index]:
            min_index = index
        if value > values[max_index]:
            max_index = index
        if is_rising is not True and value - values[min_index] >= min_rise:
            extrema.append(min_index)
            is_rising, max_index = True, index
        elif is_rising is not False and values[max_index] - value >= min_rise:
            extrema.append(max_index)
            is_rising, min_index = False, index
    return extrema if is_rising is None else [*extrema, max_index if is_rising else min_index]


def _measure_rising_edge(
    times_s: FloatArray, values: FloatArray, starts_at_minimum: bool, fallback_base: float
) -> tuple[float, float, float]:
    """Return the onset, half-height and plateau times of a series that ends at its peak.

    Unless `starts_at_minimum`, the height is measured from `fallback_base`, the minimum on the
    other side of the peak.
    """
    peak, base = values[-1], values[0] if starts_at_minimum else fallback_base
    half_level, plateau_level = (
        base + fraction * (peak - base) for fraction in (0.5, _PLATEAU_FRACTION)
    )
    plateau_index = int(np.argmax(values >= plateau_level))

    def find_last_crossing(level: float) -> tuple[int, float]:
        """Return the index and time of the last upward crossing of `level` before the plateau."""
        index = int(np.flatnonzero(values[:plateau_index] <= level).max(initial=-1)) + 1
        return index, _interpolate_crossing_s(times_s, values, index, level)

    half_index, half_s = find_last_crossing(half_level)
    onset_s = float(times_s[0])
    if starts_at_minimum:
        search_start = min(
            int(np.searchsorted(times_s, half_s - _ONSET_SEARCH_RADIUS_S)), half_index - 1
        )
        local_base = values[search_start:half_index].min()
        onset_s = find_last_crossing(
            min(local_base + _ONSET_FRACTION * (peak - local_base), half_level)
        )[1]
    return onset_s, half_s, _interpolate_crossing_s(times_s, values, plateau_index, plateau_level)


def _interpolate_crossing_s(
    times_s: FloatArray, values: FloatArray, index: int, level: float
) -> float:
    """Interpolate the time at which `values` crosses `level` just before `index`."""
    interval = slice(max(index - 1, 0), index + 1)
    return float(np.interp(level, values[interval], times_s[interval]))

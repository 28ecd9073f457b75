"""Windowed, lagged correlation between two persons, tested against shuffled windows."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import inf

import numpy as np

from mien.errors import UsageError
from mien.tables.derived import DerivedTable, round_cells, summarize_problems
from mien.tables.person_map import People
from mien.tables.schema import Columns, Row
from mien.tables.signals import (
    build_time_grid,
    collect_smoothing_warnings,
    get_start_s,
    iter_signals,
    resolve_measures,
)
from mien.tables.validation import TableLike, table_of
from mien.utils.typing import FloatArray

# Five windows have 120 orders, the fewest whose test can give a p-value under 0.01.
_MIN_WINDOW_COUNT = 5
_MIN_WINDOW_SAMPLES = 10
_MIN_WINDOW_COVERAGE = 0.8
_MIN_VARIANCE = 1e-10
_SURROGATE_COUNT = 999

_COLUMNS: Columns = {
    **dict.fromkeys(("source", "person_a", "source_b", "person_b", "measure", "status"), str),
    "window_count": int,
    **dict.fromkeys(("zero_lag_r", "peak_r", "lag_s"), float),
    **dict.fromkeys(("surrogate_mean_r", "surrogate_95_r", "p_value"), float),
}
_PROBLEMS = {
    "no_pair": "Videos without two persons in view together",
    "too_few_windows": f"Pairs with under {_MIN_WINDOW_COUNT} windows in which both are in view "
    "and their scores vary",
}


def compute_synchrony(
    table: TableLike,
    measures: Sequence[str] = ("intensity",),
    *,
    window_s: float = 10,
    max_lag_s: float = 2,
    rate_hz: float = 10,
    people: People | None = None,
    across_sources: bool = False,
) -> DerivedTable:
    """Return a row for each measure and pair of persons who are in view together.

    Pearson's r is computed in consecutive windows of `window_s`, at each lag up to `max_lag_s`,
    and averaged over the windows. `peak_r` is the largest of those means, and `lag_s` its lag:
    positive if `person_b` follows `person_a`. Each surrogate pairs the windows at random, which
    keeps the autocorrelation within them, and takes its own peak over the lags.

    Args:
        rate_hz: The rate to which unsmoothed scores are resampled.
        across_sources: Also pair persons of different videos, which must start at the same moment.
    """
    table = table_of(table)
    measures = resolve_measures(table, measures)
    groups = [table.videos] if across_sources else [[video] for video in table.videos]
    rows: list[Row] = []
    for videos in groups:
        times_s = build_time_grid(get_start_s(table), max(v.length_s for v in videos), rate_hz)
        window_size, max_lag = _convert_to_samples(window_s, max_lag_s, rate_hz)
        series = [
            (video.name, signal.label, signal.resample_values(times_s, rate_hz).astype(np.float32))
            for video in videos
            for signal in iter_signals(table, video, measures, people)
        ]
        paired_sources = set[str]()
        for a, b in _iter_concurrent_pairs([values for *_, values in series]):
            keys: Row = dict(zip(_COLUMNS, (*series[a][:2], *series[b][:2]), strict=False))
            paired_sources |= {series[a][0], series[b][0]}
            for index, measure in enumerate(measures):
                pair = (series[i][2][:, index].astype(float) for i in (a, b))
                cells = _test_pair(next(pair), next(pair), window_size, max_lag, rate_hz)
                rows.append(keys | {"measure": measure} | cells)
        rows += (
            {"source": video.name, "status": "no_pair"}
            for video in videos
            if video.name not in paired_sources
        )
    rows = [dict.fromkeys(_COLUMNS) | row for row in rows]
    warnings = summarize_problems(
        {
            problem: [_describe_pair(row) for row in rows if row["status"] == status]
            for status, problem in _PROBLEMS.items()
        }
    )
    return DerivedTable(dict(_COLUMNS), rows, collect_smoothing_warnings(table) + warnings)


def _describe_pair(row: Row) -> str:
    if row["measure"] is None:
        return str(row["source"])
    return f"{row['source']}, {row['measure']} of {row['person_a']} and {row['person_b']}"


def _convert_to_samples(window_s: float, max_lag_s: float, rate_hz: float) -> tuple[int, int]:
    if not _MIN_WINDOW_SAMPLES <= window_s * rate_hz < inf:
        raise UsageError(
            f"`window_s` must hold {_MIN_WINDOW_SAMPLES} samples, so be at least "
            f"{_MIN_WINDOW_SAMPLES / rate_hz:g} s, not {window_s:g}."
        )
    # With a longer lag, a window would match its neighbor, and so would the surrogates.
    if not 0 <= max_lag_s <= window_s / 2:
        raise UsageError(f"`max_lag_s` must be from 0 to half of `window_s`, not {max_lag_s:g}.")
    return round(window_s * rate_hz), round(max_lag_s * rate_hz)


def _iter_concurrent_pairs(series: list[np.ndarray]) -> Iterator[tuple[int, int]]:
    masks = [~np.isnan(values).all(axis=1) for values in series]
    return ((a, b) for a, b in combinations(range(len(masks)), 2) if (masks[a] & masks[b]).any())


def _test_pair(a: FloatArray, b: FloatArray, window_size: int, max_lag: int, rate_hz: float) -> Row:
    indices = np.arange(len(a) // window_size)[:, None] * window_size
    indices = indices + np.arange(window_size if len(indices) else 0)
    indices = indices[_is_usable(a[indices]) & _is_usable(b[indices])]
    if (window_count := len(indices)) < _MIN_WINDOW_COUNT:
        return {"status": "too_few_windows", "window_count": window_count}
    # The first order is the observed one. The seed makes a result repeatable.
    orders = np.tile(np.arange(window_count), (1 + _SURROGATE_COUNT, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    padded_b = np.pad(b, max_lag, constant_values=np.nan)
    mean_correlations = np.array(
        [
            _correlate_windows(a[indices], padded_b[indices + shift])[orders[0], orders].mean(
                axis=1
            )
            for shift in range(2 * max_lag + 1)
        ]
    )
    peaks = mean_correlations.max(axis=0)
    statistics = {
        "zero_lag_r": mean_correlations[max_lag, 0],
        "peak_r": peaks[0],
        "lag_s": (mean_correlations[:, 0].argmax() - max_lag) / rate_hz,
        "surrogate_mean_r": peaks[1:].mean(),
        "surrogate_95_r": np.quantile(peaks[1:], 0.95),
        "p_value": np.mean(peaks >= peaks[0] - 1e-9),
    }
    return {"status": "ok", "window_count": window_count, **round_cells(statistics)}


def _is_usable(windows: FloatArray) -> np.ndarray:
    ranges = np.fmax.reduce(windows, axis=1, initial=-inf) - np.fmin.reduce(
        windows, axis=1, initial=inf
    )
    counts = (~np.isnan(windows)).sum(axis=1)
    return np.asarray(
        (counts >= _MIN_WINDOW_COVERAGE * windows.shape[1]) & (ranges**2 > _MIN_VARIANCE)
    )


def _correlate_windows(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return r for each row of `a` with each row of `b`, over the samples that both have.

    It is 0 where a shifted window is constant.
    """
    has_a, has_b = (~np.isnan(a)).astype(float), (~np.isnan(b)).astype(float).T
    a, b = np.nan_to_num(a), np.nan_to_num(b).T
    counts, sums_a, sums_b = (has_a @ has_b).clip(1), a @ has_b, has_a @ b
    squares_a, squares_b = a**2 @ has_b - sums_a**2 / counts, has_a @ b**2 - sums_b**2 / counts
    is_defined = np.minimum(squares_a, squares_b) > _MIN_VARIANCE
    scales = np.sqrt(np.where(is_defined, squares_a * squares_b, inf))
    return np.asarray((a @ b - sums_a * sums_b / counts) / scales)

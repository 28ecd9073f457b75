"""Scores on a regular time grid, with a column for each person and measure."""

from collections.abc import Sequence

import numpy as np

from mien.tables.derived import DerivedTable, summarize_problems
from mien.tables.person_map import People
from mien.tables.schema import Columns, Row
from mien.tables.signals import (
    build_time_grid,
    collect_smoothing_warnings,
    get_start_s,
    iter_signals,
    resolve_measures,
)
from mien.tables.summary import sanitize_class_names
from mien.tables.validation import TableLike, table_of


def compute_series(
    table: TableLike,
    rate_hz: float = 10,
    *,
    measures: Sequence[str] = (),
    people: People | None = None,
) -> DerivedTable:
    """Return a row for each video and bin of `1 / rate_hz` seconds, from unsmoothed scores.

    `time_s` is the start of the bin. A column such as `au12_person_0` holds the bin's mean, and is
    empty where that person was scored for less than half of the bin.
    """
    table = table_of(table)
    measures = resolve_measures(table, measures)
    columns: Columns = {"source": str, "time_s": float}
    rows: list[Row] = []
    titles: dict[str, None] = {}
    for video in table.videos:
        times_s = build_time_grid(get_start_s(table), video.length_s, rate_hz)
        video_rows: list[Row] = [
            {"source": video.name, "time_s": time_s} for time_s in times_s.round(6).tolist()
        ]
        for signal in iter_signals(table, video, measures, people):
            titles[signal.title] = None
            suffix = sanitize_class_names(list(titles))[list(titles).index(signal.title)]
            names = [f"{measure}_{suffix}" for measure in sanitize_class_names(measures)]
            columns |= dict.fromkeys(names, float)
            values = signal.resample_values(times_s, rate_hz).round(4) + 0.0
            indices = np.flatnonzero(~np.isnan(values).all(axis=1))
            cells = values[indices].astype(object)
            cells[np.isnan(values[indices])] = None
            for index, row_cells in zip(indices.tolist(), cells.tolist(), strict=True):
                video_rows[index].update(zip(names, row_cells, strict=True))
        rows += video_rows
    faceless_sources = [video.name for video in table.videos if not len(video.faces)]
    warnings = summarize_problems({"Videos with no face": faceless_sources})
    return DerivedTable(columns, rows, collect_smoothing_warnings(table) + warnings)

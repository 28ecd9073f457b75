"""Result tables and their derivatives: episodes, summaries, trials, synchrony and DataFrames."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mien.tables.dataframe import to_dataframe
    from mien.tables.derived import DerivedTable
    from mien.tables.episodes import Episode, find_episodes
    from mien.tables.events import read_events
    from mien.tables.person_map import read_people
    from mien.tables.series import compute_series
    from mien.tables.summary import summarize
    from mien.tables.synchrony import compute_synchrony
    from mien.tables.table import Table
    from mien.tables.trials import compute_trials
    from mien.tables.validation import read_table, table_of
    from mien.temporal.thresholds import Thresholds

__all__ = [
    "DerivedTable",
    "Episode",
    "Table",
    "Thresholds",
    "compute_series",
    "compute_synchrony",
    "compute_trials",
    "find_episodes",
    "read_events",
    "read_people",
    "read_table",
    "summarize",
    "table_of",
    "to_dataframe",
]

# These load on first use, so that writing a table does not wait for the code that reads one.
_LAZY_NAMES = {
    "to_dataframe": "mien.tables.dataframe",
    "DerivedTable": "mien.tables.derived",
    "Episode": "mien.tables.episodes",
    "find_episodes": "mien.tables.episodes",
    "read_events": "mien.tables.events",
    "read_people": "mien.tables.person_map",
    "compute_series": "mien.tables.series",
    "summarize": "mien.tables.summary",
    "compute_synchrony": "mien.tables.synchrony",
    "Table": "mien.tables.table",
    "compute_trials": "mien.tables.trials",
    "read_table": "mien.tables.validation",
    "table_of": "mien.tables.validation",
    "Thresholds": "mien.temporal.thresholds",
}


def __getattr__(name: str) -> object:
    if name in _LAZY_NAMES:
        return getattr(import_module(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module 'mien.tables' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

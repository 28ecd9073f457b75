"""Summary statistics per source and track, or per source and person."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mien.core.attributes import get_measure_columns
from mien.tables.episodes import (
    Episode,
    get_non_neutral_indices,
    has_intensity,
    iter_track_episodes,
)
from mien.tables.person_map import People, iter_persons
from mien.tables.schema import Columns, Row
from mien.tables.table import Table, Track
from mien.tables.validation import TableLike, table_of
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds
from mien.utils.typing import FloatArray


@dataclass(frozen=True, slots=True)
class Summary:
    """Statistics of tracks in one source, weighted by time in a video and by face in an image.

    A statistic whose input column is missing is NaN; `episodes` is then None.
    """

    frame_count: int
    start_s: float
    end_s: float
    seen_s: float
    doubtful_share: float
    max_intensity: float
    means: dict[str, float]
    class_fractions: FloatArray
    mean_probabilities: FloatArray
    episodes: list[Episode] | None

    @property
    def episodes_per_min(self) -> float:
        has_rate = self.episodes is not None and self.seen_s
        return 60 * len(self.episodes or ()) / self.seen_s if has_rate else np.nan


def summarize_tracks(
    tracks: Sequence[Track], classes: Sequence[str], thresholds: Thresholds
) -> Summary:
    """Summarize `tracks` as one person, so that no time and no episode is counted twice."""
    track = Track.merge_tracks(tracks, tracks[0].person)
    faces, weights = track.faces, track.weights
    # A single-frame video has zero duration.
    normalized_weights = (
        weights / weights.sum() if weights.any() else np.ones(len(weights)) / len(weights)
    )
    return Summary(
        frame_count=len(weights),
        start_s=float(faces.time_s.min()),
        end_s=float(faces.time_s.max()),
        seen_s=float(weights.sum()) if track.recording.is_video else np.nan,
        doubtful_share=float(normalized_weights @ faces.low_quality),
        means={
            name: _compute_mean(name, values, normalized_weights)
            for name, values in faces.measures.items()
        },
        max_intensity=float(faces.intensity.max()),
        class_fractions=np.bincount(faces.expression, normalized_weights, len(classes)).astype(
            float
        ),
        mean_probabilities=normalized_weights @ faces.probabilities,
        episodes=(
            list(iter_track_episodes(track, classes, thresholds)) if has_intensity(track) else None
        ),
    )


def _compute_mean(column: str, values: FloatArray, weights: FloatArray) -> float:
    if get_measure_columns([column])[column].is_crop_rotation:
        # Roll covers the whole circle, so 179 and -179 must average to 180.
        return float(np.angle(weights @ np.exp(1j * np.radians(values)), deg=True))
    return float(weights @ values)


_STATISTIC_COLUMNS = (
    "start_s",
    "end_s",
    "seen_s",
    "doubtful_share",
    "max_intensity",
    "episodes_per_min",
)


_PERSON_COLUMNS: Columns = {"person": str, "tracks": str}


def build_summary_columns(table: Table, people: People | None = None) -> Columns:
    """With a `person` column and no mapping, `track` is the earliest of a person's tracks."""
    has_persons = people is not None or table.has_persons
    return _build_columns(table.classes, people is None, has_persons, table.measure_columns)


def _build_columns(
    classes: Sequence[str], has_track: bool, has_persons: bool, measures: Iterable[str]
) -> Columns:
    """Every summary starts with the same columns. The means of other `measures` follow them."""
    names = sanitize_class_names(classes)
    key_columns: Columns = {"track": int} if has_track else _PERSON_COLUMNS
    return {
        "source": str,
        **key_columns,
        "status": str,
        "frames": int,
        "expression": str,
        **dict.fromkeys(("start_s", "end_s", "seen_s", "doubtful_share", "mean_yaw_deg"), float),
        **dict.fromkeys(("mean_intensity", "max_intensity", "episodes_per_min"), float),
        "episodes": int,
        **{f"share_{name}": float for name in names},
        **{f"mean_p_{name}": float for name in names},
        **{f"n_{names[index]}": int for index in get_non_neutral_indices(classes)},
        "error": str,
        **(_PERSON_COLUMNS if has_persons else {}),
        **{f"mean_{name}": float for name in measures},
    }


def infer_summary_columns(row: Row) -> Columns:
    """Return the schema of the summary that `row` belongs to."""
    classes = [name.removeprefix("share_") for name in row if name.startswith("share_")]
    names = [name.removeprefix("mean_") for name in row if name.startswith("mean_")]
    measures = (name for name in get_measure_columns(names) if name in names)
    return _build_columns(classes, "track" in row, "person" in row, measures)


def summarize(
    table: TableLike, people: People | None = None, thresholds: Thresholds = DEFAULT_THRESHOLDS
) -> Iterator[Row]:
    """Yield a row for each person, or each track without one.

    A source without faces gets a row too, so that none is lost.
    """
    table = table_of(table)
    empty_row: Row = dict.fromkeys(build_summary_columns(table, people))
    names = sanitize_class_names(table.classes)
    episode_columns = {
        table.classes[index]: names[index] for index in get_non_neutral_indices(table.classes)
    }
    for recording in table.recordings:
        source_cells: Row = empty_row | {
            "source": recording.name,
            "error": recording.error,
            "frames": 0,
        }
        if not len(recording.faces):
            source_cells["status"] = "unreadable" if recording.error else "no_face"
            yield source_cells
        for track in iter_persons(recording, people):
            key_cells = {k: cell for k, cell in _build_key_cells(track).items() if k in empty_row}
            summary = summarize_tracks([track], table.classes, thresholds)
            row: Row = source_cells | key_cells | {"status": "ok", "frames": summary.frame_count}
            row["expression"] = table.classes[summary.class_fractions.argmax()]
            row |= {name: _round_cell(getattr(summary, name)) for name in _STATISTIC_COLUMNS}
            row |= {f"mean_{name}": _round_cell(mean) for name, mean in summary.means.items()}
            for index, name in enumerate(names):
                row[f"share_{name}"] = _round_cell(summary.class_fractions[index])
                row[f"mean_p_{name}"] = _round_cell(summary.mean_probabilities[index])
            if summary.episodes is not None:
                counts = Counter(episode.expression for episode in summary.episodes)
                row["episodes"] = counts.total()
                row |= {
                    f"n_{column_name}": counts[name]
                    for name, column_name in episode_columns.items()
                }
            yield row


def _build_key_cells(track: Track) -> Row:
    return {
        "track": track.track_id,
        "person": None if track.person is None else str(track.person),
        "tracks": " ".join(map(str, track.track_ids)),
    }


def sanitize_class_names(classes: Sequence[str]) -> list[str]:
    """Return names valid in R and SPSS: word characters only, and unique ignoring case."""
    names: dict[str, str] = {}
    for name in classes:
        column_name = re.sub(r"\W+", "_", name).strip("_") or "class"
        while column_name.casefold() in names:
            column_name = f"{column_name}_{len(names) + 1}"
        names[column_name.casefold()] = column_name
    return list(names.values())


def _round_cell(value: float) -> float | None:
    # Adding 0 turns -0.0 into 0.0.
    return None if np.isnan(value) else round(float(value), 4) + 0.0

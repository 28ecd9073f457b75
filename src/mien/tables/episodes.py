"""Episode detection for tracks and tables, and the episode table's schema."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mien.core.attributes import ACTION_UNITS, TARGET_PREFIX
from mien.core.labels import find_neutral_class, match_classes
from mien.errors import UsageError
from mien.tables.person_map import People, iter_persons
from mien.tables.schema import Columns, Row
from mien.tables.table import FaceArrays, Table, Track
from mien.tables.validation import TableLike, table_of
from mien.temporal.peaks import EpisodeTiming, find_episode_timings, refine_timing
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds, get_default_thresholds

EPISODE_COLUMNS: Columns = {
    "source": str,
    "track": int,
    "expression": str,
    **dict.fromkeys(("onset_s", "apex_s", "offset_s", "peak_intensity"), float),
    "onset_seen": int,
    "offset_seen": int,
    "doubtful_share": float,
    "person": str,
    "duration_s": float,
    "peak_probability": float,
}

# An expression that is seen on both sides of a gap of up to this duration is one episode.
_MAX_BRIDGED_GAP_S = 2.0
# Smoothing spreads the scores of an occluded frame this far.
_UNRELIABLE_MARGIN_S = 0.2
# An expression with neither onset nor offset has to be clear, or it may be the face at rest.
_MIN_SUSTAINED_PROBABILITY = 0.8
_MIN_SUSTAINED_DURATION_S = 0.5
# Visemes can make a class the top one for a few frames, but seldom give it a majority.
_MIN_MEAN_SPEAKING = 0.4
MIN_PROBABILITY_IN_SPEECH = 0.5


@dataclass(frozen=True, slots=True)
class Episode:
    """One episode of an expression or of an action unit.

    Attributes:
        track: The track at the episode's start.
        expression: The class, or the action unit.
        doubtful_share: The fraction of low-quality frames; None without a `quality` column.
        person: None if the tracks are not assigned to persons.
        peak_probability: The highest probability of the class; None for an action unit.
    """

    source: str
    track: int
    expression: str
    course: EpisodeTiming
    doubtful_share: float | None
    person: str | int | None = None
    peak_probability: float | None = None

    @property
    def duration_s(self) -> float:
        return self.course.offset_s - self.course.onset_s

    def to_row(self) -> Row:
        timing = self.course
        return {
            "source": self.source,
            "track": self.track,
            "expression": self.expression,
            "onset_s": round(timing.onset_s, 3),
            "apex_s": round(timing.apex_s, 3),
            "offset_s": round(timing.offset_s, 3),
            "peak_intensity": round(timing.peak_intensity, 4),
            "onset_seen": int(timing.onset_seen),
            "offset_seen": int(timing.offset_seen),
            "doubtful_share": self.doubtful_share,
            "person": None if self.person is None else str(self.person),
            "duration_s": round(round(timing.offset_s, 3) - round(timing.onset_s, 3), 3),
            "peak_probability": self.peak_probability,
        }


class EpisodeList(list[Episode]):
    """A list whose type gives `to_dataframe` the episode columns even when it is empty."""


def find_episodes(
    table: TableLike,
    thresholds: Thresholds | None = None,
    expressions: Sequence[str] = (),
    *,
    action_unit: str | None = None,
    people: People | None = None,
) -> EpisodeList:
    """Return episodes sorted by source, person or track, and time.

    Args:
        table: A table, a DataFrame or frame results.
        thresholds: Default: `Thresholds()`, without a minimum duration for `au43` (blinks).
        expressions: Return only episodes of these classes.
        action_unit: Return the episodes of this unit, such as `au12`, instead of expressions.
            A column such as `target_au12` works too, as a fraction of its scale.
        people: From `read_people`. It overrides the `person` column.
    """
    table = table_of(table)
    if not table.videos:
        raise UsageError(f"{table.name} holds no video, and a photo has no episodes.")
    tracks = [track for video in table.videos for track in iter_persons(video, people)]
    if action_unit is not None:
        if expressions:
            raise UsageError("`action_unit` and `expressions` cannot be used together.")
        column = resolve_action_unit(table, action_unit)
        thresholds = thresholds or get_default_thresholds(column)
        minimum, maximum = _get_target_limits(table).get(column, (0, 1))
        return EpisodeList(
            _build_episode(faces, track, column, timing)
            for track in tracks
            for faces in _iter_reliable_segments(track)
            for timing in find_episode_timings(
                faces.time_s, (faces.measures[column] - minimum) / (maximum - minimum), thresholds
            )
        )
    thresholds = thresholds or DEFAULT_THRESHOLDS
    if tracks_without_intensity := [track for track in tracks if not has_intensity(track)]:
        raise UsageError(
            f"{table.name} has no intensity for {tracks_without_intensity[0].recording.name}, "
            "and episodes require it. Keep that column, and use a model that has a neutral class."
        )
    requested_classes = _resolve_expressions(table, expressions)
    episodes = (
        episode
        for track in tracks
        for episode in iter_track_episodes(track, table.classes, thresholds)
    )
    return EpisodeList(episode for episode in episodes if episode.expression in requested_classes)


def resolve_action_unit(table: Table, name: str) -> str:
    """Return the column of an action unit that is given as `au04`, `AU4` or `4`, or a target's."""
    if name.lower() in _get_target_limits(table) and name.lower() in table.measure_columns:
        return name.lower()
    columns = [column for column in table.measure_columns if column in ACTION_UNITS]
    if not columns:
        raise UsageError(f"{table.name} has no action units. Use a model that predicts them.")
    if (column := "au" + name.strip().lower().removeprefix("au").zfill(2)) not in columns:
        raise UsageError(f"`action_unit` must be one of {', '.join(columns)}, got {name!r}.")
    return column


def _get_target_limits(table: Table) -> dict[str, tuple[float, float]]:
    targets = table.run.model.targets if table.run else ()
    return {TARGET_PREFIX + target.name: (target.minimum, target.maximum) for target in targets}


def has_intensity(track: Track) -> bool:
    """Return whether `track` has an intensity time series."""
    return track.recording.is_video and not np.isnan(track.faces.intensity[0])


def get_non_neutral_indices(classes: Sequence[str]) -> list[int]:
    """Return the indices of the classes that an episode can have."""
    neutral_name = find_neutral_class(classes)
    return [index for index, name in enumerate(classes) if name != neutral_name]


def iter_track_episodes(
    track: Track, classes: Sequence[str], thresholds: Thresholds
) -> Iterator[Episode]:
    """Yield the expression episodes of a track or a person, in time order."""
    if not has_intensity(track):
        return
    candidate_indices, pending = get_non_neutral_indices(classes), None
    for faces in _iter_reliable_segments(track):
        for timing in _find_expression_timings(faces, candidate_indices, thresholds):
            rows = _find_rows(faces, timing.onset_s, timing.offset_s)
            # Speech and head motion raise the intensity too, while the top class stays neutral.
            frame_counts = np.bincount(faces.expression[rows], minlength=len(classes))
            if not (displayed_indices := [i for i in candidate_indices if frame_counts[i]]):
                continue
            plateau_sums = faces.probabilities[_find_rows(faces, *timing.plateau_s)].sum(axis=0)
            class_index = max(displayed_indices, key=plateau_sums.__getitem__)
            if _is_explained_by_speech(faces, rows, class_index):
                continue
            episode = _build_episode(faces, track, classes[class_index], timing, class_index)
            if pending and _is_continuation(pending, episode):
                timing = _join_timings(pending.course, timing)
                episode = _build_episode(
                    track.faces, track, episode.expression, timing, class_index
                )
            elif pending:
                yield pending
            pending = episode
    if pending:
        yield pending


def _is_explained_by_speech(faces: FaceArrays, rows: slice, class_index: int) -> bool:
    speaking = faces.measures.get("speaking")
    return bool(
        speaking is not None
        and speaking[rows].mean() >= _MIN_MEAN_SPEAKING
        and faces.probabilities[rows, class_index].max() < MIN_PROBABILITY_IN_SPEECH
    )


def _iter_reliable_segments(track: Track) -> Iterator[FaceArrays]:
    """Yield the track's contiguous segments, without the frames that hide the expression."""
    faces = track.faces
    if faces.is_unreliable.any():
        unreliable_times_s = faces.time_s[faces.is_unreliable]
        starts = unreliable_times_s.searchsorted(faces.time_s - _UNRELIABLE_MARGIN_S)
        stops = unreliable_times_s.searchsorted(faces.time_s + _UNRELIABLE_MARGIN_S, "right")
        track = replace(track, faces=faces[starts == stops])
    for rows in track.segments if len(track.faces) else ():
        yield track.faces[rows]


def _find_expression_timings(
    faces: FaceArrays, candidate_indices: list[int], thresholds: Thresholds
) -> list[EpisodeTiming]:
    """Return the segment's intensity peaks, or all of it if one expression is sustained."""
    if timings := list(find_episode_timings(faces.time_s, faces.intensity, thresholds)):
        raw_intensity = faces.raw_measures.get("raw_intensity")
        if raw_intensity is None or np.isnan(raw_intensity).any():
            return timings
        return [refine_timing(timing, faces.time_s, raw_intensity) for timing in timings]
    start_s, end_s, peak = float(faces.time_s[0]), float(faces.time_s[-1]), faces.intensity.max()
    is_sustained = (
        end_s - start_s >= max(_MIN_SUSTAINED_DURATION_S, thresholds.min_duration_s)
        and peak >= max(thresholds.min_peak, thresholds.min_rise)
        and (
            faces.probabilities.mean(axis=0)[candidate_indices] >= _MIN_SUSTAINED_PROBABILITY
        ).any()
    )
    timing = EpisodeTiming(start_s, (start_s, end_s), end_s, float(peak), False, False)
    return [timing] if is_sustained else []


def _is_continuation(earlier: Episode, later: Episode) -> bool:
    return (
        earlier.expression == later.expression
        and not (earlier.course.offset_seen or later.course.onset_seen)
        and later.course.onset_s - earlier.course.offset_s <= _MAX_BRIDGED_GAP_S
    )


def _join_timings(earlier: EpisodeTiming, later: EpisodeTiming) -> EpisodeTiming:
    return replace(
        later,
        onset_s=earlier.onset_s,
        onset_seen=earlier.onset_seen,
        plateau_s=(earlier.plateau_s[0], later.plateau_s[1]),
        peak_intensity=max(earlier.peak_intensity, later.peak_intensity),
    )


def _find_rows(faces: FaceArrays, start_s: float, end_s: float) -> slice:
    return slice(faces.time_s.searchsorted(start_s), faces.time_s.searchsorted(end_s, "right"))


def _build_episode(
    faces: FaceArrays,
    track: Track,
    label: str,
    timing: EpisodeTiming,
    class_index: int | None = None,
) -> Episode:
    rows = _find_rows(faces, timing.onset_s, timing.offset_s)
    low_quality_fraction = float(faces.low_quality[rows].mean())
    peak_probability = None
    if class_index is not None:
        peak_probability = round(float(faces.probabilities[rows, class_index].max()), 4)
    return Episode(
        track.recording.name,
        int(faces.track[rows][0]),
        label,
        timing,
        None if np.isnan(low_quality_fraction) else round(low_quality_fraction, 4),
        track.person,
        peak_probability,
    )


def _resolve_expressions(table: Table, expressions: Sequence[str]) -> list[str]:
    """Resolve `expressions` to class names. If it is empty, return all non-neutral classes."""
    classes = [table.classes[index] for index in get_non_neutral_indices(table.classes)]
    indices_by_name = match_classes(expressions, classes)
    if unknown_names := [name for name in expressions if name not in indices_by_name]:
        raise UsageError(
            f"{table.name} can have no episodes of {unknown_names[0]!r}, only of "
            f"{', '.join(classes)}."
        )
    return [classes[index] for index in indices_by_name.values()] or classes

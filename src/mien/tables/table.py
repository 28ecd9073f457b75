"""The in-memory result table: recordings, tracks and per-face arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mien.tables.run_record import RunRecord
from mien.utils.filesystem import compute_content_fingerprint
from mien.utils.typing import BoolArray, FloatArray, IntArray

# A detector dropout of up to this duration does not split a track into segments.
MAX_GAP_S = 0.25


@dataclass(frozen=True, slots=True)
class FaceArrays:
    """Parallel arrays with one entry per face. NaN marks a missing value.

    Attributes:
        person: Objects: a number, a name or None.
        box: (faces, 4): x, y, width and height.
        probabilities: (faces, classes).
        measures: The model's other outputs, by column. It always has `yaw_deg` and `intensity`.
        expression: Indices into `Table.classes`.
        low_quality: 0 where `quality` is `ok`, and 1 where it is not.
        is_unreliable: Whether `quality` is `occluded` or `extreme_pose`.
        raw_measures: The unsmoothed columns that the table has, such as `raw_intensity` and
            `raw_p_<class>`, by column.
    """

    frame: FloatArray
    time_s: FloatArray
    track: IntArray
    person: np.ndarray
    box: FloatArray
    probabilities: FloatArray
    expression: IntArray
    low_quality: FloatArray
    is_unreliable: BoolArray
    measures: dict[str, FloatArray]
    raw_measures: dict[str, FloatArray]

    @property
    def yaw_deg(self) -> FloatArray:
        return self.measures["yaw_deg"]

    @property
    def intensity(self) -> FloatArray:
        return self.measures["intensity"]

    def __len__(self) -> int:
        return len(self.track)

    def __getitem__(self, rows: slice | IntArray | BoolArray) -> FaceArrays:
        def select_rows(values: Any) -> Any:
            if isinstance(values, dict):
                return {name: column[rows] for name, column in values.items()}
            return values[rows]

        return FaceArrays(*(select_rows(getattr(self, field.name)) for field in fields(self)))

    @classmethod
    def merge_by_time(cls, parts: Sequence[FaceArrays]) -> FaceArrays:
        """Return the faces of all `parts`, which belong to one table, sorted by time."""

        def concatenate_values(values: list[Any]) -> Any:
            if isinstance(values[0], dict):
                return {name: np.concatenate([v[name] for v in values]) for name in values[0]}
            return np.concatenate(values)

        faces = cls(*(concatenate_values([getattr(p, f.name) for p in parts]) for f in fields(cls)))
        return faces[np.argsort(faces.time_s, kind="stable")]


@dataclass(frozen=True, slots=True)
class Recording:
    """The faces and timing of one source.

    Attributes:
        faces: Sorted by track, then by time.
        end_s: The time of the last analyzed frame; None for a still image.
        step_s: The median interval between analyzed frames.
        error: The cause of a partial or failed read; otherwise None.
    """

    name: str
    faces: FaceArrays
    end_s: float | None
    step_s: float
    error: str | None

    @property
    def is_video(self) -> bool:
        return self.end_s is not None

    @property
    def length_s(self) -> float:
        """The end time of the last analyzed frame, as a player shows it; 0 for a still image."""
        return (self.end_s or 0) + self.step_s

    def iter_tracks(self) -> Iterator[Track]:
        for rows in (
            split_contiguous_runs(np.diff(self.faces.track) != 0) if len(self.faces) else ()
        ):
            yield Track(self, self.faces[rows])


@dataclass(frozen=True)
class Track:
    """The faces of one track, or of all tracks of one person, in time order.

    Attributes:
        person: A name from a person mapping, or the value of the `person` column.
    """

    recording: Recording
    faces: FaceArrays
    person: str | int | None = None

    @classmethod
    def merge_tracks(cls, tracks: Sequence[Track], person: str | int | None = None) -> Track:
        parts = [track.faces for track in tracks]
        faces = FaceArrays.merge_by_time(parts) if len(parts) > 1 else parts[0]
        return cls(tracks[0].recording, faces, person)

    @property
    def track_id(self) -> int:
        """The id of the earliest track."""
        return int(self.faces.track[0])

    @cached_property
    def track_ids(self) -> list[int]:
        return [int(track_id) for track_id in np.unique(self.faces.track)]

    @cached_property
    def segments(self) -> list[slice]:
        """Row slices of the contiguous segments between gaps."""
        is_gap = np.diff(self.faces.time_s) > self.recording.step_s + MAX_GAP_S
        if self.recording.error is None:
            # Consecutive frames are no gap: screen recorders omit frames of a static image.
            is_gap &= np.diff(self.faces.frame) != 1
        return split_contiguous_runs(is_gap)

    @cached_property
    def weights(self) -> FloatArray:
        """The weight of each face: its duration in seconds in a video, and 1 in a still image."""
        if not self.recording.is_video:
            return np.ones(len(self.faces))
        durations_s = np.diff(self.faces.time_s, append=np.nan)
        durations_s[[rows.stop - 1 for rows in self.segments]] = self.recording.step_s
        return durations_s


@dataclass(frozen=True, slots=True)
class Table:
    """A result table, independent of the input's row and column order: sources are sorted.

    Attributes:
        path: None for results or a DataFrame in memory.
        run: The content of `TABLE.run.json`, if it exists.
        warnings: Warnings that apply to statistics derived from this table.
        has_trusted_paths: Whether the source names come directly from this process's results, so
            that they need no fingerprint.
    """

    path: Path | None
    classes: tuple[str, ...]
    recordings: list[Recording]
    run: RunRecord | None
    warnings: list[str]
    has_trusted_paths: bool = False

    @property
    def name(self) -> str:
        return self.path.name if self.path else "Results"

    @property
    def measure_columns(self) -> list[str]:
        """The keys of `FaceArrays.measures`."""
        return list(self.recordings[0].faces.measures)

    @property
    def has_persons(self) -> bool:
        """Whether any face has a value in the `person` column."""
        return any(p is not None for recording in self.recordings for p in recording.faces.person)

    @property
    def videos(self) -> list[Recording]:
        return [recording for recording in self.recordings if recording.is_video]

    @property
    def photos(self) -> list[Recording]:
        """The still images, including sources of which nothing could be read."""
        return [recording for recording in self.recordings if not recording.is_video]

    def locate_source(self, recording: Recording) -> tuple[Path, bool]:
        """Return the recording's path, and whether it is verified to be the analyzed file.

        A relative name is resolved against the working directory and the table's directory.
        """
        recorded_path = Path(recording.name)
        if self.path is None:
            return recorded_path, self.has_trusted_paths
        candidates = [recorded_path, self.path.parent / recorded_path]
        if fingerprint := self.run and self.run.fingerprints.get(recording.name):
            for path in candidates:
                if compute_content_fingerprint(path) == fingerprint:
                    return path, True
        return next(filter(Path.exists, reversed(candidates)), candidates[-1]), False


def split_contiguous_runs(breaks: np.ndarray) -> list[slice]:
    """Return the slices between breaks. `breaks[i]` is true if row `i + 1` starts a new run."""
    boundaries = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]

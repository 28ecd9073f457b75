"""Tracks grouped by person, and the mapping file with `source`, `person` and optional `track`."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mien.core.labels import canonicalize_labels
from mien.errors import DatasetError, UsageError
from mien.tables.table import Recording, Table, Track
from mien.tables.validation import TableLike, table_of
from mien.tables.writers import unescape_formula
from mien.utils.csv_reader import parse_number, read_rows


@dataclass(frozen=True, slots=True)
class People:
    """`persons` is keyed by (source, track). `warnings` describe unmatched rows and tracks."""

    persons: dict[tuple[str, int], str]
    warnings: list[str]


def read_people(path: str | os.PathLike[str], table: TableLike) -> People:
    """Read a mapping. A row without a track applies to its source's otherwise unmapped tracks."""
    path, table = Path(path), table_of(table)
    if not path.is_file():
        raise UsageError(f"{path}: no such file.")
    rows = dict(read_rows(path, ["source", "person"], ["person", "track"]))
    canonical_names = canonicalize_labels(unescape_formula(row["person"]) for row in rows.values())
    sources = SourceIndex(table)
    assignments: dict[tuple[str, int | None], tuple[int, str]] = {}
    unmatched_rows = []
    for line, row in rows.items():
        location = f"{path}, line {line}"
        if not row["source"]:
            raise DatasetError(f"{location}: the source is empty. Fill it in or remove the row.")
        if not row["person"]:
            continue
        recording = sources.find_recording(unescape_formula(row["source"]), location)
        if recording is None:
            unmatched_rows.append(f"line {line}, {row['source']}")
            continue
        person = canonical_names[unescape_formula(row["person"])]
        key = (recording.name, _parse_track_id(row["track"], recording, location))
        previous_line, previous_person = assignments.setdefault(key, (line, person))
        if previous_person != person:
            raise DatasetError(
                f"{location}: line {previous_line} assigns these faces to {previous_person}."
            )
    if not assignments:
        raise DatasetError(f"{path} assigns a person to none of the sources in {table.name}.")
    keys = [
        (recording.name, track.track_id)
        for recording in table.recordings
        for track in recording.iter_tracks()
    ]
    assignments_by_track = {
        key: assignments.get(key) or assignments.get((key[0], None)) for key in keys
    }
    unassigned_tracks = [
        f"{source}, track {track}"
        for (source, track), entry in assignments_by_track.items()
        if not entry
    ]
    notes = [
        f"{description}: {len(examples):,} (first: {examples[0]})."
        for description, examples in (
            (f"Rows of {path.name} whose source is not in the table", unmatched_rows),
            ("Tracks with no person, each in a row of its own", unassigned_tracks),
        )
        if examples
    ]
    return People({key: entry[1] for key, entry in assignments_by_track.items() if entry}, notes)


def iter_persons(recording: Recording, people: People | None = None) -> Iterator[Track]:
    """Yield each person's tracks as one, by `people` if given, or else by the `person` column.

    A track without a person is yielded by itself.
    """
    groups: dict[tuple[str | int | None, int], list[Track]] = defaultdict(list)
    for track in recording.iter_tracks():
        key = (recording.name, track.track_id)
        person = track.faces.person[0] if people is None else people.persons.get(key)
        groups[person, track.track_id if person is None else -1].append(track)
    for (person, _), tracks in groups.items():
        merged_track = Track.merge_tracks(tracks, person)
        if len(tracks) == 1 or not (overlap := _describe_overlap(merged_track)):
            yield merged_track
        elif people is None:
            # A user's own `person` column may name the participant of a whole source.
            yield from (replace(track, person=person) for track in tracks)
        else:
            raise DatasetError(f"{recording.name}: {overlap}. Correct the person mapping.")


def _describe_overlap(track: Track) -> str | None:
    """Name two tracks of one person that share a frame, whose time would be counted twice."""
    faces, is_video = track.faces, track.recording.is_video
    if not is_video:
        faces = faces[np.argsort(faces.frame, kind="stable")]
    times = faces.time_s if is_video else np.nan_to_num(faces.frame)
    if not (rows := np.flatnonzero(np.diff(times) == 0)).size:
        return None
    row = int(rows[0])
    time_clause = f" at {times[row]:g} s" if is_video else ""
    return (
        f"tracks {faces.track[row]} and {faces.track[row + 1]} are both assigned to "
        f"{track.person}, but are in view together{time_clause}"
    )


class SourceIndex:
    """Looks up a recording by its full path or by a unique suffix of its path components."""

    def __init__(self, table: Table) -> None:
        self._by_suffix: dict[tuple[str, ...], list[Recording]] = defaultdict(list)
        for recording in table.recordings:
            components = _split_path(recording.name)
            for start in range(len(components)):
                self._by_suffix[components[start:]].append(recording)

    def find_recording(self, name: str, location: str) -> Recording | None:
        suffix_matches = self._by_suffix.get(_split_path(name), [])
        matches = [
            recording
            for recording in suffix_matches
            if _split_path(recording.name) == _split_path(name)
        ]
        matches = matches or suffix_matches
        if len(matches) > 1:
            raise DatasetError(
                f"{location}: {name} may be {matches[0].name} or {matches[1].name}. "
                "Include its directory."
            )
        return matches[0] if matches else None


def _split_path(name: str) -> tuple[str, ...]:
    """Split a path into components, normalizing Windows separators and macOS's NFD accents."""
    components = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return tuple(component for component in components if component != ".")


def _parse_track_id(text: str, recording: Recording, location: str) -> int | None:
    if not text:
        return None
    try:
        if (track_id := parse_number(text)) in recording.faces.track:
            return int(track_id)
    except ValueError:
        pass
    raise DatasetError(
        f"{location}: {recording.name} has no track {text!r}. Specify one track id per row."
    )

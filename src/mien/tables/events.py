"""Events in the time of a video, from CSV, a BIDS `events.tsv` or an ELAN tier."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from mien.core.labels import canonicalize_labels
from mien.errors import DatasetError, UsageError
from mien.tables.elan import SUFFIX as ELAN_SUFFIX
from mien.tables.elan_reader import ElanDocument
from mien.tables.person_map import SourceIndex
from mien.tables.schema import Cell, Columns, Row
from mien.tables.table import Recording, Table
from mien.tables.validation import TableLike, table_of
from mien.tables.writers import unescape_formula
from mien.utils.csv_reader import (
    find_header,
    normalize_column_name,
    open_text,
    parse_number,
    read_header,
    read_rows,
)

CONDITION_COLUMNS = ("condition", "trial_type")

_ALL_SOURCES = "*"
_BIDS_SUFFIX = "_events"
# No leading zeros, which mark an identifier, and no more digits than a float holds.
_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?(0|[1-9]\d{0,14})(?P<fraction>[.,]\d+)?")


@dataclass(frozen=True, slots=True)
class Event:
    """One event of one video.

    Attributes:
        recording: None if the table has no video named `source`.
        cells: The event file's other columns.
        location: The file and line, for messages.
    """

    source: str
    recording: Recording | None
    onset_s: float
    duration_s: float | None
    cells: Row
    location: str


@dataclass(frozen=True, slots=True)
class Events:
    """`columns` is the schema of each event's `cells`."""

    events: list[Event]
    columns: Columns


def read_events(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    table: TableLike,
    tier: str | None = None,
) -> Events:
    """Read one or more event files, and match their sources to the videos of `table`.

    A source of `*` is every video. A file without sources belongs to the table's only video, or to
    those with its name or BIDS entities. `tier` selects the tier of an ELAN file.
    """
    table = table_of(table)
    matcher, events = _SourceMatcher(table), list[Event]()
    file_paths = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    for path in dict.fromkeys(file_paths):
        if not path.is_file():
            raise UsageError(f"{path}: no such file.")
        is_elan = path.suffix.lower() == ELAN_SUFFIX
        file_events = list(
            _read_elan_events(path, tier, matcher) if is_elan else _read_text_events(path, matcher)
        )
        if not file_events:
            raise DatasetError(f"{path} has no events.")
        events += file_events
    if not any(event.recording for event in events):
        example = f", such as {events[0].source} ({events[0].location})" if events else ""
        raise DatasetError(f"No event's source is a video of {table.name}{example}.")
    return _convert_cells(events)


class _SourceMatcher:
    def __init__(self, table: Table) -> None:
        self._videos, self._index = table.videos, SourceIndex(table)
        self._stems = [PureWindowsPath(video.name).stem for video in self._videos]

    def match_source(self, name: str, location: str) -> list[Recording]:
        """Match the end of a video's path, or its name without the suffix."""
        if name == _ALL_SOURCES:
            return self._videos
        if recording := self._index.find_recording(name, location):
            return [recording] if recording.is_video else []
        videos = [v for v, stem in zip(self._videos, self._stems, strict=True) if stem == name]
        if len(videos) > 1:
            raise DatasetError(
                f"{location}: {name} may be {videos[0].name} or {videos[1].name}. Give its path."
            )
        return videos

    def match_media_path(self, media_path: str, location: str) -> list[Recording]:
        """Match a path on another machine by the most trailing components that agree."""
        components = PureWindowsPath(media_path).parts
        names = ("/".join(components[start:]) for start in range(len(components)))
        return next(filter(None, (self.match_source(name, location) for name in names)), [])

    def match_event_file(self, path: Path) -> list[Recording]:
        """Return the videos of an event file that names none."""
        stem = path.stem.removesuffix(_BIDS_SUFFIX)
        entities = set(stem.split("_"))
        is_bids = stem != path.stem and all("-" in entity for entity in entities)
        videos = self.match_source(stem, str(path))
        if is_bids:
            pairs = zip(self._videos, self._stems, strict=True)
            videos = [video for video, name in pairs if entities <= set(name.split("_"))]
            # Another subject's events must not fall to the table's only video.
            if videos or any(name.startswith("sub-") for name in self._stems):
                return videos
        if videos or len(self._videos) <= 1:
            return videos or self._videos
        raise DatasetError(
            f"{path} does not say which of {len(self._videos):,} videos it belongs to. Name it "
            f"after the video, or add a source column, in which {_ALL_SOURCES} is every video."
        )


def _read_text_events(path: Path, matcher: _SourceMatcher) -> Iterator[Event]:
    with open_text(path) as file:
        bids_header = find_header(file, ["onset"])
    has_bids_names = bids_header is not None and "onset_s" not in map(
        normalize_column_name, bids_header.names
    )
    onset_column = "onset" if has_bids_names else "onset_s"
    with open_text(path) as file:
        header = read_header(path, file, [onset_column])
    names = {normalize_column_name(name): name for name in header.names if name}
    duration_column = "duration" if has_bids_names and "duration_s" not in names else "duration_s"
    other_names = [n for n in names if n not in ("source", onset_column, duration_column)]
    videos_by_source = {} if "source" in names else {"": matcher.match_event_file(path)}
    optional_columns = ["source", duration_column, *other_names]
    for line, row in read_rows(
        path, [onset_column], optional_columns, [onset_column, duration_column]
    ):
        location, source = f"{path}, line {line}", unescape_formula(row["source"])
        if source not in videos_by_source:
            if not source:
                raise DatasetError(
                    f"{location}: the source is empty. Fill it in or remove the row."
                )
            videos_by_source[source] = matcher.match_source(source, location)
        onset_s, duration_s = _parse_seconds(row, onset_column, location), None
        if row[duration_column]:
            duration_s = _parse_seconds(row, duration_column, location)
            if duration_s < 0:
                raise DatasetError(f"{location}: the duration {duration_s:g} is negative.")
        cells: Row = {names[name]: unescape_formula(row[name]) for name in other_names}
        event = Event(
            source or path.name, None, onset_s, duration_s, cells, f"{path.name}, line {line}"
        )
        yield from _assign_videos(event, videos_by_source[source])


def _read_elan_events(path: Path, tier: str | None, matcher: _SourceMatcher) -> Iterator[Event]:
    document = ElanDocument(path)
    tier = document.select_tier(tier)
    annotations_by_media = {
        unquote(media.url): document.read_annotations(tier, media) for media in document.media
    }
    videos_by_media = {
        media: matcher.match_media_path(media, str(path))
        if media
        else matcher.match_event_file(path)
        for media in annotations_by_media
    }
    # The sound file that is usually linked too is not an unknown source.
    matched_media = [media for media, videos in videos_by_media.items() if videos]
    for media in matched_media or list(videos_by_media)[:1]:
        for annotation in annotations_by_media[media]:
            event = Event(
                PureWindowsPath(media).name or path.name,
                None,
                annotation.start_s,
                round(annotation.end_s - annotation.start_s, 3),
                {"condition": annotation.value},
                f"{path.name}, annotation {annotation.annotation_id}",
            )
            yield from _assign_videos(event, videos_by_media[media])


def _assign_videos(event: Event, videos: Sequence[Recording]) -> list[Event]:
    return [replace(event, source=video.name, recording=video) for video in videos] or [event]


def _parse_seconds(row: dict[str, str], column: str, location: str) -> float:
    *larger_units, seconds_text = row[column].split(":")
    try:
        seconds = parse_number(seconds_text)
        if len(larger_units) <= 2 and all(map(str.isdecimal, larger_units)) and isfinite(seconds):
            return seconds + sum(int(n) * 60**i for i, n in enumerate(reversed(larger_units), 1))
    except ValueError:
        pass
    raise DatasetError(
        f"{location}: {column} is {row[column][:40]!r}, not seconds, M:SS or H:MM:SS. Save it "
        "without a unit or thousands separator."
    )


def _convert_cells(events: list[Event]) -> Events:
    """Give each column the narrowest type that holds its cells, and a condition one spelling."""
    columns: Columns = {}
    canonical_names = canonicalize_labels(
        str(cell)
        for event in events
        for name, cell in event.cells.items()
        if cell and name.lower() in CONDITION_COLUMNS
    )
    for name in dict.fromkeys(name for event in events for name in event.cells):
        texts = {str(cell) for event in events if (cell := event.cells.get(name))}
        matches = [match for text in texts if (match := _NUMBER_PATTERN.fullmatch(text))]
        number_type = float if any(match["fraction"] for match in matches) else int
        columns[name] = number_type if texts and len(matches) == len(texts) else str

    def convert_cell(name: str, cell: Cell) -> Cell:
        if not cell:
            return None
        if columns[name] is str:
            return canonical_names[str(cell)] if name.lower() in CONDITION_COLUMNS else cell
        return columns[name](parse_number(str(cell)))

    return Events(
        [replace(e, cells={n: convert_cell(n, c) for n, c in e.cells.items()}) for e in events],
        columns,
    )

"""The HTML report of a result table."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from pathlib import Path

import numpy as np

from mien.core.action_units import ACTION_UNIT_NAMES
from mien.core.attributes import get_measure_columns
from mien.core.colors import get_class_colors
from mien.errors import MediaError
from mien.report.distribution import count_classes_by_view
from mien.report.episode_rows import TIMING_HEADER, render_timing_cells
from mien.report.event_section import EventDesign, build_event_section
from mien.report.methods import build_methods_paragraph, list_references
from mien.report.page import format_timestamp, write_page
from mien.report.panels import Panel, select_extra_panels
from mien.report.thumbnails import MAX_THUMBNAILS, Thumbnail, ThumbnailLoader
from mien.report.timeline_data import compute_stride, encode_track
from mien.tables.episodes import Episode
from mien.tables.person_map import People, iter_persons
from mien.tables.summary import Summary, summarize_tracks
from mien.tables.table import Recording, Table, Track
from mien.tables.validation import TableLike, table_of
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds

_MAX_EXPANDED_TRACKS = 4
_THUMBNAILS_PER_GROUP = 8
_MAX_LISTED_EPISODES = 10_000


@dataclass(frozen=True, slots=True)
class _TrackView:
    """A person's tracks, or one track without a person. `track_id` is that of the earliest."""

    track_id: int
    title: str
    track_ids: list[int]
    summary: Summary
    panels: list[Panel]
    encoded_series: str
    thumbnails: list[Thumbnail]
    is_expanded: bool


@dataclass(frozen=True, slots=True)
class _VideoView:
    """`episodes` holds those of all `tracks`, each with its track, sorted by onset."""

    name: str
    recording: Recording
    tracks: list[_TrackView]
    episodes: list[tuple[Episode, _TrackView]]

    @property
    def episode_counts(self) -> list[tuple[str, int]]:
        return Counter(episode.expression for episode, _ in self.episodes).most_common()


def write_report(
    table: TableLike,
    path: str | os.PathLike[str],
    thresholds: Thresholds = DEFAULT_THRESHOLDS,
    *,
    faces: bool = False,
    design: EventDesign | None = None,
    people: People | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write timelines, episodes, summaries and a methods paragraph as one HTML file.

    With `faces`, thumbnails are cropped from the source files. With `design`, the report has
    event-locked means by condition. `people`, by default that of `design`, overrides the `person`
    column.

    Returns:
        A message for each source whose thumbnails could not be loaded.
    """
    table = table_of(table)
    people = people or (design.people if design else None)
    event_section = build_event_section(table, replace(design, people=people)) if design else None
    builder = _ReportBuilder(table, thresholds, faces, people)
    photo_thumbnails = list(builder.request_photo_thumbnails())
    videos = [builder.build_video_view(video) for video in table.videos]
    errors = builder.loader.load_thumbnails() if builder.loader else []
    episode_count = sum(len(video.episodes) for video in videos)
    has_episodes = any(t.summary.episodes is not None for video in videos for t in video.tracks)
    photos = table.photos
    panels = [panel for video in videos for track in video.tracks for panel in track.panels]
    attributes = get_measure_columns(table.measure_columns)
    write_page(
        Path(path),
        "results.html",
        overwrite,
        title=f"Facial expressions in {table.name}",
        classes=table.classes,
        colors=get_class_colors(table.classes),
        warnings=[*table.warnings, *builder.collect_warnings(episode_count, errors)],
        methods=build_methods_paragraph(table, thresholds, has_episodes, people is not None),
        references=list_references(table.run),
        event_section=event_section,
        videos=videos,
        track_count=sum(len(track.track_ids) for video in videos for track in video.tracks),
        descriptions=dict.fromkeys(
            f"{panel.name}: {attributes[panel.columns[0]].description}"
            for panel in panels
            if not panel.is_heat_map
        ),
        unit_names={c: name for c, name in ACTION_UNIT_NAMES.items() if c in table.measure_columns},
        duration_s=sum(video.length_s for video in table.videos),
        episode_count=episode_count,
        timing_header=TIMING_HEADER,
        render_timing_cells=render_timing_cells,
        should_list_episodes=episode_count <= _MAX_LISTED_EPISODES,
        photo_count=sum(bool(len(photo.faces) or not photo.error) for photo in photos),
        photo_face_count=sum(len(photo.faces) for photo in photos),
        low_quality_count=sum(int((photo.faces.low_quality > 0).sum()) for photo in photos),
        counts_by_view=count_classes_by_view(table),
        faceless_photos=[
            builder.shorten_name(photo.name)
            for photo in photos
            if not len(photo.faces) and not photo.error
        ],
        photo_thumbnails=photo_thumbnails,
    )
    return [f"Faces are missing from {error}." for error in errors]


def _measure_common_directory(table: Table) -> int:
    """Return the length of the directory prefix that all source names share."""
    prefix = os.path.commonprefix([recording.name for recording in table.recordings])  # noqa: RUF071
    return max(prefix.rfind("/"), prefix.rfind("\\")) + 1


def _format_title(track: Track) -> str:
    if track.person is None:
        return f"track {track.track_id}"
    if isinstance(track.person, int):
        return f"person {track.person}"
    # The gallery prefixes an unnamed person with the source, which the report shows anyway.
    return track.person.removeprefix(f"{track.recording.name} ")


class _ReportBuilder:
    def __init__(
        self, table: Table, thresholds: Thresholds, include_faces: bool, people: People | None
    ) -> None:
        self._table = table
        self._people = people
        self._thresholds = thresholds
        self._prefix_length = _measure_common_directory(table)
        self._stride = compute_stride(table)
        self.loader = ThumbnailLoader(table) if include_faces else None

    def shorten_name(self, source: str) -> str:
        """Remove the common directory, which is uninformative and may contain a user name."""
        return source[self._prefix_length :]

    def collect_warnings(self, episode_count: int, errors: list[MediaError]) -> Iterator[str]:
        if self._stride > 1:
            yield (
                f"To keep this page small, curves are drawn from one frame in {self._stride}. "
                "Episodes and statistics come from every frame."
            )
        if episode_count > _MAX_LISTED_EPISODES:
            yield "There are too many episodes to list here. `mien episodes` writes them all."
        if self.loader and self.loader.request_count > MAX_THUMBNAILS:
            yield f"Only the first {MAX_THUMBNAILS} face thumbnails are shown."
        for recording in self._table.recordings:
            if recording.error:
                name = self.shorten_name(recording.name)
                yield f"{name} was not read in full: {recording.error}."
        for error in errors:
            yield f"Faces are missing from {self.shorten_name(error.source)}: {error.cause}."

    def build_video_view(self, video: Recording) -> _VideoView:
        name, classes = self.shorten_name(video.name), self._table.classes
        tracks = list(iter_persons(video, self._people))
        longest = nlargest(_MAX_EXPANDED_TRACKS, tracks, key=lambda track: track.weights.sum())
        expanded_ids = {track.track_id for track in longest}
        track_views = []
        for track in tracks:
            summary = summarize_tracks([track], classes, self._thresholds)
            episodes, title = summary.episodes or [], _format_title(track)
            panels = select_extra_panels(track.faces)
            track_views.append(
                _TrackView(
                    track.track_id,
                    title,
                    track.track_ids,
                    summary,
                    panels,
                    encode_track(
                        track, f"{name}, {title}", panels, episodes, classes, self._stride
                    ),
                    list(self._request_track_thumbnails(track, episodes)),
                    is_expanded=track.track_id in expanded_ids,
                )
            )
        video_episodes = sorted(
            ((episode, view) for view in track_views for episode in view.summary.episodes or ()),
            key=lambda pair: pair[0].course.onset_s,
        )
        return _VideoView(name, video, track_views, video_episodes)

    def request_photo_thumbnails(self) -> Iterator[Thumbnail]:
        """Request the most confident faces of each class, ranking low-quality faces last."""
        if self.loader is None:
            return
        for class_index, name in enumerate(self._table.classes):
            candidates = (
                (not faces.low_quality[row] > 0, faces.probabilities[row, class_index], photo, row)
                for photo in self._table.photos
                for faces in [photo.faces]
                for row in np.flatnonzero(faces.expression == class_index).tolist()
            )
            selected = nlargest(_THUMBNAILS_PER_GROUP, candidates, key=lambda entry: entry[:2])
            for is_quality_ok, probability, photo, row in selected:
                caption = f"{name} {probability:.0%}{'' if is_quality_ok else ', low quality'}"
                yield self.loader.request_thumbnail(photo, photo.faces, row, caption)

    def _request_track_thumbnails(
        self, track: Track, episodes: Sequence[Episode]
    ) -> Iterator[Thumbnail]:
        """Request each track's middle frame, which shows whose it is, and the strongest apexes."""
        if self.loader is None:
            return
        faces = track.faces
        for track_id in track.track_ids:
            rows = np.flatnonzero(faces.track == track_id)
            row = int(rows[len(rows) // 2])
            caption = f"{format_timestamp(faces.time_s[row])} track\N{NO-BREAK SPACE}{track_id}"
            yield self.loader.request_thumbnail(track.recording, faces, row, caption)
        strongest = nlargest(
            _THUMBNAILS_PER_GROUP - 1, episodes, key=lambda episode: episode.course.peak_intensity
        )
        for episode in sorted(strongest, key=lambda episode: episode.course.apex_s):
            row = int(np.abs(faces.time_s - episode.course.apex_s).argmin())
            caption = f"{format_timestamp(faces.time_s[row])} {episode.expression}"
            yield self.loader.request_thumbnail(track.recording, faces, row, caption)

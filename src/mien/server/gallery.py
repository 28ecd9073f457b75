"""The tracks and episodes of one analyzed source, with thumbnails, for the page's gallery."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydantic import BaseModel, Field

from mien.core.geometry import Box
from mien.errors import MediaError
from mien.media.frame import Frame
from mien.media.sources import Source
from mien.report.thumbnails import Thumbnail, crop_thumbnails
from mien.server.job_queue import Job
from mien.server.job_table import JobTable, convert_table
from mien.tables import read_table
from mien.tables.episodes import iter_track_episodes
from mien.tables.table import Track
from mien.temporal.thresholds import DEFAULT_THRESHOLDS
from mien.utils.filesystem import compute_content_fingerprint


class GalleryFace(BaseModel):
    """One face of a track."""

    index: int = Field(description="Its index in the track's `frames`.")
    expression: str
    thumbnail: str = Field(default="", description="A JPEG data URL.")


class GalleryEpisode(BaseModel):
    """An episode of one track, at the default thresholds."""

    onset_s: float
    offset_s: float
    apex: GalleryFace


class GalleryTrack(BaseModel):
    """One track. `frames`, `times_s` and `boxes` have an entry for each of its faces."""

    track: int
    person: int | None
    frames: list[int]
    times_s: list[float] | None = Field(description="Null for an image.")
    boxes: list[list[int]] = Field(description="`x`, `y`, `width` and `height`.")
    portrait: GalleryFace = Field(description="The most frontal face, of good quality if any is.")
    episodes: list[GalleryEpisode]


class Gallery(BaseModel):
    """The tracks of one source."""

    tracks: list[GalleryTrack]


def write_gallery(job: Job, job_table: JobTable, table_file: BinaryIO, path: Path) -> None:
    """Write the `Gallery` of `job`'s upload as JSON. `table_file` is `job_table`'s open file."""
    source_name = job.status.name
    fingerprint = job_table.record.fingerprints.get(source_name)
    if compute_content_fingerprint(job.upload_path) != fingerprint:
        raise MediaError(source_name, "the upload is not the file that was analyzed")
    rows_path = job.directory / "rows.jsonl"
    convert_table(table_file, job_table.get_byte_range(source_name), job_table.columns, rows_path)
    gallery = Gallery(tracks=[])
    if rows_path.stat().st_size:
        table = read_table(rows_path)
        tracks = table.recordings[0].iter_tracks()
        gallery.tracks = [_describe_track(track, table.classes) for track in tracks]

    def iter_frames() -> Iterator[Frame]:
        source = Source(source_name, job.upload_path)
        for frame in source.iter_frames(*job_table.config.frame_selection):
            job.raise_if_cancelled()
            yield frame

    if gallery.tracks:
        _add_thumbnails(gallery, source_name, iter_frames())
    path.write_text(gallery.model_dump_json(), "utf-8")


def _describe_track(track: Track, classes: tuple[str, ...]) -> GalleryTrack:
    faces = track.faces
    portrait_index = int(np.lexsort((np.abs(faces.yaw_deg), faces.low_quality))[0])
    return GalleryTrack(
        track=track.track_id,
        person=faces.person[0],
        frames=faces.frame.astype(int).tolist(),
        times_s=faces.time_s.tolist() if track.recording.is_video else None,
        boxes=faces.box.astype(int).tolist(),
        portrait=GalleryFace(
            index=portrait_index, expression=classes[faces.expression[portrait_index]]
        ),
        episodes=[
            GalleryEpisode(
                onset_s=episode.course.onset_s,
                offset_s=episode.course.offset_s,
                apex=GalleryFace(
                    index=int(np.abs(faces.time_s - episode.course.apex_s).argmin()),
                    expression=episode.expression,
                ),
            )
            for episode in iter_track_episodes(track, classes, DEFAULT_THRESHOLDS)
        ],
    )


def _add_thumbnails(gallery: Gallery, source_name: str, frames: Iterator[Frame]) -> None:
    pending: dict[int, list[Thumbnail]] = defaultdict(list)
    requests = []
    for track in gallery.tracks:
        for face in (track.portrait, *(episode.apex for episode in track.episodes)):
            thumbnail = Thumbnail(Box(*track.boxes[face.index]), face.expression)
            pending[track.frames[face.index]].append(thumbnail)
            requests.append((face, thumbnail))
    crop_thumbnails(source_name, frames, pending)
    for face, thumbnail in requests:
        face.thumbnail = thumbnail.data_url or ""

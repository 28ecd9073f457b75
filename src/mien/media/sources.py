"""Conversion of paths, directories and in-memory inputs to `Source` objects that yield frames."""

import io
import math
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mien.errors import MediaError, NotMediaError, UsageError
from mien.media.decode_errors import DecodeErrors
from mien.media.frame import Frame
from mien.media.images import (
    PillowImage,
    convert_array_to_rgb,
    convert_image_to_rgb,
    is_multiframe,
    is_reducible,
    iter_image_frames,
    open_binary,
    open_image,
    read_half_image,
    read_image,
)
from mien.media.keyframes import Keyframe, SeekPoint
from mien.media.sequences import iter_sequence_frames
from mien.utils.directories import list_visible_files
from mien.utils.typing import ImageArray

type Input = str | os.PathLike[str] | bytes | PillowImage | np.ndarray
_IN_MEMORY_TYPES = (bytes, PillowImage, np.ndarray)
_MAX_EXPECTED_IMAGE_BYTES = 20_000_000

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".pgm"),
    *(".ppm", ".heic", ".heif", ".hif", ".avif", ".jp2", ".jxl"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg"),
    *(".mts", ".m2ts", ".vob", ".3gp", ".ogv", ".mxf", ".dv", ".h264", ".hevc", ".y4m"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """One image or video.

    `is_optional` marks a file that lies in a directory and has no media suffix. It is skipped if
    its content is not media. With `sequence_fps`, `content` is a directory of numbered images.
    """

    name: str
    content: Path | bytes | PillowImage | ImageArray | MediaError
    is_optional: bool = False
    sequence_fps: float | None = None

    @property
    def is_likely_image(self) -> bool:
        """A heuristic based on suffix or size, suitable only for scheduling work."""
        if isinstance(self.content, Path):
            return self.content.suffix.lower() in IMAGE_SUFFIXES
        return not isinstance(self.content, bytes) or len(self.content) < _MAX_EXPECTED_IMAGE_BYTES

    def may_be_video(self) -> bool:
        """Judge a file by its suffix, and bytes by their header."""
        if isinstance(self.content, bytes):
            with suppress(MediaError):
                return open_image(open_binary(self.content), self.name) is None
        return not self.is_likely_image

    def iter_frames(
        self,
        stream_index: int | None = None,
        start_s: float = 0,
        end_s: float = math.inf,
        seek_point: SeekPoint | None = None,
        errors: DecodeErrors | None = None,
    ) -> Generator[Frame]:
        """Yield the decodable frames, then raise `MediaError` if any frame is missing.

        Of a video, only the frames from `start_s` up to, but not including, `end_s` are yielded.

        Args:
            stream_index: Counts the file's video streams from 0. None selects the default stream.
            seek_point: That of a keyframe from `iter_keyframes` at `start_s`. It saves the search.
            errors: Record a video's damage here instead of raising, and allow an empty range.
        """
        content = self.content
        if isinstance(content, MediaError):
            raise content
        if isinstance(content, np.ndarray):
            yield Frame(0, None, lambda: content)
        elif isinstance(content, PillowImage):
            yield Frame(0, None, partial(convert_image_to_rgb, content, self.name))
        else:
            try:
                is_empty = True
                selection = stream_index, start_s, end_s, seek_point, errors
                for frame in self._decode_frames(content, *selection):
                    if frame.time_s is not None and frame.time_s >= end_s:
                        break
                    if frame.time_s is None or frame.time_s >= start_s:
                        is_empty = False
                        yield frame
                if is_empty and errors is None:
                    raise MediaError(
                        self.name, f"it has no frame from {start_s:g} s to {end_s:g} s"
                    )
            except OSError as error:
                raise MediaError(self.name, error.strerror or str(error)) from error
            except NotMediaError:
                if not self.is_optional or _has_transport_packets(content):
                    raise

    def iter_keyframes(self, stream_index: int | None, start_s: float) -> Generator[Keyframe]:
        """Yield where a video can be split, from about `start_s` on. Errors end it silently."""
        content = self.content
        if not isinstance(content, Path | bytes):
            return
        with suppress(MediaError, OSError, MemoryError):
            if self.sequence_fps:
                frames = self.iter_frames(None, start_s)
                yield from (Keyframe(frame.time_s or 0, None) for frame in frames)
                return
            with open_binary(content) as file:
                if open_image(file, self.name) is None:
                    from mien.media.video_reader import iter_video_keyframes

                    yield from iter_video_keyframes(file, self.name, stream_index, start_s)

    def _decode_frames(
        self,
        content: Path | bytes,
        stream_index: int | None,
        start_s: float,
        end_s: float,
        seek_point: SeekPoint | None,
        errors: DecodeErrors | None,
    ) -> Iterator[Frame]:
        if self.sequence_fps and isinstance(content, Path):
            files = [file for file in list_visible_files(content) if file.parent == content]
            images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
            yield from iter_sequence_frames(images, self.sequence_fps, self.name) if images else ()
            return
        with open_binary(content) as file:
            if not file.read(1):
                raise NotMediaError(self.name, "the file is empty")
            image = open_image(file, self.name)
            if image is None:
                from mien.media.video_reader import iter_video_frames

                file.seek(0)
                yield from iter_video_frames(
                    file, self.name, stream_index, start_s, end_s, seek_point, errors
                )
            elif is_multiframe(image, self.name):
                yield from iter_image_frames(image, self.name)
            else:
                half_rgb = (
                    partial(read_half_image, content, self.name) if is_reducible(image) else None
                )
                yield Frame(0, None, partial(read_image, content, self.name), half_rgb=half_rgb)


def _has_transport_packets(content: Path | bytes) -> bool:
    """Distinguish a corrupt `.ts` video from TypeScript source, which contains no NUL byte."""
    if not isinstance(content, Path) or content.suffix.lower() != ".ts":
        return False
    with content.open("rb") as file:
        return b"\0" in file.read(4096)


def is_single_source(inputs: Input | Iterable[Input]) -> bool:
    if isinstance(inputs, str | os.PathLike):
        return not Path(inputs).is_dir()
    return isinstance(inputs, _IN_MEMORY_TYPES)


def list_sources(
    inputs: Input | Iterable[Input], sequence_fps: float | None = None
) -> list[Source]:
    """Return the sources in `inputs`, searching directories recursively and removing duplicates.

    With `sequence_fps`, the images in each of those directories are the frames of one source.
    """
    if isinstance(inputs, (str, bytearray, io.IOBase, *_IN_MEMORY_TYPES)) or not isinstance(
        inputs, Iterable
    ):
        return _create_sources(inputs, "", sequence_fps)
    sources = [
        source
        for index, item in enumerate(inputs)
        for source in _create_sources(item, f" {index}", sequence_fps)
    ]
    return list({source.name: source for source in sources}.values())


def _create_sources(item: object, name_suffix: str, sequence_fps: float | None) -> list[Source]:
    if isinstance(item, bytes):
        return [Source(f"<bytes{name_suffix}>", item)]
    if isinstance(item, PillowImage):
        return [Source(f"<image{name_suffix}>", item)]
    if isinstance(item, np.ndarray):
        return [Source(f"<array{name_suffix}>", convert_array_to_rgb(item))]
    if not isinstance(item, str | os.PathLike):
        raise UsageError(
            f"Unsupported input type {type(item).__name__}. Pass a path, bytes, a Pillow image or "
            "an RGB array."
        )
    path = Path(item)
    if not os.fspath(item) or not os.path.lexists(path):
        raise UsageError(
            f"{_format_source_name(path) if item else repr(item)}: no such file or directory."
        )
    if not path.is_dir():
        return [Source(_format_source_name(path), path)]
    sources = _list_directory_sources(path)
    return _merge_sequences(sources, sequence_fps) if sequence_fps else sources


def _merge_sequences(sources: list[Source], sequence_fps: float) -> list[Source]:
    merged: dict[str, Source] = {}
    for source in sources:
        if isinstance(source.content, Path) and source.is_likely_image:
            directory = source.content.parent
            source = Source(_format_source_name(directory), directory, sequence_fps=sequence_fps)
        merged.setdefault(source.name, source)
    return list(merged.values())


def _list_directory_sources(directory: Path) -> list[Source]:
    listing_errors: list[tuple[Path, OSError]] = []
    files = list_visible_files(directory, listing_errors)
    media_suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    return [
        *(
            Source(_format_source_name(file), file, file.suffix.lower() not in media_suffixes)
            for file in files
        ),
        *(
            Source(
                _format_source_name(path),
                MediaError(_format_source_name(path), f"cannot be listed: {error.strerror}"),
            )
            for path, error in listing_errors
        ),
    ]


def _format_source_name(path: Path) -> str:
    """Return `path` with non-UTF-8 bytes escaped, so that every table format can store it."""
    return os.fsencode(path).decode(errors="backslashreplace")

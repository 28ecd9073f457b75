"""Images made from the sources and their results: annotated copies, and face crops."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from mien.errors import MediaError, UsageError
from mien.media.frame import Frame
from mien.media.images import WRITABLE_IMAGE_SUFFIXES, write_image
from mien.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Source
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.output_tree import OutputTree
from mien.pipeline.overlay import draw_overlay
from mien.pipeline.visualization import crop_faces
from mien.results import FrameResult
from mien.utils.filesystem import check_suffix
from mien.utils.typing import ImageArray

type FrameWriter = Callable[[FrameResult, ImageArray], None]
type WriterFactory = Callable[[Source], AbstractContextManager[FrameWriter]]

_VIDEO_CRF = 23
_WRITABLE_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")


def write_frames(
    results: Iterable[FrameResult],
    sources: Sequence[Source],
    config: AnalysisConfig,
    factories: Sequence[WriterFactory],
) -> Generator[FrameResult]:
    """Pass each result and its image to the writers, then yield the result.

    The source is read again, which costs less than keeping its frames until they are scored. If
    that fails, its results end with an `unreadable` one.
    """
    by_name = {source.name: source for source in sources}
    for name, source_results in groupby(results, attrgetter("source")):
        source, cause = by_name[name], None
        with ExitStack() as stack:
            frames = stack.enter_context(closing(source.iter_frames(*config.frame_selection)))
            writers = [stack.enter_context(factory(source)) for factory in factories]
            for result in source_results:
                if result.error is not None:
                    cause = None
                elif cause is None:
                    try:
                        frame = next((f for f in frames if _is_frame_of(result, f)), None)
                        if frame is None:
                            raise MediaError(name, "it changed during the analysis")
                        for write_frame in writers:
                            write_frame(result, frame.get_rgb())
                    except MediaError as error:
                        cause = error.cause
                    except MemoryError:
                        cause = "there is not enough memory"
                yield result
        if cause is not None:
            yield FrameResult(name, None, None, error=f"it could not be read again: {cause}")


def _is_frame_of(result: FrameResult, frame: Frame) -> bool:
    return frame.index == result.frame if result.time_s is None else frame.time_s == result.time_s


def check_annotation_target(target: Path, source_count: int) -> bool:
    """Return whether `target` names one file, and not a directory."""
    if target.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return False
    if source_count > 1:
        raise UsageError(f"With several inputs, annotate to a directory, not to {target}.")
    check_suffix(target, (*WRITABLE_IMAGE_SUFFIXES, *_WRITABLE_VIDEO_SUFFIXES))
    return True


class Annotator:
    def __init__(self, tree: OutputTree, is_file: bool) -> None:
        self._tree, self._is_file = tree, is_file
        self._used_paths: set[str] = set()

    @contextmanager
    def open_writer(self, source: Source) -> Iterator[FrameWriter]:
        write_video_frame = None

        def write_frame(result: FrameResult, image: ImageArray) -> None:
            nonlocal write_video_frame
            image = draw_overlay(image, result)
            if result.time_s is None:
                path = self._choose_path(source, result, WRITABLE_IMAGE_SUFFIXES)
                with self._tree.write_file(path, source) as partial_path:
                    write_image(image, partial_path)
                return
            if write_video_frame is None:
                from mien.media.audio import open_audio
                from mien.media.video_writer import open_video_writer

                path = self._choose_path(source, result, _WRITABLE_VIDEO_SUFFIXES)
                partial_path = stack.enter_context(self._tree.write_file(path, source))
                audio = stack.enter_context(open_audio(source, result.time_s))
                write_video_frame = stack.enter_context(
                    open_video_writer(partial_path, _VIDEO_CRF, audio=audio, is_fast=True)
                )
            write_video_frame(result.time_s, image)

        with ExitStack() as stack:
            yield write_frame

    def _choose_path(self, source: Source, result: FrameResult, suffixes: tuple[str, ...]) -> Path:
        path = self._tree.target
        if self._is_file:
            if path.suffix.lower() not in suffixes or self._used_paths:
                raise UsageError(
                    f"{source.name} cannot be annotated to {path}. Name a directory, or a file "
                    f"that ends in {', '.join(suffixes)}."
                )
        else:
            path = self._tree.get_mirrored_path(source)
            if result.time_s is None and result.frame:
                path = path.with_name(f"{path.name}.{result.frame}")
            while path.suffix.lower() not in suffixes or str(path).casefold() in self._used_paths:
                path = path.with_name(path.name + suffixes[0])
        self._used_paths.add(str(path).casefold())
        return path


@contextmanager
def open_crop_writer(tree: OutputTree, source: Source) -> Iterator[FrameWriter]:
    """Write `SOURCE/trackT_frameF.jpg` for each face."""

    def write_crops(result: FrameResult, image: ImageArray) -> None:
        for face, crop in zip(
            result.faces, crop_faces(replace(result, frame=0), image), strict=True
        ):
            path = tree.get_mirrored_path(source) / f"track{face.track}_frame{result.frame:06}.jpg"
            with tree.write_file(path, source) as partial_path:
                write_image(crop, partial_path)

    yield write_crops

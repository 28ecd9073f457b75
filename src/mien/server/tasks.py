"""Job functions, which run on worker threads."""

from contextlib import closing, suppress
from pathlib import Path

import cv2
import numpy as np

from mien.errors import MediaError
from mien.media.frame import FrameSampler
from mien.media.images import read_image, write_image
from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.server.job_queue import Job

_PREVIEW_MAX_SIDE_PX = 960
_PREVIEW_RATE_HZ = 30
_PREVIEW_CRF = 26


def analyze_upload(
    job: Job, analyzer: Analyzer, *, is_optional: bool = False, read_size: bool = True
) -> None:
    """Append the upload's rows to `job.table`.

    Args:
        is_optional: As in `Source`.
        read_size: Also set `job.status.size` for a video, which decodes its first frame again.

    Raises:
        MediaError: No frame is decodable. In a batch, the `unreadable` row is the only result.
    """
    status, config = job.status, job.table.config
    source, has_timestamps = Source(status.name, job.upload_path, is_optional), False

    def update_progress(task: str, completed: float, total: float | None, note: str = "") -> None:
        job.raise_if_cancelled()
        status.progress = completed / total if total else 0

    with closing(analyzer.analyze_sources([source], config, update_progress)) as results:
        for result, _ in job.table.append_source(source, results):
            status.frames += result.error is None
            status.error, status.notice = result.error, status.notice or result.notice
            has_timestamps |= result.time_s is not None
    if not status.frames and not job.is_batch:
        raise MediaError(status.name, status.error or "the file contains no frames")
    if has_timestamps and read_size:
        # Browsers report different sizes for video with non-square pixels.
        height, width = next(source.iter_frames(config.stream)).get_rgb().shape[:2]
        status.size = width, height


def write_image_preview(job: Job, path: Path) -> None:
    write_image(read_image(job.upload_path, job.status.name), path)


def write_video_preview(job: Job, path: Path) -> None:
    """Encode the upload's decodable frames, downscaled, with the timestamps of its table."""
    from mien.media.video_writer import open_video_writer

    frames = Source(job.status.name, job.upload_path).iter_frames()
    sampler, frame = FrameSampler(_PREVIEW_RATE_HZ), next(frames, None)
    if frame is None or frame.time_s is None:
        raise MediaError(job.status.name, "not a video or an animation")
    height, width = frame.get_rgb().shape[:2]
    scale = min(1, _PREVIEW_MAX_SIDE_PX / max(height, width))
    # Even sides, since the encoder's padding would shift the image against the boxes.
    size = [2 * max(1, round(scale * side / 2)) for side in (width, height)]
    # The table reports lost frames.
    with open_video_writer(path, _PREVIEW_CRF) as write_frame, suppress(MediaError):
        while frame is not None:
            job.raise_if_cancelled()
            if frame.time_s is not None and sampler.should_sample(frame.time_s):
                write_frame(frame.time_s, np.asarray(cv2.resize(frame.get_rgb(), size), np.uint8))
            frame = next(frames, None)

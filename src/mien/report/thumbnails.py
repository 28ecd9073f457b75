"""Face thumbnails, cropped from the source files on request."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mien.core.geometry import Box
from mien.errors import MediaError, UsageError
from mien.report.page import encode_data_url
from mien.tables.table import FaceArrays, Recording, Table

if TYPE_CHECKING:
    from mien.media.frame import Frame

MAX_THUMBNAILS = 600

_SIZE_PX = 96
_CROP_SCALE = 1.25
_JPEG_QUALITY = 80


@dataclass(slots=True)
class Thumbnail:
    """`data_url` is None until the image is loaded, and stays None if that fails."""

    box: Box
    caption: str
    data_url: str | None = None


class ThumbnailLoader:
    """Collects thumbnail requests, then loads them in one decoding pass per source."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pending: dict[str, dict[int, list[Thumbnail]]] = defaultdict(dict)
        self.request_count = 0

    def request_thumbnail(
        self, recording: Recording, faces: FaceArrays, row: int, caption: str
    ) -> Thumbnail:
        """Queue the face in `row`. Requests beyond `MAX_THUMBNAILS` are never loaded."""
        if np.isnan([faces.frame[row], *faces.box[row]]).any():
            raise UsageError(
                f"{self._table.name}: `faces` requires the columns frame, x, y, width and height."
            )
        thumbnail = Thumbnail(Box(*faces.box[row].tolist()), caption)
        self.request_count += 1
        if self.request_count <= MAX_THUMBNAILS:
            self._pending[recording.name].setdefault(int(faces.frame[row]), []).append(thumbnail)
        return thumbnail

    def load_thumbnails(self) -> list[MediaError]:
        """Load the queued thumbnails, and return an error for each source that failed."""
        errors = []
        for recording in self._table.recordings:
            try:
                if recording.name in self._pending:
                    self._load_recording(recording, self._pending[recording.name])
            except MediaError as error:
                errors.append(error)
        return errors

    def _load_recording(self, recording: Recording, pending: dict[int, list[Thumbnail]]) -> None:
        from mien.media.sources import Source

        path, is_verified = self._table.locate_source(recording)
        run = self._table.run
        if not is_verified:
            cause = "no file of that name has the content that was analyzed"
            if self._table.path is None:
                cause = "a DataFrame has no fingerprint to verify it, so use read_table()"
            elif not (run and run.fingerprints):
                cause = "no run record holds its fingerprint, so analyze it again"
            raise MediaError(recording.name, cause)
        selection = (run.settings.stream, run.settings.start_s) if run else (None, 0.0)
        frames = Source(recording.name, path).iter_frames(*selection)
        crop_thumbnails(recording.name, frames, pending)


def crop_thumbnails(
    source_name: str, frames: Iterable[Frame], pending: dict[int, list[Thumbnail]]
) -> None:
    """Set the `data_url` of the thumbnails in `pending`, which is keyed by frame and is emptied."""
    import cv2

    from mien.detection.alignment import warp_square_crop

    for frame in frames:
        if frame.index in pending:
            pixels = frame.get_rgb()
            for thumbnail in pending.pop(frame.index):
                box = thumbnail.box
                side_px = max(box.width, box.height, 1) * _CROP_SCALE
                crop_bgr = warp_square_crop(pixels, box.center, side_px, _SIZE_PX)[..., ::-1]
                _, jpeg = cv2.imencode(".jpg", crop_bgr, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
                thumbnail.data_url = encode_data_url(jpeg.tobytes(), "image/jpeg")
        if not pending:
            return
    raise MediaError(source_name, "it has fewer frames than when it was analyzed")

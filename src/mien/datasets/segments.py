"""A labeled part of a recording: a time range, one of its faces, or both."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from mien.core.geometry import Box
from mien.datasets.dataset import compute_file_fingerprint
from mien.detection.alignment import warp_square_crop
from mien.errors import MediaError
from mien.media.frame import Frame
from mien.media.sources import Source
from mien.pipeline.analyzer import analyze
from mien.utils.typing import ImageArray

type FaceId = tuple[str, int]
"""A column of the results table, `track` or `person`, and its value."""

_VIEW_SIZE_PX = 320
_VIEW_SCALE = 1.6
_MIN_ANCHOR_IOU = 0.3
_MAX_ANCHOR_OFFSET_S = 0.1
_analysis_lock = threading.Lock()


class _Observation(NamedTuple):
    time_s: float
    box: Box


@dataclass(frozen=True, slots=True)
class FaceAnchor:
    """Selects the track that overlaps `box` most: at `time_s`, or else anywhere in the segment."""

    box: Box
    time_s: float | None = None


@dataclass(frozen=True, slots=True)
class Segment:
    """With `face`, its frames show only that face. Ids are those of `analyze` with no options."""

    path: Path
    start_s: float = 0.0
    end_s: float = math.inf
    face: FaceId | FaceAnchor | None = None

    @property
    def fingerprint(self) -> str:
        return f"{compute_file_fingerprint(self.path)} {self.start_s} {self.end_s} {self.face}"

    def iter_frames(self) -> Iterator[Frame]:
        """Frames count from 0, and keep the recording's times."""
        frames = Source(str(self.path), self.path).iter_frames(None, self.start_s, self.end_s)
        if self.face is None:
            for index, frame in enumerate(frames):
                yield Frame(index, frame.time_s, frame.get_rgb, luma=frame.get_gray)
            return
        # Segments are read on several threads, and many are of one recording.
        with _analysis_lock:
            faces = _locate_faces(self.path, compute_file_fingerprint(self.path))
        face_id = self.face if isinstance(self.face, tuple) else self._find_track(self.face, faces)
        observations = faces.get(face_id, {})
        frame_count = 0
        for frame in frames:
            if observation := observations.get(frame.index):
                yield Frame(frame_count, frame.time_s, partial(_crop_view, frame, observation.box))
                frame_count += 1
        if not frame_count:
            column, number = face_id
            cause = f"{column} {number} is not in view from {self.start_s:g} s to {self.end_s:g} s"
            raise MediaError(str(self.path), cause)

    def _find_track(
        self, anchor: FaceAnchor, faces: dict[FaceId, dict[int, _Observation]]
    ) -> FaceId:
        start_s, end_s = self.start_s, self.end_s
        if anchor.time_s is not None:
            start_s, end_s = (
                anchor.time_s - _MAX_ANCHOR_OFFSET_S,
                anchor.time_s + _MAX_ANCHOR_OFFSET_S,
            )
        candidates = [
            (box.compute_iou(anchor.box), face_id)
            for face_id, observations in faces.items()
            if face_id[0] == "track"
            for time_s, box in observations.values()
            if start_s <= time_s < end_s
        ]
        if not candidates or max(candidates)[0] < _MIN_ANCHOR_IOU:
            raise MediaError(
                str(self.path),
                f"no face is in view at x {anchor.box.x:g}, y {anchor.box.y:g} from {start_s:g} s "
                f"to {end_s:g} s",
            )
        return max(candidates)[1]


@lru_cache(maxsize=4)
def _locate_faces(path: Path, fingerprint: str) -> dict[FaceId, dict[int, _Observation]]:
    """Return each face's boxes by frame. `fingerprint` serves only as part of the cache key."""
    faces: dict[FaceId, dict[int, _Observation]] = {}
    for result in analyze([path]):
        for face in result.faces:
            for column in ("track", "person"):
                if (number := getattr(face, column, None)) is not None:
                    observation = _Observation(result.time_s or 0.0, face.box)
                    faces.setdefault((column, number), {})[result.frame or 0] = observation
    return faces


def _crop_view(frame: Frame, box: Box) -> ImageArray:
    side = _VIEW_SCALE * max(box.width, box.height)
    return warp_square_crop(frame.get_rgb(), box.center, side, _VIEW_SIZE_PX)

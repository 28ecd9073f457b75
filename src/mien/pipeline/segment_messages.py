"""What the analysis of a segment returns, as bytes for a queue, a file or another machine."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from mien.core.batch import Predictions
from mien.core.geometry import Box
from mien.media.decode_errors import DecodeErrors
from mien.results import FrameResult
from mien.temporal.frames import FramePredictions, TrackedFace
from mien.temporal.windowing import get_time_s

type TrackBoxes = dict[float, dict[int, Box]]
"""Each track's box, by the time of the frame."""

_MAX_BATCH_ROWS = 32
# At a low frame rate, results must still keep streaming.
_MAX_BATCH_S = 2.0
_ARRAY_EXTENSION_CODE = 1


class SeamTracks(Struct):
    """One segment's tracks before a seam: the boxes in the overlap, and the ids used so far."""

    boxes: TrackBoxes = {}
    track_count: int = 0


class SegmentStart(Struct, tag=True):
    """The first message of a segment. `first_index` follows that of the overlap's last frame."""

    tracks: SeamTracks
    first_index: int | None
    estimated_frame_count: int | None


class FrameBatch(Struct, tag=True):
    """`columns` has a row for each face of `frames`: (index, time_s, notice, faces)."""

    frames: list[tuple[int, float, str | None, list[list[Any]]]]
    columns: dict[str, Any]

    def iter_frames(self, source: str, index_shift: int) -> Iterator[FramePredictions]:
        columns, row = Predictions(self.columns), 0
        for index, time_s, notice, face_fields in self.frames:
            faces = [TrackedFace(track, Box(*box), *rest) for track, box, *rest in face_fields]
            predictions = columns[row : row + len(faces)]
            row += len(faces)
            result = FrameResult(source, index + index_shift, time_s, notice=notice)
            yield FramePredictions(result, faces, predictions, predictions)


class SegmentEnd(Struct, tag=True):
    """The last message of a segment.

    Attributes:
        next_index: Follows the index of its last frame; None if it has no frame.
        frame_count: Its intact frames, reported or not.
        failure: The error that ends the analysis of the source here.
    """

    tracks: SeamTracks
    next_index: int | None
    frame_count: int
    errors: DecodeErrors
    failure: str | None


type SegmentMessage = SegmentStart | FrameBatch | SegmentEnd


def encode_message(message: SegmentMessage) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_encode_numpy)


def decode_message(content: bytes) -> SegmentMessage:
    message: SegmentMessage = _decoder.decode(content)
    return message


def encode_frames(frames: Iterable[FramePredictions]) -> Iterator[bytes]:
    """Yield video frames as encoded batches."""
    batch, row_count = list[FramePredictions](), 0
    for frame in frames:
        batch.append(frame)
        row_count += len(frame.faces) or 1
        if row_count >= _MAX_BATCH_ROWS or get_time_s(frame) - get_time_s(batch[0]) >= _MAX_BATCH_S:
            yield _encode_batch(batch)
            batch, row_count = [], 0
    if batch:
        yield _encode_batch(batch)


def _encode_batch(frames: list[FramePredictions]) -> bytes:
    fields = [
        (f.result.frame or 0, get_time_s(f), f.result.notice, [list(face) for face in f.faces])
        for f in frames
    ]
    columns = Predictions.concatenate([frame.predictions for frame in frames if frame.faces])
    return encode_message(FrameBatch(fields, columns.data))


def _encode_numpy(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    fields = value.dtype.str, value.shape, value.tobytes()
    return msgspec.msgpack.Ext(_ARRAY_EXTENSION_CODE, msgspec.msgpack.encode(fields))


def _decode_array(code: int, content: memoryview) -> np.ndarray:
    dtype, shape, data = msgspec.msgpack.decode(content)
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


_decoder = msgspec.msgpack.Decoder(SegmentMessage, ext_hook=_decode_array)

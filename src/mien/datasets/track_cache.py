"""The face track of each labeled clip, cached on disk like the crops of images."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mien.core.geometry import CropSpec
from mien.datasets.clips import ClipTrack, track_largest_face
from mien.datasets.dataset import Sample, VideoSource
from mien.datasets.face_cache import (
    FaceCache,
    FaceExtraction,
    compute_cache_key,
    compute_digest,
    decode_detection,
    encode_detection,
    read_sample_image,
)
from mien.datasets.store import KeyValueStore
from mien.detection.base import Detector
from mien.media.frame import Frame
from mien.utils.progress import ProgressCallback, ignore_progress

_PADDING_PX = 8


class TrackCache(FaceCache):
    """One track for each sample that has a face. An image counts as a clip of one frame.

    The constructor fills the cache. Unless `persistent`, nothing remains on disk afterwards.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: CropSpec,
        rate_hz: float,
        detector: Detector,
        progress: ProgressCallback = ignore_progress,
        persistent: bool = True,
    ) -> None:
        super().__init__(
            KeyValueStore("tracks", persistent),
            samples,
            [f"{compute_cache_key(sample, detector)} {spec} {rate_hz}" for sample in samples],
            str(_PADDING_PX),
            lambda sample, _: _extract_track(
                sample, spec.with_margin(_PADDING_PX), rate_hz, detector
            ),
            partial(progress, "Tracking faces"),
        )
        self.apexes_s = [extraction.apex_s for extraction in self.extractions]
        self.crop_counts = [extraction.crop_count for extraction in self.extractions]

    def read_padded_track(self, index: int) -> ClipTrack:
        """Return the track with padded crops, from which augmented crops can be warped."""
        return _decode_track(self._read_encoded_crops(index))

    def read_track(self, index: int) -> ClipTrack:
        track, unpadded = self.read_padded_track(index), slice(_PADDING_PX, -_PADDING_PX)
        return replace(track, crops=track.crops[:, unpadded, unpadded])


def _extract_track(
    sample: Sample, spec: CropSpec, rate_hz: float, detector: Detector
) -> tuple[FaceExtraction, bytes | None]:
    track = track_largest_face(sample, _read_frames(sample), spec, rate_hz, detector)
    if track is None:
        return FaceExtraction(None, ""), None
    apex_s = track.find_apex_s(sample)
    apex_face, digest = (
        track.faces[track.find_nearest_index(apex_s)],
        compute_digest(track.crops.tobytes()),
    )
    extraction = FaceExtraction(apex_face, digest, apex_s=apex_s, crop_count=len(track.crops))
    return extraction, _encode_track(track)


def _read_frames(sample: Sample) -> Iterator[Frame]:
    if isinstance(sample.source, VideoSource):
        return sample.source.iter_frames()
    return iter([Frame(0, None, partial(read_sample_image, sample))])


def _encode_track(track: ClipTrack) -> bytes:
    face_rows = [encode_detection(face) for face in track.faces]
    buffer = io.BytesIO()
    for array in (track.crops, face_rows, track.indices, track.frame_times_s, track.quarter_turns):
        np.save(buffer, array)
    return buffer.getvalue()


def _decode_track(content: bytes) -> ClipTrack:
    buffer = io.BytesIO(content)
    crops, face_rows, indices, frame_times_s, quarter_turns = (np.load(buffer) for _ in range(5))
    faces = [decode_detection(row) for row in face_rows.tolist()]
    return ClipTrack(crops, faces, indices, frame_times_s, int(quarter_turns))

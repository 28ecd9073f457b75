"""Face detections and crops of labeled samples, cached on disk so that they need not fit in RAM."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mien import __version__
from mien.core.geometry import Box, CropSpec
from mien.datasets.clips import read_apex_image
from mien.datasets.dataset import Sample, VideoSource, compute_file_fingerprint
from mien.datasets.store import KeyValueStore
from mien.detection.alignment import crop_face
from mien.detection.base import Detection, Detector
from mien.detection.multiscale import (
    create_default_detection,
    detect_cropped_face,
    detect_faces,
    is_blank,
    refine_detections,
)
from mien.errors import MediaError
from mien.media.images import convert_array_to_rgb, read_image
from mien.utils.concurrency import get_cpu_count, map_in_order
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import BoolArray, ImageArray

# Each release invalidates the cache. Between releases, increment this when detection, tracking,
# cropping, frame timing or the encoding of entries changes.
_CACHE_REVISION = 5


@dataclass(frozen=True, slots=True)
class FaceExtraction:
    """The result of face extraction for one sample.

    Attributes:
        face: The largest face (of a clip, at its apex), or None.
        digest: A hash of the pixels, for duplicate detection.
        is_blank: The image is uniform.
        error: Why the sample could not be read. Errors are not cached.
        apex_s: For a track, the time of its apex.
        crop_count: For a track, its length.
    """

    face: Detection | None
    digest: str
    is_blank: bool = False
    error: str | None = None
    apex_s: float = 0.0
    crop_count: int = 0


type _Extractor = Callable[[Sample, FaceExtraction | None], tuple[FaceExtraction, bytes | None]]


class FaceCache:
    """Runs `extract` on the samples that `store` lacks.

    `extract` takes a sample and its cached result, if any, and returns the result and the encoded
    crops. A result is shared by all values of `crop_variant`, so a new crop size skips detection.
    """

    def __init__(
        self,
        store: KeyValueStore,
        samples: Sequence[Sample],
        keys: Sequence[str],
        crop_variant: str,
        extract: _Extractor,
        report_progress: Callable[[int, int], None],
    ) -> None:
        self._store = store
        self._crop_keys = [f"{key} crops {crop_variant}" for key in keys]
        extractions = [_decode_extraction(store.get(key)) for key in keys]
        pending_indices = [
            index
            for index, extraction in enumerate(extractions)
            if extraction is None or (extraction.face and self._crop_keys[index] not in store)
        ]

        def run_job(index: int) -> tuple[int, FaceExtraction, bytes | None]:
            try:
                return index, *extract(samples[index], extractions[index])
            except MediaError as error:
                return index, FaceExtraction(None, "", error=str(error)), None

        results = map_in_order(run_job, pending_indices, get_cpu_count())
        for done_count, (index, extraction, encoded_crops) in enumerate(results, 1):
            extractions[index] = extraction
            if extraction.error is None:
                store.put(keys[index], _encode_extraction(extraction))
            if encoded_crops is not None:
                store.put(self._crop_keys[index], encoded_crops)
            report_progress(done_count, len(pending_indices))
        self.extractions = [extraction for extraction in extractions if extraction]

    @property
    def has_face(self) -> BoolArray:
        """For each sample, whether a face was detected."""
        return np.array([extraction.face is not None for extraction in self.extractions], bool)

    def _read_encoded_crops(self, index: int) -> bytes:
        return self._store.get(self._crop_keys[index]) or b""


class CropCache(FaceCache):
    """One crop for each sample that has a face. A clip is cropped at its apex.

    The constructor fills the cache. Unless `persistent`, nothing remains on disk afterwards.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: CropSpec,
        detector: Detector,
        progress: ProgressCallback = ignore_progress,
        persistent: bool = True,
    ) -> None:
        self.spec = spec
        super().__init__(
            KeyValueStore("crops", persistent),
            samples,
            [compute_cache_key(sample, detector) for sample in samples],
            f"{spec.shape} {spec.scale:.6f}",
            partial(_extract_face, spec, detector),
            partial(progress, "Cropping faces"),
        )

    def read_crops(self, indices: Iterable[int]) -> ImageArray:
        """Return the (n, *spec.shape) crops of the samples at `indices`, which must have faces."""
        content = b"".join(map(self._read_encoded_crops, indices))
        return np.frombuffer(content, np.uint8).reshape(-1, *self.spec.shape)


def compute_sample_fingerprint(sample: Sample) -> str:
    """Return a string that changes with the sample's content, without reading any file."""
    source = sample.source
    if isinstance(source, Path):
        return compute_file_fingerprint(source) if source.is_file() else repr(source)
    if isinstance(source, np.ndarray):
        return f"{source.shape} {compute_digest(source.tobytes())}"
    return source.fingerprint


def read_sample_image(sample: Sample) -> ImageArray:
    """Return the RGB image of a sample that is not a clip."""
    if isinstance(sample.source, Path):
        return read_image(sample.source, str(sample.source))
    if isinstance(sample.source, np.ndarray):
        return convert_array_to_rgb(sample.source)
    assert not isinstance(sample.source, VideoSource)
    return sample.source.read_image()


def compute_cache_key(sample: Sample, detector: Detector) -> str:
    detection_mode = (sample.box, sample.is_face) if sample.box else sample.cropped
    inputs = f"{detector.name} {detection_mode} {sample.apex} {compute_sample_fingerprint(sample)}"
    return compute_digest(f"{__version__} {_CACHE_REVISION} {inputs}".encode())


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def encode_detection(face: Detection) -> list[float]:
    """Return the box, the flattened keypoints and the score, which is NaN if absent."""
    score = math.nan if face.score is None else face.score
    return [float(value) for value in (*face.box, *face.keypoints.ravel(), score)]


def decode_detection(values: list[float]) -> Detection:
    score = None if math.isnan(values[-1]) else values[-1]
    return Detection(Box(*values[:4]), np.reshape(values[4:-1], (-1, 2)), score)


def _extract_face(
    spec: CropSpec, detector: Detector, sample: Sample, extraction: FaceExtraction | None
) -> tuple[FaceExtraction, bytes | None]:
    if isinstance(sample.source, VideoSource):
        image = read_apex_image(sample, sample.source, detector)
    else:
        image = read_sample_image(sample)
    if extraction is None:
        faces = _detect_sample_faces(sample, image, detector)
        largest_face = max(faces, key=lambda face: face.box.area, default=None)
        is_blank_image = largest_face is None and is_blank(image)
        extraction = FaceExtraction(largest_face, compute_digest(image.tobytes()), is_blank_image)
    if extraction.face is None:
        return extraction, None
    return extraction, crop_face(image, extraction.face, spec).tobytes()


def _detect_sample_faces(sample: Sample, image: ImageArray, detector: Detector) -> list[Detection]:
    if sample.box is None:
        return (detect_cropped_face if sample.cropped else detect_faces)(detector, image)
    if sample.is_face:
        return refine_detections(detector, image, [sample.box])
    return [create_default_detection(sample.box)]


def _encode_extraction(extraction: FaceExtraction) -> bytes:
    face = extraction.face and encode_detection(extraction.face)
    fields = [
        face,
        extraction.digest,
        extraction.is_blank,
        extraction.apex_s,
        extraction.crop_count,
    ]
    return json.dumps(fields).encode()


def _decode_extraction(content: bytes | None) -> FaceExtraction | None:
    if content is None:
        return None
    face, digest, is_blank_image, apex_s, crop_count = json.loads(content)
    face = face and decode_detection(face)
    return FaceExtraction(face, digest, is_blank_image, apex_s=apex_s, crop_count=crop_count)

"""Labeled clips as batches of short runs of frames, with a soft label for each segment."""

import hashlib
from collections.abc import Sequence
from copy import replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from mien.datasets.clips import ClipTrack
from mien.datasets.dataset import Sample
from mien.datasets.track_cache import TrackCache
from mien.detection.alignment import to_crop_coordinates, warp_square_crop
from mien.detection.base import Detector
from mien.inference.model import Model
from mien.inference.segments import resample_crops
from mien.inference.spec import ModelSpec
from mien.training.augmentation import augment_crops
from mien.training.batches import BatchDataset, BatchRequest
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import FloatArray, ImageArray

SEGMENTS_PER_RUN = 6
"""Overlapping segments share their convolutions, but more of them add little information."""

# Added to each frame's sampling weight, so that frames far from the apex are drawn too.
_BASE_SAMPLING_WEIGHT = 0.15
_JITTER_PX = 0.35


class ClipDataset(BatchDataset[Tensor]):
    """The clips with a detected face. Crops stay on disk.

    Each draw of a clip gives one run, more often near its apex than far from it. A segment's label
    is a Gaussian of its distance from the apex, and the remaining probability goes to neutral.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        spec: ModelSpec,
        apex_width_s: float,
        detector: Detector,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        assert spec.temporal
        self._crop, self._temporal, self._apex_width_s = spec.crop, spec.temporal, apex_width_s
        self._tracks = TrackCache(samples, spec.crop, spec.temporal.rate_hz, detector, progress)
        self._source_indices = np.flatnonzero(self._tracks.has_face).tolist()
        self.samples = [samples[index] for index in self._source_indices]
        self.digests = [self._tracks.extractions[index].digest for index in self._source_indices]
        self.read_errors = [entry.error for entry in self._tracks.extractions if entry.error]
        self.labels = np.array([spec.classes.index(sample.label) for sample in self.samples], int)
        self.has_multiple_frames = np.array(self._tracks.crop_counts)[self._source_indices] > 1
        self._apexes_s = np.array(self._tracks.apexes_s)[self._source_indices]
        self._one_hot = np.eye(len(spec.classes), dtype=np.float32)

    def __len__(self) -> int:
        return len(self._source_indices)

    @cached_property
    def landmarks(self) -> FloatArray:
        """(clips, 13, 2) at each apex, as fractions of the crop's side from its center.

        The default model predicts them for samples that have none.
        """
        model, landmarks = Model(), []
        zoom = model.spec.crop.scale / self._crop.scale
        for index, sample in enumerate(self.samples):
            track = self.read_padded_track(index)
            apex_index = track.find_nearest_index(self._apexes_s[index])
            if sample.landmarks is not None:
                landmarks.append(
                    to_crop_coordinates(sample.landmarks, track.faces[apex_index], self._crop)
                )
                continue
            padded_crop, side = track.crops[apex_index], zoom * self._crop.size
            center = np.array(padded_crop.shape) / 2
            crop = warp_square_crop(padded_crop, center, side, model.spec.crop.size)
            predicted = model.predict(crop[None]).parts
            assert predicted is not None
            landmarks.append(zoom * predicted[0])
        return np.array(landmarks)

    def compute_fingerprint(self) -> str:
        targets = (self.labels.tolist(), self._apexes_s.tolist(), self._apex_width_s)
        content = repr((self.digests, targets, replace(self._temporal, anchors=())))
        return hashlib.sha256(content.encode()).hexdigest()

    def load_batch(self, request: BatchRequest) -> Sequence[Tensor]:
        """Return (batch, time, height, width) runs and (batch, segments, classes) targets."""
        runs, targets, rng = [], [], request.rng
        for index in request.indices.tolist():
            track = self.read_padded_track(index)
            times_s, intensities = self._sample_run(index, track, rng)
            run = resample_crops(track.crops, track.times_s, times_s)
            if request.augmentation == "strong":
                run = np.stack([_jitter_crop(crop, rng) for crop in run])
            runs.append(run)
            targets.append(self._build_targets(index, intensities))
        return [torch.from_numpy(np.stack(runs)), torch.from_numpy(np.stack(targets))]

    def augment_batch(
        self, request: BatchRequest, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        runs, targets = tensors
        size, augmentation = self._crop.size, request.augmentation
        return augment_crops(runs, size, augmentation, request.indices, request.rng).crops, targets

    def read_apex_frames(self, index: int, frame_count: int) -> ImageArray:
        """Return `frame_count` crops at the model's frame rate, centered on the apex."""
        track = self.read_track(index)
        times_s = self._apexes_s[index] + self._compute_offsets_s(frame_count)
        return resample_crops(track.crops, track.times_s, times_s)

    def read_neutral_frames(self, index: int, frame_count: int) -> ImageArray:
        """Return `frame_count` crops centered on the end of the clip farthest from its apex."""
        track = self.read_track(index)
        end_s = track.times_s[np.abs(track.times_s - self._apexes_s[index]).argmax()]
        return resample_crops(
            track.crops, track.times_s, end_s + self._compute_offsets_s(frame_count)
        )

    def read_inputs(self, index: int) -> tuple[ImageArray | FloatArray, FloatArray]:
        """Return the network's input for each frame of the track, and the frames' times."""
        track = self.read_track(index)
        return track.crops, track.times_s

    def read_track(self, index: int) -> ClipTrack:
        return self._tracks.read_track(self._source_indices[index])

    def read_padded_track(self, index: int) -> ClipTrack:
        """Return the track with the padding that augmentation needs."""
        return self._tracks.read_padded_track(self._source_indices[index])

    def _sample_run(
        self, index: int, track: ClipTrack, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return a random run's frame times, and the intensity at the center of each segment."""
        weights = _BASE_SAMPLING_WEIGHT + self._compute_intensity(index, track.times_s)
        center_s = rng.choice(track.times_s, p=weights / weights.sum())
        center_s += rng.uniform(-0.5, 0.5) / self._temporal.rate_hz
        # Past either end of the clip the frames repeat, so the label must too.
        segment_times_s = (center_s + self._compute_offsets_s(SEGMENTS_PER_RUN)).clip(
            *track.times_s[[0, -1]]
        )
        frame_times_s = center_s + self._compute_offsets_s(
            SEGMENTS_PER_RUN + self._temporal.frame_count - 1
        )
        return frame_times_s, self._compute_intensity(index, segment_times_s)

    def _build_targets(self, index: int, intensities: FloatArray) -> FloatArray:
        weights = intensities.astype(np.float32)[:, None]
        label, neutral = self._one_hot[[self.labels[index], self._temporal.neutral_index]]
        return np.asarray(weights * label + (1 - weights) * neutral)

    def _compute_intensity(self, index: int, times_s: FloatArray) -> FloatArray:
        distances = (times_s - self._apexes_s[index]) / self._apex_width_s
        return np.asarray(np.exp(-np.square(distances) / 2))

    def _compute_offsets_s(self, frame_count: int) -> FloatArray:
        """Return the times of `frame_count` consecutive frames, relative to their center."""
        return (np.arange(frame_count) - (frame_count - 1) / 2) / self._temporal.rate_hz


def _jitter_crop(crop: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Translate `crop` by a subpixel offset, like a detector's noise between frames."""
    matrix = np.column_stack([np.eye(2), rng.normal(0, _JITTER_PX, 2)])
    return np.asarray(cv2.warpAffine(crop, matrix, crop.shape, borderMode=cv2.BORDER_REPLICATE))

"""The 3DCNN-DAP paper's baselines without a network: LBP-TOP and HOG3D, each with a linear SVM."""

from collections.abc import Callable

import numpy as np

from mien.core.batch import Predictions
from mien.datasets.dataset import Dataset
from mien.datasets.track_cache import TrackCache
from mien.detection.base import Detector
from mien.inference.segments import resample_crops
from mien.inference.spec import ModelSpec
from mien.training.svm.classifier import KernelSvm
from mien.training.svm.descriptors import VOLUME_SIZE, compute_hog3d, compute_lbp_top
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray, ImageArray

_MIN_FRAME_COUNT = 6


class ClipSvm(KernelSvm):
    """Describes the center of the temporal networks' crops, at their frame rate."""

    compute_descriptor: Callable[[ImageArray], FloatArray]

    def __init__(
        self,
        spec: ModelSpec,
        dataset: Dataset,
        detector: Detector,
        seed: int,
        progress: ProgressCallback,
    ) -> None:
        assert spec.temporal
        self.spec, self._rate_hz = spec, spec.temporal.rate_hz
        tracks = TrackCache(dataset.samples, spec.crop, self._rate_hz, detector, progress)

        def compute_features(index: int) -> FloatArray:
            track = tracks.read_track(index)
            return self._describe_clip(track.crops, track.times_s)

        super().__init__(dataset, tracks.extractions, compute_features, seed, progress)

    def predict_clip(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        return self.classify_features(self._describe_clip(crops, times_s)[None])

    def _describe_clip(self, crops: ImageArray, times_s: FloatArray) -> FloatArray:
        frame_count = max(_MIN_FRAME_COUNT, round((times_s[-1] - times_s[0]) * self._rate_hz) + 1)
        border = (self.spec.crop.size - VOLUME_SIZE) // 2
        centers = crops[:, border:-border, border:-border]
        sample_times_s = np.linspace(times_s[0], times_s[-1], frame_count)
        return self.compute_descriptor(resample_crops(centers, times_s, sample_times_s))


class LbpTopSvm(ClipSvm):
    compute_descriptor = staticmethod(compute_lbp_top)


class Hog3dSvm(ClipSvm):
    compute_descriptor = staticmethod(compute_hog3d)

"""The MPCNN paper's baseline without a network: a linear SVM on LBP and LGBP histograms."""

import numpy as np

from mien.core.batch import Predictions
from mien.datasets.dataset import Dataset
from mien.datasets.face_cache import CropCache
from mien.detection.base import Detector
from mien.inference.spec import ModelSpec
from mien.training.svm.classifier import KernelSvm
from mien.training.svm.descriptors import compute_lbp_lgbp
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray, ImageArray


class LbpSvm(KernelSvm):
    def __init__(
        self,
        spec: ModelSpec,
        dataset: Dataset,
        detector: Detector,
        seed: int,
        progress: ProgressCallback,
    ) -> None:
        self.spec = spec
        crops = CropCache(dataset.samples, spec.crop, detector, progress)

        def compute_features(index: int) -> FloatArray:
            return compute_lbp_lgbp(crops.read_crops([index])[0])

        super().__init__(dataset, crops.extractions, compute_features, seed, progress)

    def predict(self, crops: ImageArray) -> Predictions:
        return self.classify_features(np.stack([compute_lbp_lgbp(crop) for crop in crops]))

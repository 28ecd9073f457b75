"""The linear SVM of the baselines that have no network."""

from collections.abc import Callable

import numpy as np
from sklearn.svm import SVC

from mien.core.batch import Predictions
from mien.datasets.classes import validate_class_coverage
from mien.datasets.dataset import Dataset
from mien.datasets.face_cache import FaceExtraction
from mien.datasets.splits import split_train_validation
from mien.evaluation.leakage import TrainingFingerprints
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray

_COSTS = (0.01, 0.1, 1.0)


class KernelSvm:
    """A linear SVM on a precomputed kernel. The constructor trains it.

    The cost is selected on held-out subjects. `compute_features` returns the features of the
    sample at an index. Probabilities are a softmax of the decision values, and are not calibrated.
    """

    def __init__(
        self,
        dataset: Dataset,
        extractions: list[FaceExtraction],
        compute_features: Callable[[int], FloatArray],
        seed: int,
        progress: ProgressCallback,
    ) -> None:
        indices = [index for index, extraction in enumerate(extractions) if extraction.face]
        faces = dataset.with_samples(dataset.samples[index] for index in indices)
        validate_class_coverage(faces, f"{dataset.sample_unit}s with a face")
        digests = (extractions[index].digest for index in indices)
        self.metadata = TrainingFingerprints.from_dataset(dataset, digests).to_metadata()
        rows = []
        for index in indices:
            rows.append(compute_features(index))
            progress("Computing descriptors", len(rows), len(indices))
        self._features = np.stack(rows)
        kernel = self._features @ self._features.T
        labels = np.array([dataset.classes.index(sample.label) for sample in faces.samples])
        validation_samples = set(split_train_validation(faces, seed)[1].samples)
        is_validation = np.array([sample in validation_samples for sample in faces.samples])

        def measure_accuracy(cost: float) -> float:
            columns = kernel[:, ~is_validation]
            svm = SVC(C=cost, kernel="precomputed")
            svm.fit(columns[~is_validation], labels[~is_validation])
            return float(svm.score(columns[is_validation], labels[is_validation]))

        cost = max(_COSTS, key=measure_accuracy) if is_validation.any() else _COSTS[-1]
        self._svm = SVC(C=cost, kernel="precomputed").fit(kernel, labels)

    def classify_features(self, features: FloatArray) -> Predictions:
        margins = self._svm.decision_function(features @ self._features.T)
        odds = np.exp(np.stack([-margins, margins], axis=1) if margins.ndim == 1 else margins)
        return Predictions({"probabilities": odds / odds.sum(axis=1, keepdims=True)})

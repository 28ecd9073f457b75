"""One prediction for a whole clip, from the scores of its segments.

Stored weights depend on the constants and on the layout of the features here.
"""

import json
from dataclasses import dataclass

import numpy as np

from mien.core.batch import Predictions
from mien.errors import ModelError
from mien.utils.typing import FloatArray

CLIP_CLASSIFIER_KEY = "mien.aggregation"
BIN_COUNT = 10

_NORM_OFFSET = 0.3
_INVERSE_TEMPERATURE = 3


@dataclass(frozen=True, slots=True)
class ClipClassifier:
    """A linear classifier on `compute_clip_features`.

    Attributes:
        class_indices: The model's classes that whole clips were labeled with.
        weights: A row for each of those, with the bias last.
    """

    class_indices: list[int]
    weights: FloatArray

    def predict_probabilities(self, scores: FloatArray, neutral_index: int) -> FloatArray:
        """Return a softmax of the margins, which is not calibrated. Other classes get 0."""
        margins = self.weights @ np.append(compute_clip_features(scores, neutral_index), 1)
        odds = np.zeros(scores.shape[1])
        odds[self.class_indices] = np.exp(_INVERSE_TEMPERATURE * (margins - margins.max()))
        return np.asarray(odds / odds.sum())

    def predict_clip(self, scores: FloatArray, neutral_index: int) -> Predictions:
        probabilities = self.predict_probabilities(scores, neutral_index)
        return Predictions({"probabilities": probabilities[None]})

    def to_metadata(self) -> dict[str, str]:
        content = [self.class_indices, self.weights.round(5).tolist()]
        return {CLIP_CLASSIFIER_KEY: json.dumps(content)}

    @classmethod
    def from_metadata(
        cls, metadata: dict[str, str], class_count: int, origin: str
    ) -> ClipClassifier:
        try:
            indices, weights = json.loads(metadata[CLIP_CLASSIFIER_KEY])
            indices = [range(class_count)[index] for index in indices]
            shape = len(indices), (BIN_COUNT + 1) * class_count + 1
            return cls(indices, np.array(weights, float).reshape(shape))
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{origin}: its clip classifier is damaged: {error!r}") from error


def compute_clip_features(scores: FloatArray, neutral_index: int) -> FloatArray:
    """Return each bin's change from the lowest-intensity quintile, then the last bin's scores.

    Segments are sorted by intensity, so the time of the apex does not matter. The change removes
    the neutral appearance, and is normalized so that faint expressions count alike.
    """
    bins = pool_temporal_bins(scores[np.argsort(-scores[:, neutral_index])])
    change = bins - bins[: BIN_COUNT // 5].mean(axis=0)
    return np.append(change / (np.linalg.norm(change) + _NORM_OFFSET), bins[-1] / 2)


def pool_temporal_bins(scores: FloatArray) -> FloatArray:
    """Average, or repeat, (segments, classes) scores into `BIN_COUNT` equal bins."""
    repeated = np.repeat(scores, BIN_COUNT, axis=0)
    return np.asarray(repeated.reshape(BIN_COUNT, len(scores), -1).mean(axis=1))

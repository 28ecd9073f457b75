"""Predictions from a model that scores each crop by itself."""

import numpy as np

from mien.core.attributes import ATTRIBUTES
from mien.core.batch import Predictions
from mien.core.labels import find_neutral_class
from mien.errors import ModelError
from mien.inference.graph import Graph, Shapes
from mien.inference.spec import ModelSpec
from mien.utils.typing import BoolArray, FloatArray, ImageArray


class ImagePredictor:
    context_s = 0.0

    def __init__(self, graph: Graph, spec: ModelSpec, batch_size: int) -> None:
        self._graph, self._batch_size = graph, batch_size
        self._views_deg = spec.views_deg
        names = graph.shapes.keys() - {"crops"}
        if unknown := sorted(names - ATTRIBUTES.keys()):
            raise ModelError(
                f"{graph.path}: its output {unknown[0]!r} is unknown. Upgrade Mien, or call "
                "mien.core.attributes.register_attribute."
            )
        expected: Shapes = {name: ATTRIBUTES[name].get_shape(len(spec.classes)) for name in names}
        expected["probabilities"] = [len(spec.classes)]
        expected |= {"crops": list(spec.crop.shape), "pose": [max(1, len(spec.views_deg))]}
        if spec.targets or "targets" in names:
            expected["targets"] = [len(spec.targets)]
        graph.check_shapes(expected)
        neutral = None if "intensity" in names else find_neutral_class(spec.classes)
        self._neutral_index = None if neutral is None else spec.classes.index(neutral)
        self.output_names = {
            *names - {"pose"},
            *(("pose", "yaw_deg") if spec.views_deg else ()),
            *(() if neutral is None else ("intensity",)),
        }

    def predict_images(self, crops: ImageArray, flip: bool) -> Predictions:
        if not flip:
            return self._predict_crops(crops)
        both = self._predict_crops(np.concatenate([crops, crops[:, :, ::-1]]))
        return merge_flipped(both[: len(crops)], both[len(crops) :])

    def predict_track(self, crops: ImageArray, times_s: FloatArray) -> Predictions:
        """Frames are not flipped, which would double the time."""
        return self._predict_crops(crops)

    def predict_frames(self, crops: ImageArray, embedding_mask: BoolArray) -> Predictions:
        return self._predict_crops(crops, embedding_mask)

    def _predict_crops(
        self, crops: ImageArray, embedding_mask: BoolArray | None = None
    ) -> Predictions:
        mask = np.ones(len(crops), bool) if embedding_mask is None else embedding_mask
        # Equal batches, since each one reads all weights from memory, however small it is.
        batches = np.array_split(
            np.arange(len(crops)), max(1, round(len(crops) / self._batch_size))
        )
        outputs = [Predictions(self._graph.compute_outputs(crops[r], mask[r])) for r in batches]
        data = Predictions.concatenate(outputs).data
        data["probabilities"] /= data["probabilities"].sum(axis=1, keepdims=True)
        if not self._views_deg:
            del data["pose"]
        elif "yaw_deg" not in data:
            data["yaw_deg"] = data["pose"] @ self._views_deg
        if self._neutral_index is not None:
            data["intensity"] = 1 - data["probabilities"][:, self._neutral_index]
        return Predictions(data)


def merge_flipped(original: Predictions, flipped: Predictions) -> Predictions:
    """Average each output with that of the horizontally flipped crop, by its attribute's rule."""
    merged = dict(original.data)
    for name, values in original.data.items():
        attribute, other = ATTRIBUTES[name], flipped.data[name]
        if attribute.flip == "ignore":
            continue
        other = -other if attribute.flip == "negate" else other
        other = other[:, ::-1] if attribute.flip == "reverse" else other
        if attribute.kind == "angle":
            # Takes the shorter arc, so that 179 and -179 average to 180.
            other = other - 360 * np.round((other - values) / 360)
        merged[name] = (values + other) / 2
    return Predictions(merged)

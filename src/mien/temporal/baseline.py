"""Correction of scores by each person's neutral baseline, estimated from frames at rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mien.core.batch import Predictions
from mien.core.labels import find_neutral_class, match_classes
from mien.results import HIDDEN_EXPRESSION_QUALITIES
from mien.temporal.frames import FramePredictions
from mien.temporal.windowing import get_time_s, iter_windows
from mien.utils.typing import BoolArray, FloatArray

_MAX_BASELINE_ODDS = 0.02
# A face at rest may score as mildly sad or angry, which is what the baseline corrects.
_MIN_NEUTRAL_PROBABILITY = 1 / 3
_MIN_RESTING_FRACTION = 0.5
_RETRY_INTERVAL_S = 1.0
_EPSILON = 1e-9


@dataclass(frozen=True, slots=True)
class _NeutralBaseline:
    """`factors` lower each class's baseline odds against neutral to `_MAX_BASELINE_ODDS`."""

    intensity: float
    factors: FloatArray
    duration_s: float


def apply_baseline(
    frames: Iterable[FramePredictions], baseline_s: float, classes: Sequence[str]
) -> Iterator[FramePredictions]:
    """Yield one source's frames with the baseline applied. Still images are unchanged.

    A baseline comes from the first `baseline_s` seconds in which the face is mostly at rest, and
    applies from their start. Earlier frames stay uncorrected, with a `baseline_s` output of 0.
    """
    baselines: dict[int, _NeutralBaseline] = {}
    no_baseline = _NeutralBaseline(0.0, np.ones(len(classes)), 0.0)
    for window, output_slice in iter_windows(frames, _RETRY_INTERVAL_S, baseline_s):
        attempted_keys: set[int] = set()
        for frame in window[output_slice]:
            if frame.time_s is None or not frame.faces:
                yield frame
                continue
            keys = _get_face_keys(frame)
            for key in set(keys) - baselines.keys() - attempted_keys:
                attempted_keys.add(key)
                samples = [
                    (other, row)
                    for other in window
                    if 0 <= get_time_s(other) - frame.time_s <= baseline_s
                    for row, other_key in enumerate(_get_face_keys(other))
                    if other_key == key
                ]
                if baseline := _estimate_baseline(samples, classes, baseline_s):
                    baselines[key] = baseline
            face_baselines = [baselines.get(key, no_baseline) for key in keys]
            yield replace(
                frame, predictions=_correct_predictions(frame.predictions, face_baselines)
            )


def _get_face_keys(frame: FramePredictions) -> list[int]:
    """Return each face's person, or its track if the model cannot tell persons apart."""
    if (persons := frame.predictions.data.get("person")) is None:
        return [face.track for face in frame.faces]
    return list(map(int, persons))


def _estimate_baseline(
    samples: Sequence[tuple[FramePredictions, int]], classes: Sequence[str], baseline_s: float
) -> _NeutralBaseline | None:
    """Use the lowest-intensity quartile of (frame, row) `samples`; None unless most are at rest."""
    if (neutral := find_neutral_class(classes)) is None:
        return None
    neutral_index = classes.index(neutral)
    predictions = Predictions.concatenate([f.predictions[row : row + 1] for f, row in samples])
    is_resting = _find_resting_rows(predictions.probabilities, classes, neutral_index)
    is_resting &= [f.faces[row].quality not in HIDDEN_EXPRESSION_QUALITIES for f, row in samples]
    if is_resting.mean() < _MIN_RESTING_FRACTION:
        return None
    intensity = predictions.data.get("intensity", np.zeros(len(samples)))
    rows = np.argsort(np.where(is_resting, intensity, np.inf), kind="stable")
    rows = rows[: len(samples) // 4 + 1]
    means = predictions.probabilities[rows].mean(axis=0).clip(_EPSILON)
    factors = np.minimum(1, _MAX_BASELINE_ODDS * means[neutral_index] / means)
    factors[neutral_index] = 1
    return _NeutralBaseline(float(intensity[rows].mean()), factors, baseline_s)


def _find_resting_rows(
    probabilities: FloatArray, classes: Sequence[str], neutral_index: int
) -> BoolArray:
    is_resting = probabilities[:, neutral_index] >= _MIN_NEUTRAL_PROBABILITY
    # A smile is an expression even when it is faint.
    for index in match_classes(["happiness"], classes).values():
        is_resting &= probabilities.argmax(axis=1) != index
    return is_resting


def _correct_predictions(
    predictions: Predictions, baselines: list[_NeutralBaseline]
) -> Predictions:
    scaled = predictions.probabilities * [baseline.factors for baseline in baselines]
    data = predictions.data | {
        "probabilities": scaled / scaled.sum(axis=1, keepdims=True),
        "baseline_s": np.array([baseline.duration_s for baseline in baselines]),
    }
    if predictions.intensity is not None:
        floors = np.array([baseline.intensity for baseline in baselines])
        data["intensity"] = (predictions.intensity - floors).clip(0) / (1 - floors).clip(_EPSILON)
    return Predictions(data)

"""Approximate action unit, intensity and occlusion labels for photos, which have no true ones."""

import numpy as np

from mien.core.labels import EXPRESSIONS
from mien.models.multitask import ACTION_UNITS
from mien.utils.typing import FloatArray
from recipes.records import CROP, PADDED_CROP, Records

# For each class, the units whose FACS prototype is unambiguous: intensities of present units, and
# absent units. All other units are left unlabeled.
_PROTOTYPES = {
    "neutral": ({}, (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 18, 20, 22, 24, 28)),
    "happiness": ({}, (4, 5, 9, 15, 17, 18, 20, 22, 24, 28)),
    "surprise": ({1: 0.55, 2: 0.6, 5: 0.55}, (4, 6, 7, 9, 14, 15, 17, 20, 24, 28, 43)),
    "sadness": ({1: 0.4, 15: 0.4}, (2, 5, 12, 22)),
    "anger": ({4: 0.7}, (1, 2, 12)),
    "disgust": ({4: 0.55, 7: 0.5, 9: 0.65, 10: 0.5}, (2, 5, 12)),
    "fear": ({1: 0.65, 5: 0.6, 20: 0.45}, (6, 9, 12, 18, 24, 43)),
}
_MIN_CLASS_PROBABILITY = 0.7
_FULL_INTENSITY = 0.85
# Below the first eye-to-cheek brightness ratio nearly all faces wear sunglasses; above the second,
# nearly none.
_SUNGLASSES_RATIO_RANGE = (0.3, 0.6)
_HAPPINESS = EXPRESSIONS.index("happiness")


def add_weak_labels(records: Records) -> Records:
    """Return a copy of photo `records` with estimated `action_units` and `intensity`.

    The input's `action_units` are the head model's fit, which is reliable only at the mouth.
    The face mesh leaves closed eyes open, so it gives no label for au43.
    """
    records, probabilities = records.copy(), records["probabilities"]
    fitted = dict(zip(ACTION_UNITS, records["action_units"].T.copy(), strict=True))
    records["action_units"] = np.nan
    units = dict(zip(ACTION_UNITS, records["action_units"].T, strict=True))
    for class_index, name in enumerate(EXPRESSIONS):
        present, absent = _PROTOTYPES[name]
        for number, intensity in (dict.fromkeys(absent, 0.0) | present).items():
            units[f"au{number:02}"][probabilities[:, class_index] >= _MIN_CLASS_PROBABILITY] = (
                intensity
            )
    # The fit explains mouth width by au18 in narrow mouths and by au12 in wide ones.
    smile = np.interp(fitted["au12"] - fitted["au18"], (-0.35, 0.25), (0.3, 1.0))
    happiness = probabilities[:, _HAPPINESS]
    is_graded = np.isfinite(smile) & (happiness + probabilities[:, 0] >= _MIN_CLASS_PROBABILITY)
    for unit, intensity in (("au12", smile), ("au06", 0.7 * smile), ("au10", 2 * fitted["au10"])):
        units[unit][is_graded] = (happiness * intensity.clip(0, 1))[is_graded]
    units["au25"][:], units["au26"][:] = fitted["au25"], fitted["au26"]
    # Without a mesh, a faint smile cannot be told from a laugh, so its intensity stays unknown.
    smile = np.where(np.isnan(smile) & (happiness < 0.5), _FULL_INTENSITY, smile)
    others = 1 - probabilities[:, 0] - happiness
    records["intensity"] = (happiness * smile + _FULL_INTENSITY * others).clip(0, 1)
    return records


def detect_sunglasses(records: Records) -> FloatArray:
    """Return 1, 0 or NaN (uncertain) for each record, from the brightness just below the eyes."""
    landmarks = np.nan_to_num(records["landmarks"])

    def measure_brightness(points: FloatArray) -> FloatArray:
        pixels = (
            (points * CROP.size + PADDED_CROP.size / 2).clip(0, PADDED_CROP.size - 1).astype(int)
        )
        levels = records["crop"][np.arange(len(records))[:, None], pixels[..., 1], pixels[..., 0]]
        return np.asarray(levels.mean(axis=1) + 5)

    lower_lids = landmarks[:, [40, 41, 46, 47]]
    cheeks = (lower_lids + landmarks[:, [31, 48, 54, 35]]) / 2
    down = np.array([0, 1])
    ratios = measure_brightness(lower_lids + 0.05 * down) / measure_brightness(cheeks + 0.04 * down)
    low, high = _SUNGLASSES_RATIO_RANGE
    return np.select([ratios < low, ratios > high], [1, 0], np.nan)

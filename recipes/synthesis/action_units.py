"""The correspondence between FACS action units and the head model's blendshapes."""

from functools import cache

import numpy as np

from mien.models.multitask import ACTION_UNITS
from mien.utils.typing import FloatArray
from recipes.synthesis.head_model import HeadModel

# For each action unit, the blendshape weights that give it an intensity of 1.
_BLENDSHAPES = {
    "au01": {"browInnerUp": 1.1},
    "au02": {"browOuterUp": 1.1},
    "au04": {"browDown": 1.1},
    "au05": {"eyeWide": 1.0},
    "au06": {"cheekRaiser": 0.8},
    "au07": {"eyeSquint": 1.0},
    "au09": {"noseSneer": 1.0},
    "au10": {"mouthUpperUp": 0.8},
    "au12": {"mouthSmile": 1.0},
    "au14": {"mouthDimple": 1.0},
    "au15": {"mouthFrown": 1.0},
    "au17": {"mouthShrugLower": 1.0},
    "au18": {"mouthPucker": 1.0},
    "au20": {"mouthStretch": 1.0},
    "au22": {"mouthFunnel": 0.8},
    "au24": {"mouthPress": 1.0},
    "au25": {"mouthLowerDown": 0.8},
    "au26": {"jawOpen": 0.6},
    "au28": {"mouthRollLower": 1.0, "mouthRollUpper": 1.0},
    "au43": {"eyeBlink": 1.0},
}
# The lip gaps at which au25 (lips part) is 0 and 1.
_LIP_GAP_RANGE_CM = (0.15, 1.3)


def sample_independent_units(model: HeadModel, rng: np.random.Generator) -> FloatArray:
    """Return blendshape weights in which each action unit is active independently of the others."""
    is_active = rng.random(len(ACTION_UNITS)) < rng.uniform(0.08, 0.3)
    intensities = is_active * rng.uniform(0.2, 1.1, len(ACTION_UNITS))
    blendshapes = {
        name: weight * intensity
        for unit, intensity in zip(ACTION_UNITS, intensities, strict=True)
        for name, weight in _BLENDSHAPES[unit].items()
    }
    # Both lower the upper lid, and beyond a sum of 1 it passes through the lower lid.
    blendshapes["eyeBlink"] = min(blendshapes["eyeBlink"], 1 - 0.3 * blendshapes["eyeSquint"])
    weights = model.build_weights(blendshapes)
    return np.asarray(weights * rng.normal(1, 0.06, len(weights)))


def measure_action_units(model: HeadModel, weights: FloatArray) -> FloatArray:
    """Return the intensities, 0 to 1, of `ACTION_UNITS` for the model's `weights`.

    Several blendshapes part the lips, so au25 is measured from the lip gap.
    """
    blendshape_weights = np.where(np.arange(len(weights)) < model.identity_count, 0, weights)
    bases = _build_unit_bases(model)
    intensities = bases @ blendshape_weights / np.square(bases).sum(axis=1)
    landmarks = model.landmark_model.compute_vertices(blendshape_weights)
    intensities[ACTION_UNITS.index("au25")] = convert_lip_gap(landmarks[62, 1] - landmarks[66, 1])
    return np.asarray(intensities.clip(0, 1))


@cache
def _build_unit_bases(model: HeadModel) -> FloatArray:
    return np.array([model.build_weights(_BLENDSHAPES[unit]) for unit in ACTION_UNITS])


def convert_lip_gap(gap_cm: FloatArray) -> FloatArray:
    """Return the intensity of au25 for the distance between the inner lips."""
    return np.asarray(np.interp(gap_cm, _LIP_GAP_RANGE_CM, (0, 1)))

"""Blendshape weights for each expression class, after the FACS prototypes."""

import numpy as np

from mien.utils.typing import FloatArray
from recipes.synthesis.head_model import HeadModel

# For each class, presets of the upper face and of the mouth. Any pair is an instance of the class.
_PRESETS = {
    "neutral": (
        ["", "", "", "", "eyeBlink .25", "eyeBlink .8", "browOuterUp .15"],
        ["", "", "", "", "", "jawOpen .06", "jawOpen .15 mouthFunnel .15", "mouthPucker .15"],
    ),
    "happiness": (
        ["cheekRaiser .5 eyeSquint .4", "cheekRaiser .3 cheekSquint .3 browOuterUp .2"],
        [
            "mouthSmile .85 mouthUpperUp .35 mouthLowerDown .4 jawOpen .06",
            "mouthSmile .9 mouthUpperUp .4 mouthLowerDown .3 jawOpen .22",
            "mouthSmile .8 mouthDimple .25",
        ],
    ),
    "surprise": (
        [
            "browInnerUp 1.1 browOuterUp 1.2 eyeWide .9",
            "browInnerUp .8 browOuterUp .9 eyeWide .8",
            "browInnerUp .6 browOuterUp .7 eyeWide .45",
        ],
        [
            "jawOpen .5",
            "jawOpen .7 mouthLowerDown .15",
            "jawOpen .55 mouthUpperUp .25 mouthStretch .15 mouthDimple .2",
            "jawOpen .45 mouthFunnel .3 mouthPucker .2",
            "jawOpen .33 mouthFunnel .25",
            "jawOpen .2 mouthPucker .2",
            "jawOpen .27 mouthUpperUp .2",
            "jawOpen .3 mouthUpperUp .15 mouthSmile .12",
            "jawOpen .13 mouthLowerDown .15",
        ],
    ),
    "sadness": (
        [
            "browInnerUp .8 browDown .45 eyeBlink .15",
            "browInnerUp .6 browDown .6 eyeSquint .4",
            "browInnerUp 1 browDown .8 eyeSquint .2",
            "browInnerUp .5 browDown .2 eyeBlink .25 eyeLookDown .25",
        ],
        [
            "mouthFrown .8 mouthShrugLower .6",
            "mouthFrown .5 mouthShrugLower .8 mouthPucker .2 mouthShrugUpper .2",
            "mouthFrown .6 mouthShrugLower .3 mouthPress .3 mouthStretch .25",
            "mouthFrown .45",
            "mouthFrown 1 mouthShrugLower .7 mouthPucker .15",
        ],
    ),
    "anger": (
        [
            "browDown 1.1 eyeSquint .5",
            "browDown 1.1 eyeWide .6 eyeSquint .3",
            "browDown 1 eyeSquint .6 noseSneer .2",
            "browDown .8 eyeSquint .8 eyeBlink .15",
        ],
        [
            "mouthPress .7 mouthShrugLower .4 mouthRollLower .3 mouthRollUpper .3",
            "mouthPucker .35 mouthPress .5 mouthShrugLower .35 jawForward .25",
            "mouthPress .3 mouthFrown .2",
            "mouthPress .5 mouthPucker .2 mouthRollUpper .3",
            "mouthShrugLower .45 mouthPress .4 mouthFrown .2",
            "mouthUpperUp .45 mouthLowerDown .75 mouthFunnel .25 jawForward .4",
            "jawOpen .4 mouthUpperUp .5 mouthLowerDown .55 mouthStretch .3",
        ],
    ),
    "disgust": (
        [
            "noseSneer .9 browDown .7 eyeSquint .7 cheekSquint .5 cheekRaiser .3",
            "noseSneer .7 browDown .45 eyeSquint .5 cheekRaiser .5 eyeBlink .2",
            "noseSneer 1 browDown .9 eyeSquint .8 cheekRaiser .5 eyeBlink .35",
            "noseSneer .7 browDown .9 browInnerUp .5 eyeSquint .8 cheekRaiser .6 eyeBlink .2",
        ],
        [
            "mouthUpperUp .7 mouthFrown .4 mouthShrugLower .4",
            "mouthUpperUp .7 mouthLowerDown .4 mouthStretch .4 mouthFrown .35 jawOpen .08",
            "mouthUpperUp .6 mouthFrown .5 jawOpen .2 mouthLowerDown .3",
            "mouthUpperUp .8 mouthLowerDown .7 mouthStretch .7 mouthFrown .6 jawOpen .05",
            "mouthShrugUpper .5 mouthShrugLower .8 mouthFrown 1 mouthUpperUp .45 mouthStretch .3",
            "mouthShrugUpper .6 mouthShrugLower .7 mouthFrown .5 mouthUpperUp .2",
        ],
    ),
    "fear": (
        [
            "browInnerUp 1 browDown .4 browOuterUp .3 eyeWide .9",
            "browInnerUp .9 browOuterUp .55 browDown .2 eyeWide 1",
            "browInnerUp .8 browDown .55 eyeWide .6",
            "browInnerUp 1.3 browDown .5 browOuterUp .4 eyeWide .6",
            "browInnerUp 1.2 browDown .9 eyeWide 1",
            "browInnerUp 1.1 browDown .7 eyeWide .4 cheekRaiser .2",
        ],
        [
            "mouthStretch .8 mouthLowerDown .45 mouthFrown .3 jawOpen .1",
            "mouthStretch .6 mouthLowerDown .3 mouthFrown .35 jawOpen .28",
            "mouthStretch .45 mouthFrown .35 jawOpen .1",
            "mouthStretch .9 mouthLowerDown .7 mouthUpperUp .35 mouthSmile .2 jawOpen .08",
            "mouthStretch .7 mouthLowerDown .5 mouthUpperUp .35 mouthFrown .3 jawOpen .2",
            "mouthStretch .55 mouthUpperUp .25 mouthLowerDown .35 jawOpen .15",
            "mouthStretch .3 mouthLowerDown .25 mouthUpperUp .15 jawOpen .2",
        ],
    ),
}
_VISEMES = [
    "",
    "jawOpen .25 mouthLowerDown .2",
    "jawOpen .15 mouthLowerDown .3 mouthUpperUp .15",
    "jawOpen .08 mouthLowerDown .35 mouthUpperUp .15 mouthStretch .15 mouthDimple .15",
    "jawOpen .18 mouthFunnel .4 mouthPucker .2",
    "jawOpen .08 mouthPucker .6 mouthFunnel .2",
    "jawOpen .04 mouthFunnel .45 mouthLowerDown .2 mouthUpperUp .15",
    "mouthPress .35 mouthRollLower .25 mouthRollUpper .25",
    "mouthRollLower .5 mouthUpperUp .2 jawOpen .05",
]
_GAZE_DIRECTIONS = [
    "eyeLookUp",
    "eyeLookDown",
    "eyeLookIn_L eyeLookOut_R",
    "eyeLookOut_L eyeLookIn_R",
]


def compute_mean_weights(model: HeadModel, label: str) -> FloatArray:
    """Return the mean weights of class `label` at full intensity."""
    region_means = [
        np.mean([model.build_weights(_parse_preset(preset)) for preset in presets], axis=0)
        for presets in _PRESETS[label]
    ]
    return np.asarray(sum(region_means))


def sample_expression(model: HeadModel, label: str, rng: np.random.Generator) -> FloatArray:
    """Return the weights of a random instance of class `label` at full intensity."""
    blendshapes = {}
    for presets in _PRESETS[label]:
        gain = rng.uniform(0.65, 1.2)
        for name, weight in _parse_preset(presets[rng.integers(len(presets))]).items():
            blendshapes[name] = weight * gain * rng.uniform(0.7, 1.25)
    weights = model.build_weights(blendshapes)
    return np.asarray(weights * rng.normal(1, 0.08, len(weights)))


def sample_speech(model: HeadModel, rng: np.random.Generator) -> FloatArray:
    """Return the weights of a neutral face during speech: a random viseme, and at times a blink."""
    viseme = _parse_preset(_VISEMES[rng.integers(len(_VISEMES))])
    blendshapes = {name: weight * rng.uniform(0.4, 1.3) for name, weight in viseme.items()}
    if rng.random() < 0.3:
        blendshapes["eyeBlink"] = rng.uniform(0.3, 1)
    return model.build_weights(blendshapes)


def sample_resting_weights(model: HeadModel, rng: np.random.Generator) -> FloatArray:
    """Return a random gaze direction plus small noise on every blendshape."""
    names = sorted({name.split("_")[0] for name in model.blendshape_names})
    blendshapes = {name: rng.normal(0, 0.015 if "jaw" in name else 0.04) for name in names}
    gaze_names = _GAZE_DIRECTIONS[rng.integers(len(_GAZE_DIRECTIONS))].split()
    return model.build_weights(blendshapes | dict.fromkeys(gaze_names, abs(rng.normal(0, 0.2))))


def _parse_preset(text: str) -> dict[str, float]:
    tokens = text.split()
    return dict(zip(tokens[::2], map(float, tokens[1::2]), strict=True))

"""The FACS names of the action units, and the selection of units for a short label."""

from collections.abc import Mapping

ACTION_UNIT_NAMES = {
    "au01": "inner brow raiser",
    "au02": "outer brow raiser",
    "au04": "brow lowerer",
    "au05": "upper lid raiser",
    "au06": "cheek raiser",
    "au07": "lid tightener",
    "au09": "nose wrinkler",
    "au10": "upper lip raiser",
    "au12": "lip corner puller",
    "au14": "dimpler",
    "au15": "lip corner depressor",
    "au17": "chin raiser",
    "au18": "lip pucker",
    "au20": "lip stretcher",
    "au22": "lip funneler",
    "au24": "lip pressor",
    "au25": "lips part",
    "au26": "jaw drop",
    "au28": "lip suck",
    "au43": "eyes closed",
}

_MIN_LABEL_INTENSITY = 0.3
_MAX_LABEL_COUNT = 3


def select_strongest_labels(intensities: Mapping[str, float]) -> list[str]:
    """Return up to three keys whose intensity is at least 0.3, the strongest first."""
    labels = [label for label, value in intensities.items() if value >= _MIN_LABEL_INTENSITY]
    return sorted(labels, key=intensities.__getitem__, reverse=True)[:_MAX_LABEL_COUNT]

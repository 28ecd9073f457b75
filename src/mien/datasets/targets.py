"""Numeric labels, such as action unit intensities or valence: their names, values and scales."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from mien.core.attributes import MAX_TARGET_MAGNITUDE
from mien.errors import DatasetError, UsageError
from mien.utils.csv_reader import parse_number

_AFFECT_DIMENSIONS = ("valence", "arousal", "dominance")
# OpenFace appends `_r` to an intensity.
_ACTION_UNIT_PATTERN = re.compile(r"au_?(\d{1,2})(?:_r)?")
_FACS_LETTERS = {letter: float(level) for level, letter in enumerate("abcde", 1)}
_FACS_MAXIMUM = 5.0
# An intensity that rounds to B or more counts as an occurrence, as is usual for DISFA.
_FACS_THRESHOLD = 1.5

type TargetRequests = Mapping[str, TargetScale | None]
"""The targets that the user named, each with its scale if that was given."""


@dataclass(frozen=True, slots=True)
class TargetScale:
    """The scale of one numeric label in a dataset.

    Attributes:
        threshold: For F1, a value above it is positive.
        is_inferred: The limits are only the integers that enclose the data.
    """

    name: str
    minimum: float
    maximum: float
    threshold: float
    is_inferred: bool = False


def normalize_target_name(name: str) -> str:
    """Return a lowercase name that is valid in R and SPSS. `AU 4` and `AU04_r` give `au04`."""
    name = re.sub(r"\W+", "_", name.lower()).strip("_")
    match = _ACTION_UNIT_PATTERN.fullmatch(name)
    return f"au{int(match[1]):02}" if match else name


def is_action_unit(name: str) -> bool:
    return _ACTION_UNIT_PATTERN.fullmatch(name) is not None


def is_target(name: str, requests: TargetRequests) -> bool:
    """Without `requests`, action units and the dimensions of affect are targets."""
    name = normalize_target_name(name)
    return name in requests if requests else is_action_unit(name) or name in _AFFECT_DIMENSIONS


def parse_target_requests(texts: Iterable[str]) -> TargetRequests:
    """Parse each `NAME`, `NAME:MIN:MAX` or `NAME:MIN:MAX:THRESHOLD`."""
    requests: dict[str, TargetScale | None] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        column, *number_texts = text.split(":")
        name, numbers = normalize_target_name(column), list(map(_parse_value, number_texts))
        if name and not numbers:
            requests[name] = None
        elif name and len(numbers) == 2 and numbers[0] < numbers[1]:
            requests[name] = _create_scale(name, numbers[0], numbers[1])
        elif name and len(numbers) == 3 and numbers[0] <= numbers[2] < numbers[1]:
            requests[name] = TargetScale(name, numbers[0], numbers[1], numbers[2])
        else:
            raise UsageError(
                "`targets` takes NAME, NAME:MIN:MAX or NAME:MIN:MAX:THRESHOLD, with MIN below MAX "
                f"and THRESHOLD between them, got {text!r}."
            )
    return requests


def parse_target_value(name: str, text: str) -> float:
    """Return NaN unless `text` is a number or, for an action unit, a FACS intensity letter."""
    if is_action_unit(name) and text.lower() in _FACS_LETTERS:
        return _FACS_LETTERS[text.lower()]
    return _parse_value(text)


def resolve_scales(
    cells: Mapping[str, Sequence[tuple[str, str]]], requests: TargetRequests
) -> tuple[TargetScale, ...]:
    """Return each target's scale, and validate its `cells`, which are (location, text).

    Action units share one scale: 0 to 1 if no value is higher, and otherwise FACS's 0 to 5.
    """
    values = {
        name: [parse_target_value(name, text) for _, text in column]
        for name, column in cells.items()
    }
    is_facs_scale = any(
        value > 1 or text.lower() in _FACS_LETTERS
        for name, column in cells.items()
        if is_action_unit(name) and not requests.get(name)
        for value, (_, text) in zip(values[name], column, strict=True)
    )
    scales = []
    for name, column in cells.items():
        scale = requests.get(name)
        if scale is None and is_action_unit(name):
            scale = _create_scale(name, 0.0, _FACS_MAXIMUM if is_facs_scale else 1.0)
        for value, (location, text) in zip(values[name], column, strict=True):
            if math.isnan(value):
                raise DatasetError(
                    f"{location}: {name} is {text[:40]!r}, not a number of at most a million. Save "
                    "it without a unit or thousands separator, or leave it empty if it is unknown."
                )
            if scale and not scale.minimum <= value <= scale.maximum:
                raise DatasetError(
                    f"{location}: {name} is {text}, outside its scale of {scale.minimum:g} to "
                    f"{scale.maximum:g}. Leave it empty if it is unknown, or give the scale in "
                    f"`targets` as {name}:MIN:MAX."
                )
        scales.append(scale or _infer_scale(name, values[name]))
    return tuple(scales)


def _parse_value(text: str) -> float:
    try:
        value = parse_number(text)
    except ValueError:
        return math.nan
    return value + 0.0 if abs(value) <= MAX_TARGET_MAGNITUDE else math.nan


def _create_scale(name: str, minimum: float, maximum: float) -> TargetScale:
    is_facs = is_action_unit(name) and (minimum, maximum) == (0, _FACS_MAXIMUM)
    return TargetScale(
        name, minimum, maximum, _FACS_THRESHOLD if is_facs else (minimum + maximum) / 2
    )


def _infer_scale(name: str, values: Sequence[float]) -> TargetScale:
    minimum = float(math.floor(min(values)))
    maximum = max(minimum + 1, float(math.ceil(max(values))))
    return TargetScale(name, minimum, maximum, (minimum + maximum) / 2, is_inferred=True)

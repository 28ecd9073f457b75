"""The one definition of each model output.

Flip averaging, smoothing, `Face`, the table's columns, reading tables back, summaries and the HTTP
schema all derive from these entries.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

ACTION_UNITS = tuple(
    f"au{unit:02}"
    for unit in (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 18, 20, 22, 24, 25, 26, 28, 43)
)
TARGET_PREFIX = "target_"
MAX_TARGET_MAGNITUDE = 1e6


@dataclass(frozen=True, slots=True)
class Target:
    """A numeric label that a model was trained to predict, and the limits of its scale."""

    name: str
    minimum: float
    maximum: float


@dataclass(frozen=True)
class Attribute:
    """One output of a model, with a value for each face.

    Attributes:
        name: The ONNX output, the attribute of `Face` and, for a single number, the column.
        description: One sentence, with the unit and sign.
        kind: `scalar`, `integer` and `angle` (degrees) are one number. `classes` has one for each
            class, and `multilabel` one for each of `labels`; if it has none, the model supplies
            them. `points` is `size` (x, y) pairs, as fractions of the crop's side from its center.
            `vector` may have any length.
        flip: How the value for a horizontally flipped crop is averaged with the original:
            as it is, negated, reversed, or not at all.
        column_prefix: Precedes each label or point in the column names.
        is_smoothed: Whether it is smoothed over time. The table then has `raw_` columns too.
        is_crop_rotation: Whether it is an angle within the crop, whose own roll has to be added.
        scope: `table` reaches every output, `face` only Python, and `model` only `Model.predict`.
        is_optional: Whether it is reported only if the analysis option of its name is set.
        derived_from: The model output from which post-processing computes it, if no model does.
        is_measure: False if it describes the analysis and not the face, so that it has no mean.
    """

    name: str
    description: str
    kind: Literal["scalar", "integer", "angle", "classes", "multilabel", "points", "vector"] = (
        "scalar"
    )
    labels: tuple[str, ...] = ()
    size: int = 0
    value_range: tuple[float, float] = (0, 1)
    decimals: int = 4
    flip: Literal["average", "negate", "reverse", "ignore"] = "average"
    column_prefix: str = ""
    is_smoothed: bool = False
    is_crop_rotation: bool = False
    scope: Literal["table", "face", "model"] = "table"
    is_optional: bool = False
    derived_from: str | None = None
    is_measure: bool = True

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Its columns in a table. Those of `classes` depend on the model."""
        if self.scope != "table" or self.kind in ("classes", "vector"):
            return ()
        if self.kind == "points":
            return tuple(
                f"{self.column_prefix}{index}_{axis}" for index in range(self.size) for axis in "xy"
            )
        if self.kind == "multilabel":
            return tuple(self.column_prefix + label for label in self.labels)
        return (self.name,)

    def get_shape(self, class_count: int) -> list[int] | None:
        """Return the shape of one face's value; None if any length will do."""
        shapes = {
            "classes": [class_count],
            "multilabel": [len(self.labels)],
            "points": [self.size, 2],
        }
        shape = shapes.get(self.kind, [])
        return None if self.kind == "vector" or shape == [0] else shape

    def convert_rows(self, rows: list[Any], classes: Sequence[str]) -> list[Any]:
        """Convert `ndarray.tolist()` of the output to the values that `Face` holds."""
        if self.kind in ("classes", "multilabel"):
            labels = self.labels or classes
            return [dict(zip(labels, row, strict=True)) for row in rows]
        if self.kind == "points":
            return [tuple(map(tuple, row)) for row in rows]
        return list(map(tuple, rows)) if self.kind == "vector" else rows

    def build_cells(self, value: Any, prefix: str = "") -> dict[str, float]:
        """Return one face's table cells by column name. Adding 0 turns -0.0 into 0.0."""
        decimals = self.decimals
        if isinstance(value, dict):
            prefix += self.column_prefix
            return {
                prefix + label: round(number, decimals) + 0.0 for label, number in value.items()
            }
        if self.kind == "points":
            numbers = (round(number, decimals) + 0.0 for point in value for number in point)
            return {prefix + name: n for name, n in zip(self.columns, numbers, strict=True)}
        return {
            prefix + self.name: value if self.kind == "integer" else round(value, decimals) + 0.0
        }


ATTRIBUTES: dict[str, Attribute] = {}
"""By name, in the order of their columns."""


def register_attribute(attribute: Attribute) -> None:
    """Make a model output known. Call it before a model that has the output is loaded."""
    if attribute.name in ATTRIBUTES:
        raise ValueError(f"The attribute {attribute.name!r} is already registered.")
    ATTRIBUTES[attribute.name] = attribute


def list_attributes(targets: Sequence[Target] = ()) -> list[Attribute]:
    """Return the registered attributes, with the labels and scales of a model's `targets`."""
    if not targets:
        return list(ATTRIBUTES.values())
    scales = ", ".join(f"{t.name} from {t.minimum:g} to {t.maximum:g}" for t in targets)
    attribute = replace(
        ATTRIBUTES["targets"],
        description=f"{ATTRIBUTES['targets'].description.removesuffix('.')}: {scales}.",
        labels=tuple(target.name for target in targets),
        value_range=(min(t.minimum for t in targets), max(t.maximum for t in targets)),
    )
    return list((ATTRIBUTES | {"targets": attribute}).values())


def get_measure_columns(table_columns: Iterable[str] = ()) -> dict[str, Attribute]:
    """Return the columns that are read back and summarized, apart from the classes'.

    The `target_` columns depend on the model, so they are taken from `table_columns`. Each is a
    `scalar` of its own, since their scales differ.
    """
    registered_columns = {
        column: attribute
        for attribute in ATTRIBUTES.values()
        if attribute.is_measure and attribute.kind != "points"
        for column in attribute.columns
    }
    return registered_columns | {
        column: replace(ATTRIBUTES["targets"], name=column, kind="scalar")
        for column in table_columns
        if column.startswith(TARGET_PREFIX)
    }


_ANGLE_RANGE = (-180, 180)

for _attribute in (
    Attribute(
        "probabilities",
        "The probability of the class. A face's probabilities sum to 1.",
        "classes",
        decimals=7,
        column_prefix="p_",
        is_smoothed=True,
    ),
    Attribute("intensity", "How strongly the expression is shown, 0 to 1.", is_smoothed=True),
    Attribute(
        "yaw_deg",
        "Head yaw in degrees, negative when the nose points to the image's left.",
        "angle",
        value_range=_ANGLE_RANGE,
        decimals=1,
        flip="negate",
    ),
    Attribute(
        "person",
        "The same for all tracks of one person, from 0 in each source.",
        "integer",
        value_range=(0, 2**31 - 1),
        derived_from="embedding",
        is_measure=False,
    ),
    Attribute(
        "pitch_deg",
        "Head pitch in degrees, positive with the nose up.",
        "angle",
        value_range=_ANGLE_RANGE,
        decimals=1,
    ),
    Attribute(
        "roll_deg",
        "Head roll in degrees, -180 to 180, positive clockwise as displayed.",
        "angle",
        value_range=_ANGLE_RANGE,
        decimals=1,
        flip="negate",
        is_crop_rotation=True,
    ),
    Attribute(
        "action_units", "The intensity of the action unit, 0 to 1.", "multilabel", ACTION_UNITS
    ),
    Attribute(
        "speaking",
        "How much the mouth moves as in speech, 0 to 1; empty for an image and under 8 frames a "
        "second.",
        derived_from="action_units",
    ),
    Attribute(
        "baseline_s",
        "The seconds from which the neutral baseline was estimated; 0 where no neutral frames had "
        "been found, so that the scores are uncorrected.",
        value_range=(0, 600),
        is_optional=True,
        derived_from="probabilities",
        is_measure=False,
    ),
    Attribute(
        "landmarks",
        "A coordinate of one of the usual 68 facial landmarks, in image pixels.",
        "points",
        size=68,
        decimals=1,
        flip="ignore",
        column_prefix="landmark_",
        is_optional=True,
    ),
    Attribute(
        "targets",
        "A fine-tuned model's estimate of a numeric label, on the scale of its training data.",
        "multilabel",
        value_range=(-MAX_TARGET_MAGNITUDE, MAX_TARGET_MAGNITUDE),
        # A label may tell left from right.
        flip="ignore",
        column_prefix=TARGET_PREFIX,
    ),
    Attribute(
        "parts",
        "(x, y) in image pixels for each of `mien.results.PARTS`, hidden ones too.",
        "points",
        size=13,
        flip="ignore",
        scope="face",
    ),
    Attribute(
        "occlusion",
        "The probability that the region is covered.",
        "multilabel",
        ("eyes", "mouth"),
        scope="face",
    ),
    Attribute(
        "embedding",
        "A vector that is similar for faces of one person.",
        "vector",
        scope="face",
        is_optional=True,
    ),
    Attribute(
        "encoding", "A frame's input to a temporal head.", "vector", flip="ignore", scope="model"
    ),
    Attribute("pose", "The probability of each view.", "vector", flip="reverse", scope="model"),
    Attribute("face", "The probability that the crop holds a face.", flip="ignore", scope="model"),
):
    register_attribute(_attribute)

"""Descriptions of the model's outputs and the table's columns, derived from `ATTRIBUTES`."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, Field

from mien.core.action_units import ACTION_UNIT_NAMES
from mien.core.attributes import Attribute, list_attributes
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.results import Quality, Status
from mien.tables.schema import Cell, build_columns

_JSON_TYPES = {str: "string", int: "integer", float: "number"}
_REQUIRED_VALUE_COLUMNS = ("source", "status")
_ENUM_VALUES = {"status": get_args(Status), "quality": get_args(Quality)}
# The description and an example of each column that is not a model output.
_FIXED_COLUMNS: dict[str, tuple[str, Cell]] = {
    "source": ("The `name` of the upload.", "interview.mp4"),
    "frame": ("Zero-based frame index in the source, counting skipped frames.", 50),
    "time_s": ("Seconds from the start of the file's earliest stream; null for an image.", 2.0),
    "status": ("Whether the row describes a face, a frame with none, or lost content.", "ok"),
    "track": ("One continuous appearance of a face, from 0 in each source.", 0),
    "x": ("Left edge of the bounding box, in pixels.", 82),
    "y": ("Top edge of the bounding box, in pixels.", 62),
    "width": ("Width of the bounding box, in pixels.", 90),
    "height": ("Height of the bounding box, in pixels.", 110),
    "face_score": ("The face detector's confidence, 0 to 1.", 0.93),
    "expression": ("The most probable class.", None),
    "confidence": ("The probability of `expression`, 0 to 1.", 1.0),
    "quality": ("`ok`, or the reason not to trust the outputs.", "ok"),
    "error": ("The cause, in a row whose `status` is `unreadable`.", None),
}


class OutputInfo(BaseModel):
    """One output of the model. An optional one is reported if the parameter of its name is set."""

    name: str
    description: str
    kind: str = Field(
        description="`scalar`, `integer`, `angle`, `classes`, `multilabel` or `points`."
    )
    columns: list[str] = Field(description="For `points`, x and y of each point in turn.")
    titles: dict[str, str] = Field(description="The FACS name of each action unit's column.")
    value_range: tuple[float, float] | None
    optional: bool


def describe_outputs(analyzer: Analyzer) -> list[OutputInfo]:
    return [
        OutputInfo(
            name=attribute.name,
            description=attribute.description,
            kind=attribute.kind,
            columns=_list_columns(attribute, analyzer.classes),
            titles={c: ACTION_UNIT_NAMES[c] for c in attribute.columns if c in ACTION_UNIT_NAMES},
            value_range=None if attribute.kind == "points" else attribute.value_range,
            optional=attribute.is_optional,
        )
        for attribute in _list_table_attributes(analyzer, AnalysisConfig())
    ]


def build_row_schema(analyzer: Analyzer) -> dict[str, Any]:
    """Return the JSON Schema of one table row, with a synthetic example."""
    classes = analyzer.classes
    attributes = _list_table_attributes(analyzer, AnalysisConfig(baseline_s=1))
    columns = build_columns(classes, attributes)
    properties: dict[str, dict[str, Any]] = {
        name: {
            "type": _JSON_TYPES[column_type]
            if name in _REQUIRED_VALUE_COLUMNS
            else [_JSON_TYPES[column_type], "null"],
            "description": _FIXED_COLUMNS.get(name, ("", None))[0],
        }
        for name, column_type in columns.items()
    }
    for name, values in {**_ENUM_VALUES, "expression": classes}.items():
        properties[name]["enum"] = [*values, *([] if name in _REQUIRED_VALUE_COLUMNS else [None])]
    example = {name: _FIXED_COLUMNS.get(name, ("", None))[1] for name in columns}
    example["expression"] = classes[0]
    for attribute in list_attributes(analyzer.model.spec.targets):
        for index, column in enumerate(_list_columns(attribute, classes)):
            for name in filter(properties.__contains__, (column, f"raw_{column}")):
                properties[name] |= _describe_column(attribute, column, is_raw=name != column)
                if attribute not in attributes:
                    properties[name]["description"] += " Always null with this model."
                elif attribute.is_optional:
                    del example[name]
                else:
                    is_top_class = attribute.kind == "classes" and index == 0
                    low, high = attribute.value_range
                    example[name] = columns[name](high if is_top_class else min(max(0, low), high))
    return {
        "type": "object",
        "description": "One face in one frame. A frame with no face has one row, and so does lost "
        "content; their other cells are null. The columns depend on the model.",
        "properties": properties,
        "required": list(example),
        "examples": [example],
    }


def _describe_column(attribute: Attribute, column: str, is_raw: bool) -> dict[str, Any]:
    sentences = [attribute.description]
    if column in ACTION_UNIT_NAMES:
        sentences.insert(0, f"{ACTION_UNIT_NAMES[column].capitalize()}.")
    if is_raw:
        sentences.append("Before smoothing and any baseline.")
    if attribute.is_optional:
        sentences.append(f"Only with the query parameter `{attribute.name}`.")
    schema: dict[str, Any] = {"description": " ".join(sentences)}
    if attribute.kind != "points":
        schema["minimum"], schema["maximum"] = attribute.value_range
    return schema


def _list_columns(attribute: Attribute, classes: Sequence[str]) -> list[str]:
    if attribute.kind == "classes":
        return [attribute.column_prefix + name for name in classes]
    return list(attribute.columns)


def _list_table_attributes(analyzer: Analyzer, config: AnalysisConfig) -> list[Attribute]:
    """Return the model's attributes, optional ones too, and those that `config` derives."""
    attributes = [*analyzer.model.attributes, *config.select_attributes(analyzer.model.attributes)]
    registered = list_attributes(analyzer.model.spec.targets)
    return [a for a in registered if a.scope == "table" and a in attributes]

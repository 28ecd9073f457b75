"""Conversion of results, episodes and summaries to pandas DataFrames."""

# Annotations stay strings so that `inspect.signature` works without importing pandas.
from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from mien.core.attributes import ATTRIBUTES
from mien.results import FrameResult
from mien.tables.derived import DerivedTable
from mien.tables.episodes import EPISODE_COLUMNS, Episode, EpisodeList
from mien.tables.schema import Columns, Row, build_columns, iter_rows
from mien.tables.summary import infer_summary_columns
from mien.tables.validation import reject_exhausted_iterator
from mien.utils.dependencies import require_extra

if TYPE_CHECKING:
    import pandas

_DTYPES = {str: "string", int: "Int64", float: "float64"}


def to_dataframe(
    results: Iterable[FrameResult] | Iterable[Episode] | Iterable[Row],
) -> pandas.DataFrame:
    """Convert the return value of `analyze`, `find_episodes`, `summarize` or `compute_*`.

    The rows and columns are those that the corresponding command writes. Integer columns are
    nullable, so an empty cell does not turn them into floats.
    """
    require_extra("pandas")
    import pandas

    if isinstance(results, pandas.DataFrame):
        return results
    records: list[Row] = []
    class_probabilities: dict[str, float] = {}
    output_names: set[str] = set()
    target_values: dict[str, float] = {}
    schema: Columns | None = EPISODE_COLUMNS if isinstance(results, EpisodeList) else None
    if isinstance(results, DerivedTable):
        schema = results.columns
    for item in reject_exhausted_iterator(cast("Iterable[FrameResult | Episode | Row]", results)):
        if isinstance(item, FrameResult):
            for face in item.faces:
                class_probabilities |= face.probabilities
                output_names.update(face.outputs)
                target_values |= face.targets or {}
            records += iter_rows(item)
        elif isinstance(item, Episode):
            schema = EPISODE_COLUMNS
            records.append(item.to_row())
        else:
            schema = schema or infer_summary_columns(item)
            records.append(item)
    # A derived column, such as `speaking` for images, exists even if no face has a value for it.
    attributes = (
        replace(attribute, labels=tuple(target_values)) if name == "targets" else attribute
        for name, attribute in ATTRIBUTES.items()
        if name in output_names
        or (attribute.derived_from in output_names and not attribute.is_optional)
    )
    schema = schema or build_columns(list(class_probabilities), attributes)
    dataframe = pandas.DataFrame(records, columns=list(schema))
    return dataframe.astype({name: _DTYPES[cell_type] for name, cell_type in schema.items()})

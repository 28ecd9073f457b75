"""A table computed from results, such as trials, with its schema and warnings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from pathlib import Path

from mien.tables.schema import Columns, Row
from mien.tables.writers import write_table
from mien.utils.filesystem import reserve_output


@dataclass(frozen=True, slots=True)
class DerivedTable:
    """Iterating yields the rows. A cell that a row lacks is empty.

    Attributes:
        warnings: What is missing from the table, and why.
    """

    columns: Columns
    rows: list[Row]
    warnings: list[str]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def write_file(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a .csv, .jsonl or .parquet file."""
        with reserve_output(Path(path), overwrite):
            write_table(Path(path), self.columns, self.rows)


def round_cells(values: Mapping[str, float]) -> Row:
    """Round to four decimals, and turn NaN into an empty cell and -0.0 into 0.0."""
    return {name: None if isnan(v) else round(float(v), 4) + 0.0 for name, v in values.items()}


def summarize_problems(examples_by_problem: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a warning for each problem that has examples, which names the first three."""
    return [
        f"{problem}: {len(examples):,} ({'; '.join(examples[:3])}{'; ...' * (len(examples) > 3)})."
        for problem, examples in examples_by_problem.items()
        if examples
    ]

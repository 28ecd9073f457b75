"""Streaming output of results as a console table."""

from collections.abc import Iterator, Sequence

from mien.cli.console import escape_control_characters
from mien.core.action_units import select_strongest_labels
from mien.core.attributes import ATTRIBUTES, TARGET_PREFIX
from mien.results import Face, FrameResult
from mien.tables.schema import Row, iter_rows

_DETAIL_INDENT = " " * 9
_LINE_WIDTH = 80
_OMITTED_DETAILS = ("intensity", "yaw_deg")


class ConsoleTable:
    """Prints each source name on a separate line, so that rows fit 80 columns for any name.

    For the same reason, a model's further outputs go on lines below each face's row.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._expression_width = max(len(name) for name in ("expression", *classes))
        self._source: str | None = None

    def print_result(self, result: FrameResult) -> None:
        if self._source is None:
            self._print_row(
                "frame", "time_s", "track", "box", "yaw_deg", "expression", "confidence"
            )
        if result.source != self._source:
            self._source = result.source
            print(escape_control_characters(result.source))
        for row, face in zip(iter_rows(result), result.faces or [None], strict=True):
            box = "{width}x{height} at {x},{y}".format_map(row) if result.faces else ""
            self._print_row(
                _format_cell(row, "frame"),
                _format_cell(row, "time_s", ".3f"),
                _format_cell(row, "track"),
                box,
                _format_cell(row, "yaw_deg", "z.0f"),
                _format_cell(row, "expression") or result.status,
                _format_cell(row, "confidence", ".0%"),
            )
            if face is not None:
                _print_details(face)

    def _print_row(self, *cells: str) -> None:
        format_specs = (">7", ">8", ">5", "<20", ">7", f"<{self._expression_width}", ">10")
        print(
            "  ".join(
                map(format, map(escape_control_characters, cells), format_specs, strict=True)
            ).rstrip()
        )


def _print_details(face: Face) -> None:
    lines: list[str] = []
    for detail in _iter_details(face):
        if lines and len(joined := f"{lines[-1]}, {detail}") <= _LINE_WIDTH:
            lines[-1] = joined
        else:
            lines.append(_DETAIL_INDENT + detail)
    for line in lines:
        print(line)


def _iter_details(face: Face) -> Iterator[str]:
    for name, value in face.outputs.items():
        attribute = ATTRIBUTES[name]
        if attribute.scope != "table" or name in _OMITTED_DETAILS or value is None:
            continue
        if attribute.kind == "angle":
            yield f"{name.removesuffix('_deg')} {value:z.0f}"
        elif attribute.kind == "integer":
            yield f"{name} {value}"
        elif attribute.kind == "scalar":
            yield f"{name} {value:.2f}"
        elif name == "targets":
            yield from (f"{TARGET_PREFIX}{label} {number:z.2f}" for label, number in value.items())
        elif attribute.kind == "multilabel":
            yield from (f"{label} {value[label]:.2f}" for label in select_strongest_labels(value))


def _format_cell(row: Row, column: str, format_spec: str = "") -> str:
    return "" if row.get(column) is None else format(row[column], format_spec)

"""Aligned Markdown tables, readable as plain text in a terminal."""

from collections.abc import Sequence


def format_markdown_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[cell.replace("|", "\\|") for cell in line] for line in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded_rows = (
        [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
        for line in lines
    )
    return "\n".join([title, "", *(f"| {' | '.join(cells)} |" for cells in padded_rows)])


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}"

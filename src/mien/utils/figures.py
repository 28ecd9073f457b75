"""Atomic saving of Matplotlib figures."""

from pathlib import Path
from typing import TYPE_CHECKING

from mien.utils.filesystem import write_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")


def write_figure(figure: Figure, path: Path) -> None:
    with write_output(path) as partial_path:
        figure.savefig(partial_path)

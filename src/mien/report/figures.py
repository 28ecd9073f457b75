"""Creation of Matplotlib figures without pyplot, so that they open no window."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def create_figure(inches: tuple[float, float]) -> Figure:
    from matplotlib.figure import Figure

    return Figure(inches, dpi=120, layout="constrained")

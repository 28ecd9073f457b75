"""The HTML report of an evaluation."""

# Annotations stay strings so that `inspect.signature` works without importing the evaluation code.
from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from mien.core.colors import get_class_colors
from mien.report.page import write_page
from mien.report.plots import plot_calibration, plot_views

if TYPE_CHECKING:
    from mien.evaluation.metrics import EvaluationMetrics


def write_evaluation_report(
    score: EvaluationMetrics, path: str | os.PathLike[str], title: str, *, overwrite: bool = False
) -> None:
    """Write `score` as one HTML file. `title` should name the model and the dataset."""
    from mien.evaluation.formatting import (
        build_confusion_table,
        build_summary_table,
        build_target_table,
        build_view_table,
        collect_warnings,
    )

    write_page(
        Path(path),
        "evaluation.html",
        overwrite,
        title=title,
        score=score,
        has_leakage=bool(score.overlap.subjects or score.overlap.duplicate_count),
        warnings=collect_warnings(score),
        colors=get_class_colors(score.classes),
        summary_table=build_summary_table(score),
        confusion_table=build_confusion_table(score),
        target_table=build_target_table(score),
        view_table=build_view_table(score),
        view_figure=plot_views(score) if score.by_view else None,
        calibration_figure=plot_calibration(score.calibration) if score.calibration else None,
    )

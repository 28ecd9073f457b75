"""The HTML report of a training run."""

# Annotations stay strings so that `inspect.signature` works without importing PyTorch.
from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mien.core.colors import get_class_colors
from mien.report.page import write_page
from mien.report.plots import plot_training

if TYPE_CHECKING:
    from mien.training.history import TrainingResult


def write_training_report(
    trained: TrainingResult, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write the learning curves, classes and training data of `trained` as one HTML file."""
    spec = trained.spec
    warnings = dict.fromkeys(line for stage in trained.stages for line in _collect_warnings(stage))
    write_page(
        Path(path),
        "training.html",
        overwrite,
        title=f"Training of {spec.name}",
        architecture=spec.architecture,
        stages=[(stage, plot_training(stage.history, stage.metric)) for stage in trained.stages],
        warnings=list(warnings),
        colors=get_class_colors(spec.classes),
        targets=spec.targets,
        datasets=[(entry.name, entry.sample_count, entry.license) for entry in spec.training_data],
    )


def _collect_warnings(stage: TrainingResult) -> Iterator[str]:
    if stage.history[stage.best_epoch - 1].accuracy is None:
        yield "There was no validation set, so the last epoch was kept."
    else:
        name = stage.metric.name
        yield f"The epoch was selected by validation {name}, which is thus optimistically biased."
    if leaked_subjects := stage.overlapping_subjects:
        yield f"In both training and validation: {', '.join(leaked_subjects)}."
    if stage.no_face_count:
        yield f"Excluded because no face was detected: {stage.no_face_count:,}."
    yield from (*stage.notes, *stage.read_errors)

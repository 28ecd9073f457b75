"""The predictions over a track window, and the frame to explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import SubFigure

from mien.core.colors import get_class_colors
from mien.explanation.drawing import add_class_legend, set_heading
from mien.explanation.track_window import MAX_GAP_S, TrackWindow
from mien.inference.model import Model
from mien.utils.typing import FloatArray


@dataclass(frozen=True, slots=True)
class ScoreSeries:
    """`probabilities` is (frames, classes). `frame_index` selects the frame to explain."""

    times_s: FloatArray
    probabilities: FloatArray
    intensity: FloatArray | None
    frame_index: int

    @property
    def class_index(self) -> int:
        """The index of the most probable class at `frame_index`."""
        return int(self.probabilities[self.frame_index].argmax())


def predict_score_series(model: Model, window: TrackWindow, time_s: float | None) -> ScoreSeries:
    """Select the frame nearest to `time_s`, else that of maximum intensity, else confidence."""
    crops = window.crops
    predictions = (
        model.predict_track(crops, window.times_s)
        if window.has_timestamps
        else model.predict(crops)
    )
    intensity = predictions.intensity
    if time_s is not None:
        selection_scores = -np.abs(window.times_s - time_s)
    else:
        selection_scores = predictions.probabilities.max(1) if intensity is None else intensity
    return ScoreSeries(
        window.times_s, predictions.probabilities, intensity, int(selection_scores.argmax())
    )


def draw_score_series(panel: SubFigure, series: ScoreSeries, classes: Sequence[str]) -> None:
    gap_indices = np.flatnonzero(np.diff(series.times_s) > MAX_GAP_S) + 1

    def insert_gaps(values: FloatArray) -> FloatArray:
        return np.insert(values, gap_indices, np.nan, axis=0)

    axes, times_s = panel.subplots(), insert_gaps(series.times_s)
    for probabilities, color in zip(
        series.probabilities.T, get_class_colors(classes).values(), strict=True
    ):
        axes.plot(times_s, insert_gaps(probabilities), color=color, linewidth=1.5)
    if series.intensity is not None:
        axes.plot(times_s, insert_gaps(series.intensity), color="black", linewidth=2.2)
    description = (
        "Probabilities" if series.intensity is None else "Intensity (black) and probabilities"
    )
    set_heading(panel, f"{description}; the dashed line marks the frame shown below")
    axes.axvline(series.times_s[series.frame_index], color="black", linestyle="--", linewidth=1)
    axes.set(xlabel="Time (s)", ylim=(-0.03, 1.03))
    axes.margins(x=0.005)
    add_class_legend(axes, classes)

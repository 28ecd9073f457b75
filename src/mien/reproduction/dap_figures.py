"""The 3DCNN-DAP paper's loss curves (Fig. 5) and intensity curves (Fig. 6), for one dataset."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mien.datasets.track_cache import TrackCache
from mien.detection.base import Detector
from mien.inference.model import Model
from mien.reproduction.dap_experiments import RunResult
from mien.training import history
from mien.utils.filesystem import atomic_write

_COLUMN_COUNT = 4


def write_curves(result: RunResult, detector: Detector, path: Path) -> None:
    """Plot the losses, and the first test clip of each class, so that none is cherry-picked."""
    model = result.model
    assert isinstance(model, Model) and model.spec.temporal
    samples = list({sample.label: sample for sample in reversed(result.test.samples)}.values())
    tracks = TrackCache(samples, model.spec.crop, model.spec.temporal.rate_hz, detector)
    row_count = len(samples) // _COLUMN_COUNT + 1
    figure = Figure((3.2 * _COLUMN_COUNT, 2.7 * row_count), layout="constrained")
    figure.suptitle(f"3DCNN-DAP on {result.test.name}")
    _plot_losses(figure.add_subplot(row_count, _COLUMN_COUNT, 1), model)
    for index in tracks.has_face.nonzero()[0].tolist():
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, index + 2)
        track = tracks.read_track(index)
        sample = samples[index]
        predictions = model.predict_track(track.crops, track.times_s)
        assert predictions.intensity is not None
        label_probabilities = predictions.probabilities[:, model.spec.classes.index(sample.label)]
        axes.plot(track.times_s, predictions.intensity, color="black", label="intensity")
        axes.plot(track.times_s, label_probabilities, color="tab:orange", label="its class")
        axes.axvline(tracks.apexes_s[index], color="grey", linestyle=":", label="apex")
        axes.set(title=f"{sample.label}, {sample.subject}", xlabel="Time (s)", ylim=(-0.03, 1.03))
        axes.legend(fontsize="small", frameon=False)
    with atomic_write(path) as partial_path:
        figure.savefig(partial_path, dpi=100)


def _plot_losses(axes: Axes, model: Model) -> None:
    epochs = history.decode_history(model.metadata)
    curves: list[tuple[str, list[Any], str]] = [
        ("training", [epoch.loss for epoch in epochs], "C0"),
        ("validation", [epoch.validation_loss for epoch in epochs], "C3"),
    ]
    for name, losses, color in curves:
        if losses[0] is not None:
            axes.plot(losses, color=color, marker=".", label=name)
            axes.axhline(losses[0], color=color, linestyle=":")
    axes.set(title="Loss (dotted: at initialization)", xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small", frameon=False)

"""Explanations as Matplotlib figures. They do not use pyplot, so they need no closing."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure, SubFigure
from torch import nn

from mien.errors import MediaError, UsageError
from mien.explanation import part_panels
from mien.explanation.activations import trace_streams
from mien.explanation.image_panels import draw_branch_probabilities, draw_streams
from mien.explanation.part_maps import (
    compute_class_part_maps,
    get_part_layout,
    project_filters,
    require_dap,
)
from mien.explanation.score_series import ScoreSeries, draw_score_series, predict_score_series
from mien.explanation.track_window import TrackWindow, format_track_ids, select_track_window
from mien.inference.model import Model
from mien.inference.pretrained import DEFAULT_MODEL
from mien.inference.segments import get_context_radius_s, resample_crops
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.media.sources import Input, Source, is_single_source, list_sources
from mien.models.transfer import load_network
from mien.pipeline.analyzer import Analyzer
from mien.utils.typing import ImageArray

# A panel's height in inches, and its drawing function.
_Panel = tuple[float, Callable[[SubFigure], None]]

CLIP_MODEL = "dap"

_WIDTH_INCHES = 11


def explain(
    source: Input,
    model: str | Path | None = None,
    *,
    track: int | None = None,
    time_s: float | None = None,
    cropped: bool = False,
    detector: str | Path | None = None,
    on_error: Callable[[MediaError], None] | None = None,
) -> Figure:
    """Return a figure of a model's activations for one face in one frame.

    Args:
        source: One image or video.
        model: By default the pretrained image model for an image, and `dap` for a video.
        track: The table's track id. By default the longest track; in an image, the leftmost face.
        time_s: By default the time of maximum intensity within 30 s of the track's first frame.
        on_error: Called with a decoding error, after which the decoded frames are explained. If
            None, the `MediaError` is raised.
    """
    sources = list_sources(source)
    if not is_single_source(source):
        raise UsageError("The source must be one image or video, not a directory or a list.")
    analyzer = Analyzer(model or _select_default_model(sources[0]), detector=detector)
    name, spec = sources[0].name, analyzer.model.spec
    _check_explainable(analyzer.model)
    window = select_track_window(
        analyzer.iter_crops(source, cropped=cropped), name, track, time_s, on_error
    )
    series = predict_score_series(analyzer.model, window, time_s)
    network = load_network(analyzer.model)
    if spec.temporal:
        panels = _build_temporal_panels(network, spec, spec.temporal, window, series)
    else:
        panels = _build_image_panels(
            network, spec, window.crops[series.frame_index], not window.has_timestamps
        )
    if window.has_timestamps:
        panels.insert(0, (2.3, partial(draw_score_series, series=series, classes=spec.classes)))
    return _build_figure(_format_title(Path(name).name, spec, window, series), panels)


def explain_model(model: str | Path = CLIP_MODEL) -> Figure:
    """Return a figure of a DAP model's anchors and part filters."""
    loaded_model = Model(model)
    _check_explainable(loaded_model)
    network = require_dap(load_network(loaded_model), loaded_model.spec)
    classes = loaded_model.spec.classes
    filters = project_filters(network, len(classes))
    panels: list[_Panel] = [
        (4.0, partial(part_panels.draw_anchors, part_layout=get_part_layout(network))),
        (
            1 + 0.78 * len(classes),
            partial(part_panels.draw_filters, images=filters, classes=classes),
        ),
    ]
    return _build_figure(f"Model {loaded_model.spec.name}", panels)


def _check_explainable(model: Model) -> None:
    if model.temporal_head:
        raise UsageError(
            f"{model.spec.name} is a temporal head, which has no feature maps. Explain the image "
            "model that it was trained from."
        )


def _select_default_model(source: Source) -> str:
    return DEFAULT_MODEL if next(source.iter_frames()).time_s is None else CLIP_MODEL


def _build_image_panels(
    network: nn.Module, spec: ModelSpec, crop: ImageArray, is_still_image: bool
) -> list[_Panel]:
    activations = trace_streams(network, crop, spec.architecture, is_still_image and spec.flip_tta)
    shapes = [stream.image.shape for stream in activations.streams]
    streams_inches = sum(0.4 + 1.9 * height / width for height, width in shapes)
    branches_inches = max(1.3 + 0.27 * len(spec.views_deg), 0.8 + 0.2 * min(len(spec.classes), 12))
    return [
        (0.3 + streams_inches, partial(draw_streams, activations=activations)),
        (
            branches_inches,
            partial(draw_branch_probabilities, activations=activations, spec=spec),
        ),
    ]


def _build_temporal_panels(
    network: nn.Module,
    spec: ModelSpec,
    config: TemporalConfig,
    window: TrackWindow,
    series: ScoreSeries,
) -> list[_Panel]:
    dap, classes, frame_index = require_dap(network, spec), spec.classes, series.frame_index
    segment_times_s = (
        window.times_s[frame_index]
        + (np.arange(config.frame_count) - config.frame_count // 2) / config.rate_hz
    )
    segment = resample_crops(
        window.crops, window.times_s, segment_times_s, get_context_radius_s(config)
    )
    s4, d5 = compute_class_part_maps(dap, segment, len(classes))
    class_index, part_layout = series.class_index, get_part_layout(dap)
    draw_parts = partial(
        part_panels.draw_part_maps,
        s4=s4[class_index],
        d5=d5[class_index],
        part_layout=part_layout,
        name=classes[class_index],
    )
    draw_classes = partial(
        part_panels.draw_class_maps,
        crop=window.crops[frame_index],
        d5=d5,
        part_layout=part_layout,
        classes=classes,
    )
    return [(3.2, draw_parts), (0.6 + min(2, 10.5 / (1 + len(classes))), draw_classes)]


def _format_title(name: str, spec: ModelSpec, window: TrackWindow, series: ScoreSeries) -> str:
    time_text = f", {window.times_s[series.frame_index]:.2f} s" if window.has_timestamps else ""
    confidence = series.probabilities[series.frame_index, series.class_index]
    other_tracks = (
        f" Other tracks: {format_track_ids(window.other_tracks)}." if window.other_tracks else ""
    )
    return (
        f"{name}, track {window.track}{time_text}: {spec.classes[series.class_index]} "
        f"{confidence:.0%}\n"
        f"Model {spec.name}{', before smoothing' * window.has_timestamps}.{other_tracks}"
    )


def _build_figure(title: str, panels: list[_Panel]) -> Figure:
    heights = [height for height, _ in panels]
    # Disable mathtext, so that dollar signs in a name stay literal.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "axes.titlesize": 9}):
        figure = Figure((_WIDTH_INCHES, 0.5 + sum(heights)), dpi=130, layout="constrained")
        figure.suptitle(title, fontsize=12)
        subfigures = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)[:, 0]
        for subfigure, (_, draw) in zip(subfigures, panels, strict=True):
            draw(subfigure)
    return figure

"""One result together with its pixels: a plot, and color crops."""

# Annotations stay strings so that `inspect.signature` works without importing Matplotlib.
from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mien.core.action_units import ACTION_UNIT_NAMES
from mien.detection.alignment import warp_square_crop
from mien.errors import MediaError, UsageError
from mien.media.sources import Input, Source, is_single_source, list_sources
from mien.pipeline.overlay import draw_overlay
from mien.results import PARTS, Face, FrameResult
from mien.utils.typing import ImageArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Half the resolution of `time_s`.
_TIME_TOLERANCE_S = 5e-7
_FIGURE_SIDE_INCHES = 8
_MAX_HEAT_MAP_FACES = 8
_HEAT_MAP_ROW_INCHES = 0.28
_HEAT_MAP_LABEL_INCHES = 1.8


def plot_result(
    result: FrameResult, source: Input | Iterable[Input] | None = None, *, stream: int | None = None
) -> Figure:
    """Plot a result's frame with boxes, labels, head pose axes and any landmarks.

    If the model reports action units, a heat map below it shows those of the largest faces.

    Args:
        source: What was analyzed, or just this frame. It is needed unless that was a path.
        stream: The video stream, if one was given to `analyze`.
    """
    from matplotlib.figure import Figure

    faces = [face for face in result.faces if face.action_units is not None]
    image = draw_overlay(_read_frame(result, source, stream), result, show_track=len(faces) > 1)
    scale = _FIGURE_SIDE_INCHES / max(image.shape[:2])
    width_inches, height_inches = scale * image.shape[1], scale * image.shape[0]
    if faces:
        faces = sorted(faces, key=lambda face: -face.box.area)[:_MAX_HEAT_MAP_FACES]
        heat_map_inches = _HEAT_MAP_ROW_INCHES * len(faces)
        figure = Figure(
            (_FIGURE_SIDE_INCHES, height_inches + heat_map_inches + _HEAT_MAP_LABEL_INCHES),
            layout="constrained",
        )
        grid = figure.add_gridspec(
            2, height_ratios=(height_inches, heat_map_inches + _HEAT_MAP_LABEL_INCHES)
        )
        image_panel, heat_map_panel = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        axes = image_panel.add_subplot()
        _plot_action_units(heat_map_panel.add_subplot(), sorted(faces, key=lambda face: face.track))
    else:
        figure = Figure((width_inches, height_inches))
        axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(image)
    axes.set_axis_off()
    return figure


def _plot_action_units(axes: Axes, faces: list[Face]) -> None:
    units = list(faces[0].action_units)
    intensities = [list(face.action_units.values()) for face in faces]
    axes.imshow(intensities, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, values in enumerate(intensities):
        for column, value in enumerate(values):
            color = "white" if value > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", color=color, size=7, ha="center", va="center")
    unit_labels = [f"{unit.upper()} {ACTION_UNIT_NAMES[unit]}" for unit in units]
    axes.set_xticks(range(len(units)), unit_labels, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(faces)), [f"#{face.track}" for face in faces])
    axes.tick_params(labelsize=8)
    axes.set_title("Action unit intensity, 0 to 1", loc="left", size=9)


def crop_faces(
    result: FrameResult,
    source: Input | Iterable[Input] | None = None,
    *,
    size: int = 224,
    scale: float = 1.25,
    stream: int | None = None,
) -> list[ImageArray]:
    """Return a (size, size, 3) RGB crop of each face, set upright by its roll or its eyes.

    Args:
        source: As in `plot_result`.
        scale: The crop's side, relative to the longer side of the face's box.
        stream: As in `plot_result`.
    """
    if size < 1 or not 0 < scale < math.inf:
        raise UsageError(f"`size` and `scale` must be greater than 0, got {size} and {scale}.")
    image = _read_frame(result, source, stream)
    return [
        warp_square_crop(
            image,
            face.box.center,
            scale * max(face.box.width, face.box.height, 1),
            size,
            _get_roll_rad(face),
        )
        for face in result.faces
    ]


def _get_roll_rad(face: Face) -> float:
    if face.roll_deg is not None or face.parts is None:
        return math.radians(face.roll_deg or 0)
    # The line from the eyes to the mouth keeps its length in profile, unlike that between the eyes.
    eyes, mouth = (
        np.mean([xy for name, xy in zip(PARTS, face.parts, strict=True) if word in name], axis=0)
        for word in ("eye", "mouth")
    )
    return math.atan2(eyes[0] - mouth[0], mouth[1] - eyes[1])


def _read_frame(
    result: FrameResult, inputs: Input | Iterable[Input] | None, stream: int | None
) -> ImageArray:
    if result.error is not None:
        raise MediaError(result.source, result.error)
    source, time_s = _find_source(result, inputs), result.time_s
    # The rate of an image sequence is unknown here, so only a video file is searched by time.
    start_s = 0 if time_s is None or source.sequence_fps else max(0, time_s - _TIME_TOLERANCE_S)
    for frame in source.iter_frames(stream, start_s):
        if time_s is None or source.sequence_fps:
            is_match = frame.index == result.frame
        elif not (is_match := frame.time_s is None or frame.time_s <= time_s + _TIME_TOLERANCE_S):
            break
        if is_match:
            return frame.get_rgb()
    raise MediaError(result.source, f"it has no frame {result.frame}")


def _find_source(result: FrameResult, inputs: Input | Iterable[Input] | None) -> Source:
    if inputs is None:
        if not Path(result.source).exists():
            raise UsageError(f"{result.source} is not a file. Pass what was analyzed as `source`.")
        inputs = result.source
    if result.time_s is not None and Path(result.source).is_dir() and not is_single_source(inputs):
        return Source(result.source, Path(result.source), sequence_fps=1)
    sources = list_sources(inputs)
    matches = (
        sources if is_single_source(inputs) else [s for s in sources if s.name == result.source]
    )
    if not matches:
        raise UsageError(f"`source` does not include {result.source}.")
    return matches[0]

"""Drawing of bounding boxes, labels, head pose and landmarks on a frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mien.core.action_units import select_strongest_labels
from mien.core.colors import get_class_colors
from mien.core.geometry import Box
from mien.results import Face, FrameResult
from mien.utils.typing import ImageArray

type _Rectangle = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels. The last two are exclusive."""

_MIN_FONT_SIZE_PX = 10
_MIN_DETAILED_BOX_HEIGHT_EM = 4
_LABEL_PADDING_PX = 2
_AXIS_LENGTH_FRACTION = 0.3
# The head's right (as displayed), up and forward axes, in vermilion, green and sky blue.
_AXIS_COLORS = ((213, 94, 0), (0, 158, 115), (86, 180, 233))
_LANDMARK_COLOR = (255, 255, 255)
_SUBPIXEL_BITS = 4
# Jaw, brows, nose bridge and base, eyes, and outer and inner lips: (start, stop, is_closed).
_LANDMARK_CONTOURS = (
    *((0, 17, False), (17, 22, False), (22, 27, False), (27, 31, False), (31, 36, False)),
    *((36, 42, True), (42, 48, True), (48, 60, True), (60, 68, True)),
)


@dataclass(frozen=True, slots=True)
class _Label:
    lines: list[str]
    bounds: _Rectangle
    font_size: int
    color: tuple[int, ...]


def draw_overlay(image: ImageArray, result: FrameResult, show_track: bool = False) -> ImageArray:
    """Return a copy of `image` with a labeled box for each face, colored by expression.

    Landmarks, head pose axes and the strongest action units are drawn for a face that has them.
    Labels avoid other faces where they can, and never overlap each other: one with no free
    position is shortened or, failing that, left out.
    They name the track and person in a video frame, and with `show_track` in a still image too.
    """
    canvas, font = image.copy(), cv2.FontFace("sans")
    if not result.faces:
        return canvas
    colors = get_class_colors(result.faces[0].probabilities)
    show_track |= result.time_s is not None
    boxes = [(face.track, _get_bounds(face.box)) for face in result.faces]
    labels: list[_Label] = []
    # Larger faces have the first choice of label positions.
    for face in sorted(result.faces, key=lambda face: face.box.area, reverse=True):
        color = tuple(bytes.fromhex(colors[face.expression][1:]))
        x, y, width, height = map(int, face.box)
        font_size = max(_MIN_FONT_SIZE_PX, min(height // 5, max(canvas.shape[:2]) // 36))
        thickness = max(1, font_size // 8)
        is_detailed = height >= _MIN_DETAILED_BOX_HEIGHT_EM * font_size
        cv2.rectangle(canvas, (x, y), (x + width, y + height), color, thickness)
        if face.landmarks is not None:
            _draw_landmarks(canvas, face.landmarks, max(1, thickness // 2))
        if is_detailed and None not in (face.yaw_deg, face.pitch_deg, face.roll_deg):
            _draw_pose_axes(canvas, face, thickness)
        texts = _list_label_texts(face, show_track, is_detailed)
        # The expression matters more than an uncovered neighbor, so the number alone comes last.
        attempts = [(lines, obstacles) for obstacles in (boxes, []) for lines in texts]
        attempts.append(([f"#{face.track}"], []))
        candidates = (
            _Label(lines, bounds, font_size, color)
            for lines, obstacles in attempts
            for bounds in _iter_label_bounds(canvas, face, _measure_label(lines, font, font_size))
            if not any(_has_overlap(bounds, other.bounds) for other in labels)
            and not any(
                _has_overlap(bounds, box) for track, box in obstacles if track != face.track
            )
        )
        if label := next(candidates, None):
            labels.append(label)
    for label in labels:
        _draw_label(canvas, label, font)
    return canvas


def project_pose_axes(
    yaw_deg: float, pitch_deg: float, roll_deg: float
) -> list[tuple[float, float]]:
    """Return the head's right, up and forward unit vectors in the image plane, with y down."""
    yaw, pitch, roll = map(math.radians, (yaw_deg, pitch_deg, roll_deg))
    axes = (
        (math.cos(yaw), 0.0),
        (-math.sin(yaw) * math.sin(pitch), -math.cos(pitch)),
        (math.sin(yaw) * math.cos(pitch), -math.sin(pitch)),
    )
    cosine, sine = math.cos(roll), math.sin(roll)
    return [(x * cosine - y * sine, x * sine + y * cosine) for x, y in axes]


def _draw_pose_axes(canvas: ImageArray, face: Face, thickness: int) -> None:
    (x, y), length = face.box.center, _AXIS_LENGTH_FRACTION * max(face.box.width, face.box.height)
    axes = project_pose_axes(face.yaw_deg, face.pitch_deg, face.roll_deg)
    for (dx, dy), color in zip(axes, _AXIS_COLORS, strict=True):
        end = round(x + length * dx), round(y + length * dy)
        cv2.line(canvas, (round(x), round(y)), end, color, thickness, cv2.LINE_AA)


def _draw_landmarks(
    canvas: ImageArray, landmarks: Sequence[tuple[float, float]], thickness: int
) -> None:
    points = np.rint(np.array(landmarks) * 2**_SUBPIXEL_BITS).astype(np.int32)
    for start, stop, is_closed in _LANDMARK_CONTOURS:
        contours = [points[start:stop]]
        cv2.polylines(
            canvas, contours, is_closed, _LANDMARK_COLOR, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
        )


def _list_label_texts(face: Face, show_track: bool, is_detailed: bool) -> list[list[str]]:
    """Return the lines of each version of a face's label, from the longest to the shortest."""
    text = f"#{face.track} {face.expression}" if show_track else face.expression
    if not is_detailed:
        return [[text]]
    first_line = f"{text} {face.confidence:.0%}"
    details = [unit.upper() for unit in select_strongest_labels(face.action_units or {})]
    if show_track and face.person is not None:
        details.insert(0, f"person {face.person}")
    return [*([[first_line, "  ".join(details)]] if details else []), [first_line], [text]]


def _measure_label(lines: list[str], font: cv2.FontFace, font_size: int) -> tuple[int, int]:
    width = max(cv2.getTextSize((0, 0), line, (0, 0), font, font_size)[2] for line in lines)
    return width + 2 * _LABEL_PADDING_PX + 1, len(lines) * _get_line_height(font_size) + 1


def _get_line_height(font_size: int) -> int:
    return font_size * 4 // 3


def _iter_label_bounds(
    canvas: ImageArray, face: Face, size: tuple[int, int]
) -> Iterator[_Rectangle]:
    """Yield positions above, below, beside and inside the face's box, moved into the canvas."""
    left, top, right, bottom = _get_bounds(face.box)
    width, height = size
    corners = [(x, y) for y in (top - height + 1, bottom) for x in (left, right - width)]
    for x, y in (*corners, (right, top), (left - width, top), (left, top), (left, bottom - height)):
        clamped_x = max(0, min(x, canvas.shape[1] - width))
        clamped_y = max(0, min(y, canvas.shape[0] - height))
        yield clamped_x, clamped_y, clamped_x + width, clamped_y + height


def _get_bounds(box: Box) -> _Rectangle:
    return int(box.x), int(box.y), int(box.x + box.width), int(box.y + box.height)


def _has_overlap(first: _Rectangle, second: _Rectangle) -> bool:
    return (
        first[0] < second[2]
        and second[0] < first[2]
        and first[1] < second[3]
        and second[1] < first[3]
    )


def _draw_label(canvas: ImageArray, label: _Label, font: cv2.FontFace) -> None:
    left, top, right, bottom = label.bounds
    canvas[top:bottom, left:right] = label.color
    for index, line in enumerate(label.lines):
        baseline = top + index * _get_line_height(label.font_size) + label.font_size
        origin = left + _LABEL_PADDING_PX, baseline
        cv2.putText(canvas, line, origin, (0, 0, 0), font, label.font_size)

"""Synthetic results with known intensity curves, and their tables."""

from itertools import chain

import numpy as np

from mien import Box, Face, FrameResult
from mien.tables.schema import build_columns, iter_rows
from mien.tables.writers import write_table

CLASSES = ("neutral", "happiness", "surprise")
RATE_HZ = 25


def build_face(intensity, label="happiness", track=0, yaw_deg=10.0, quality="ok", classes=CLASSES):
    """Assign `intensity` to `label`, and the remaining probability to the first class."""
    probabilities = dict.fromkeys(classes, 0.0) | {classes[0]: 1 - intensity, label: intensity}
    outputs = {"yaw_deg": yaw_deg, "probabilities": probabilities, "intensity": intensity}
    outputs = {name: value for name, value in outputs.items() if value is not None}
    return Face(track, Box(82, 62, 90, 110), 0.9, outputs, quality)


def compute_trapezoid(time_s, start_s, end_s, height=0.9):
    """Return a trapezoid's value: a 0.4 s rise from `start_s`, and a 0.4 s fall to `end_s`."""
    corners_s = (start_s, start_s + 0.4, end_s - 0.4, end_s)
    return float(np.interp(time_s, corners_s, (0, height, height, 0)))


def build_video(source, duration_s, get_faces, rate_hz=RATE_HZ):
    times_s = (round(frame / rate_hz, 6) for frame in range(round(duration_s * rate_hz)))
    return [
        FrameResult(source, index, time_s, tuple(get_faces(time_s)))
        for index, time_s in enumerate(times_s)
    ]


def build_interview(source="talk.mp4", rate_hz=RATE_HZ):
    """Return 10 s of results with three tracks.

    Track 0 smiles from 1 to 3 s, is absent from 4 to 5 s, is blurred until 6 s and ends at 8 s.
    Track 1 starts at 6 s and is surprised from 6.6 to 8 s. Track 2 starts at 9 s.
    """

    def get_faces(time_s):
        if time_s < 4 or 5 <= time_s < 8:
            quality = "blurred" if 5 <= time_s < 6 else "ok"
            yield build_face(compute_trapezoid(time_s, 1, 3), quality=quality)
        if time_s >= 6:
            yield build_face(
                compute_trapezoid(time_s, 6.6, 8, 0.8), "surprise", track=1, yaw_deg=-40.5
            )
        if time_s >= 9:
            yield build_face(0.1, track=2)

    return build_video(source, 10, get_faces, rate_hz)


def build_study(rate_hz=RATE_HZ):
    """Return the interview, three photos and an unreadable file."""
    pair = (build_face(0.8), build_face(0.1, track=1, yaw_deg=50.0, quality="small"))
    return [
        *build_interview(rate_hz=rate_hz),
        FrameResult("=sum(1), é.jpg", 0, None, pair),
        FrameResult("photos/one.jpg", 0, None, (build_face(0.7, "surprise", yaw_deg=-88.0),)),
        FrameResult("wall.jpg", 0, None),
        FrameResult("half.jpg", None, None, error="it is cut short"),
    ]


def write_results(path, results, classes=CLASSES):
    write_table(path, build_columns(classes), chain.from_iterable(map(iter_rows, results)))
    return path

"""Compact encoding of a track's time series for `timeline.js`."""

import json
from base64 import b64encode
from collections.abc import Sequence
from math import ceil

import numpy as np

from mien.report.panels import Panel
from mien.tables.episodes import Episode
from mien.tables.table import Table, Track
from mien.utils.typing import FloatArray

# 6 MB in base64: three hours of one face at 25 frames a second, with seven classes.
_BUDGET_BYTES = 4_500_000
_FIXED_BYTES_PER_SAMPLE = 5
_FULL_SCALE, _MISSING = 250, 255
_LOW_QUALITY_FLAG, _SEGMENT_START_FLAG = 1, 2


def compute_stride(table: Table) -> int:
    """Return the frame stride that keeps the encoded series within `_BUDGET_BYTES`."""
    face_count = sum(len(video.faces) for video in table.videos)
    sample_bytes = _FIXED_BYTES_PER_SAMPLE + len(table.classes) + len(table.measure_columns)
    return max(1, ceil(face_count * sample_bytes / _BUDGET_BYTES))


def encode_track(
    track: Track,
    title: str,
    panels: Sequence[Panel],
    episodes: Sequence[Episode],
    classes: Sequence[str],
    stride: int,
) -> str:
    """Return the track as JSON.

    `samples` is base64: uint32 times in milliseconds, then one uint8 array each for the flags, the
    intensity, the yaw from -90° to 90°, each class probability, and each column of `panels`.
    """
    faces = track.faces
    is_start = np.zeros(len(faces), bool)
    is_start[[segment.start for segment in track.segments]] = True
    # Both ends of each segment are kept, so that gaps stay exact.
    is_sampled = is_start | np.roll(is_start, -1)
    is_sampled[::stride] = True
    rows = np.flatnonzero(is_sampled)
    low_quality = np.logical_or.reduceat(faces.low_quality > 0, rows)
    flags = _LOW_QUALITY_FLAG * low_quality + _SEGMENT_START_FLAG * is_start[rows]
    curves = faces.intensity[rows], (faces.yaw_deg[rows] + 90) / 180, *faces.probabilities[rows].T
    series = [flags.astype(np.uint8), *map(_quantize_fractions, curves)]
    for panel in panels:
        minimum, maximum = panel.value_range
        for column in panel.columns:
            # The maximum keeps a blink that falls between two samples.
            values = faces.measures[column]
            is_reduced = panel.is_heat_map and stride > 1
            values = np.fmax.reduceat(values, rows) if is_reduced else values[rows]
            series.append(_quantize_fractions((values - minimum) / (maximum - minimum)))
    samples = (
        np.rint(faces.time_s[rows] * 1000).astype("<u4").tobytes() + np.stack(series).tobytes()
    )
    encoded_episodes = [
        [
            *(
                round(time_s, 3)
                for time_s in (
                    episode.course.onset_s,
                    episode.course.apex_s,
                    episode.course.offset_s,
                )
            ),
            classes.index(episode.expression),
        ]
        for episode in episodes
    ]
    recording = track.recording
    content = {
        "title": title,
        "step": recording.step_s,
        "end": recording.length_s,
        "episodes": encoded_episodes,
        "panels": [
            {"name": p.name, "unit": p.unit, "columns": p.columns, "range": p.value_range}
            for p in panels
        ],
        "samples": b64encode(samples).decode(),
    }
    return json.dumps(content, separators=(",", ":"))


def _quantize_fractions(fractions: FloatArray) -> np.ndarray:
    return np.where(
        np.isnan(fractions), _MISSING, np.rint(fractions.clip(0, 1) * _FULL_SCALE)
    ).astype(np.uint8)

import numpy as np
import pytest

from mien import Box, FrameResult
from mien.core.attributes import ACTION_UNITS
from mien.core.batch import Predictions
from mien.temporal.frames import FramePredictions, TrackedFace
from mien.temporal.speaking import add_speaking


def compute_speaking(times_s, *lips_part_by_track):
    faces = [TrackedFace(n, Box(0, 0, 9, 9), 0.9, "ok") for n in range(len(lips_part_by_track))]
    frames = []
    for index, time_s in enumerate(times_s):
        action_units = np.zeros((len(faces), len(ACTION_UNITS)))
        action_units[:, ACTION_UNITS.index("au25")] = [v[index] for v in lips_part_by_track]
        predictions = Predictions({"action_units": action_units})
        result = FrameResult("a", index, time_s)
        frames.append(FramePredictions(result, faces, predictions, predictions))
    return [frame.predictions.data.get("speaking") for frame in add_speaking(frames)]


@pytest.mark.parametrize("rate_hz", [12.5, 25, 60])
def test_oscillating_lips_are_speech_and_a_smile_is_not(rate_hz):
    times_s = np.arange(6 * rate_hz) / rate_hz
    speech = np.where(times_s < 3, 0.3 + 0.2 * np.sin(8 * np.pi * times_s), 0.3)
    smile = np.interp(times_s, [1, 1.3, 3, 3.3], [0, 1, 1, 0])
    scores = np.array(compute_speaking(times_s, speech, smile))
    assert scores[(times_s > 0.4) & (times_s < 2.6), 0].min() > 0.9
    assert not scores[times_s > 3.5, 0].any()
    assert not scores[:, 1].any()


@pytest.mark.parametrize("times_s", [[None], [0, 0.5, 1]])
def test_images_and_sparse_frames_have_no_speaking_score(times_s):
    assert compute_speaking(times_s, [0, 1, 0]) == [None] * len(times_s)

import numpy as np
import pytest

from mien.core.geometry import Box
from mien.detection.base import Detection
from mien.media.frame import Frame
from mien.tracking.scheduler import DetectionScheduler


@pytest.mark.parametrize(
    ("height_px", "scores", "expected_counts"),
    [(38, [0.75, 0.75, 0.85, 0.75], [0, 0, 1, 1]), (60, [0.75, 0.75], [1, 1])],
)
def test_small_face_needs_a_higher_score_to_start_a_track(
    monkeypatch, height_px, scores, expected_counts
):
    image = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    box = Box(40, 30, height_px, height_px)
    faces = (Detection(box, np.full((5, 2), 50.0), score) for score in scores)
    monkeypatch.setattr(DetectionScheduler, "_run_detector", lambda *_: [next(faces)])
    scheduler = DetectionScheduler(None, cropped=False, scan_every_frame=True)
    frames = [Frame(index, index / 25, lambda: image) for index in range(len(scores))]
    assert [len(scheduler.process_frame(frame)[0]) for frame in frames] == expected_counts

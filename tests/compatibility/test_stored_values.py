"""The values in tables that version 0.1.0 wrote. Never regenerate the files in `format-1`."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from mien import tables

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format-1"


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def table_path(request):
    return FORMAT_1_DIRECTORY / f"table.{request.param}"


def test_every_stored_value_is_read(table_path):
    table = tables.read_table(table_path)
    unreadable, video, photo = table.recordings
    class_indices = [table.classes.index(name) for name in ("neutral", "grin", "Stirnrunzeln")]
    assert sorted(class_indices) == list(range(len(table.classes)))
    assert unreadable.error == "its header is damaged, or it is no picture or video"
    assert video.end_s == pytest.approx(0.12)
    assert video.faces.frame.tolist() == [0, 1, 2]
    assert video.faces.time_s == pytest.approx([0, 0.04, 0.08])
    assert video.faces.track.tolist() == [0, 0, 0]
    assert video.faces.box.tolist() == [[84, 63, 92, 112]] * 3
    assert video.faces.yaw_deg == pytest.approx([-9.9, -9.4, -9.4])
    assert video.faces.intensity == pytest.approx([0.638] * 3)
    assert video.faces.expression.tolist() == [class_indices[0]] * 3
    expected_probabilities = [
        [0.3620146, 0.3335808, 0.3044046],
        [0.362023, 0.3336516, 0.3043254],
        [0.3620309, 0.3337216, 0.3042475],
    ]
    assert video.faces.probabilities[:, class_indices] == pytest.approx(
        np.array(expected_probabilities)
    )
    assert photo.end_s is None
    assert photo.faces.box.tolist() == [[82, 64, 94, 113]]
    assert photo.faces.yaw_deg == pytest.approx([3.7])
    assert photo.faces.intensity == pytest.approx([0.6491])
    assert photo.faces.expression.tolist() == [class_indices[1]]
    assert photo.faces.probabilities[0, class_indices] == pytest.approx(
        [0.3508708, 0.3981918, 0.2509374]
    )


def test_every_run_record_value_is_read(table_path):
    stored = json.loads(Path(f"{table_path}.run.json").read_text())
    loaded = json.loads(msgspec.json.encode(tables.read_table(table_path).run))
    assert loaded["version"] == stored["version"]
    assert loaded["model"]["crop"].pop("channels") == 1
    for section in ("model", "settings", "progress"):
        assert {key: loaded[section][key] for key in stored[section]} == stored[section]

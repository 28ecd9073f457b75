"""Action units, head pose and landmarks in overlays, plots and the console table."""

from dataclasses import replace

import numpy as np
import pytest
from support.builders import create_blank_image, save_image
from support.constant_models import ALL_OUTPUTS, BASIC_OUTPUTS, write_constant_model

import mien
from mien.pipeline import overlay


@pytest.fixture
def full_model(tmp_path):
    return write_constant_model(tmp_path / "full.onnx", ALL_OUTPUTS)


@pytest.fixture
def basic_model(tmp_path):
    return write_constant_model(tmp_path / "basic.onnx", BASIC_OUTPUTS)


@pytest.fixture
def labels(monkeypatch):
    drawn_labels = []
    monkeypatch.setattr(overlay, "_draw_label", lambda _, label, __: drawn_labels.append(label))
    return drawn_labels


def get_box_interior(image, box):
    return image[box.y + 3 : box.y + box.height - 3, box.x + 3 : box.x + box.width - 3]


@pytest.mark.parametrize(
    ("angles_deg", "axis_index", "expected"),
    [
        ((-90, 0, 0), 2, (-1, 0)),
        ((0, 90, 0), 2, (0, -1)),
        ((0, 0, 90), 1, (1, 0)),
        ((90, 0, 90), 2, (0, 1)),
    ],
)
def test_pose_axes_follow_the_signs_of_the_columns(angles_deg, axis_index, expected):
    assert overlay.project_pose_axes(*angles_deg)[axis_index] == pytest.approx(expected, abs=1e-9)


def test_basic_model_draws_only_box_and_expression(basic_model, portrait, labels):
    (result,) = mien.Analyzer(basic_model).analyze(portrait)
    image, box = overlay.draw_overlay(portrait, result), result.faces[0].box
    assert [label.lines for label in labels] == [["happiness 75%"]]
    assert np.array_equal(get_box_interior(image, box), get_box_interior(portrait, box))


def test_full_model_draws_pose_units_and_requested_landmarks(full_model, portrait, labels):
    analyzer, background = mien.Analyzer(full_model), create_blank_image()
    (result,) = analyzer.analyze(portrait)
    (landmark_result,) = analyzer.analyze(portrait, landmarks=True)
    image = overlay.draw_overlay(background, result)
    assert labels[0].lines == ["happiness 75%", "AU12  AU06  AU25"]
    center_x, center_y = map(round, result.faces[0].box.center)
    assert np.any(image[center_y - 8, center_x - 1 : center_x + 2] != 120)
    assert np.all(image[center_y + 8, center_x - 1 : center_x + 2] == 120)
    x, y = map(round, landmark_result.faces[0].landmarks[14])
    assert image[y, x, 0] == 120
    assert overlay.draw_overlay(background, landmark_result)[y, x, 0] > 160


def test_label_in_a_video_frame_names_track_and_person(basic_model, portrait, labels):
    (result,) = mien.Analyzer(basic_model).analyze(portrait)
    face = replace(result.faces[0], track=3, outputs=result.faces[0].outputs | {"person": 1})
    overlay.draw_overlay(portrait, replace(result, time_s=0.0, faces=(face,)))
    assert labels[0].lines == ["#3 happiness 75%", "person 1"]


def test_labels_of_crowded_faces_do_not_overlap(full_model, portrait, labels):
    (result,) = mien.Analyzer(full_model).analyze(portrait)
    boxes = [mien.Box(45 * (index % 5), 70 * (index // 5), 44, 60) for index in range(15)]
    faces = [replace(result.faces[0], track=index, box=box) for index, box in enumerate(boxes)]
    overlay.draw_overlay(portrait, replace(result, faces=tuple(faces)))
    assert len(labels) == len(faces)
    coverage = np.zeros(portrait.shape[:2], int)
    for label in labels:
        left, top, right, bottom = label.bounds
        coverage[top:bottom, left:right] += 1
    assert coverage.max() == 1


def test_label_moves_off_a_neighboring_face(basic_model, portrait, labels):
    (result,) = mien.Analyzer(basic_model).analyze(portrait)
    boxes = [mien.Box(60, 100, 60, 60), mien.Box(60, 50, 50, 50)]
    faces = [replace(result.faces[0], track=index, box=box) for index, box in enumerate(boxes)]
    overlay.draw_overlay(portrait, replace(result, faces=tuple(faces)))
    assert labels[0].bounds[1] == 160
    assert labels[1].bounds[3] == 51


def test_plot_has_a_heat_map_only_with_action_units(basic_model, full_model, portrait):
    (basic_result,) = mien.Analyzer(basic_model).analyze(portrait)
    assert len(mien.plot_result(basic_result, portrait).axes) == 1
    (result,) = mien.Analyzer(full_model).analyze(portrait)
    _, heat_map = mien.plot_result(result, portrait).axes
    tick_labels = [label.get_text() for label in heat_map.get_xticklabels()]
    column = tick_labels.index("AU12 lip corner puller")
    assert heat_map.images[0].get_array()[0, column] == pytest.approx(0.9)


def test_console_table_adds_a_line_only_for_further_outputs(
    command, basic_model, full_model, portrait, tmp_path
):
    save_image(tmp_path / "a.png", portrait)
    assert len(command("analyze", "a.png", "--model", basic_model)[1].splitlines()) == 3
    *_, detail_line = command("analyze", "a.png", "--model", full_model)[1].splitlines()
    assert detail_line.lstrip().startswith("pitch 30, roll ")
    assert detail_line.endswith("au12 0.90, au06 0.60, au25 0.50")
    assert len(detail_line) <= 80

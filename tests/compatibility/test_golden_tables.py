"""The tables of the pretrained models, on two public-domain portraits and a synthetic clip."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from snapshots import EXPECTED_DIRECTORY, SHOULD_UPDATE
from support.builders import create_blank_image, load_astronaut, load_hopper, save_image, write_clip

# The `--model` argument, by snapshot name.
MODELS = {
    "image_model": Path(__file__).parents[1] / "format-1" / "compact.onnx",
    "temporal_model": "dap",
}

# SIMD kernels round differently on each CPU, which can move a box or a crop by a pixel.
# With OpenCV's AVX kernels disabled, smoothed values move by up to 0.009, raw values by up to 0.03,
# and a frame with tied classes can change its label, which moves a class's fraction by 0.018.
DEFAULT_TOLERANCE = 0.02
TOLERANCES_BY_PREFIX = {"raw": 0.07, "share": 0.04}
TOLERANCES = {
    **dict.fromkeys(("x", "y", "width", "height", "yaw_deg", "mean_yaw_deg"), 2),
    **dict.fromkeys(("onset_s", "apex_s", "offset_s"), 0.045),
    **dict.fromkeys(("time_s", "start_s", "end_s", "seen_s"), 1e-6),
}


@pytest.fixture(scope="module")
def media_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    save_image(directory / "pair.png", np.hstack([load_astronaut(), load_hopper()]))
    save_image(directory / "mirrored.png", load_astronaut()[:, ::-1])
    save_image(directory / "dark.png", load_hopper() // 16)
    save_image(directory / "blank.png", create_blank_image())
    # A cross-fade from the neutral portrait to the smiling one and back, with a slow pan.
    weights = np.interp(range(56), [6, 24, 32, 50], [0, 1, 1, 0])
    frames = [
        cv2.addWeighted(load_astronaut(), weight, load_hopper(), 1 - weight, 0)[:, index // 4 :][
            :, :224
        ]
        for index, weight in enumerate(weights)
    ]

    def select_rgb_format(stream):
        stream.cctx.pix_fmt = "bgr0"

    frames += [create_blank_image(256, 224)] * 2
    write_clip(directory / "fade.mkv", frames, codec="ffv1", prepare=select_rgb_format)
    return directory


def parse_cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def has_tied_classes(row):
    values = sorted(float(text) for name, text in row.items() if name.startswith("p_") and text)
    return bool(values) and values[-1] - values[-2] < 2 * DEFAULT_TOLERANCE


def assert_table_matches(actual_rows, expected_rows, table_name):
    """New columns are allowed, but the expected ones must keep their order."""
    columns = list(expected_rows[0])
    assert [name for name in actual_rows[0] if name in columns] == columns, table_name
    assert len(actual_rows) == len(expected_rows), table_name
    for index, (actual, expected) in enumerate(zip(actual_rows, expected_rows, strict=True)):
        for name in columns:
            if name == "expression" and has_tied_classes(expected):
                continue
            prefix_tolerance = TOLERANCES_BY_PREFIX.get(name.partition("_")[0], DEFAULT_TOLERANCE)
            tolerance = TOLERANCES.get(name, prefix_tolerance)
            assert parse_cell(actual[name]) == pytest.approx(
                parse_cell(expected[name]), abs=tolerance
            ), f"{table_name}, row {index}, column {name}"


@pytest.mark.parametrize("snapshot_name", MODELS)
def test_tables_match_golden_files(snapshot_name, media_directory, command, tmp_path, read_csv):
    shutil.copytree(media_directory, tmp_path, dirs_exist_ok=True)
    sources = sorted(path.name for path in media_directory.iterdir())
    commands = {
        "results": ["analyze", *sources, "--model", MODELS[snapshot_name]],
        "episodes": ["episodes", "results.csv"],
        "summary": ["summarize", "results.csv"],
    }
    for kind, args in commands.items():
        actual_path = tmp_path / f"{kind}.csv"
        expected_path = EXPECTED_DIRECTORY / f"{snapshot_name}.{kind}.csv"
        status, _, stderr = command(*args, "-o", actual_path.name)
        assert status == 0, stderr
        if SHOULD_UPDATE:
            shutil.copyfile(actual_path, expected_path)
        assert_table_matches(read_csv(actual_path), read_csv(expected_path), expected_path.name)

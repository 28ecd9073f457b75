"""The package is discoverable in a notebook, and its results can be printed, drawn and cropped."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from support.builders import create_blank_image, save_image, write_clip

import mien


def test_names_are_listed_and_subpackages_load_on_first_use():
    program = """
import sys, mien
assert {"analyze", "Analyzer", "tables"} <= set(dir(mien))
assert "onnxruntime" not in sys.modules
assert mien.tables.read_table and mien.report.write_report and mien.analyze
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_public_function_has_a_signature_without_keyword_catch_all():
    for module in (mien, mien.tables, mien.report):
        for function in filter(inspect.isfunction, (getattr(module, n) for n in module.__all__)):
            kinds = {
                parameter.kind for parameter in inspect.signature(function).parameters.values()
            }
            assert inspect.Parameter.VAR_KEYWORD not in kinds


def test_result_with_five_faces_prints_briefly(analyzer, portrait):
    (result,) = analyzer.analyze(np.hstack([portrait] * 5))
    assert repr(result).count("happiness") == 5
    assert len(repr(result)) < 400
    assert {"yaw_deg", "raw_intensity", "expression"} <= set(dir(result.faces[0]))
    with pytest.raises(AttributeError):
        _ = result.faces[0].yaw


def test_faces_are_cropped_in_color_from_their_own_frame(analyzer, portrait, tmp_path):
    path = write_clip(tmp_path / "a.mp4", [create_blank_image(), create_blank_image(), portrait])
    result = list(analyzer.analyze(path, scan_every_frame=True))[-1]
    (crop,), (from_array,) = (
        mien.crop_faces(result, size=96),
        mien.crop_faces(result, portrait, size=96),
    )
    assert crop.shape == (96, 96, 3)
    assert np.abs(crop.astype(int) - from_array).mean() < 5
    assert crop[..., 0].mean() > crop[..., 2].mean() + 10


def test_crops_of_a_list_or_an_image_sequence_come_from_the_right_image(
    analyzer, portrait, tmp_path
):
    images = [create_blank_image(), portrait]
    for index, image in enumerate(images):
        save_image(tmp_path / f"{index}.png", image)
    for source, options in ((images, {}), (tmp_path, {}), (tmp_path, {"sequence_fps": 1})):
        *_, result = analyzer.analyze(source, **options)
        assert np.array_equal(mien.crop_faces(result, source), mien.crop_faces(result, portrait))
    with pytest.raises(mien.UsageError, match="does not include"):
        mien.crop_faces(next(analyzer.analyze(portrait)), images)


def test_plot_draws_the_box_on_the_image(analyzer, portrait, tmp_path):
    (result,) = analyzer.analyze(save_image(tmp_path / "a.png", portrait))
    image, box = mien.plot_result(result).axes[0].images[0].get_array(), result.faces[0].box
    assert np.array_equal(image[-1], portrait[-1])
    assert not np.array_equal(image[box.y + box.height], portrait[box.y + box.height])


def test_result_of_an_array_needs_its_source(analyzer, portrait):
    with pytest.raises(mien.UsageError, match="`source`"):
        mien.plot_result(next(analyzer.analyze(portrait)))

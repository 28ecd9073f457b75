import json

import numpy as np
import pytest
from PIL import Image
from support.builders import create_blank_image, save_image

from mien.training.svm.descriptors import compute_lbp_codes, compute_lbp_histograms

METRIC_KEYS = {
    *("n", "people", "unit", "classes", "confusion", "faces_found", "left_out", "unreadable"),
    *("accuracy", "accuracy_interval", "mean_recall", "mean_recall_interval", "recall"),
    *("shared_class_accuracy", "all_class_accuracy", "by_view", "pose_accuracy"),
    *("calibration", "overlap", "targets"),
}


def test_default_model_on_class_directories(command, tmp_path, portrait):
    save_image(tmp_path / "data" / "Happy" / "a.png", portrait)
    save_image(tmp_path / "data" / "Happy" / "no face.png", portrait[170:])
    save_image(tmp_path / "data" / "Happy" / "black.png", create_blank_image() * 0)
    save_image(tmp_path / "data" / "wink" / "b.png", portrait)
    (tmp_path / "data" / "Happy" / "damaged.png").write_bytes(b"damaged")
    status, stdout, stderr = command("evaluate", "data", "--json", "s.json", "--confusion", "c.png")
    record = json.loads((tmp_path / "s.json").read_text())
    assert status == 1
    assert record.keys() == {*METRIC_KEYS, "data", "split", "model"}
    assert record["calibration"].keys() == {"expected_error", "brier", "bins"}
    assert record["n"] == 3
    assert record["by_view"] == {}
    assert record["accuracy"] == record["mean_recall"] == 1 / 3
    assert record["all_class_accuracy"] == 1 / 4
    assert record["confusion"][1] == [0, 1, 0, 0, 0, 0, 0, 2]
    for text in ("33.3", "25.0", "2 more excluded"):
        assert text in stdout
    for text in ("'wink'", "blank", "damaged.png", "No subjects"):
        assert text in stderr
    with Image.open(tmp_path / "c.png") as image:
        assert image.width > 500


def test_no_accuracy_is_given_if_the_model_lacks_most_samples_classes(command, tmp_path, portrait):
    for label in ("happy", "wink", "yawn"):
        save_image(tmp_path / "data" / label / "a.png", portrait)
    status, stdout, stderr = command("evaluate", "data")
    assert status == 2
    assert stdout == ""
    assert "2 of 3" in stderr
    assert "(wink, yawn)" in stderr


def test_subjects_and_duplicates_across_splits_are_reported(command, tmp_path, portrait):
    for name, top in (("a", 0), ("b", 0), ("c", 9), ("d", 5)):
        save_image(tmp_path / f"{name}.png", portrait[top:])
    (tmp_path / "t.csv").write_text(
        "path,label,subject,split\na.png,happy,1,train\n"
        "b.png,happy,2,test\nc.png,happy,1,test\nd.png,sad,3,test\n"
    )
    assert command("evaluate", "t.csv", "--json", "s.json", "--report", "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Model mien on t.csv, evaluated on its test split" in page
    record = json.loads((tmp_path / "s.json").read_text())
    assert record["split"] == "test"
    assert record["n"] == 3
    expected = {"people": ["1"], "pictures": 1, "accuracy_without": 0, "checked": True}
    assert record["overlap"] == expected | {"leaked": 2}


def test_svm_cross_validation(command, patterns, tmp_path):
    args = ["--arch", "lbp-svm", "--folds", 4, "--cropped", "--optimiser=sgd", "--json", "s.json"]
    assert command("evaluate", patterns, *args)[0] == 0
    record = json.loads((tmp_path / "s.json").read_text())
    assert record.keys() == {*METRIC_KEYS, "data", "split", "training", "folds"}
    assert record["training"] == {
        **dict.fromkeys(["start", "epochs", "batch_size", "learning_rate"]),
        **dict.fromkeys(["augmentation", "loss", "device"]),
        "architecture": "lbp-svm",
        "optimiser": "sgd",
        "seed": 0,
        "clips": dict.fromkeys(["frames", "filters", "window"])
        | {"apex_width_s": 0.35, "initialise": True},
        "validation": True,
    }
    assert record["n"] == 48
    assert record["people"] == 8
    assert list(record["by_view"]) == ["-45", "45"]
    assert record["by_view"]["45"].keys() == {"n", "accuracy", "mean_recall", "pose_accuracy"}
    assert record["accuracy"] > 0.9
    assert record["overlap"]["people"] == []


def test_lbp_bins_of_a_worked_example():
    flat, peak = np.zeros((2, 3, 3), np.uint8)
    peak[1, 1] = 9
    checkerboard = peak.copy()
    checkerboard[::2, ::2] = 9
    images = (flat, peak, checkerboard)
    histograms = [compute_lbp_histograms(compute_lbp_codes(image), 1) for image in images]
    assert len(histograms[0]) == 59
    # All neighbors set: the last uniform code. None: the first. Only the corners: not uniform.
    assert [histogram.argmax() for histogram in histograms] == [58, 1, 0]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no name in common"),
        (["--split", "test"], "no test split"),
        (["--model", "mien", "--arch", "mpcnn"], "trained model"),
        (["--epochs", 3], "need --arch"),
        (["--folds", 1], "--folds must be at least 2"),
        (["--folds", 9], "8 subjects, too few"),
        (["--confusion", "c.bmp"], ".png"),
        (["--model", "mine.onnx", "--json", "mine.onnx", "--force"], "one of the inputs"),
    ],
)
def test_evaluate_exits_2_for_invalid_options(command, patterns, tmp_path, args, message):
    (tmp_path / "mine.onnx").touch()
    status, _, stderr = command("evaluate", patterns, *args)
    assert status == 2
    assert message in stderr

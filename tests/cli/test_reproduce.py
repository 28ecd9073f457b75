import json

import numpy as np
import pytest
from support.builders import PATTERNS, create_pattern, save_image, write_mesh_scan

from mien.detection.multiscale import detect_cropped_face
from mien.reproduction.profiling import measure_cost
from mien.training import predictors as learner


def test_reproduce_on_synthetic_files_named_as_kdef_and_sfew(command, tmp_path, monkeypatch):
    # The patterns hold no face to detect, so they are treated as pre-cropped.
    monkeypatch.setattr("mien.datasets.face_cache.detect_faces", detect_cropped_face)
    for code, directory, label in zip(
        ("HA", "SA", "NE"), ("Happy", "Sad", "Neutral"), PATTERNS, strict=True
    ):
        for subject in range(3, 6):
            for view, view_deg in (("HL", -45), ("HR", 45)):
                image = create_pattern(label, view_deg, subject + 50)
                save_image(tmp_path / "kdef" / f"AF0{subject}{code}{view}.JPG", image)
        image_path = tmp_path / "sfew" / "Val" / directory / f"{label}_000000001_00000001.png"
        save_image(image_path, create_pattern(label, 0, 99))
    args = ["reproduce", "mpcnn", "kdef", "sfew", "--epochs", 1, "--only", "mpcnn"]
    status, stdout, _ = command(*args, "--only", "lbp-svm", "--repeats", 2, "--json", "r.json")
    assert status == 0
    record = json.loads((tmp_path / "r.json").read_text())
    assert record.keys() == {"epochs", "runs", "costs", "left_out"}
    runs = record["runs"]
    assert {run["trained_on"] for run in runs} == {"KDEF"}
    assert [(run["run"], run["tested_on"], run["seed"], run["n"]) for run in runs] == [
        *(("mpcnn", "KDEF", 0, 6), ("mpcnn", "KDEF", 1, 6)),
        *(("mpcnn", "SFEW", 0, 3), ("mpcnn", "SFEW", 1, 3)),
        *(("lbp-svm", "KDEF", 0, 6), ("lbp-svm", "KDEF", 1, 6)),
    ]
    assert all(run["overlap"]["people"] == [] for run in runs)
    accuracies = [100 * run["accuracy"] for run in runs[:2]]
    assert f"{np.mean(accuracies):.1f} ({np.std(accuracies, ddof=1):.1f}) | 86.9 (0.6)" in stdout
    for text in ("Table V:", "Table VI:", "Table VIII:", "Tables II, III, IV", "needs BU-3DFE"):
        assert text in stdout
    monkeypatch.setattr(learner, "train", lambda *_, **__: pytest.fail("trained again"))
    assert command(*args)[0] == 0


def test_reproduce_requires_one_of_the_papers_datasets(command, patterns):
    status, _, stderr = command("reproduce", "mpcnn", patterns)
    assert status == 2
    assert "KDEF or BU-3DFE" in stderr


def test_reproduce_on_synthetic_meshes_named_as_bu3dfe(command, tmp_path):
    for subject in ("F0003", "M0004"):
        for code, label in zip(("HA01", "FE02", "NE00"), PATTERNS, strict=True):
            write_mesh_scan(
                tmp_path / "bu" / f"{subject}_{code}WH_F3D",
                create_pattern(label, 0, int(subject[1:])),
            )
    args = ["reproduce", "mpcnn", "bu", "--epochs", 1, "--only", "mpcnn", "--json", "r.json"]
    status, stdout, _ = command(*args)
    (run,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert status == 0
    assert run["n"] == 18
    assert len(run["by_view"]) == 9
    assert run["classes"] == ["happiness", "fear"]
    for text in ("Table II:", "Table III:", "91.22 (0.5)", "Tables V, VI, VII", "needs KDEF"):
        assert text in stdout


def test_mpcnn_has_about_the_published_size():
    cost = measure_cost("mpcnn", "cpu")
    assert cost.convolutions == 9
    assert cost.size_mb == pytest.approx(113, rel=0.1)

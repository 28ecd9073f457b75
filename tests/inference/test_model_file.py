import json
import pickle

import numpy as np
import onnx
import pytest
import torch
from support.builders import load_astronaut, load_hopper

import mien
from mien.detection.alignment import crop_face
from mien.detection.multiscale import detect_faces
from mien.inference.model import Model
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.inference.spec import SPEC_KEY
from mien.models.registry import create_network
from mien.models.transfer import transfer_weights


def create_crops(spec, detector):
    crops = [
        crop_face(image, detect_faces(detector, image)[0], spec.crop)
        for image in (load_astronaut(), load_hopper())
    ]
    return np.stack([*crops, *(crop[:, ::-1] for crop in crops), crops[0][::-1]])


def predict_with_pytorch(network, crops):
    with torch.no_grad():
        scores = network.eval()(torch.from_numpy(crops))
    return scores.compute_probabilities().numpy(), scores.pose.softmax(1).numpy()


def test_pretrained_model_matches_pytorch(detector):
    model = Model()
    network, crops = (
        create_network(model.spec, pretrained=False),
        create_crops(model.spec, detector),
    )
    transfer_weights(network, model.spec, model)
    probabilities, pose = predict_with_pytorch(network, crops)
    frame_predictions = model.predict_track(crops, range(len(crops)))
    assert frame_predictions.probabilities == pytest.approx(probabilities, abs=1e-4)
    assert frame_predictions.data["pose"] == pytest.approx(pose, abs=1e-4)


def test_flip_tta_averages_image_and_flipped_image(detector):
    model = Model()
    crops = create_crops(model.spec, detector)[[1, 3]]
    frame_predictions, image_predictions = model.predict_track(crops, [0, 1]), model.predict(crops)
    assert np.ptp(frame_predictions.probabilities, axis=0).max() > 1e-4
    for row, sign in enumerate((1, -1)):
        assert image_predictions.probabilities[row] == pytest.approx(
            frame_predictions.probabilities.mean(0), abs=1e-6
        )
        assert image_predictions.intensity[row] == pytest.approx(
            frame_predictions.intensity.mean(), abs=1e-6
        )
        assert image_predictions.yaw_deg[row] == pytest.approx(
            frame_predictions.yaw_deg @ (sign, -sign) / 2, abs=1e-3
        )
    pose = frame_predictions.data["pose"]
    assert image_predictions.data["pose"][0] == pytest.approx(
        (pose[0] + pose[1, ::-1]) / 2, abs=1e-5
    )
    assert image_predictions.parts == pytest.approx(frame_predictions.parts, abs=1e-6)


def test_predictions_are_independent_of_batch_size(detector):
    model = Model()
    crops = np.concatenate([create_crops(model.spec, detector)] * 8)
    expected = model.predict(crops)
    for batch_size in (1, 3, 17):
        batches = [
            model.predict(crops[start : start + batch_size])
            for start in range(0, len(crops), batch_size)
        ]
        for field in ("probabilities", "pose"):
            actual = np.concatenate([batch.data[field] for batch in batches])
            assert actual == pytest.approx(expected.data[field], abs=1e-6)


def test_pretrained_model_lists_training_data_and_is_under_size_limit():
    model = Model()
    assert [data.name for data in model.spec.training_data] == [
        "FER+",
        "London",
        "Synthetic, on ICT-FaceKit's head",
        "FairFace",
        "Pointing'04",
    ]
    assert model.path.stat().st_size < 20e6


@pytest.mark.parametrize(
    ("spec_changes", "message"),
    [
        (None, "no spec"),
        ({"format_version": 99}, "Upgrade"),
        ({"crop": {"size": 10**9, "scale": 1}}, "cannot be read"),
        ({"classes": ["one"]}, "expected tensor shapes"),
    ],
)
def test_invalid_spec_raises_model_error(tmp_path, spec_changes, message):
    model = onnx.load(PRETRAINED_MODELS["mien"])
    spec = json.loads(Model().metadata[SPEC_KEY])
    onnx.helper.set_model_props(
        model, {SPEC_KEY: json.dumps(spec | spec_changes)} if spec_changes else {}
    )
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(mien.ModelError, match=message):
        Model(tmp_path / "a.onnx")


@pytest.mark.parametrize("content", [b"", pickle.dumps({"a": 1}), "truncated"])
def test_non_model_file_raises_model_error(tmp_path, content):
    if content == "truncated":
        content = PRETRAINED_MODELS["mien"].read_bytes()[:100_000]
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(mien.ModelError, match=r"not an? (Mien|ONNX) model"):
        Model(tmp_path / "a.onnx")


def test_model_with_external_data_raises_model_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(
        onnx.load(PRETRAINED_MODELS["mien"]), "a.onnx", save_as_external_data=True, location="other"
    )
    with pytest.raises(mien.ModelError, match=r"not an? (Mien|ONNX) model"):
        Model("a.onnx")

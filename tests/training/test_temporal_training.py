import base64
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support.builders import load_astronaut, write_clip
from support.clip_builders import RISE_AND_FALL, create_patched_frames, write_patched_clip

import mien
from mien.datasets.loading import load_dataset
from mien.explanation.figures import explain
from mien.inference.feature_predictor import TEMPORAL_HEAD_KEY
from mien.inference.model import Model
from mien.models.feature_graph import FeatureExtractor
from mien.models.temporal_export import export_temporal_model
from mien.training.preparation import prepare_training
from mien.training.settings import Options
from mien.training.trainer import train


@pytest.fixture(scope="module")
def label_table(tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("temporal"), ["path,label,subject,apex,split"]
    for subject, split in enumerate(["train", "train", "test"]):
        for label in ("bars", "stripes"):
            # The test subject has the portrait and the textures of the first one.
            write_patched_clip(root / f"{label}{subject}.mp4", label, subject % 2)
            lines.append(f"{label}{subject}.mp4,{label},p{subject},middle,{split}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def analyzer(label_table):
    options = Options("temporal", epochs=100, validation=False)
    options = replace(options, clips=replace(options.clips, apex_width_s=0.16))
    train(load_dataset(label_table), label_table.with_name("m.onnx"), options)
    return mien.Analyzer(label_table.with_name("m.onnx"))


def test_trained_model_classifies_clips(analyzer, label_table, command):
    assert analyzer.classes == ("neutral", "bars", "stripes")
    args = ["--model", analyzer.model.path, "--json", "s.json"]
    assert command("evaluate", label_table, *args)[0] == 0
    assert json.loads(Path("s.json").read_text())["accuracy"] == 1


def test_analysis_equals_the_whole_track_and_keeps_the_backbones_outputs(analyzer, tmp_path):
    # The pipeline's first window ends after 4.6 s.
    intensities = np.tile(RISE_AND_FALL, 5)
    path = write_clip(tmp_path / "a.mp4", create_patched_frames("bars", intensities))
    faces = [frame.faces[0] for frame in analyzer.analyze(path, smooth_s=0)]
    times_s, _, crops = zip(*analyzer.iter_crops(path), strict=True)
    expected = analyzer.model.predict_track(np.stack(crops), times_s)
    assert [face.intensity for face in faces] == pytest.approx(expected.intensity, abs=1e-4)
    assert np.corrcoef(expected.intensity, intensities)[0, 1] > 0.8
    assert [faces[index].expression for index in (0, 12)] == ["neutral", "bars"]
    (frame,) = mien.analyze(path, smooth_s=0, end_s=0.01)
    assert faces[0].action_units == pytest.approx(frame.faces[0].action_units, abs=1e-4)
    assert {face.person for face in faces} == {0}


def test_session_scores_each_frame_from_the_frames_before_it(analyzer):
    frames, session = (
        create_patched_frames("bars", RISE_AND_FALL[:13]),
        analyzer.session(smooth_s=0),
    )
    faces = [session.push(frame, index / 25).faces[0] for index, frame in enumerate(frames)]
    assert [faces[0].expression, faces[-1].expression] == ["neutral", "bars"]
    static_face = analyzer.session(smooth_s=0).push(frames[10], 0).faces[0]
    assert abs(faces[10].intensity - static_face.intensity) > 0.03


def test_export_matches_pytorch_for_tracks_and_static_faces(label_table, tmp_path):
    setup = prepare_training(load_dataset(label_table), Options("temporal", validation=False))
    export_temporal_model(setup.network, setup.spec, tmp_path / "a.onnx", {})
    model, crops = (
        Model(tmp_path / "a.onnx"),
        setup.training_set.read_track(0).crops[np.arange(31) // 3],
    )
    features = torch.from_numpy(FeatureExtractor(Model().path).compute_features(crops))
    with torch.no_grad():
        moving, static = setup.network.eval()(torch.stack([features, features[[15] * 31]]))[:, 0]
    track = model.predict_track(crops, np.arange(31) / 12.5)
    assert track.probabilities[15] == pytest.approx(moving.numpy(), abs=1e-4)
    frame = model.predict_frames(crops[15:16], np.ones(1, bool))
    assert frame.probabilities[0] == pytest.approx(static.numpy(), abs=1e-4)


def test_photo_gets_the_models_classes(analyzer):
    (frame,) = analyzer.analyze(load_astronaut())
    assert tuple(frame.faces[0].probabilities) == analyzer.classes


def test_explain_rejects_a_temporal_head(analyzer):
    with pytest.raises(mien.UsageError, match="temporal head"):
        explain(load_astronaut(), analyzer.model.path)


@pytest.mark.parametrize("head", ["%", base64.b64encode(b"no graph").decode()])
def test_damaged_temporal_head_raises_model_error(head, analyzer, tmp_path):
    model = onnx.load(analyzer.model.path)
    onnx.helper.set_model_props(model, analyzer.model.metadata | {TEMPORAL_HEAD_KEY: head})
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(mien.ModelError, match="damaged"):
        Model(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--segment-frames", 0], "--segment-frames must be an odd number from 1"),
        (["--part-filters", 3], "has no part filters"),
        (["--augment", "strong"], "must be none or mirror"),
        (["--from", "dap"], "is a dap model"),
        (["--from", "MODEL"], "cannot be fine-tuned"),
    ],
)
def test_train_exits_2_for_invalid_options(args, message, analyzer, label_table, command):
    args = [analyzer.model.path if value == "MODEL" else value for value in args]
    status, _, stderr = command("train", label_table, "-o", "m.onnx", "--arch", "temporal", *args)
    assert status == 2
    assert message in stderr

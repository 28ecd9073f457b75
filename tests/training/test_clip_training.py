import json
from copy import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.builders import create_pattern, load_astronaut
from support.clip_builders import (
    RISE_AND_FALL,
    create_patched_frames,
    write_ck_sequence,
    write_patched_clip,
)

import mien
from mien.datasets.dataset import Sample
from mien.datasets.loading import load_dataset
from mien.datasets.track_cache import TrackCache
from mien.inference.model import Model
from mien.models.transfer import load_network
from mien.training.clip_dataset import ClipDataset
from mien.training.history import decode_history
from mien.training.preparation import prepare_training
from mien.training.settings import ClipOptions, Options
from mien.training.svm.descriptors import compute_hog3d, compute_lbp_top
from mien.training.trainer import train


@pytest.fixture(scope="module")
def label_table(tmp_path_factory):
    """Two classes and five subjects. One subject's clips are shorter than a segment."""
    root, lines = tmp_path_factory.mktemp("clips"), ["path,label,subject,apex,split"]
    for subject, split in enumerate(["train", "train", "train", "val", "test"]):
        for label in ("bars", "stripes"):
            intensities = [1, 1] if subject == 2 else RISE_AND_FALL
            write_patched_clip(root / f"{label}{subject}.mp4", label, subject, intensities)
            lines.append(f"{label}{subject}.mp4,{label},p{subject},middle,{split}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def model(label_table):
    options = Options("dap", epochs=2, clips=ClipOptions(part_filters=1, apex_width_s=0.16))
    train(load_dataset(label_table), label_table.with_name("m.onnx"), options)
    return Model(label_table.with_name("m.onnx"))


@pytest.fixture(scope="module")
def track(label_table, model, detector):
    samples = load_dataset(label_table).get_split("test").samples
    return TrackCache(samples, model.spec.crop, 25, detector).read_track(0)


def test_trained_model_classifies_clips_and_tracks_intensity(model, label_table, track, command):
    assert model.spec.classes == ("neutral", "bars", "stripes")
    assert len(decode_history(model.metadata)) == 3
    status, stdout, _ = command("evaluate", label_table, "--model", model.path, "--json", "s.json")
    assert status == 0
    assert "2 clips" in stdout
    assert json.loads(Path("s.json").read_text())["accuracy"] == 1
    predictions = model.predict_track(track.crops, track.times_s)
    assert np.corrcoef(predictions.intensity, RISE_AND_FALL)[0, 1] > 0.9
    assert predictions.probabilities[[0, 12]].argmax(1).tolist() == [0, 1]
    assert predictions.probabilities.sum(1) == pytest.approx(1)


def test_photo_is_predicted_as_a_static_clip(model, track):
    expected = model.predict_track(track.crops[[12] * 9], np.arange(9) / 30).probabilities[:1]
    assert model.predict(track.crops[12:13]).probabilities == pytest.approx(expected, abs=1e-5)
    (frame,) = mien.Analyzer(model.path).analyze(load_astronaut())
    assert tuple(frame.faces[0].probabilities) == model.spec.classes


def test_soft_labels_are_gaussian_around_the_apex(model, label_table, detector):
    dataset = ClipDataset(load_dataset(label_table).samples[:1], model.spec, 0.16, detector)
    runs, targets = dataset.get_batch(np.zeros(20, int), "strong", np.random.default_rng(0), "cpu")
    assert runs.shape == (20, 12, 64, 64)
    assert targets.sum(2) == pytest.approx(1)
    assert not targets[..., 2].any()
    apex_run = targets[targets[..., 1].sum(1).argmax(), :, 1]
    # The logarithm of a Gaussian is a parabola, here in steps of half a standard deviation.
    assert apex_run.log().diff(n=2) == pytest.approx(-0.25, abs=1e-3)
    assert apex_run.max() > 0.96


def test_landmarks_come_from_the_sample_or_else_the_default_model(model, detector):
    (frame,) = mien.analyze(load_astronaut())
    landmarks = np.array(frame.faces[0].parts)
    samples = [
        Sample("a", load_astronaut(), "bars", landmarks=x) for x in (None, landmarks, landmarks + 9)
    ]
    predicted, labeled, shifted = ClipDataset(samples, model.spec, 0.16, detector).landmarks
    assert predicted == pytest.approx(labeled, abs=0.02)
    assert (shifted - labeled).min() > 0.04


def test_finetuning_keeps_the_filters_of_known_classes(model, label_table):
    dataset = load_dataset(label_table)
    samples = tuple(replace(s, label=s.label.replace("bars", "wink")) for s in dataset.samples[:4])
    dataset = replace(dataset, classes=("stripes", "wink"), samples=samples)
    setup = prepare_training(dataset, Options(initial_model=model.path, validation=False))
    layers, initial_layers = setup.network.convolutions, load_network(model).convolutions
    run = torch.tensor(setup.training_set.read_apex_frames(0, 3))[None]
    assert torch.equal(layers.forward_stem(run), initial_layers.forward_stem(run))
    filters, initial_filters = layers.get_filters(), initial_layers.get_filters()
    assert torch.equal(filters[:, :2], initial_filters[:, [0, 2]])
    assert not torch.equal(filters[:, 2], initial_filters[:, 1])


@pytest.mark.parametrize("name", ["lbp-top", "hog3d"])
def test_svm_baselines_classify_clips(name, label_table, command):
    status, stdout, _ = command("evaluate", label_table, "--arch", name, "--json", "s.json")
    assert status == 0
    assert "2 clips of 1 subject\n" in stdout
    assert json.loads(Path("s.json").read_text())["accuracy"] == 1


@pytest.mark.parametrize("compute_descriptor", [compute_lbp_top, compute_hog3d])
def test_descriptors_encode_the_direction_of_motion(compute_descriptor):
    def describe_motion(velocity, seed):
        texture = create_pattern("bars", 0, seed)[:, :, 0].repeat(2, 0).repeat(2, 1)
        frames = [np.roll(texture, velocity * index, 1)[20:70, 20:70] for index in range(8)]
        return compute_descriptor(np.stack(frames))

    rightward, leftward = describe_motion(1, 0), describe_motion(-1, 0)
    noise_distance = np.linalg.norm(rightward - describe_motion(1, 1))
    assert noise_distance < np.linalg.norm(rightward - leftward)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--arch", "dap", "--segment-frames", 6], "--segment-frames must be an odd number"),
        (["--arch", "dap", "--part-window", 11], "--part-window must be at most 10"),
        (["--arch", "dap", "--apex-width", 0], "--apex-width must be greater than 0"),
        (["--arch", "dap", "--loss", "cross-entropy"], "--loss must be squared"),
        (["--from", "dap", "--part-filters", 3], "keeps its weights"),
        (["--arch", "hog3d"], "no model file"),
        (["--arch", "mpcnn", "--part-filters", 3], "static images"),
    ],
)
def test_train_exits_2_for_invalid_clip_options(args, message, label_table, command):
    status, _, stderr = command("train", label_table, "-o", "m.onnx", *args)
    assert status == 2
    assert message in stderr


def test_reproduce_dap_prints_tables_and_writes_curves(command, tmp_path, label_table):
    for subject in range(2):
        for code, label in ((1, "bars"), (5, "stripes")):
            frames = create_patched_frames(label, np.linspace(0, 1, 6), subject)
            write_ck_sequence(tmp_path / "ck", f"S00{subject}_00{code}", code, frames)
    args = ["--epochs", 1, "--work", "w", "--only", "dap", "--only", "hog3d", "--json", "r.json"]
    status, stdout, _ = command("reproduce", "dap", "ck", *args)
    assert status == 0
    for text in ("Table 3", "[87.9]", "Table 4", "92.4", "Fig. 5", "Tables 5 and 6: needs MMI"):
        assert text in stdout
    record = json.loads((tmp_path / "r.json").read_text())
    assert record.keys() == {"epochs", "seed", "runs", "left_out"}
    runs = [(run["data"], run["run"], run["n"]) for run in record["runs"]]
    assert runs == [("CK+", "hog3d", 4), ("CK+", "dap", 4)]
    with Image.open(tmp_path / "w/CK+/curves.png") as image:
        assert np.ptp(np.asarray(image)[..., :3], axis=2).max() > 100, "no colored curve"
    status, _, stderr = command("reproduce", "dap", label_table)
    assert status == 2
    assert "mien evaluate" in stderr


def test_pretrained_dap_recognizes_a_smile_and_was_not_trained_on_kdef():
    (frame,) = mien.Analyzer("dap").analyze(load_astronaut())
    assert frame.faces[0].expression == "happiness"
    assert not any("KDEF" in entry.name for entry in Model("dap").spec.training_data)

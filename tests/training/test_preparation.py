import inspect
from copy import replace

import numpy as np
import pytest
import torch
from support.builders import create_blank_image, load_astronaut, load_hopper, save_image

import mien
from mien.core.geometry import CropSpec
from mien.datasets import face_cache as crops
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.loading import load_dataset
from mien.evaluation.scoring import evaluate
from mien.inference.model import Model
from mien.models.onnx_io import read_weights
from mien.models.registry import create_network
from mien.models.transfer import load_network, transfer_weights
from mien.training.class_mapping import assign_classes
from mien.training.predictors import compute_run_key
from mien.training.preparation import prepare_training
from mien.training.pseudo_labels import drop_incomplete_views
from mien.training.settings import Options
from mien.training.trainer import train


def create_dataset(smiling_label, neutral_label, splits=("train",)):
    samples = tuple(
        Sample(label, image, label, split=split)
        for split in splits
        for label, image in ((smiling_label, load_astronaut()), (neutral_label, load_hopper()))
    )
    return Dataset("portraits", "Public domain.", (smiling_label, neutral_label), samples)


@pytest.mark.parametrize(("label", "expected_alpha"), [("smile", 0.3), ("wink", 0)])
def test_weights_are_interpolated_only_if_the_model_has_every_class(label, expected_alpha):
    setup = prepare_training(create_dataset(label, "neutral"))
    assert setup.config.wise_ft_alpha == expected_alpha


def test_known_classes_keep_their_output_weights():
    model = Model()
    spec = replace(model.spec, classes=("wink", "Sad", "happy"))
    original, renamed = create_network(model.spec, False), create_network(spec, False)
    transfer_weights(original, model.spec, model)
    transfer_weights(renamed, spec, model)
    for classifier in ("recogniser", "unit_classifier"):
        name = f"{classifier}.heads.expression.weight"
        assert original.state_dict()[name].any()
        assert torch.equal(renamed.state_dict()[name][1:], original.state_dict()[name][[3, 1]])


@torch.no_grad()
def test_pruned_default_model_gives_same_outputs_in_pytorch():
    model = Model()
    crops = np.random.default_rng(0).integers(256, size=(2, 64, 64), dtype=np.uint8)
    outputs = load_network(model).compute_outputs(torch.from_numpy(crops))
    expected = model.predict_track(crops, [0, 1]).data
    assert outputs.keys() == expected.keys()
    for name, values in outputs.items():
        assert values.numpy() == pytest.approx(expected[name], abs=0.01), name


@pytest.mark.parametrize(
    ("architecture", "view_deg", "expected"),
    [("mpcnn", 0, False), ("mpcnn", None, True), ("cnn", None, False), ("compact", 0, True)],
)
def test_run_key_changes_with_the_default_model_only_if_it_is_used(
    architecture, view_deg, expected, detector, monkeypatch
):
    dataset, options = create_dataset("x", "y"), Options(architecture)
    dataset = dataset.with_samples(replace(s, view_deg=view_deg) for s in dataset.samples)
    key = compute_run_key(dataset, options, detector)
    monkeypatch.setattr("mien.training.predictors.DEFAULT_MODEL", "dap")
    assert (compute_run_key(dataset, options, detector) != key) == expected


def test_new_class_starts_from_the_classes_that_the_model_predicts_for_it():
    setup = prepare_training(create_dataset("glad", "stern"))
    inputs, _ = setup.training_set.get_batch(np.arange(2), "none", np.random.default_rng(0), "cpu")
    assert setup.network.eval()(inputs).compute_probabilities().diag().min() > 0.75


@pytest.mark.parametrize("labels", [("happy", "neutral"), ("glad", "neutral"), ("glad", "stern")])
def test_initial_accuracy_does_not_depend_on_class_names(labels):
    setup = prepare_training(create_dataset(*labels, splits=("train", "val")))
    assert setup.initial_metrics.accuracy == 1


def test_assign_classes_uses_each_model_class_once():
    mapping = {"x": np.array([0.6, 0.3, 0.1]), "y": np.array([0.5, 0.45, 0.05])}
    assert assign_classes(("a", "x", "y"), ("a", "b", "c"), mapping) == {"a": 0, "x": 2, "y": 1}
    assert assign_classes(("a", "c", "x", "y"), ("a", "b", "c"), mapping).keys() == {"a", "c", "y"}


def test_missing_views_are_predicted_by_the_default_model():
    dataset = create_dataset("x", "y")
    setup = prepare_training(dataset, Options("mpcnn"))
    expected = [next(mien.analyze(s.source)).faces[0].yaw_deg for s in dataset.samples]
    assert [s.view_deg for s in setup.training_set.samples] == pytest.approx(expected, abs=0.01)


def test_views_are_dropped_unless_they_cover_the_pose_head(patterns):
    dataset = load_dataset(patterns, cropped=True)
    assert drop_incomplete_views(dataset, (-45, 45)) is dataset
    samples = drop_incomplete_views(dataset, (-90, -45, 45, 90)).samples
    assert {sample.view_deg for sample in samples} == {None}


@pytest.mark.parametrize(("augmentation", "flip_tta"), [("strong", True), ("none", False)])
def test_detailed_network_starts_from_the_default_model(augmentation, flip_tta):
    options = Options("detailed", augmentation=augmentation)
    setup = prepare_training(create_dataset("happy", "neutral"), options)
    assert setup.spec.crop.size == 160
    assert setup.spec.flip_tta == flip_tta
    assert setup.spec.training_data == Model().spec.training_data
    weights = setup.network.state_dict()
    for name, expected in read_weights(Model().path).items():
        if name.startswith("shared"):
            assert torch.equal(weights[name], expected.float()), name
    inputs, _ = setup.training_set.get_batch(np.arange(2), "none", np.random.default_rng(0), "cpu")
    assert setup.network.eval()(inputs).compute_probabilities().argmax(1).tolist() == [0, 1]


def test_crops_are_cached_until_the_file_changes(tmp_path, detector, portrait, monkeypatch):
    save_image(tmp_path / "x" / "a.png", portrait)
    samples, crop = load_dataset(tmp_path).samples, CropSpec(16, 0.8)
    expected = crops.CropCache(samples, crop, detector).read_crops([0])
    with monkeypatch.context() as patch:
        patch.setattr(crops, "read_sample_image", None)
        assert np.array_equal(crops.CropCache(samples, crop, detector).read_crops([0]), expected)
    save_image(tmp_path / "x" / "a.png", create_blank_image())
    assert crops.CropCache(samples, crop, detector).has_face.tolist() == [False]


@pytest.mark.parametrize(
    ("function", "parameter"),
    [(train, "options"), (evaluate, "split"), (Options, "epochs"), (prepare_training, "data")],
)
def test_public_signatures_can_be_inspected(function, parameter):
    annotation = inspect.signature(function).parameters[parameter].annotation
    assert annotation is not inspect.Parameter.empty

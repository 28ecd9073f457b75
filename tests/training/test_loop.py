from copy import replace

import numpy as np
import pytest
import torch
from support.builders import PATTERNS

import mien
from mien.core.geometry import CropSpec
from mien.datasets.loading import load_dataset
from mien.inference.spec import ModelSpec
from mien.models.fusion import Recognizer
from mien.models.hyperparameters import TrainingConfig
from mien.training import loop
from mien.training.batches import StepSampler
from mien.training.history import EpochMetrics
from mien.training.image_dataset import ImageDataset
from mien.training.objectives import IMAGE_CLASSIFICATION

SPEC = ModelSpec("tiny", "tiny", PATTERNS, (-45.0, 45.0), CropSpec(16, 0.8))
CONFIG = TrainingConfig(4, 8, 3e-3, "adamw", 0.01, "strong", "squared")


class TinyNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.recognizer = Recognizer([256], (32, 32), (0.9, 0.9), 3, 2)

    def forward(self, crops):
        return self.recognizer([crops.flatten(1) / 64 - 2])


@pytest.fixture
def dataset(patterns, detector):
    return ImageDataset(load_dataset(patterns, cropped=True).samples, SPEC, detector)


def interrupt_at_step_9(task, done, total, note=""):
    if done == 9:
        raise KeyboardInterrupt


def flatten_weights(network):
    return torch.cat([values.flatten() for values in network.parameters()])


@pytest.mark.parametrize(
    "overrides", [{}, {"optimizer": "sgd"}, {"optimizer": "muon"}, {"wise_ft_alpha": 0.3}]
)
def test_resumed_run_equals_uninterrupted_run(dataset, tmp_path, monkeypatch, overrides):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    config, steps = replace(CONFIG, **overrides), []
    uninterrupted, resumed, reseeded = TinyNetwork(), TinyNetwork(), TinyNetwork()
    history = loop.fit_network(uninterrupted, dataset, dataset, config, tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        loop.fit_network(
            TinyNetwork(), dataset, dataset, config, tmp_path / "b", interrupt_at_step_9
        )
    with pytest.raises(mien.UsageError, match="other data or hyperparameters"):
        loop.fit_network(TinyNetwork(), dataset, dataset, replace(config, epochs=9), tmp_path / "b")
    resumed_history = loop.fit_network(
        resumed, dataset, dataset, config, tmp_path / "b", lambda *args: steps.append(args[1])
    )
    loop.fit_network(reseeded, dataset, dataset, replace(config, seed=1), tmp_path / "c")
    assert steps[0] == 9
    assert resumed_history == history
    assert torch.equal(flatten_weights(resumed), flatten_weights(uninterrupted))
    assert not torch.equal(flatten_weights(reseeded), flatten_weights(uninterrupted))
    assert history[-1].loss < history[0].loss


def test_training_loss_can_be_measured_after_each_epoch(dataset, tmp_path):
    network, objective = TinyNetwork(), IMAGE_CLASSIFICATION._replace(loss_sample_count=5)
    config = replace(CONFIG, epochs=1)
    (epoch,) = loop.fit_network(
        network, dataset, dataset, config, tmp_path / "a", objective=objective
    )
    _, expected = loop.evaluate_network(network, dataset, objective, config.loss, "cpu", 5)
    assert epoch.loss == pytest.approx(expected)


def test_sampler_gives_each_sample_to_one_process_in_each_epoch():
    def list_indices(first_step):
        samplers = [StepSampler(50, CONFIG, first_step, index, 2) for index in range(2)]
        return np.concatenate([request.indices for sampler in samplers for request in sampler])

    first_epoch, second_epoch = list_indices(0), list_indices(3)
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(50))
    assert not np.array_equal(first_epoch, second_epoch)


def test_fit_restores_the_weights_of_the_best_epoch(dataset, tmp_path, monkeypatch):
    accuracies, snapshots = iter([0.2, 0.9, 0.5, 0.4]), []

    def evaluate_network(network, *_):
        snapshots.append(flatten_weights(network))
        return next(accuracies), 0.0

    monkeypatch.setattr(loop, "evaluate_network", evaluate_network)
    loop.fit_network(network := TinyNetwork(), dataset, dataset, CONFIG, tmp_path / "a")
    matches = [torch.equal(flatten_weights(network), snapshot) for snapshot in snapshots]
    assert matches == [False, True, False, False]


def test_fit_validates_and_keeps_the_interpolated_weights(dataset, tmp_path):
    config = replace(CONFIG, min_epoch_fraction=1)
    initial, uninterpolated, interpolated = TinyNetwork(), TinyNetwork(), TinyNetwork()
    loop.fit_network(uninterpolated, dataset, dataset, config, tmp_path / "a")
    config = replace(config, wise_ft_alpha=0.3)
    history = loop.fit_network(interpolated, dataset, dataset, config, tmp_path / "b")
    expected = 0.7 * flatten_weights(uninterpolated) + 0.3 * flatten_weights(initial)
    assert torch.allclose(flatten_weights(interpolated), expected, atol=1e-6)
    _, loss = loop.evaluate_network(interpolated, dataset, IMAGE_CLASSIFICATION, "squared", "cpu")
    assert history[-1].validation_loss == loss


def test_select_best_epoch_skips_the_first_fraction():
    history = [EpochMetrics(1, accuracy) for accuracy in (0.9, 0.5, 0.7, 0.6)]
    assert loop.select_best_epoch(history, CONFIG) == 1
    assert loop.select_best_epoch(history, replace(CONFIG, min_epoch_fraction=0.5)) == 3


def test_corrupt_checkpoint_raises_usage_error(dataset, tmp_path):
    (tmp_path / "a").write_bytes(b"corrupt")
    with pytest.raises(mien.UsageError, match="`overwrite`"):
        loop.fit_network(TinyNetwork(), dataset, dataset, CONFIG, tmp_path / "a")


@pytest.mark.parametrize("augmentation", ["paper", "strong"])
def test_flipping_negates_the_view(dataset, augmentation):
    indices = np.arange(len(dataset))
    crops, targets = dataset.get_batch(indices, augmentation, np.random.default_rng(0), "cpu")
    is_brighter_right = crops[..., 8:].sum((1, 2)) > crops[..., :8].sum((1, 2))
    has_positive_view = torch.tensor([sample.view_deg > 0 for sample in dataset.samples])
    assert 10 < (targets.pose.argmax(1) != has_positive_view).sum() < 38
    assert (targets.pose.argmax(1) == is_brighter_right).float().mean() > 0.9


def test_label_smoothing_covers_only_the_competing_classes(patterns, detector):
    sample = replace(load_dataset(patterns, cropped=True).samples[0], label=PATTERNS[0])
    samples = [sample, replace(sample, candidate_classes=PATTERNS[:2])]
    dataset = ImageDataset(samples, SPEC, detector, label_smoothing=0.3)
    _, targets = dataset.get_batch(np.arange(2), "none", np.random.default_rng(0), "cpu")
    assert targets.expression.numpy() == pytest.approx(np.array([[0.8, 0.1, 0.1], [0.85, 0.15, 0]]))

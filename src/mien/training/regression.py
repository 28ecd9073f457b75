"""Preparing to train a `TargetBranch` on a dataset's numeric labels.

Its linear layer is first fitted by ridge regression. Gradient descent then starts from a usable
model, and does not distort the pretrained features to make up for a random layer.
"""

import math
from collections.abc import Sequence
from copy import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mien.core.attributes import ACTION_UNITS, Target
from mien.datasets.dataset import Dataset, Sample
from mien.datasets.targets import TargetScale
from mien.detection.base import Detector
from mien.errors import DatasetError
from mien.evaluation.agreement import compute_correlations, compute_moments
from mien.evaluation.estimates import estimate_target
from mien.evaluation.predictions import predict_samples
from mien.inference.model import Model
from mien.models.heads import HEADS
from mien.models.hyperparameters import LossType
from mien.models.losses import Targets
from mien.models.multitask import Multitask
from mien.models.regression import TargetBranch, TargetRegressor
from mien.models.transfer import load_network, load_target_branch
from mien.training.history import CONCORDANCE, EpochMetrics
from mien.training.image_dataset import ImageDataset
from mien.training.objectives import Objective
from mien.training.preparation import (
    TrainingSetup,
    resolve_architecture,
    resolve_config,
    split_dataset,
)
from mien.training.settings import Options
from mien.utils.progress import ProgressCallback
from mien.utils.typing import FloatArray

_MAX_RIDGE_SAMPLES = 4000
_RIDGE_BATCH_SIZE = 64
# Keeps a feature that is nearly constant in the training data from getting a large weight.
_MIN_FEATURE_STD = 0.1


def prepare_regression(
    data: Dataset, options: Options, name: str, detector: Detector, progress: ProgressCallback
) -> TrainingSetup:
    """Return a setup whose network is a `TargetRegressor`.

    A target with fewer than two distinct values among the training faces is left out of its spec.
    """
    entry, model = resolve_architecture(options)
    assert model
    dataset = replace(data, classes=()).filter_samples(
        lambda sample: sample.split != "test" and bool(sample.targets)
    )
    config = resolve_config(entry, options, dataset, model)
    # A face that is made of two people's halves has neither one's labels.
    config = replace(config, frozen=("base",), mix_faces=False)
    splits = split_dataset(dataset, options)
    training, validation = (
        ImageDataset(split.samples, model.spec, detector, progress) for split in splits
    )
    scales = tuple(
        scale
        for scale in dataset.targets
        if len({(s.targets or {}).get(scale.name) for s in training.samples} - {None}) > 1
    )
    if not scales:
        raise DatasetError(
            f"{dataset.name}: none of {', '.join(scale.name for scale in dataset.targets)} has two "
            f"different values in the training {dataset.sample_unit}s with a face."
        )
    dataset = replace(dataset, targets=scales)
    targets = tuple(Target(scale.name, scale.minimum, scale.maximum) for scale in scales)
    spec = replace(model.spec, name=name, targets=targets)
    torch.manual_seed(config.seed)
    network = _create_regressor(model, targets)
    labels = _stack_labels(training.samples, scales)
    mean, std = np.nanmean(labels, 0), np.nanstd(labels, 0)
    network.branch.mean.copy_(torch.from_numpy(mean))
    network.branch.std.copy_(torch.from_numpy(std))
    for images in (training, validation):
        images.set_targets("targets", (_stack_labels(images.samples, scales) - mean) / std)
    _fit_output_layer(network, training, (labels - mean) / std, targets, progress)
    limits = (np.transpose([(t.minimum, t.maximum) for t in targets]) - mean) / std
    objective = Objective(
        partial(_compute_loss, torch.tensor(limits, dtype=torch.float32)),
        partial(_sum_moments, limits),
        _compute_mean_concordance,
        CONCORDANCE,
    )
    score = _measure_initial_concordance(model, dataset.with_samples(validation.samples), detector)
    metrics = EpochMetrics(math.nan, score)
    return TrainingSetup(
        spec, config, network, objective, dataset, training, validation, model, metrics
    )


def _create_regressor(model: Model, targets: tuple[Target, ...]) -> TargetRegressor:
    base = cast(Multitask, load_network(model))
    branch = TargetBranch(base, targets)
    if model.spec.targets:
        branch.streams = load_target_branch(model).streams
    return TargetRegressor(base, branch).eval()


def _stack_labels(samples: Sequence[Sample], scales: Sequence[TargetScale]) -> FloatArray:
    """Return (samples, targets), with NaN for an unknown value."""
    rows = [[(s.targets or {}).get(scale.name, np.nan) for scale in scales] for s in samples]
    return np.array(rows, float).reshape(len(samples), len(scales))


@torch.no_grad()
def _fit_output_layer(
    network: TargetRegressor,
    images: ImageDataset,
    scores: FloatArray,
    targets: tuple[Target, ...],
    progress: ProgressCallback,
) -> None:
    rng = np.random.default_rng(0)
    indices = np.sort(rng.permutation(len(images))[:_MAX_RIDGE_SAMPLES])
    batches, rows = np.array_split(indices, math.ceil(len(indices) / _RIDGE_BATCH_SIZE)), []
    for batch_indices in batches:
        crops, _ = images.get_batch(batch_indices, "none", rng, "cpu")
        rows.append(network.branch.compute_features(*network.compute_branch_inputs(crops)))
        progress("Fitting the output layer", len(rows), len(batches))
    features, layer = torch.cat(rows).double().numpy(), network.branch.output
    feature_count = features.shape[1]
    layer.weight.zero_()
    layer.bias.zero_()
    for index, target in enumerate(targets):
        is_labeled = ~np.isnan(scores[indices, index])
        if not is_labeled.any():
            continue
        x, y = features[is_labeled], scores[indices, index][is_labeled]
        # Under this prior, the features explain as much variance as the noise does. The model's
        # own estimate of an action unit counts as much as all other features together.
        variances = 1 / (feature_count * x.std(0).clip(_MIN_FEATURE_STD) ** 2)
        if target.name in ACTION_UNITS:
            variances[ACTION_UNITS.index(target.name) - len(ACTION_UNITS)] *= feature_count
        centered = x - x.mean(0)
        weights = np.linalg.solve(centered.T @ centered + np.diag(1 / variances), centered.T @ y)
        layer.weight[index] = torch.from_numpy(weights)
        layer.bias[index] = float(y.mean() - x.mean(0) @ weights)


def _compute_loss(limits: Tensor, scores: Tensor, targets: Targets, _loss: LossType) -> Tensor:
    """The exported output is clamped, so a score beyond a limit is right for a label on it."""
    labels, (minimum, maximum) = targets.auxiliary["targets"], limits.to(scores.device)
    is_exact = ((labels <= minimum) & (scores < minimum)) | (
        (labels >= maximum) & (scores > maximum)
    )
    return HEADS["targets"].compute_loss(scores, labels.masked_fill(is_exact, math.nan))


def _sum_moments(limits: FloatArray, scores: Tensor, targets: Targets) -> FloatArray:
    labels = targets.auxiliary["targets"].cpu().numpy()
    return np.asarray(compute_moments(labels, scores.cpu().numpy().clip(*limits)).sum(1))


def _compute_mean_concordance(moment_sums: FloatArray, _sample_count: int) -> float:
    """Return the mean CCC of the targets whose labels vary; 0 if there are none."""
    concordances = compute_correlations(moment_sums)[0]
    return 0.0 if np.isnan(concordances).all() else float(np.nanmean(concordances))


def _measure_initial_concordance(
    model: Model, dataset: Dataset, detector: Detector
) -> float | None:
    """Return the mean CCC of `model`, or None unless it estimates every target."""
    known_names = {*ACTION_UNITS, *(target.name for target in model.spec.targets)}
    if not dataset.samples or any(scale.name not in known_names for scale in dataset.targets):
        return None
    results = predict_samples(model, dataset.samples, detector, persistent=True)
    estimates = [
        [outputs and estimate_target(model.spec, outputs, scale) for scale in dataset.targets]
        for _, outputs in results
    ]
    labels = _stack_labels(dataset.samples, dataset.targets)
    moments = compute_moments(labels, np.array(estimates, float))
    return _compute_mean_concordance(moments.sum(1), len(labels))

"""Section 4.1 of the 3DCNN-DAP paper: filters by k-means, and connections by ridge regression."""

import math
import warnings
from collections.abc import Callable
from copy import replace
from typing import cast, override

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn import functional

from mien.core.labels import match_classes
from mien.errors import UsageError
from mien.inference.model import Model
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.models.dap import Cnn3d, Dap
from mien.models.dap_layers import (
    GENERIC_FILTER_COUNT,
    KERNEL_DEPTH,
    KERNEL_SIZE,
    MIN_SEGMENT_FRAMES,
    S4_SIZE,
    DapConvolutions,
    build_blur_matrix,
    to_cell_coordinates,
)
from mien.models.heads import HEADS
from mien.models.hyperparameters import TrainingConfig
from mien.models.registry import create_network
from mien.models.transfer import load_network
from mien.results import PARTS
from mien.training.clip_dataset import ClipDataset
from mien.training.clip_training import TemporalHook
from mien.training.devices import create_autocast
from mien.utils.progress import ProgressCallback
from mien.utils.typing import ImageArray

_MAX_SEGMENT_FRAMES = 31
_PATCH_CLIP_COUNT, _PATCH_COUNT = 64, 12_000
_BORDER_PX = 12
_BATCH_SIZE = 16
_CUBOID_BLUR_SIGMA = 1.0

# Each damping is relative to the mean variance of the whitened data or of the regressors.
_PATCH_DAMPING = 1.0
_RIDGE_DAMPING = 0.3
_OUTPUT_DAMPING = 1.0
# The initial standard deviations of C1 and C3, at which gradient descent is stable.
_GENERIC_GAIN, _PART_GAIN = 0.5, 1.0


class DapHook(TemporalHook):
    """Prepares 3DCNN-DAP and the plain 3D CNN."""

    @override
    def check_config(self, temporal: TemporalConfig) -> None:
        if temporal.frame_count not in range(MIN_SEGMENT_FRAMES, _MAX_SEGMENT_FRAMES + 1, 2):
            raise UsageError(
                f"`segment_frames` must be an odd number from {MIN_SEGMENT_FRAMES} to "
                f"{_MAX_SEGMENT_FRAMES}, got {temporal.frame_count}."
            )
        if temporal.window > S4_SIZE:
            raise UsageError(
                f"`part_window` must be at most {S4_SIZE}, the whole map, got {temporal.window}."
            )

    @override
    def complete_spec(self, spec: ModelSpec, dataset: ClipDataset) -> ModelSpec:
        """Set the anchors to the mean landmarks. A model that has anchors keeps them."""
        assert spec.temporal
        if spec.temporal.anchors:
            return spec
        anchors = tuple((x, y) for x, y in dataset.landmarks.mean(axis=0).round(4).tolist())
        return replace(spec, temporal=replace(spec.temporal, anchors=anchors))

    @override
    def initialize_network(
        self,
        spec: ModelSpec,
        dataset: ClipDataset,
        initial_model: Model | None,
        config: TrainingConfig,
        progress: ProgressCallback,
    ) -> Dap | Cnn3d:
        """Keep the generic filters of `initial_model`, and those of each class that it has."""
        source = cast(Dap | Cnn3d, load_network(initial_model)) if initial_model else None
        if initial_model and source and initial_model.spec.classes == spec.classes:
            return source
        network: Dap | Cnn3d = create_network(spec, pretrained=False)
        progress("Initializing", 0, 3)
        layers = network.convolutions
        if source:
            layers.surround, layers.level = source.convolutions.surround, source.convolutions.level
            layers.generic = source.convolutions.generic
        else:
            _initialize_generic_filters(layers, dataset, config.seed)
        progress("Initializing", 1, 3)
        _initialize_part_filters(layers, dataset, spec, config)
        if initial_model and source:
            _copy_class_filters(source.convolutions, layers, initial_model.spec, spec)
        progress("Initializing", 2, 3)
        _initialize_connections(network, dataset, config)
        progress("Initializing", 3, 3)
        return network


@torch.no_grad()
def _initialize_generic_filters(layers: DapConvolutions, dataset: ClipDataset, seed: int) -> None:
    """Use the centroids of whitened 9x9x3 patches, with the whitening folded into the filters."""
    rng = np.random.default_rng(seed)
    runs = dataset.get_batch(rng.permutation(len(dataset))[:_PATCH_CLIP_COUNT], "none", rng, "cpu")[
        0
    ]
    layers.enable_lcn()
    # The border holds hair and background, whose strong edges would take most of the filters.
    pixels = layers.normalize_input(runs)[..., _BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    windows = pixels.unfold(1, KERNEL_DEPTH, 1).unfold(2, KERNEL_SIZE, 1).unfold(3, KERNEL_SIZE, 1)
    positions = tuple(rng.integers(length, size=_PATCH_COUNT) for length in windows.shape[:4])
    patches = windows[positions].flatten(1)
    # The filters then sum to 0, and are invariant to a patch's brightness.
    patches = patches - patches.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh(patches.T.cov())
    whitening = axes * (variances + _PATCH_DAMPING * variances.mean() + 1e-8).rsqrt() @ axes.T
    whitened = functional.normalize(patches @ whitening)
    filters = _compute_centroid_weights(whitened, GENERIC_FILTER_COUNT, seed) @ whitened @ whitening
    filters *= _GENERIC_GAIN / (filters @ patches.T).std(1, keepdim=True).clamp(min=1e-6)
    layers.generic.load_state_dict(
        {
            "weight": filters.view(-1, KERNEL_DEPTH, KERNEL_SIZE, KERNEL_SIZE),
            "bias": torch.zeros(GENERIC_FILTER_COUNT),
        }
    )
    layers.level += layers.forward_stem(runs[:, :KERNEL_DEPTH]).mean((0, 1, 3, 4))


@torch.no_grad()
def _initialize_part_filters(
    layers: DapConvolutions, dataset: ClipDataset, spec: ModelSpec, config: TrainingConfig
) -> None:
    """For each part and class, use the centroids of S2 cuboids at each clip's landmarks and apex.

    Cuboids of one part are similar across classes, so they are whitened first. They are also
    blurred, because skin folds shift between faces, and the blur is folded into the filters. The
    plain 3D CNN gets the same filters in one bank.
    """
    assert spec.temporal
    filter_count = spec.temporal.filter_count
    cuboids, labels = _extract_cuboids(layers, dataset, spec, config)
    filters, biases, blur_1d = [], [], build_blur_matrix(KERNEL_SIZE, _CUBOID_BLUR_SIGMA)
    blur = torch.kron(blur_1d, blur_1d)
    for part_cuboids in cuboids.unbind(1):
        points = (part_cuboids.flatten(-2).float() @ blur.T).flatten(1)
        mean = points.mean(0)
        points -= mean
        gram = points @ points.T
        # There are fewer cuboids than dimensions, so the whitening is solved in its dual form.
        regularization = config.dap_init.whitening_damping * gram.diagonal().mean() + 1e-6
        inverse = torch.linalg.inv(gram + regularization * torch.eye(len(gram)))
        whitened = gram @ inverse @ gram
        weights = torch.zeros(len(spec.classes), filter_count, len(points))
        for label in sorted(set(labels.tolist())):
            mask = labels == label
            weights[label][:, mask] = _compute_centroid_weights(
                whitened[mask], filter_count, config.seed
            )
        duals = weights.flatten(0, 1) @ inverse
        duals *= _PART_GAIN / (duals @ gram).std(1, keepdim=True).clamp(min=1e-6)
        centroids = duals @ points
        filters.append(centroids.view(-1, KERNEL_SIZE**2) @ blur)
        biases.append(-centroids @ mean)
    layers.set_filters(torch.stack(filters).view(layers.get_filters().shape))
    layers.bias.copy_(torch.stack(biases).view_as(layers.bias))


@torch.no_grad()
def _copy_class_filters(
    source: DapConvolutions, destination: DapConvolutions, source_spec: ModelSpec, spec: ModelSpec
) -> None:
    class_indices = match_classes(spec.classes, source_spec.classes)
    indices = [spec.classes.index(name) for name in class_indices]
    source_indices = list(class_indices.values())
    filters = destination.get_filters().contiguous()
    for values, source_values in ((filters, source.get_filters()), (destination.bias, source.bias)):
        source_by_class = source_values.reshape(len(PARTS), len(source_spec.classes), -1)
        by_class = values.view(len(PARTS), len(spec.classes), -1)
        by_class[:, indices] = source_by_class[:, source_indices]
    destination.set_filters(filters)


@torch.no_grad()
def _initialize_connections(
    network: Dap | Cnn3d, dataset: ClipDataset, config: TrainingConfig
) -> None:
    rng = np.random.default_rng(config.seed)
    run_count = min(config.dap_init.max_regression_runs, 4 * len(dataset))
    indices = np.resize(rng.permutation(len(dataset)), run_count)
    feature_batches, target_batches = [], []
    for batch_indices in np.array_split(indices, math.ceil(run_count / _BATCH_SIZE)):
        runs, targets = dataset.get_batch(batch_indices, config.augmentation, rng, "cpu")
        with create_autocast(network, "cpu"):
            feature_batches.append(network.forward_features(runs)[:, ::2].flatten(0, 1).clone())
        target_batches.append(targets[:, ::2].flatten(0, 1))
    features, targets = torch.cat(feature_batches), torch.cat(target_batches)
    if isinstance(network, Cnn3d):
        _fit_ridge(network.output, features, targets, _RIDGE_DAMPING)
        return
    for layer, part_features in zip(network.connections, features.unbind(1), strict=True):
        _fit_ridge(layer, part_features, targets, _RIDGE_DAMPING)  # Eq. 9
    _fit_ridge(
        network.output, network.compute_part_scores(features), targets, _OUTPUT_DAMPING
    )  # Eq. 10


def _extract_cuboids(
    layers: DapConvolutions, dataset: ClipDataset, spec: ModelSpec, config: TrainingConfig
) -> tuple[Tensor, Tensor]:
    """Return (n, 13, 64, 3, 9, 9) cuboids and their classes. Clips' ends also count as neutral."""
    assert spec.temporal
    order = np.random.default_rng(config.seed).permutation(len(dataset))
    flips = (False,) if config.augmentation == "none" else (False, True)
    selected: list[tuple[int, bool, int, Callable[[int, int], ImageArray]]] = []
    for label in range(len(spec.classes)):
        sources = [(i, dataset.read_apex_frames) for i in order[dataset.labels[order] == label]]
        if label == spec.temporal.neutral_index:
            others = order[dataset.labels[order] != label][: len(order) // len(spec.classes) + 1]
            others = others[dataset.has_multiple_frames[others]]
            sources += [(index, dataset.read_neutral_frames) for index in others]
        candidates = [(i, flip, label, reader) for flip in flips for i, reader in sources]
        selected += candidates[: config.dap_init.max_cuboids_per_class]
    shape = (
        len(selected),
        len(PARTS),
        GENERIC_FILTER_COUNT,
        KERNEL_DEPTH,
        KERNEL_SIZE,
        KERNEL_SIZE,
    )
    cuboids = torch.empty(shape, dtype=torch.half)
    for row, (index, is_flipped, _, read_frames) in enumerate(selected):
        frames = torch.tensor(read_frames(index, MIN_SEGMENT_FRAMES))
        landmarks = dataset.landmarks[index]
        if is_flipped:
            frames, landmarks = frames.flip(2), HEADS["parts"].flip_targets(landmarks[None])[0]
        with create_autocast(layers, "cpu"):
            s2 = layers.forward_stem(frames[None])[0].transpose(0, 1).half().contiguous()
        corners = (2 * to_cell_coordinates(torch.tensor(landmarks)) + 0.5).round().int()
        for part_index, (x, y) in enumerate(corners.clamp(0, s2.shape[-1] - KERNEL_SIZE).tolist()):
            cuboids[row, part_index] = s2[..., y : y + KERNEL_SIZE, x : x + KERNEL_SIZE]
    return cuboids, torch.tensor([label for _, _, label, _ in selected])


def _compute_centroid_weights(points: Tensor, cluster_count: int, seed: int) -> Tensor:
    """Return (cluster_count, n) weights that give the k-means centroids of `points`.

    With too few distinct points, some centroids repeat.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(min(cluster_count, len(points)), n_init=1, max_iter=30, random_state=seed)
        assignments = torch.from_numpy(kmeans.fit_predict(points.numpy()))
    clusters = torch.tensor(sorted(set(assignments.tolist())))
    weights = (assignments == clusters[torch.arange(cluster_count) % len(clusters), None]).float()
    return weights / weights.sum(1, keepdim=True)


def _fit_ridge(layer: nn.Module, features: Tensor, targets: Tensor, damping: float) -> None:
    """Set the weights of the linear `layer` by ridge regression."""
    # The mean diagonal of the smaller Gram matrix of the centered features.
    scale = float(features.var(0, correction=0).sum()) * len(features) / min(features.shape)
    ridge = Ridge(damping * scale + 1e-6).fit(features.numpy(), targets.numpy())
    weight, bias = torch.tensor(ridge.coef_), torch.tensor(ridge.intercept_)
    layer.load_state_dict({"weight": weight, "bias": bias})

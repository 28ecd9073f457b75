"""From a dataset and options to everything that the training loop needs."""

import math
from copy import replace
from dataclasses import dataclass

import torch
from torch import nn

from mien.core.labels import match_classes
from mien.datasets.classes import validate_class_coverage
from mien.datasets.dataset import Dataset
from mien.datasets.splits import split_train_validation
from mien.datasets.views import infer_views
from mien.detection.base import Detector
from mien.detection.yunet import load_detector
from mien.errors import UsageError
from mien.inference.model import Model
from mien.inference.pretrained import DEFAULT_MODEL
from mien.inference.spec import ModelSpec
from mien.models.hyperparameters import TrainingConfig
from mien.models.registry import (
    ArchitectureConfig,
    create_network,
    get_architecture,
    load_entry_point,
)
from mien.models.transfer import transfer_weights
from mien.training.class_mapping import estimate_class_mapping, measure_initial_accuracy
from mien.training.clip_dataset import ClipDataset
from mien.training.clip_training import TemporalHook
from mien.training.devices import resolve_device
from mien.training.history import EpochMetrics
from mien.training.image_dataset import ImageDataset
from mien.training.loop import evaluate_network
from mien.training.objectives import IMAGE_CLASSIFICATION, SEGMENT_REGRESSION, Objective
from mien.training.pseudo_labels import add_pseudo_labels, drop_incomplete_views
from mien.training.settings import ClipOptions, Options
from mien.utils.progress import ProgressCallback, ignore_progress

# Fine-tuning runs for about this many sample draws, so a large dataset gets fewer epochs.
_FINETUNE_SAMPLE_BUDGET = 45_000
_MIN_FINETUNE_EPOCHS = 4


@dataclass(frozen=True, slots=True)
class TrainingSetup:
    """A network that is ready for `fit`.

    Attributes:
        dataset: All samples outside the test split, including those without a detected face.
        initial_metrics: The network's metrics before gradient descent, as far as they are known.
    """

    spec: ModelSpec
    config: TrainingConfig
    network: nn.Module
    objective: Objective
    dataset: Dataset
    training_set: ImageDataset | ClipDataset
    validation_set: ImageDataset | ClipDataset
    initial_model: Model | None
    initial_metrics: EpochMetrics


@dataclass(frozen=True, slots=True)
class _Context:
    """The inputs that image and temporal preparation share."""

    entry: ArchitectureConfig
    options: Options
    config: TrainingConfig
    initial_model: Model | None
    detector: Detector
    progress: ProgressCallback


def prepare_training(
    data: Dataset,
    options: Options | None = None,
    *,
    name: str = "model",
    detector: Detector | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainingSetup:
    """Validate `options`, extract the faces of `data` and initialize the model `name`."""
    options = options or Options()
    entry, initial_model = resolve_architecture(options)
    dataset = data.filter_samples(lambda sample: sample.split != "test")
    config = resolve_config(entry, options, dataset, initial_model)
    validate_class_coverage(dataset)
    spec = ModelSpec(name, entry.name, dataset.classes, (), entry.crop)
    if initial_model:
        crop = initial_model.spec.crop
        crop = crop if entry.name == initial_model.spec.architecture else entry.crop
        spec = replace(spec, crop=crop, training_data=initial_model.spec.training_data)
    if spec.crop.channels != 1:
        raise UsageError(f"{entry.name} takes color crops, but training needs grayscale ones.")
    context = _Context(entry, options, config, initial_model, detector or load_detector(), progress)
    torch.manual_seed(config.seed)
    prepare_network = _prepare_temporal_network if entry.is_temporal else _prepare_image_network
    return prepare_network(spec, dataset, context)


def resolve_architecture(options: Options) -> tuple[ArchitectureConfig, Model | None]:
    """Return the architecture to train, and the model to start from if there is one."""
    if options.architecture is None:
        model = Model(options.initial_model or DEFAULT_MODEL)
        return get_architecture(model.spec.architecture), model
    entry = get_architecture(options.architecture)
    if options.initial_model is None and not entry.parents:
        return entry, None
    model_name = options.initial_model or DEFAULT_MODEL
    model = Model(model_name)
    if model.spec.architecture not in (entry.name, *entry.parents):
        raise UsageError(
            f"{model_name} is a {model.spec.architecture} model, not {entry.name}. "
            "Give `initial_model` or `architecture`, not both."
        )
    return entry, model


def resolve_config(
    entry: ArchitectureConfig, options: Options, dataset: Dataset, initial_model: Model | None
) -> TrainingConfig:
    recipe = entry.recipe
    if recipe is None:
        raise UsageError(
            f"{entry.name} has no model file. Pass it to mien evaluate as `architecture` instead."
        )
    if entry.is_temporal and options.loss not in (None, recipe.loss):
        raise UsageError(f"{entry.name} regresses on soft labels, so `loss` must be {recipe.loss}.")
    if not entry.is_temporal and options.clips != ClipOptions():
        raise UsageError(f"{entry.name} takes static images, so clip options do not apply.")
    if initial_model:
        if entry.finetune_recipe and dataset.samples:
            epochs = max(
                _MIN_FINETUNE_EPOCHS, round(_FINETUNE_SAMPLE_BUDGET / len(dataset.samples))
            )
            recipe = replace(
                entry.finetune_recipe, epochs=min(epochs, entry.finetune_recipe.epochs)
            )
        if len(match_classes(dataset.classes, initial_model.spec.classes)) < len(dataset.classes):
            # The initial weights were not trained on a new class.
            recipe = replace(recipe, wise_ft_alpha=0.0)
    return replace(options.override_recipe(recipe), device=resolve_device(options.device))


def _prepare_image_network(spec: ModelSpec, dataset: Dataset, context: _Context) -> TrainingSetup:
    entry, config, initial_model = context.entry, context.config, context.initial_model
    detector, progress = context.detector, context.progress
    if entry.has_pose:
        # A fine-tuned model keeps its views, and with them its trained pose head.
        views_deg = initial_model.spec.views_deg if initial_model else infer_views(dataset.samples)
        spec = replace(spec, views_deg=views_deg if len(views_deg) > 1 else ())
    network = create_network(spec, pretrained=initial_model is None)
    if spec.views_deg:
        dataset = add_pseudo_labels(dataset, entry.has_auxiliary_heads, detector, progress)
        if initial_model:
            dataset = drop_incomplete_views(dataset, spec.views_deg)
    training, validation = (
        ImageDataset(
            split.samples, spec, detector, progress, config.mix_faces, config.label_smoothing
        )
        for split in split_dataset(dataset, context.options)
    )
    training_data = dataset.with_samples(training.samples)
    validate_class_coverage(training_data, f"training {dataset.sample_unit}s with a face")
    if entry.flip_tta and config.augmentation != "none":
        spec = replace(spec, flip_tta=training.allows_flip)
    accuracy = None
    if initial_model:
        class_mapping = estimate_class_mapping(initial_model, training_data, detector)
        transfer_weights(network, spec, initial_model, class_mapping)
        validation_data = dataset.with_samples(validation.samples)
        accuracy = measure_initial_accuracy(initial_model, validation_data, class_mapping, detector)
    metrics, objective = EpochMetrics(math.nan, accuracy), IMAGE_CLASSIFICATION
    return TrainingSetup(
        spec, config, network, objective, dataset, training, validation, initial_model, metrics
    )


def _prepare_temporal_network(
    spec: ModelSpec, dataset: Dataset, context: _Context
) -> TrainingSetup:
    clips, config, initial_model = context.options.clips, context.config, context.initial_model
    hook: TemporalHook = load_entry_point(context.entry.trainer_hook or TemporalHook)()
    spec = hook.configure_spec(spec, clips, config, initial_model)
    training, validation = (
        hook.create_dataset(
            split.samples, spec, clips, initial_model, context.detector, context.progress
        )
        for split in split_dataset(dataset, context.options)
    )
    validate_class_coverage(
        dataset.with_samples(training.samples), f"training {dataset.sample_unit}s with a face"
    )
    spec = hook.complete_spec(spec, training)
    if clips.initialize:
        network = hook.initialize_network(spec, training, initial_model, config, context.progress)
    else:
        network = create_network(spec, pretrained=False)
    objective = SEGMENT_REGRESSION
    _, loss = evaluate_network(
        network, training, objective, config.loss, "cpu", objective.loss_sample_count
    )
    validation_metrics = evaluate_network(network, validation, objective, config.loss, "cpu")
    metrics = EpochMetrics(loss or 0.0, *validation_metrics)
    return TrainingSetup(
        spec, config, network, objective, dataset, training, validation, initial_model, metrics
    )


def split_dataset(dataset: Dataset, options: Options) -> tuple[Dataset, Dataset]:
    """Return (training, validation)."""
    if options.validation:
        return split_train_validation(dataset, options.seed)
    return dataset, dataset.with_samples([])

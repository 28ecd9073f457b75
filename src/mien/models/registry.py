"""The architecture registry: one entry for each method that can be trained.

Entries name their code by import path, so the command line reads them without loading PyTorch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from mien.core.geometry import CropSpec
from mien.errors import ModelError, UsageError
from mien.inference.spec import ModelSpec
from mien.models.hyperparameters import TrainingConfig

type EntryPoint = str | Callable[..., Any]
"""A callable, or its dotted import path."""

LBP_SVM = "lbp-svm"
CLIP_EPOCHS = 3
FACE_SCALE = 0.8
# A wider crop leaves too few pixels for the eyes and the mouth.
CLIP_CROP = CropSpec(64, 0.9)


@dataclass(frozen=True, slots=True)
class ArchitectureConfig:
    """How to build, train and export one architecture.

    Attributes:
        factory: Creates the network from `(class_count, view_count, pretrained, **arguments)`, or
            from `(class_count, temporal_config, **arguments)` if `is_temporal`.
        recipe: The default hyperparameters. None marks an SVM baseline, which has no network or
            model file: its `factory` trains it from `(spec, dataset, detector, seed, progress)`.
        finetune_recipe: Replaces `recipe` when training starts from a model file.
        parents: The architectures whose weights it can start from, besides its own. If there are
            any, it is never trained from scratch, and by default starts from the default model.
        has_pose: The network has a pose head and an expression branch for each view.
        has_auxiliary_heads: It also trains landmarks or intensity, so it needs their pseudo-labels.
        flip_tta: A model trained with flips averages a photo with its horizontal flip.
        export_method: The network's method that maps crops to all ONNX outputs, by name. Without
            one, the outputs are those of `forward`.
        exporter: Writes the model file instead of `export_model`, from the same arguments.
        trainer_hook: The `TemporalHook` class that validates and initializes a temporal network.
        stream_collector: Returns the streams that `explain` shows for an image network.
        has_part_filters: It is a `Dap`, whose anchors and part filters `explain` can show.
    """

    name: str
    factory: EntryPoint
    crop: CropSpec
    recipe: TrainingConfig | None
    arguments: Mapping[str, object] = field(default_factory=dict)
    finetune_recipe: TrainingConfig | None = None
    parents: tuple[str, ...] = ()
    is_temporal: bool = False
    has_pose: bool = False
    has_auxiliary_heads: bool = False
    flip_tta: bool = False
    export_method: str | None = None
    exporter: EntryPoint | None = None
    trainer_hook: EntryPoint | None = None
    stream_collector: EntryPoint | None = None
    has_part_filters: bool = False

    @property
    def has_network(self) -> bool:
        return self.recipe is not None

    def call_factory(self, *arguments: object) -> Any:
        """Call `factory` with `arguments` and the entry's own keyword arguments."""
        return load_entry_point(self.factory)(*arguments, **self.arguments)


_REGISTRY: dict[str, ArchitectureConfig] = {}


def register_architecture(config: ArchitectureConfig) -> ArchitectureConfig:
    """Make `config.name` available to training, evaluation and export, and return `config`."""
    if config.name in _REGISTRY:
        raise UsageError(f"An architecture named {config.name!r} is already registered.")
    _REGISTRY[config.name] = config
    return config


def get_architectures() -> Mapping[str, ArchitectureConfig]:
    """Return the registered architectures by name. timm's models are not among them."""
    return _REGISTRY


def get_architecture(name: str) -> ArchitectureConfig:
    """Return the registered architecture `name`, or an entry for the timm model of that name."""
    return _REGISTRY.get(name) or _create_timm_config(name)


def create_network(spec: ModelSpec, pretrained: bool) -> Any:
    """Create the `torch.nn.Module` of `spec`. `pretrained` downloads the backbone's weights."""
    config = get_architecture(spec.architecture)
    if spec.temporal:
        return config.call_factory(len(spec.classes), spec.temporal)
    try:
        return config.call_factory(len(spec.classes), max(1, len(spec.views_deg)), pretrained)
    except OSError as error:
        raise ModelError(
            f"The pretrained weights for {spec.architecture} could not be downloaded: {error}"
        ) from error


def load_entry_point(entry_point: EntryPoint) -> Any:
    return resolve_name(entry_point) if isinstance(entry_point, str) else entry_point


def _create_timm_config(name: str) -> ArchitectureConfig:
    """The crop has the size at which the model was pretrained."""
    import timm

    try:
        is_known = timm.is_model(name)
        timm_config: Any = timm.models.get_pretrained_cfg(name) if is_known else None
    except RuntimeError:  # An unknown tag after the dot.
        is_known = False
    if not is_known:
        raise UsageError(
            f"Unknown architecture {name!r}. Choose from {', '.join(_REGISTRY)}, or name a timm "
            "model such as resnet18."
        )
    return ArchitectureConfig(
        name,
        "mien.models.baselines.create_timm_classifier",
        CropSpec(timm_config.input_size[-1] if timm_config else 224, FACE_SCALE),
        _PRETRAINED_RECIPE,
        arguments={"name": name, "has_weights": bool(timm_config and timm_config.has_weights)},
    )


_PAPER_RECIPE = TrainingConfig(30, 32, 0.01, "sgd", 5e-4, "paper", "squared")
_PRETRAINED_RECIPE = TrainingConfig(20, 32, 5e-4, "adamw", 0.05, "strong", "cross-entropy")
_TUNED_MPCNN_RECIPE = replace(
    _PRETRAINED_RECIPE,
    epochs=36,
    batch_size=64,
    learning_rate=6e-4,
    optimizer="muon",
    weight_decay=1.0,
    mix_faces=True,
    label_smoothing=0.1,
)
_FINETUNE_RECIPE = replace(
    _PRETRAINED_RECIPE,
    epochs=60,
    learning_rate=6e-4,
    frozen=("shared", "locator"),
    # A few hundred images of one room would shift the statistics away from other views and light.
    freeze_batch_norm=True,
    # One or two validation subjects often favor an early, undertrained epoch by chance.
    min_epoch_fraction=0.6,
    wise_ft_alpha=0.3,
    mix_faces=True,
)
# Larger crops change the input distribution of every layer, so only the costliest are frozen.
_DETAILED_RECIPE = replace(
    _FINETUNE_RECIPE,
    learning_rate=1e-3,
    optimizer="muon",
    weight_decay=0.3,
    frozen=tuple(f"shared.{index}" for index in range(4)),
    freeze_batch_norm=False,
    wise_ft_alpha=0.0,
    label_smoothing=0.1,
)
# The initialization does most of the work, and the paper's learning rate of 0.01 undoes some of it.
_DAP_RECIPE = TrainingConfig(CLIP_EPOCHS, 16, 0.001, "sgd", 5e-4, "mirror", "squared")
_TEMPORAL_RECIPE = TrainingConfig(
    400, 32, 2e-3, "adamw", 0.1, "mirror", "squared", min_epoch_fraction=0.6
)

_COMPACT = register_architecture(
    ArchitectureConfig(
        "compact",
        "mien.models.compact.Compact",
        CropSpec(64, FACE_SCALE),
        _PRETRAINED_RECIPE,
        finetune_recipe=_FINETUNE_RECIPE,
        has_pose=True,
        has_auxiliary_heads=True,
        flip_tta=True,
        stream_collector="mien.explanation.activations.collect_shared_backbone_streams",
    )
)
register_architecture(
    replace(
        _COMPACT,
        name="multitask",
        factory="mien.models.multitask.Multitask",
        # Labeled expressions cannot train the attribute branches, so these come from a model file
        # and stay frozen.
        parents=("multitask",),
        finetune_recipe=replace(
            _FINETUNE_RECIPE, frozen=("shared", "geometry", "action_units", "identity")
        ),
        export_method="compute_outputs",
    )
)
register_architecture(
    replace(
        _COMPACT,
        name="detailed",
        factory="mien.models.compact.Detailed",
        crop=CropSpec(160, FACE_SCALE),
        recipe=_DETAILED_RECIPE,
        finetune_recipe=_DETAILED_RECIPE,
        parents=("compact", "multitask"),
    )
)

_COMPACT_CLASSIFIER = register_architecture(
    ArchitectureConfig(
        "compact-classifier",
        "mien.models.compact.CompactClassifier",
        _COMPACT.crop,
        _PRETRAINED_RECIPE,
        has_pose=True,
        flip_tta=True,
        stream_collector=_COMPACT.stream_collector,
    )
)
register_architecture(replace(_COMPACT_CLASSIFIER, name="compact-no-pose", has_pose=False))
register_architecture(
    replace(_COMPACT_CLASSIFIER, name="compact-face-only", arguments={"has_parts": False})
)

_MPCNN = register_architecture(
    ArchitectureConfig(
        "mpcnn",
        "mien.models.mpcnn.create_mpcnn",
        CropSpec(200, FACE_SCALE),
        _PAPER_RECIPE,
        has_pose=True,
        flip_tta=True,
        stream_collector="mien.explanation.activations.collect_mpcnn_streams",
    )
)
register_architecture(replace(_MPCNN, name="mpcnn-no-pose", has_pose=False))
register_architecture(replace(_MPCNN, name="mpcnn-face-only", arguments={"has_parts": False}))
register_architecture(
    replace(
        _MPCNN,
        name="mpcnn-tuned",
        factory="mien.models.mpcnn_tuned.TunedMpcnn",
        recipe=_TUNED_MPCNN_RECIPE,
        exporter="mien.models.mpcnn_tuned.export_folded_model",
    )
)
register_architecture(
    ArchitectureConfig(
        "cnn",
        "mien.models.baselines.create_baseline_cnn",
        CropSpec(224, FACE_SCALE),
        replace(_PAPER_RECIPE, loss="cross-entropy"),
        stream_collector="mien.explanation.activations.collect_face_stream",
    )
)

_DAP = register_architecture(
    ArchitectureConfig(
        "dap",
        "mien.models.dap.Dap",
        CLIP_CROP,
        _DAP_RECIPE,
        arguments={"deformation": "published"},
        is_temporal=True,
        trainer_hook="mien.training.dap_init.DapHook",
        has_part_filters=True,
    )
)
register_architecture(replace(_DAP, name="dap-softmax", arguments={"deformation": "softmax"}))
register_architecture(replace(_DAP, name="dap-rigid", arguments={"deformation": "none"}))
register_architecture(
    replace(
        _DAP, name="3dcnn", factory="mien.models.dap.Cnn3d", arguments={}, has_part_filters=False
    )
)

register_architecture(
    ArchitectureConfig(
        "temporal",
        "mien.models.temporal.TemporalNetwork",
        # The crop of the model whose features it reads replaces this one.
        _COMPACT.crop,
        _TEMPORAL_RECIPE,
        # As a fine-tuning recipe, it runs fewer epochs on more clips.
        finetune_recipe=_TEMPORAL_RECIPE,
        parents=("compact", "multitask", "detailed"),
        is_temporal=True,
        exporter="mien.models.temporal_export.export_temporal_model",
        trainer_hook="mien.training.clip_features.FeatureHook",
    )
)

register_architecture(
    ArchitectureConfig(
        LBP_SVM, "mien.training.svm.image_svm.LbpSvm", CropSpec(96, FACE_SCALE), None
    )
)
register_architecture(
    ArchitectureConfig(
        "lbp-top", "mien.training.svm.clip_svm.LbpTopSvm", CLIP_CROP, None, is_temporal=True
    )
)
register_architecture(
    ArchitectureConfig(
        "hog3d", "mien.training.svm.clip_svm.Hog3dSvm", CLIP_CROP, None, is_temporal=True
    )
)

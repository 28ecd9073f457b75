"""The options and set-up that the commands which train have in common."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from mien.cli import options
from mien.cli.cache import describe_cache
from mien.cli.console import print_stderr
from mien.models.hyperparameters import Augmentation, LossType, OptimizerName
from mien.models.registry import get_architectures
from mien.training.launcher import retain_freed_memory
from mien.training.settings import APEX_WIDTH_S, ClipOptions, Options
from mien.utils.typing import Device

_CLIP_PANEL = "Clips"

Apex = Annotated[
    Literal["last", "middle"] | None,
    Option(
        help="The apex of clips that state none. Default: estimated.", rich_help_panel=_CLIP_PANEL
    ),
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME[:MIN:MAX]",
        help="A numeric column or ELAN tier to predict. May be repeated. Default: action units, "
        "valence, arousal and dominance.",
    ),
]
Tiers = Annotated[
    list[str] | None,
    Option("--tier", metavar="NAME", help="An ELAN tier that holds classes. May be repeated."),
]


def describe_architectures() -> str:
    entries = get_architectures().values()
    image_names = [entry.name for entry in entries if entry.has_network and not entry.is_temporal]
    clip_names = [entry.name for entry in entries if entry.has_network and entry.is_temporal]
    svm_names = [entry.name for entry in entries if not entry.has_network]
    return (
        f"{', '.join(image_names)}, or any timm model. For clips: {', '.join(clip_names)}. "
        f"SVM baselines, for mien evaluate only: {', '.join(svm_names)}."
    )


def _build_options(
    architecture: Annotated[
        str | None, Option("--arch", metavar="NAME", help=describe_architectures())
    ] = None,
    initial_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="A model to fine-tune.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Passes over the images or clips.")] = None,
    batch_size: Annotated[int | None, Option(help="Images or clips in a step.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak of the schedule.")] = None,
    optimizer: Annotated[
        OptimizerName | None,
        Option(
            "--optimiser",
            help="SGD has momentum 0.9. Muon leaves linear layers to AdamW.",
        ),
    ] = None,
    augmentation: Annotated[
        Augmentation | None, Option("--augment", help="The augmentation of training images.")
    ] = None,
    loss: Annotated[LossType | None, Option(help="The error term of the joint loss.")] = None,
    validation: Annotated[
        bool, Option(help="Hold out subjects to select the epoch, or else train on all.")
    ] = True,
    seed: options.Seed = 0,
    device: Annotated[
        Device | None,
        Option(help="Where the network runs. Default: cuda under a launcher with GPUs, else cpu."),
    ] = None,
    apex_width_s: Annotated[
        float,
        Option(
            "--apex-width",
            metavar="SECONDS",
            help="The standard deviation of the soft labels.",
            rich_help_panel=_CLIP_PANEL,
        ),
    ] = APEX_WIDTH_S,
    segment_frames: Annotated[
        int | None,
        Option(
            help="Frames in a segment. Default: 7; 31 for temporal.", rich_help_panel=_CLIP_PANEL
        ),
    ] = None,
    part_filters: Annotated[
        int | None,
        Option(help="Filters for each part and class. Default: 2.", rich_help_panel=_CLIP_PANEL),
    ] = None,
    part_window: Annotated[
        int | None,
        Option(
            help="Cells around an anchor; 10 is the whole map. Default: 3.",
            rich_help_panel=_CLIP_PANEL,
        ),
    ] = None,
    initialize: Annotated[
        bool,
        Option(
            "--initialise/--no-initialise",
            help="Initialize by k-means and ridge regression.",
            rich_help_panel=_CLIP_PANEL,
        ),
    ] = True,
) -> Options:
    return Options(
        architecture=architecture,
        initial_model=initial_model,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,
        augmentation=augmentation,
        loss=loss,
        seed=seed,
        device=device,
        clips=ClipOptions(segment_frames, part_filters, part_window, apex_width_s, initialize),
        validation=validation,
    )


def add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword-only parameter `training_options` of `command` by a flag for each option.

    Typer reads flags from a signature, and has no way to share a group of them.
    """
    shared = inspect.signature(_build_options).parameters
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == "training_options":
            parameters += [flag.replace(kind=parameter.kind) for flag in shared.values()]
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        training_options = _build_options(**{name: arguments.pop(name) for name in shared})
        command(**arguments, training_options=training_options)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def requires_clips(model: str | Path | None, architecture: str | None = None) -> bool:
    """Return whether `architecture` or `model` is temporal."""
    if (entry := get_architectures().get(architecture or "")) and entry.is_temporal:
        return True
    if not model:
        return False
    from mien.inference.model import Model

    return Model(model).spec.temporal is not None


def start_training_process() -> None:
    """Say where face crops are cached, and tune this process's allocator for training."""
    print_stderr(describe_cache())
    retain_freed_memory()

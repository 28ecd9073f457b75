"""`mien train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from mien.cli import options
from mien.cli.console import display_progress, format_count, print_stderr, print_stdout
from mien.cli.training_options import (
    Apex,
    Targets,
    Tiers,
    add_training_options,
    requires_clips,
    start_training_process,
)
from mien.core.attributes import TARGET_PREFIX
from mien.core.labels import find_neutral_class
from mien.errors import UsageError
from mien.training.history import ACCURACY, TrainingResult
from mien.training.launcher import is_main_process
from mien.training.settings import Options
from mien.utils.dependencies import require_extra
from mien.utils.filesystem import reserve_output

if TYPE_CHECKING:
    from mien.datasets.dataset import Dataset


@add_training_options
def train(
    context: Context,
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    *,
    training_options: Options,
    targets: Targets = None,
    tiers: Tiers = None,
    apex: Apex = None,
    cropped: options.Cropped = False,
    detector: options.Detector = None,
    report: options.Report = None,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Train a model on labeled images or clips. By default, fine-tune the default model."""
    require_extra("train")
    from mien.datasets.loading import load_dataset
    from mien.detection.yunet import load_detector
    from mien.evaluation.leakage import get_private_path
    from mien.report import check_page, write_training_report

    if output.exists() and data.exists() and output.samefile(data):
        raise UsageError(f"{output} is one of the inputs. Choose another name.")
    if report:
        check_page(report)
        if is_main_process():
            context.with_resource(reserve_output(report, force, inputs=[data, output]))
    clips = requires_clips(training_options.initial_model, training_options.architecture)
    dataset = load_dataset(
        data, cropped=cropped, clips=clips, apex=apex, targets=targets or (), tiers=tiers or ()
    )
    _print_dataset(dataset)
    start_training_process()
    from mien.training import trainer

    with display_progress() as progress:
        result = trainer.train(
            dataset,
            output,
            training_options,
            resume=resume,
            overwrite=force,
            detector=load_detector(detector),
            progress=progress,
        )
    if not is_main_process():
        return
    for stage in result.stages:
        print_training_result(stage, dataset, training_options.validation)
    print_stdout(f"Model: {output}")
    print_stderr(f"Do not share {get_private_path(output)}: it identifies the training data.")
    if report:
        write_training_report(result, report, overwrite=force)
        print_stdout(f"Report: {report}")
    if any(stage.read_errors for stage in result.stages):
        raise Exit(1)


def print_training_result(
    result: TrainingResult, dataset: Dataset, expects_validation: bool
) -> None:
    samples = format_count(result.training_count, dataset.sample_unit)
    if result.metric == ACCURACY:
        print_stdout(f"Trained on {samples}.")
    else:
        columns = ", ".join(TARGET_PREFIX + target.name for target in result.spec.targets)
        print_stdout(f"Trained {columns} on {samples}.")
    accuracy = result.history[result.best_epoch - 1].accuracy
    if accuracy is not None:
        _print_validation_accuracy(result, accuracy, dataset)
    elif expects_validation:
        print_stderr("Too few subjects to hold any out for validation, so the last epoch was kept.")
    if result.overlapping_subjects:
        print_stderr(f"In both training and validation: {', '.join(result.overlapping_subjects)}.")
    if result.no_face_count:
        samples = format_count(result.no_face_count, dataset.sample_unit)
        print_stderr(f"No face in {samples}. For pre-cropped faces, add --cropped.")
    for message in (*result.read_errors, *result.notes):
        print_stderr(message)


def _print_dataset(dataset: Dataset) -> None:
    samples = format_count(len(dataset.samples), dataset.sample_unit)
    scales = [f"{t.name} ({t.minimum:g} to {t.maximum:g})" for t in dataset.targets]
    print_stderr(f"{dataset.name}: {samples} of {', '.join((*dataset.classes, *scales))}.")
    for note in dataset.notes:
        print_stderr(note)
    if dataset.classes and find_neutral_class(dataset.classes) is None:
        print_stderr(
            "If a class is the resting face, name it neutral, or it will have episodes too."
        )


def _print_validation_accuracy(result: TrainingResult, accuracy: float, dataset: Dataset) -> None:
    (name, format_spec), initial = result.metric, result.initial_accuracy
    before = "" if initial is None else f"{initial:{format_spec}} before, "
    samples = format_count(result.validation_count, f"validation {dataset.sample_unit}")
    if result.spec.temporal:
        samples = f"the segments of {samples}"
    print_stdout(
        f"{name[0].upper()}{name[1:]} on {samples}: {before}{accuracy:{format_spec}} "
        f"after epoch {result.best_epoch} of {len(result.history)}, which was kept."
    )
    if not result.spec.temporal and initial is not None and accuracy < initial:
        print_stderr(
            "That is lower than before, which can be chance with few subjects. To check, "
            "compare `mien evaluate DATA --folds 5` with `mien evaluate DATA`."
        )
    if not dataset.subjects:
        print_stderr("No subjects are given, so training and validation may share subjects.")

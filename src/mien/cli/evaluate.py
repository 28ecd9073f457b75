"""`mien evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Exit, Option

from mien.cli import options
from mien.cli.console import display_progress, print_stderr, print_stdout
from mien.cli.training_options import (
    Apex,
    Targets,
    Tiers,
    add_training_options,
    requires_clips,
    start_training_process,
)
from mien.errors import UsageError
from mien.training.settings import Options
from mien.utils.dependencies import require_extra
from mien.utils.figures import FIGURE_SUFFIXES, write_figure
from mien.utils.filesystem import check_suffix, reserve_outputs, write_json


@add_training_options
def evaluate(
    context: Context,
    data: options.Data,
    *,
    model: Annotated[
        str | None,
        Option(metavar="PATH|NAME", help="The model to evaluate, if not the default model."),
    ] = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(help="The split to evaluate a model on. Default: test, else val, else all."),
    ] = None,
    json: options.Json = None,
    confusion: Annotated[
        Path | None, Option(metavar="OUT", help="Plot the confusion matrix: .png, .svg or .pdf.")
    ] = None,
    report: options.Report = None,
    folds: Annotated[
        int | None, Option(metavar="K", help="Cross-validate over K subject-independent folds.")
    ] = None,
    training_options: Options,
    targets: Targets = None,
    tiers: Tiers = None,
    apex: Apex = None,
    cropped: options.Cropped = False,
    detector: options.Detector = None,
    force: options.Force = False,
) -> None:
    """Evaluate a model on labeled data, or cross-validate an architecture."""
    from msgspec import UNSET
    from msgspec.structs import asdict

    from mien.cli.schemas import EvaluationRecord, OptionsRecord
    from mien.datasets.loading import load_dataset
    from mien.datasets.splits import find_held_out_split
    from mien.detection.yunet import load_detector
    from mien.evaluation import scoring
    from mien.evaluation.formatting import collect_warnings, format_metrics
    from mien.inference.pretrained import DEFAULT_MODEL
    from mien.report import check_page, plot_confusion, write_evaluation_report

    architecture, initial_model = training_options.architecture, training_options.initial_model
    is_training = (folds, architecture, initial_model) != (None, None, None)
    _check_mode(is_training, bool(model or split), training_options)
    if confusion:
        check_suffix(confusion, FIGURE_SUFFIXES)
    if report:
        check_page(report)
    inputs = [data, *(Path(name) for name in (model, initial_model) if name)]
    context.with_resource(reserve_outputs((json, confusion, report), force, inputs))
    clips = requires_clips(model or initial_model, architecture)
    dataset = load_dataset(
        data, cropped=cropped, clips=clips, apex=apex, targets=targets or (), tiers=tiers or ()
    )
    if confusion and not dataset.classes:
        raise UsageError(f"--confusion needs classes, and {dataset.name} has none.")
    face_detector = load_detector(detector)
    split = "all" if folds else split or find_held_out_split(dataset) or "all"
    method = str(model or architecture or initial_model or DEFAULT_MODEL)
    with display_progress() as progress:
        if is_training:
            from mien.training.cross_validation import cross_validate

            start_training_process()
            metrics = cross_validate(
                dataset, training_options, folds, detector=face_detector, progress=progress
            )
        else:
            metrics = scoring.evaluate(
                dataset,
                method,
                split=split,
                detector=face_detector,
                device=training_options.device or "cpu",
                progress=progress,
            )
    if json:
        record = EvaluationRecord(
            **asdict(metrics),
            dataset_name=dataset.name,
            split=split,
            model=UNSET if is_training else method,
            training_options=OptionsRecord.from_options(training_options) if is_training else UNSET,
            fold_count=folds if is_training else UNSET,
        )
        write_json(json, record)
    if confusion and metrics.classes:
        write_figure(plot_confusion(metrics), confusion)
    if report:
        relation = f"trained over {folds} folds of" if folds else "trained on"
        title = f"Model {Path(method).name} {relation if is_training else 'on'} {dataset.name}"
        title += "" if split == "all" else f", evaluated on its {split} split"
        write_evaluation_report(metrics, report, title, overwrite=force)
    # The files are written first, so that a reader such as `head` cannot lose them by closing the
    # pipe.
    print_stdout(f"{dataset.name}, {split}: {format_metrics(metrics)}\n")
    for line in (*dataset.notes, *collect_warnings(metrics)):
        print_stderr(line)
    if metrics.read_errors:
        raise Exit(1)


def _check_mode(is_training: bool, has_model_options: bool, training_options: Options) -> None:
    if is_training and has_model_options:
        raise UsageError(
            "--model and --split evaluate a trained model; --arch, --from and --folds train one."
        )
    if is_training:
        require_extra("train")
    elif training_options != Options(seed=training_options.seed, device=training_options.device):
        raise UsageError("Training options need --arch, --from or --folds.")

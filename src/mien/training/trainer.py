"""From labeled data to a model file."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from copy import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import cast

from torch import nn

from mien.core.attributes import Target
from mien.datasets.dataset import Dataset
from mien.detection.base import Detector
from mien.detection.yunet import load_detector
from mien.errors import UsageError
from mien.evaluation.leakage import TrainingFingerprints, reserve_model_files
from mien.inference.spec import ModelSpec, TrainingData, redact_training_data
from mien.models.onnx_io import export_model
from mien.models.registry import get_architecture, load_entry_point
from mien.models.regression import REGRESSION_ARCHITECTURE, TargetBranch, TargetRegressor
from mien.models.transfer import load_target_branch
from mien.training.clip_dataset import ClipDataset
from mien.training.clip_training import fit_clip_classifier
from mien.training.devices import create_accelerator, resolve_device
from mien.training.history import EpochMetrics, TrainingResult, encode_history
from mien.training.launcher import is_main_process
from mien.training.loop import fit_network, select_best_epoch
from mien.training.preparation import TrainingSetup, prepare_training, resolve_architecture
from mien.training.regression import prepare_regression
from mien.training.settings import Options
from mien.utils.progress import ProgressCallback, ignore_progress


def train(
    data: Dataset,
    output: str | Path,
    options: Options | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    detector: Detector | None = None,
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train on `data` and write the model to `output`.

    The epoch is selected on the `val` split or, if there is none, on held-out subjects, unless
    `options.validation` is False. The `test` split is never read. Until the model is written,
    `OUTPUT.checkpoint` holds the state that `resume` continues from.

    Classes and numeric targets are trained one after the other, and do not affect each other.
    """
    options, output = options or Options(), Path(output)
    checkpoint_path = output.with_name(f"{output.name}.checkpoint")
    # The second stage starts when the first one's checkpoint is complete.
    checkpoint_paths = checkpoint_path, output.with_name(f"{output.name}.targets.checkpoint")
    reservation = reserve_model_files(output, overwrite) if is_main_process() else nullcontext()
    with reservation as model_output:
        if checkpoint_path.exists() and not (resume or overwrite):
            raise UsageError(
                f"{checkpoint_path} holds an unfinished run. Continue it with `resume`, or discard "
                "it with `overwrite`."
            )
        accelerator = create_accelerator(resolve_device(options.device))
        progress = progress if model_output else ignore_progress
        with accelerator.main_process_first():
            setups = _prepare_stages(data, options, output.stem, detector, progress)
        if model_output and not resume:
            _delete_files(checkpoint_paths)
        accelerator.wait_for_everyone()
        results = []
        for setup, path in zip(setups, checkpoint_paths, strict=False):
            datasets = setup.training_set, setup.validation_set
            history = fit_network(
                setup.network, *datasets, setup.config, path, progress, setup.objective
            )
            results.append(summarize_training(setup, history))
        network, target_branch, targets = _assemble_model(setups)
        result = replace(
            results[0],
            spec=replace(results[0].spec, targets=targets),
            target_result=results[1] if results[1:] else None,
            notes=tuple(_collect_target_notes(data, setups[0], targets)),
        )
        if model_output:
            metadata = _build_metadata(setups[0], result.history, progress)
            if exporter := get_architecture(result.spec.architecture).exporter:
                load_entry_point(exporter)(network, result.spec, output, metadata)
            else:
                export_model(network, result.spec, output, metadata, target_branch)
            fingerprints = reduce(or_, map(_collect_fingerprints, setups))
            fingerprints.write_private_file(model_output.final_path)
            _delete_files(checkpoint_paths)
        accelerator.wait_for_everyone()
    return result


def select_class_samples(data: Dataset, architecture: str) -> Dataset:
    """Return `data` without its targets, for an architecture that cannot learn them."""
    if data.targets and not data.classes:
        raise UsageError(
            f"{data.name} has only numeric targets, which {architecture} cannot learn. Fine-tune "
            "the default model instead."
        )
    return data.drop_targets()


def _prepare_stages(
    data: Dataset,
    options: Options,
    name: str,
    detector: Detector | None,
    progress: ProgressCallback,
) -> list[TrainingSetup]:
    """Return the setup for the classes, the one for the numeric targets, or both in that order."""
    if data.targets:
        architecture = resolve_architecture(options)[0].name
        if architecture != REGRESSION_ARCHITECTURE:
            data = select_class_samples(data, architecture)
    detector, setups = detector or load_detector(), []
    if data.classes or not data.targets:
        class_data = data.drop_targets()
        setups.append(
            prepare_training(class_data, options, name=name, detector=detector, progress=progress)
        )
    if data.targets:
        setups.append(prepare_regression(data, options, name, detector, progress))
    return setups


def _assemble_model(
    setups: list[TrainingSetup],
) -> tuple[nn.Module, TargetBranch | None, tuple[Target, ...]]:
    """Return the network, and the branch for numeric targets: a new one, or the initial model's."""
    first, last, model = setups[0], setups[-1], setups[0].initial_model
    if isinstance(last.network, TargetRegressor):
        network = last.network.base if first is last else first.network
        return network, last.network.branch, last.spec.targets
    if model and model.spec.targets and first.spec.architecture == model.spec.architecture:
        return first.network, load_target_branch(model), model.spec.targets
    # A temporal head's spec has the targets of the graph that it extends.
    return first.network, None, first.spec.targets


def _collect_target_notes(
    data: Dataset, setup: TrainingSetup, targets: tuple[Target, ...]
) -> Iterator[str]:
    names = {target.name for target in targets}
    if skipped_names := [scale.name for scale in data.targets if scale.name not in names]:
        cause = f"{setup.spec.architecture} learns only classes"
        if setup.spec.architecture == REGRESSION_ARCHITECTURE:
            cause = "the training data has fewer than two different values"
        yield f"Targets not trained, because {cause}: {', '.join(skipped_names)}."
    initial_targets = setup.initial_model.spec.targets if setup.initial_model else ()
    if dropped_names := [target.name for target in initial_targets if target.name not in names]:
        yield f"Targets of the initial model that this one lacks: {', '.join(dropped_names)}."


def _delete_files(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def summarize_training(setup: TrainingSetup, history: list[EpochMetrics]) -> TrainingResult:
    dataset, training, validation = setup.dataset, setup.training_set, setup.validation_set
    read_errors = training.read_errors + validation.read_errors
    subjects = [dataset.with_samples(split.samples).subjects for split in (training, validation)]
    return TrainingResult(
        spec=_credit_training_data(setup),
        history=history,
        best_epoch=select_best_epoch(history, setup.config),
        training_count=len(training),
        validation_count=len(validation),
        no_face_count=len(dataset.samples) - len(training) - len(validation) - len(read_errors),
        read_errors=read_errors,
        overlapping_subjects=sorted(subjects[0] & subjects[1]),
        initial_accuracy=setup.initial_metrics.accuracy,
        metric=setup.objective.metric,
    )


def _credit_training_data(setup: TrainingSetup) -> ModelSpec:
    entry = TrainingData(setup.dataset.name, setup.dataset.license, len(setup.training_set))
    training_data = redact_training_data([*setup.spec.training_data, entry])
    return replace(setup.spec, training_data=training_data)


def _build_metadata(
    setup: TrainingSetup, history: list[EpochMetrics], progress: ProgressCallback
) -> dict[str, str]:
    """A temporal model stores its clip classifier and its learning curves."""
    if setup.spec.temporal is None:
        return {}
    max_clips = setup.config.dap_init.max_clips_per_class
    classifier = fit_clip_classifier(
        setup.network, setup.spec, cast(ClipDataset, setup.training_set), max_clips, progress
    )
    return classifier.to_metadata() | encode_history([setup.initial_metrics, *history])


def _collect_fingerprints(setup: TrainingSetup) -> TrainingFingerprints:
    """Return the hashes of this run's data, and of the initial model's if they are known."""
    digests = setup.training_set.digests + setup.validation_set.digests
    model = setup.initial_model
    inherited = TrainingFingerprints.load(model.path, model.metadata) if model else None
    return TrainingFingerprints.from_dataset(setup.dataset, digests) | (
        inherited or TrainingFingerprints()
    )

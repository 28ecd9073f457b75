"""The training runs for the 3DCNN-DAP paper's tables, and the same runs on morphed clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mien.datasets.dataset import Dataset
from mien.datasets.readers import kdef
from mien.datasets.splits import split_by_subject
from mien.detection.base import Detector
from mien.errors import DatasetError, UsageError
from mien.evaluation.predictions import Predictor
from mien.reproduction.dap_published import RESULTS_BY_DATASET
from mien.reproduction.morphed_dataset import FRONTAL, VARIANTS, build_variant
from mien.reproduction.mpcnn_experiments import KDEF_TEST_DIVISOR, Plan, select_test_subjects
from mien.reproduction.scores import SeedScore, score_predictions
from mien.training.cross_validation import predict_folds
from mien.training.devices import check_device
from mien.training.settings import ClipOptions, Options
from mien.utils.progress import ProgressCallback, add_progress_prefix

_RANDOM_INITIALIZATION = ClipOptions(initialize=False)
RUNS = {
    "hog3d": Options("hog3d"),
    "lbp-top": Options("lbp-top"),
    "3dcnn": Options("3dcnn"),
    "dap": Options("dap"),
    "dap-softmax": Options("dap-softmax"),
    "dap-rigid": Options("dap-rigid"),
    "dap-random": Options("dap", clips=_RANDOM_INITIALIZATION),
    "dap-softmax-random": Options("dap-softmax", clips=_RANDOM_INITIALIZATION),
    "temporal": Options("temporal", validation=False),
    "temporal-one-frame": Options(
        "temporal", clips=ClipOptions(segment_frames=1), validation=False
    ),
}
COMPARISONS = (
    ("dap", "dap-rigid"),
    ("dap-softmax", "dap-rigid"),
    ("dap-softmax", "dap"),
    ("dap", "3dcnn"),
    ("temporal", "dap"),
    ("temporal", "temporal-one-frame"),
)
"""The (run, reference) pairs whose difference in accuracy is reported."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """Each seed's score over all folds and, for the plots, the first fold's model and clips."""

    scores: list[SeedScore]
    model: Predictor
    test: Dataset


ResultsByDataset = dict[str, dict[str, RunResult]]
"""Keyed by dataset name, then run name."""


def run_experiments(
    datasets: Sequence[Dataset],
    plan: Plan,
    detector: Detector,
    progress: ProgressCallback,
    variants: Sequence[str] = (),
) -> ResultsByDataset:
    """By default, run the paper's four methods on its datasets, and all runs on KDEF's clips.

    KDEF is morphed into `variants`, by default the frontal one. Each run trains on all of them
    together, and is scored on each.
    """
    _validate_plan(datasets, plan, variants)
    results: ResultsByDataset = {}
    for dataset in datasets:
        if dataset.name == kdef.NAME:
            root, names = plan.work_directory / "morphs", dict.fromkeys(variants or [FRONTAL])
            subsets = [build_variant(dataset, name, root, detector, progress) for name in names]
            folds = [_split_morphed_clips(subsets)]
        else:
            subsets, folds = [dataset], _split_folds(dataset, plan.seed)
        published = RESULTS_BY_DATASET.get(dataset.name)
        for run in RUNS:
            if plan.includes_run(run, published is None or run in published.runs):
                for name, result in _execute_run(run, folds, subsets, plan, detector, progress):
                    results.setdefault(name, {})[run] = result
    return results


def _execute_run(
    run: str,
    folds: Sequence[tuple[Dataset, Dataset]],
    subsets: Sequence[Dataset],
    plan: Plan,
    detector: Detector,
    progress: ProgressCallback,
) -> Iterator[tuple[str, RunResult]]:
    """Yield the name and the result of each of `subsets`, which partition the samples."""
    name, outcomes = subsets[0].name, []
    for seed in plan.seeds:
        options = replace(RUNS[run], epochs=plan.epochs, seed=seed, device=plan.device)
        run_progress = add_progress_prefix(progress, f"{run}, seed {seed}")
        directory = plan.work_directory / name / run
        outcomes.append(predict_folds(folds, options, directory, detector, run_progress))
    for subset in subsets:
        samples = set(subset.samples)
        scores = [
            score_predictions([p for p in predictions if p.sample in samples], model.spec.classes)
            for predictions, model in outcomes
        ]
        test = folds[0][1].filter_samples(samples.__contains__)
        yield subset.name, RunResult(scores, outcomes[0][1], test)


def _validate_plan(datasets: Sequence[Dataset], plan: Plan, variants: Sequence[str]) -> None:
    paper_names = list(RESULTS_BY_DATASET)
    names = [dataset.name for dataset in datasets]
    if unsupported_names := [name for name in names if name not in (*paper_names, kdef.NAME)]:
        raise DatasetError(
            f"The paper uses {', '.join(paper_names)}, and clips morphed from {kdef.NAME} can "
            f"substitute. Got {', '.join(unsupported_names)}. For other data, use "
            "mien evaluate `architecture` dap."
        )
    if unknown_runs := set(plan.selected_runs) - set(RUNS):
        raise UsageError(
            f"No run is named {', '.join(sorted(unknown_runs))}. Runs: {', '.join(RUNS)}."
        )
    if unknown_variants := set(variants) - set(VARIANTS):
        raise UsageError(
            f"No variant is named {', '.join(sorted(unknown_variants))}. "
            f"Variants: {', '.join(VARIANTS)}."
        )
    if variants and kdef.NAME not in names:
        raise UsageError(f"Variants are morphed from {kdef.NAME}, but got {', '.join(names)}.")
    check_device(plan.device)


def _split_folds(dataset: Dataset, seed: int) -> list[tuple[Dataset, Dataset]]:
    if not dataset.subjects:
        raise DatasetError(
            f"{dataset.name}: the paper splits by subject. {' '.join(dataset.notes)}"
        )
    # A subset of a dataset may have fewer subjects than the paper has folds.
    subject_count = len(dataset.subjects)
    paper_fold_count = RESULTS_BY_DATASET[dataset.name].folds or subject_count
    fold_count = min(paper_fold_count, subject_count)
    return split_by_subject(dataset, max(2, fold_count), seed)


def _split_morphed_clips(variants: Sequence[Dataset]) -> tuple[Dataset, Dataset]:
    """Pool `variants`, and return (training, test) with the test subjects of MPCNN."""
    clips = variants[0].with_samples(s for variant in variants for s in variant.samples)
    test_subjects = select_test_subjects(clips, KDEF_TEST_DIVISOR)
    training = clips.filter_samples(lambda sample: sample.subject not in test_subjects)
    return training, clips.filter_samples(lambda sample: sample.subject in test_subjects)

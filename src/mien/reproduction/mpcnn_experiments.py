"""The training runs for the MPCNN paper's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mien.core.labels import match_classes
from mien.datasets.classes import validate_class_coverage
from mien.datasets.dataset import Dataset
from mien.datasets.readers import bu3dfe, kdef, sfew
from mien.datasets.splits import find_held_out_split
from mien.detection.base import Detector
from mien.errors import DatasetError, UsageError
from mien.evaluation.predictions import predict_dataset
from mien.models.registry import LBP_SVM
from mien.reproduction.scores import SeedScore, score_predictions
from mien.training.devices import check_device
from mien.training.predictors import train_predictor
from mien.training.settings import Options
from mien.utils.progress import ProgressCallback, add_progress_prefix
from mien.utils.typing import Device

KDEF, BU3DFE, SFEW = kdef.NAME, bu3dfe.NAME, sfew.NAME

KDEF_TEST_DIVISOR, _BU3DFE_TEST_DIVISOR = 5, 4
# Augmentation slows convergence, so these factors multiply `Plan.epochs`.
_EPOCH_FACTORS = {"none": 1, "paper": 4, "strong": 6}
_BASELINE_EPOCHS = 8
# On KDEF, validation accuracy is flat by then. The paper's 25,000 steps would be 234 epochs.
_PAPER_EPOCHS = 20

_PAPER = Options("mpcnn", epochs=_PAPER_EPOCHS, augmentation="none")
_COMPACT = Options(
    "compact-classifier", epochs=6, learning_rate=1.5e-3, validation=False, label_smoothing=0.1
)
_PRETRAINED = Options(epochs=_BASELINE_EPOCHS, augmentation="none")
_PRETRAINED_AUGMENTED = Options(epochs=4 * _BASELINE_EPOCHS, augmentation="paper")

RUNS = {
    "mpcnn": _PAPER,
    "mpcnn-augmented": replace(_PAPER, epochs=4 * _PAPER_EPOCHS, augmentation="paper"),
    "mpcnn-cross-entropy": replace(_PAPER, loss="cross-entropy"),
    "mpcnn-no-pose": replace(_PAPER, architecture="mpcnn-no-pose"),
    "mpcnn-face-only": replace(_PAPER, architecture="mpcnn-face-only"),
    "mpcnn-tuned": Options("mpcnn-tuned", epochs=36, augmentation="strong", validation=False),
    "compact": _COMPACT,
    "compact-no-pose": replace(_COMPACT, architecture="compact-no-pose"),
    "compact-face-only": replace(_COMPACT, architecture="compact-face-only"),
    "cnn": replace(_PAPER, architecture="cnn", epochs=_BASELINE_EPOCHS),
    LBP_SVM: Options(LBP_SVM),
    "pre-cnn": replace(_PRETRAINED, architecture="resnet18.a1_in1k"),
    "vgg16": replace(_PRETRAINED, architecture="vgg16", learning_rate=1e-4),
    "vgg16-augmented": replace(_PRETRAINED_AUGMENTED, architecture="vgg16", learning_rate=1e-4),
    "resnet101": replace(_PRETRAINED, architecture="resnet101"),
    "resnet101-augmented": replace(_PRETRAINED_AUGMENTED, architecture="resnet101"),
}
COSTS = "costs"
CROSS_DATASET_RUNS = ("cnn", "pre-cnn", "mpcnn", "mpcnn-tuned")
COMPARISONS = (
    *(
        (run, f"{run}-{ablation}")
        for run in ("mpcnn", "compact")
        for ablation in ("no-pose", "face-only")
    ),
    ("mpcnn", "cnn"),
    ("mpcnn-tuned", "mpcnn"),
)
"""The (run, reference) pairs whose difference in accuracy is reported."""

_DEFAULT_RUNS = (
    *("mpcnn", "mpcnn-tuned", "cnn", LBP_SVM),
    *(run for run in RUNS if run.startswith("compact")),
)
_TABLE_IX_RUNS = ("mpcnn-augmented", *(run for run in RUNS if run.startswith(("vgg", "resnet"))))

ScoresByExperiment = dict[tuple[str, str, str], list[SeedScore]]
"""The score of each seed, keyed by (training dataset, run, test dataset)."""


@dataclass(frozen=True, slots=True)
class Plan:
    """Models are cached in `work_directory`, so a second call trains only the missing ones.

    `selected_runs` names the runs to execute. If empty, the default ones are executed.
    `epochs` replaces each run's own length.
    """

    work_directory: Path
    epochs: int | None = None
    repeats: int = 1
    seed: int = 0
    device: Device = "cpu"
    selected_runs: Sequence[str] = ()

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.repeats)

    def includes_run(self, run: str, by_default: bool = True) -> bool:
        return run in self.selected_runs if self.selected_runs else by_default


def run_experiments(
    datasets: Sequence[Dataset], plan: Plan, detector: Detector, progress: ProgressCallback
) -> ScoresByExperiment:
    """Train each run on each multi-view dataset. Test on its test subjects and the others."""
    datasets_by_name = _select_protocol_datasets(datasets, plan)
    splits = {
        name: split_train_test(dataset)
        for name, dataset in datasets_by_name.items()
        if name in (KDEF, BU3DFE)
    }
    scores: ScoresByExperiment = {}
    for name, (training, test) in splits.items():
        other_datasets = [dataset for dataset in datasets_by_name.values() if dataset.name != name]
        for run in _select_runs(name, bool(other_datasets), plan):
            for seed in plan.seeds:
                options = build_options(run, plan, seed)
                run_progress = add_progress_prefix(progress, f"{name}, {run}, seed {seed}")
                model = train_predictor(
                    training, options, plan.work_directory / name / run, detector, run_progress
                )
                for dataset in [test, *(other_datasets if run in CROSS_DATASET_RUNS else [])]:
                    result = score_predictions(
                        predict_dataset(model, dataset, detector, run_progress, persistent=True),
                        model.spec.classes,
                    )
                    scores.setdefault((name, run, dataset.name), []).append(result)
    return scores


def split_train_test(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Split KDEF's subjects 56:14, or BU-3DFE's 75:25. The paper does not list them.

    A subject is in the test split if its number is divisible by 5 in KDEF, or by 4 in BU-3DFE.
    """
    divisor = KDEF_TEST_DIVISOR if dataset.name == KDEF else _BU3DFE_TEST_DIVISOR
    test_subjects = select_test_subjects(dataset, divisor)
    training = dataset.filter_samples(lambda sample: sample.subject not in test_subjects)
    test = dataset.filter_samples(lambda sample: sample.subject in test_subjects)
    if not training.samples or not test.samples:
        raise DatasetError(
            f"{dataset.name}: needs both test subjects, whose number is divisible by {divisor}, "
            "and training subjects."
        )
    training = training.with_samples(replace(sample, split=None) for sample in training.samples)
    validate_class_coverage(training)
    return training, test


def select_test_subjects(dataset: Dataset, divisor: int) -> set[str]:
    return {subject for subject in dataset.subjects if int(subject[1:]) % divisor == 0}


def _select_protocol_datasets(datasets: Sequence[Dataset], plan: Plan) -> dict[str, Dataset]:
    datasets_by_name = {dataset.name: dataset for dataset in datasets}
    training_names = [name for name in (KDEF, BU3DFE) if name in datasets_by_name]
    if not training_names:
        raise DatasetError(
            f"The paper trains on {KDEF} or {BU3DFE}. This is {', '.join(datasets_by_name)}. For "
            "other data, use mien evaluate `architecture` mpcnn."
        )
    for dataset in datasets:
        if dataset.name in (*training_names, SFEW):
            continue
        for name in training_names:
            if len(match_classes(dataset.classes, datasets_by_name[name].classes)) < 2:
                raise DatasetError(f"{dataset.name} shares fewer than two classes with {name}.")
        if split := find_held_out_split(dataset):
            datasets_by_name[dataset.name] = dataset.get_split(split)
    if unknown_runs := set(plan.selected_runs) - {*RUNS, COSTS}:
        raise UsageError(
            f"No run is named {', '.join(sorted(unknown_runs))}. Runs: {', '.join(RUNS)}."
        )
    if SFEW in datasets_by_name:
        # The paper's 755 images are Val (383) and Test (372).
        datasets_by_name[SFEW] = datasets_by_name[SFEW].filter_samples(
            lambda sample: sample.split != "train"
        )
        if not datasets_by_name[SFEW].samples:
            raise DatasetError(f"{SFEW}: the paper tests on Val and Test, but only Train is here.")
    if BU3DFE in datasets_by_name:
        # The paper uses its six expressions, without the neutral scans.
        without_neutral = datasets_by_name[BU3DFE].filter_samples(
            lambda sample: sample.label != "neutral"
        )
        datasets_by_name[BU3DFE] = replace(
            without_neutral,
            classes=tuple(label for label in without_neutral.classes if label != "neutral"),
        )
    check_device(plan.device)
    return datasets_by_name


def _select_runs(name: str, has_other_datasets: bool, plan: Plan) -> Iterator[str]:
    default_runs = (
        *_DEFAULT_RUNS,
        *(_TABLE_IX_RUNS if name == BU3DFE else ()),
        *(CROSS_DATASET_RUNS if has_other_datasets else ()),
    )
    return (run for run in RUNS if plan.includes_run(run, run in default_runs))


def build_options(run: str, plan: Plan, seed: int) -> Options:
    options = replace(RUNS[run], seed=seed, device=plan.device)
    if not plan.epochs:
        return options
    return replace(options, epochs=plan.epochs * _EPOCH_FACTORS[options.augmentation or "none"])

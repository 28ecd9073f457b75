"""The MPCNN paper's Tables II to IX, with measured and published results."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from mien.evaluation.metrics import NO_FACE, EvaluationMetrics
from mien.reproduction.mpcnn_experiments import COMPARISONS, RUNS, ScoresByExperiment
from mien.reproduction.mpcnn_published import (
    ACCURACY,
    CLASSES,
    COSTS,
    OTHER_METHODS,
    POSE_ACCURACY,
    RECALL,
    TABLE_NUMBERS,
)
from mien.reproduction.profiling import Cost
from mien.reproduction.scores import format_comparisons, format_mean_and_std, format_mean_interval
from mien.utils.formatting import format_markdown_table, format_percent


def format_tables(seed_scores: ScoresByExperiment, costs: dict[str, Cost]) -> Iterator[str]:
    scores = {key: [score.metrics for score in repeats] for key, repeats in seed_scores.items()}
    for name, (pose, confusion, methods) in TABLE_NUMBERS.items():
        if mpcnn_repeats := scores.get((name, "mpcnn", name)):
            yield _format_pose_table(
                f"Table {pose}: pose accuracy on {name} (%)", name, mpcnn_repeats
            )
            yield _format_confusion_table(
                f"Table {confusion}: confusion on {name} (% of each row)", name, mpcnn_repeats
            )
        runs = {run: scores[name, run, name] for run in RUNS if (name, run, name) in scores}
        if runs:
            yield _format_methods_table(
                f"Table {methods}, with further runs: accuracy on {name} (%)", name, runs
            )
        scores_by_run = {run: seed_scores[name, run, name] for run in runs}
        yield from format_comparisons(name, scores_by_run, COMPARISONS)
    if cross_dataset_scores := {
        key: repeats for key, repeats in scores.items() if key[0] != key[2]
    }:
        yield _format_cross_dataset_table(cross_dataset_scores)
    if costs:
        yield _format_costs_table(costs)


def list_skipped_experiments(
    scores: ScoresByExperiment, dataset_names: Sequence[str], costs: dict[str, Cost]
) -> list[str]:
    """List each experiment of the paper that was not run, with the reason."""
    experiments_by_reason: dict[str, list[str]] = {}
    for key in ACCURACY:
        if key not in scores:
            training_name, run, test_name = key
            missing_names = [
                name
                for name in dict.fromkeys((training_name, test_name))
                if name not in dataset_names
            ]
            reason = f"needs {' and '.join(missing_names)}" if missing_names else "not asked for"
            if training_name != test_name:
                experiment = f"Table VIII from {training_name} to {test_name}"
            elif run not in ("mpcnn", "cnn", "lbp-svm"):
                experiment = "Table IX's accuracies" if missing_names else f"{run} in Table IX"
            else:
                table_numbers = ", ".join(TABLE_NUMBERS[training_name])
                experiment = (
                    f"Tables {table_numbers}" if missing_names else f"{run} on {training_name}"
                )
            experiments_by_reason.setdefault(reason, []).append(experiment)
    if not costs:
        experiments_by_reason.setdefault("not asked for", []).append("Table IX's sizes and times")
    lines = [
        f"{'; '.join(dict.fromkeys(experiments))}: {reason}."
        for reason, experiments in experiments_by_reason.items()
    ]
    return lines + [
        f"{methods} in Table {TABLE_NUMBERS[name][2]}: other authors' methods, which Mien lacks."
        for name, methods in OTHER_METHODS.items()
        if name in dataset_names
    ]


def _format_pose_table(title: str, name: str, repeats: list[EvaluationMetrics]) -> str:
    views = list(repeats[0].by_view)
    measured = [
        format_mean_and_std(score.by_view[view].pose_accuracy for score in repeats)
        for view in views
    ]
    rows = [
        ["ours", *measured, format_mean_and_std(score.pose_accuracy for score in repeats)],
        ["paper", *(str(POSE_ACCURACY[name][view]) for view in (*views, "all"))],
    ]
    return format_markdown_table(title, ["Yaw", *views, "all"], rows)


def _format_confusion_table(title: str, name: str, repeats: list[EvaluationMetrics]) -> str:
    counts, classes = np.sum([score.confusion for score in repeats], axis=0), repeats[0].classes
    names = [label for label in CLASSES if label in classes]
    order = [classes.index(label) for label in names]
    rows = [
        [
            label,
            *map(format_percent, counts[row, [*order, -1]] / max(1, counts[row].sum())),
            str(RECALL[name][label]),
        ]
        for label, row in zip(names, order, strict=True)
    ]
    return format_markdown_table(title, ["Label", *names, NO_FACE, "Paper's recall"], rows)


def _format_methods_table(title: str, name: str, runs: dict[str, list[EvaluationMetrics]]) -> str:
    views = list(next(iter(runs.values()))[0].by_view)
    rows = [
        [
            run,
            format_mean_and_std(score.accuracy for score in repeats),
            ACCURACY.get((name, run, name), ""),
            format_mean_interval(repeats),
            format_mean_and_std(score.pose_accuracy for score in repeats),
            *(
                format_percent(statistics.mean(score.by_view[view].accuracy for score in repeats))
                for view in views
            ),
        ]
        for run, repeats in runs.items()
    ]
    return format_markdown_table(
        title, ["Run", "Ours", "Paper", "95% interval", "Pose", *views], rows
    )


def _format_cross_dataset_table(scores: dict[tuple[str, str, str], list[EvaluationMetrics]]) -> str:
    rows = [
        [
            *key,
            format_mean_and_std(score.shared_class_accuracy for score in repeats),
            ACCURACY.get(key, ""),
        ]
        for key, repeats in scores.items()
    ]
    title = "Table VIII: accuracy across sets, among the classes that both have (%)"
    return format_markdown_table(title, ["Trained on", "Run", "Tested on", "Ours", "Paper"], rows)


def _format_costs_table(costs: dict[str, Cost]) -> str:
    rows = [
        [
            name,
            str(cost.convolutions),
            *(
                f"{measured:.0f} [{published}]"
                for measured, published in zip(
                    (cost.size_mb, cost.train_ms, cost.test_ms), COSTS[name], strict=True
                )
            ),
        ]
        for name, cost in costs.items()
    ]
    title = "Table IX: size, and time per image on this machine [the paper's, on a GPU]"
    return format_markdown_table(
        title, ["Network", "Convolutions", "MB", "Train ms", "Test ms"], rows
    )

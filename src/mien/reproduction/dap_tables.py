"""The 3DCNN-DAP paper's Tables 3 to 8, with measured and published results."""

from collections.abc import Iterator

from mien.reproduction.dap_experiments import COMPARISONS, ResultsByDataset, RunResult
from mien.reproduction.dap_published import RESULTS_BY_DATASET, PublishedResults
from mien.reproduction.scores import format_comparisons, format_mean_and_std, format_mean_interval
from mien.training import history
from mien.utils.formatting import format_markdown_table


def format_tables(results: ResultsByDataset) -> Iterator[str]:
    for name, runs in results.items():
        paper = RESULTS_BY_DATASET.get(name)
        recall_title, accuracy_title = (
            (f"Table {number}" for number in paper.tables) if paper else ["Not in the paper"] * 2
        )
        yield _format_recall_table(
            f"{recall_title}: recall on {name} (%){' [the paper]' * bool(paper)}", runs, paper
        )
        yield _format_accuracy_table(f"{accuracy_title}: accuracy on {name} (%)", runs, paper)
        scores_by_run = {run: result.scores for run, result in runs.items()}
        yield from format_comparisons(name, scores_by_run, COMPARISONS)
        if "dap" in runs:
            yield _format_loss_table(
                f"As Fig. 5: the loss of dap on {name}, first fold", runs["dap"]
            )


def list_skipped_experiments(results: ResultsByDataset) -> list[str]:
    """List each experiment of the paper that was not run, with the reason."""
    lines = []
    for name, paper in RESULTS_BY_DATASET.items():
        table_names = "Tables {} and {}".format(*paper.tables)
        if name not in results:
            lines.append(f"{table_names}: needs {name}.")
            continue
        if skipped_runs := [run for run in paper.runs if run not in results[name]]:
            lines.append(f"{', '.join(skipped_runs)} in {table_names}: not asked for.")
        if paper.other_methods:
            lines.append(
                f"{paper.other_methods} in {table_names}: other authors' methods, which Mien lacks."
            )
    return lines


def _format_recall_table(
    title: str, runs: dict[str, RunResult], paper: PublishedResults | None
) -> str:
    classes = paper.classes if paper else sorted(next(iter(runs.values())).scores[0].metrics.recall)
    rows = []
    for run, result in runs.items():
        repeats = [score.metrics for score in result.scores]
        cells = [
            *(format_mean_and_std(m.recall.get(label) for m in repeats) for label in classes),
            format_mean_and_std(metrics.mean_recall for metrics in repeats),
        ]
        if paper and run in paper.runs:
            published = paper.runs[run][:-1]
            cells = [
                f"{cell} [{published_value}]"
                for cell, published_value in zip(cells, published, strict=True)
            ]
        rows.append([run, *cells])
    return format_markdown_table(title, ["Run", *classes, "Average"], rows)


def _format_accuracy_table(
    title: str, runs: dict[str, RunResult], paper: PublishedResults | None
) -> str:
    def format_row(run: str, result: RunResult) -> list[str]:
        repeats = [score.metrics for score in result.scores]
        published = str(paper.runs[run][-1]) if paper and run in paper.runs else ""
        return [
            run,
            format_mean_and_std(metrics.accuracy for metrics in repeats),
            published,
            format_mean_interval(repeats),
            str(repeats[0].sample_count),
        ]

    rows = [format_row(run, result) for run, result in runs.items()]
    return format_markdown_table(title, ["Run", "Ours", "Paper", "95% interval", "Clips"], rows)


def _format_loss_table(title: str, result: RunResult) -> str:
    rows = [
        [
            str(number),
            *(
                "" if loss is None else f"{loss:.4f}"
                for loss in (epoch.loss, epoch.validation_loss)
            ),
        ]
        for number, epoch in enumerate(history.decode_history(result.model.metadata))
    ]
    return format_markdown_table(title, ["Epoch", "Training", "Validation"], rows)

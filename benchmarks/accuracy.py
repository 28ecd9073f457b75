"""A model's accuracy on FER+, London and KDEF, by the protocol of the model card.

python benchmarks/accuracy.py FERPLUS_DIRECTORY LONDON_DIRECTORY KDEF_DIRECTORY [--model FILE]
"""

import argparse
import csv
from pathlib import Path

from mien.cli.console import display_progress
from mien.datasets.loading import load_dataset
from mien.evaluation.formatting import collect_warnings, format_metrics
from mien.evaluation.scoring import evaluate
from mien.utils.formatting import format_markdown_table, format_percent


def group_london_samples(directory: Path, dataset):
    """Group the samples by the gender and ethnicity in the dataset's metadata table."""
    with next(directory.rglob("*info*.csv")).open(encoding="utf-8-sig") as file:
        subject_rows = list(csv.DictReader(file))
    groups = {}
    for column in ("face_gender", "face_eth"):
        group_by_subject = {int(row["face_id"]): row[column] for row in subject_rows}
        for sample in dataset.samples:
            groups.setdefault(f"London, {group_by_subject[int(sample.subject)]}", []).append(sample)
    return {name: dataset.with_samples(samples) for name, samples in groups.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ferplus", "london", "kdef"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="mien")
    arguments = parser.parse_args()
    ferplus, london, kdef = map(load_dataset, (arguments.ferplus, arguments.london, arguments.kdef))
    kdef_test = kdef.filter_samples(
        lambda sample: sample.name[0] == "B" and int(str(sample.subject)[1:]) >= 11
    )
    test_datasets = {
        "FER+ PublicTest": ferplus.get_split("val"),
        "London, held-out subjects": london.filter_samples(
            lambda sample: int(str(sample.subject)) % 5 == 0
        ),
        "KDEF, subjects 11 to 35, session B": kdef_test,
    }
    with display_progress() as progress:
        for name, dataset in test_datasets.items():
            metrics = evaluate(dataset, arguments.model, split="all", progress=progress)
            print(f"{name}: {format_metrics(metrics)}\n", *collect_warnings(metrics), "", sep="\n")
        subgroups = {
            **{
                f"KDEF, sex {sex}": kdef_test.filter_samples(
                    lambda sample, sex=sex: sample.subject[0] == sex
                )
                for sex in "FM"
            },
            **group_london_samples(arguments.london, test_datasets["London, held-out subjects"]),
        }
        rows = []
        for name, dataset in subgroups.items():
            metrics = evaluate(dataset, arguments.model, split="all", progress=progress)
            rows.append(
                [
                    name,
                    str(metrics.subject_count),
                    str(metrics.sample_count),
                    format_percent(metrics.accuracy),
                ]
            )
        print(
            format_markdown_table("By group", ["Group", "Subjects", "Images", "Accuracy"], rows),
            "\n",
        )
        full_kdef_metrics = evaluate(kdef, arguments.model, progress=progress)
    print(
        f"KDEF, all {full_kdef_metrics.sample_count:,} usable images: "
        f"{format_percent(full_kdef_metrics.detection_rate)}% of faces detected"
    )


if __name__ == "__main__":
    main()

"""Intensity and episodes against the ground truth of synthetic clips morphed from KDEF.

python benchmarks/episodes.py CLIPS dev|test [--kdef DIR] [--model FILE] [--table FILE] [--sweep]

CLIPS is the output of morphed_clips.py; with --kdef, it is generated if missing. Tune on `dev` and
report on `test`, which has different subjects.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from mien.reproduction.morphed_dataset import GROUND_TRUTH_FILE_NAME, GroundTruth, read_ground_truth
from mien.tables import Table, Thresholds, find_episodes, read_table
from mien.tables.table import FaceArrays
from mien.utils.formatting import format_markdown_table, format_percent

APEX_TOLERANCE_S = 0.2
YAWS_DEG = (0, 45)


def analyze_clips(directory: Path, model: str, path: Path) -> Table:
    if not path.exists():
        command = ["-m", "mien", "analyze", directory, "--model", model, "-o", path]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
    return read_table(path)


def format_intensity_table(table: Table, records: list[GroundTruth]) -> str:
    """A frame without a face counts as intensity 0, and a constant curve as correlation 0."""
    faces_by_file = {Path(video.name).name: video.faces for video in table.videos}
    neutral_index = table.classes.index("neutral")
    measures = {
        "intensity": lambda faces: faces.intensity,
        "1 - p(neutral)": lambda faces: 1 - faces.probabilities[:, neutral_index],
    }

    def build_curve(record: GroundTruth, faces: FaceArrays, values: np.ndarray) -> np.ndarray:
        curve_values = np.zeros(len(record.ramp))
        curve_values[faces.frame.astype(int)] = values
        return curve_values

    rows = []
    for (name, measure), yaw_deg in product(measures.items(), YAWS_DEG):
        clips = [
            record
            for record in records
            if record.apex_s is not None and abs(record.view_deg) == yaw_deg
        ]
        curves = [
            build_curve(record, faces_by_file[record.file], measure(faces_by_file[record.file]))
            for record in clips
        ]
        true_intensities = [record.ramp for record in clips]
        clip_correlations = np.nan_to_num(
            [spearmanr(*pair)[0] for pair in zip(curves, true_intensities, strict=True)]
        )
        pooled_correlation = spearmanr(np.concatenate(curves), np.concatenate(true_intensities))[0]
        cells = (
            f"{value:.3f}"
            for value in (
                clip_correlations.mean(),
                np.median(clip_correlations),
                pooled_correlation,
            )
        )
        rows.append([name, f"{yaw_deg}°", str(len(clips)), *cells])
    header = ["Measure", "View", "Clips", "Mean of clips", "Median of clips", "All frames pooled"]
    return format_markdown_table("Spearman against ground-truth intensity", header, rows)


def compute_episode_metrics(
    table: Table, records: list[GroundTruth], thresholds: Thresholds
) -> list[str]:
    episodes_by_file = {record.file: [] for record in records}
    for episode in find_episodes(table, thresholds):
        episodes_by_file.get(Path(episode.source).name, []).append(episode)
    expressive = [record for record in records if record.apex_s is not None]
    neutral_records = [record for record in records if record.apex_s is None]
    single_episodes = [
        (record, episodes_by_file[record.file][0])
        for record in expressive
        if len(episodes_by_file[record.file]) == 1
    ]
    counts = (
        sum(not episodes_by_file[record.file] for record in expressive),
        len(single_episodes),
        sum(
            abs(episode.course.apex_s - record.apex_s) <= APEX_TOLERANCE_S
            for record, episode in single_episodes
        ),
        sum(episode.expression == record.label for record, episode in single_episodes),
    )
    false_positive_count = sum(bool(episodes_by_file[record.file]) for record in neutral_records)
    return [
        str(len(expressive)),
        *(format_percent(count / len(expressive)) for count in counts),
        f"{false_positive_count}/{len(neutral_records)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("split", choices=("dev", "test"))
    parser.add_argument("--kdef", type=Path)
    parser.add_argument("--model", default="mien")
    parser.add_argument("--table", type=Path, help="keep the analysis here, or reuse it as it is")
    parser.add_argument("--sweep", action="store_true", help="try other thresholds, on dev only")
    arguments = parser.parse_args()
    directory = arguments.clips / arguments.split
    if arguments.sweep and arguments.split != "dev":
        parser.error("thresholds must be tuned on dev")
    if not (directory / GROUND_TRUTH_FILE_NAME).exists():
        if arguments.kdef is None:
            parser.error(f"{directory} has no clips: pass --kdef to generate them")
        generator_script = Path(__file__).with_name("morphed_clips.py")
        subprocess.run(
            [sys.executable, generator_script, arguments.kdef, arguments.clips], check=True
        )
    records = read_ground_truth(directory)
    with tempfile.TemporaryDirectory() as work_directory:
        table = analyze_clips(
            directory, arguments.model, arguments.table or Path(work_directory, "clips.csv")
        )
    print(format_intensity_table(table, records), end="\n\n")
    header = [
        "Clips",
        "None",
        "One",
        "One, apex within 0.2 s",
        "One, correct class",
        "Neutral with any",
    ]
    views = {
        f"{yaw_deg}°": [record for record in records if abs(record.view_deg) == yaw_deg]
        for yaw_deg in YAWS_DEG
    }
    rows = [
        [name, *compute_episode_metrics(table, clips, Thresholds())]
        for name, clips in (views | {"All": records}).items()
    ]
    print(format_markdown_table(f"Episodes (%), {Thresholds()}", ["View", *header], rows))
    if arguments.sweep:
        rows = [
            [f"{rise}, {peak}", *compute_episode_metrics(table, records, Thresholds(rise, peak))]
            for rise, peak in product((0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4), (0, 0.3, 0.4))
        ]
        print(
            "", format_markdown_table("Other thresholds", ["Rise, peak", *header], rows), sep="\n"
        )


if __name__ == "__main__":
    main()

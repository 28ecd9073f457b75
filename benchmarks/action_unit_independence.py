"""Action units against their true weights, on synthetic faces of London's held-out subjects.

python -m benchmarks.action_unit_independence FERPLUS LONDON FACEKIT MEDIAPIPE_WHEEL \\
    WORK_DIRECTORY --initial-model FILE [--model FILE]

The units are random and independent, so a model that only recognizes classes scores low.
"""

from pathlib import Path

import numpy as np

from benchmarks.attributes import GraphRunner
from mien.inference.model import Model
from mien.models.multitask import ACTION_UNITS
from mien.utils.formatting import format_markdown_table
from recipes.assets import TrainingAssets, create_parser
from recipes.records import build_records, get_center_crops
from recipes.renders import SyntheticRecords
from recipes.train_mien import MAX_FITS_PER_CLASS

ITEM_COUNT = 2000
# Beyond the indices, and so the seeds, of the training sets.
FIRST_INDEX = 10**6
FRONTAL_YAW_DEG = 50


def correlate_units(predicted, targets):
    pairs = zip(predicted.T, targets.T, strict=True)
    return np.array([np.corrcoef(pair)[0, 1] for pair in pairs])


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--initial-model", type=Path, required=True)
    parser.add_argument("--model", default="mien")
    arguments = parser.parse_args()
    assets = TrainingAssets(arguments, MAX_FITS_PER_CLASS, use_test_subjects=True)
    synthesizer = SyntheticRecords(assets, Model(arguments.initial_model))

    def create_records(index):
        create = synthesizer.create_render if index % 2 else synthesizer.create_london_reenactment
        return create(FIRST_INDEX + index // 2)

    records = build_records(arguments.work_directory / "held-out", ITEM_COUNT, create_records)
    records = records[np.isnan(records["probabilities"][:, 0])]
    outputs = GraphRunner(arguments.model).predict_crops(get_center_crops(records))
    predicted, targets = outputs["action_units"], records["action_units"]
    is_frontal = np.abs(records["view_deg"]) < FRONTAL_YAW_DEG
    masks = (slice(None), is_frontal, ~is_frontal)
    correlations = np.array([correlate_units(predicted[m], targets[m]) for m in masks]).T
    # Row i holds the regression slopes of output i on every true unit.
    slopes = np.linalg.lstsq(targets - targets.mean(0), predicted - predicted.mean(0))[0].T
    np.fill_diagonal(slopes, 0)
    rows = []
    for unit, values, unit_slopes in zip(ACTION_UNITS, correlations, slopes, strict=True):
        other = np.abs(unit_slopes).argmax()
        crosstalk = f"{unit_slopes[other]:.2f} ({ACTION_UNITS[other]})"
        rows.append([unit, *(f"{value:.2f}" for value in values), crosstalk])
    rows.append(["Mean", *(f"{value:.3f}" for value in correlations.mean(0)), ""])
    header = ["Unit", "All views", "Yaw under 50°", "Yaw over 50°", "Largest slope on another unit"]
    print(
        format_markdown_table(
            f"Correlation with the true weight, {len(records)} faces", header, rows
        )
    )


if __name__ == "__main__":
    main()

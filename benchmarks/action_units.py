"""Two indirect checks of the action units: class contrasts on KDEF, and agreement with OpenFace.

python -m benchmarks.action_units KDEF OPENFACE_VIDEO OPENFACE_TABLE [--model FILE] [--dev]
"""

import csv

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.attributes import GraphRunner, create_parser, load_kdef_samples
from mien.detection.alignment import crop_face
from mien.detection.yunet import load_detector
from mien.media.sources import list_sources
from mien.models.multitask import ACTION_UNITS
from mien.utils.formatting import format_markdown_table
from recipes.photos import detect_largest_face

# Each unit, with a class whose FACS prototype contains it and one whose prototype does not.
CONTRASTS = {
    "au01": ("sadness", "neutral"),
    "au02": ("surprise", "anger"),
    "au04": ("anger", "neutral"),
    "au05": ("fear", "neutral"),
    "au06": ("happiness", "neutral"),
    "au09": ("disgust", "anger"),
    "au12": ("happiness", "disgust"),
    "au15": ("sadness", "neutral"),
    "au20": ("fear", "surprise"),
    "au26": ("surprise", "neutral"),
}
ABSOLUTE_YAWS_DEG = (0, 45, 90)


def format_contrasts(runner, samples):
    samples, _, outputs = runner.predict_samples(samples)
    labels = np.array([sample.label for sample in samples])
    yaws_deg = np.abs([sample.view_deg for sample in samples])
    aucs = {}
    for unit, classes in CONTRASTS.items():
        intensities = outputs["action_units"][:, ACTION_UNITS.index(unit)]
        masks = [np.isin(labels, classes) & (yaws_deg == yaw) for yaw in ABSOLUTE_YAWS_DEG]
        aucs[unit] = [roc_auc_score(labels[m] == classes[0], intensities[m]) for m in masks]
    aucs["Mean"] = np.mean(list(aucs.values()), axis=0)
    rows = [[unit, *(f"{auc:.3f}" for auc in values)] for unit, values in aucs.items()]
    return format_markdown_table("KDEF contrasts, AUC", ["Unit", "0°", "45°", "90°"], rows)


def format_openface_agreement(runner, video_path, table_path):
    with table_path.open(encoding="utf-8") as file:
        table = list(csv.DictReader(file, skipinitialspace=True))
    detector, crops, matched_rows = load_detector(), [], []
    (source,) = list_sources(video_path)
    for frame, row in zip(source.iter_frames(), table, strict=True):
        image = frame.get_rgb()
        if detection := detect_largest_face(detector, image):
            crops.append(crop_face(image, detection, runner.spec.crop))
            matched_rows.append(row)
    intensities, rows = runner.predict_crops(np.array(crops))["action_units"], []
    for unit, predicted in zip(ACTION_UNITS, intensities.T, strict=True):
        # OpenFace reports eye closure as AU45, the blink.
        column = "AU45_r" if unit == "au43" else f"{unit.upper()}_r"
        if column in table[0]:
            reference = np.array([float(row[column]) for row in matched_rows])
            correlation = np.corrcoef(predicted, reference)[0, 1]
            rows.append([unit, f"{correlation:.2f}", f"{reference.std():.2f}"])
    header = ["Unit", "Correlation", "OpenFace's standard deviation (0 to 5)"]
    return format_markdown_table(f"Agreement with OpenFace, {len(crops)} frames", header, rows)


def main():
    arguments = create_parser(__doc__, "kdef", "openface_video", "openface_table").parse_args()
    runner = GraphRunner(arguments.model)
    print(format_contrasts(runner, load_kdef_samples(arguments.kdef, arguments.dev)), end="\n\n")
    if not arguments.dev:
        print(format_openface_agreement(runner, arguments.openface_video, arguments.openface_table))


if __name__ == "__main__":
    main()

"""Landmark error on the London set's annotated frontal photos of held-out subjects.

python -m benchmarks.landmarks LONDON [--model FILE] [--dev]

With --dev, the subjects are the training subjects, whose annotations are not used in training.
"""

import json

import numpy as np

from benchmarks.attributes import GraphRunner, create_parser
from mien.datasets.loading import load_dataset
from mien.detection.alignment import to_image_coordinates
from mien.utils.formatting import format_markdown_table, format_percent

# For each of the 68 landmarks that has a counterpart, the points of London's 189-point template
# whose mean it is. The template has none for the jaw line, the nose bridge or the mid brows.
TEMPLATE_POINTS = {
    "Brow ends": {17: [71], 21: [76], 22: [77], 26: [82]},
    "Eyes": {36: [18], 37: [19, 20], 38: [20, 21], 39: [22], 40: [29, 30], 41: [28, 29]}
    | {42: [23], 43: [24, 25], 44: [25, 26], 45: [27], 46: [32, 33], 47: [31, 32]},
    "Mouth": {48: [87], 49: [88], 50: [89], 51: [90], 52: [91], 53: [92], 54: [93]}
    | {56: [107], 57: [106], 58: [105], 62: [96], 66: [101]},
    "Nose base and chin": {33: [55], 8: [129]},
}
OUTER_EYE_CORNERS = (18, 27)


def main():
    arguments = create_parser(__doc__, "london").parse_args()
    runner = GraphRunner(arguments.model)
    templates = json.loads((arguments.london / "neutral_front_landmarks.json").read_text())
    samples = [
        sample
        for sample in load_dataset(arguments.london).samples
        if sample.label == "neutral" and sample.view_deg == 0
        if (int(sample.subject) % 5 > 0) == arguments.dev
    ]
    samples, detections, outputs = runner.predict_samples(samples)
    errors = {region: [] for region in TEMPLATE_POINTS}
    for sample, detection, landmarks in zip(samples, detections, outputs["landmarks"], strict=True):
        template = np.array(templates[sample.subject])
        pixels = to_image_coordinates(landmarks, detection, runner.spec.crop)
        eye_distance = np.linalg.norm(np.subtract(*template[list(OUTER_EYE_CORNERS)]))
        for region, counterparts in TEMPLATE_POINTS.items():
            for index, points in counterparts.items():
                distance = np.linalg.norm(pixels[index] - template[points].mean(axis=0))
                errors[region].append(distance / eye_distance)
    errors["All"] = np.concatenate(list(errors.values()))
    rows = [
        [name, str(len(e) // len(samples)), format_percent(np.mean(e))]
        for name, e in errors.items()
    ]
    title = f"Mean error in % of the outer eye distance, {len(samples)} subjects"
    print(format_markdown_table(title, ["Region", "Landmarks", "Error"], rows))


if __name__ == "__main__":
    main()

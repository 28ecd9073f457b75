"""Detection, class, action unit and occlusion rates by the groups that FairFace states.

python -m benchmarks.fairface_audit FAIRFACE [--model FILE]

FairFace has no expression labels, so a difference between groups may lie in their photos, in the
model, or in both. Brackets hold 95% Wilson intervals.
"""

import numpy as np
from scipy.stats import binomtest

from benchmarks.attributes import GraphRunner, create_parser, load_fairface_validation
from mien.models.multitask import ACTION_UNITS
from mien.utils.formatting import format_markdown_table, format_percent

ACTIVE_THRESHOLD = 0.5


def format_rate(flags):
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{format_percent(flags.mean())} ({format_percent(low)}-{format_percent(high)})"


def main():
    arguments = create_parser(__doc__, "fairface").parse_args()
    runner = GraphRunner(arguments.model)
    samples, labels = load_fairface_validation(arguments.fairface)
    samples, detections, outputs = runner.predict_samples(samples)
    # A pre-cropped image in which the detector finds no face gets a default box without a score.
    is_detected = np.array([detection.score is not None for detection in detections])
    predicted = outputs["probabilities"].argmax(axis=1)
    flags = {name: predicted == index for index, name in enumerate(runner.spec.classes)}
    for names, output in ((ACTION_UNITS, "action_units"), (("eyes", "mouth"), "occlusion")):
        columns = zip(names, outputs[output].T > ACTIVE_THRESHOLD, strict=True)
        flags |= {n if output == "action_units" else f"{n} occluded": c for n, c in columns}
    for attribute in ("race", "gender", "age"):
        groups = np.array([labels[sample.name][attribute] for sample in samples])
        masks = {str(name): groups == name for name in np.unique(groups)}
        rows = [
            ["images", *(str(mask.sum()) for mask in masks.values())],
            ["detected", *(format_rate(is_detected[mask]) for mask in masks.values())],
        ]
        for name, values in flags.items():
            rows.append([name, *(format_rate(values[m & is_detected]) for m in masks.values())])
        print(
            format_markdown_table(f"Rates (%) by {attribute}", ["Measure", *masks], rows),
            end="\n\n",
        )


if __name__ == "__main__":
    main()

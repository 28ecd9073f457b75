"""Write the synthetic clips on which intensity, episodes and pretrained 3DCNN-DAP are measured.

python benchmarks/morphed_clips.py KDEF_DIRECTORY OUT

OUT/dev is for tuning, and OUT/test for reporting. Every clip has an offset phase. Half are frontal,
and half have a yaw of 45 degrees to either side.
"""

import argparse
from pathlib import Path

import numpy as np

from mien.cli.console import display_progress
from mien.datasets.loading import load_dataset
from mien.detection.yunet import load_detector
from mien.reproduction.morphed_dataset import write_morphed_clips

# Session, subject numbers, and the clips per class and yaw: expressive, then neutral.
SPLIT_CONFIGS = {
    "dev": ("A", (1, 2, 3, 4, 6, 7, 8, 9), 13, 15),
    "test": ("B", range(11, 36), 25, 25),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("kdef", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    kdef, detector = load_dataset(arguments.kdef), load_detector()
    for name, (session, subject_numbers, expressive_count, neutral_count) in SPLIT_CONFIGS.items():
        rng, clip_specs = np.random.default_rng(0), []
        samples = [
            sample
            for sample in kdef.samples
            if sample.name[0] == session and int(sample.subject[1:]) in subject_numbers
        ]
        for label in kdef.classes:
            for yaw_deg in (0, 45):
                group = [
                    sample
                    for sample in samples
                    if sample.label == label and abs(sample.view_deg) == yaw_deg
                ]
                clip_count = neutral_count if label == "neutral" else expressive_count
                indices = rng.permutation(len(group))[:clip_count]
                clip_specs += [(group[index], True) for index in sorted(indices)]
        with display_progress() as progress:
            records = write_morphed_clips(
                kdef, clip_specs, arguments.out / name, detector, progress
            )
        print(f"{arguments.out / name}: {len(records)} clips")


if __name__ == "__main__":
    main()

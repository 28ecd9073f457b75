"""The accuracy cost of tracking, against full-frame detection on every frame.

python benchmarks/short_cuts.py VIDEO... [--morphs DIRECTORY]

DIRECTORY contains synthetic clips and their truth.json, as benchmarks/morphed_clips.py writes them.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import mien

MATCH_MIN_IOU = 0.4
MIN_INTENSITY = 0.9


def print_agreement(analyzer, videos):
    label_matches, missed_count = [], 0
    result_streams = analyzer.analyze(videos), analyzer.analyze(videos, scan_every_frame=True)
    for tracked_result, detected_result in zip(*result_streams, strict=True):
        for face in detected_result.faces:
            matches = [
                other
                for other in tracked_result.faces
                if other.box.compute_iou(face.box) > MATCH_MIN_IOU
            ]
            label_matches += [other.expression == face.expression for other in matches[:1]]
            missed_count += not matches
    print(
        f"The same label for {np.mean(label_matches):.1%} of {len(label_matches)} faces; "
        f"{missed_count} more missed."
    )


def format_accuracy(analyzer, directory, **settings):
    """Evaluate the frames whose true intensity is at least `MIN_INTENSITY`."""
    is_correct = []
    for clip in json.loads((directory / "truth.json").read_text()):
        frames = analyzer.analyze(directory / clip["file"], **settings)
        for frame, intensity in zip(frames, clip["ramp"], strict=True):
            if intensity >= MIN_INTENSITY:
                is_correct.append([face.expression for face in frame.faces] == [clip["label"]])
    return f"{np.mean(is_correct):.1%} of {len(is_correct)} frames"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--morphs", type=Path)
    arguments, analyzer = parser.parse_args(), mien.Analyzer()
    print_agreement(analyzer, arguments.videos)
    if arguments.morphs:
        print("Accuracy, default:", format_accuracy(analyzer, arguments.morphs))
        print(
            "Accuracy, every frame:",
            format_accuracy(analyzer, arguments.morphs, scan_every_frame=True),
        )


if __name__ == "__main__":
    main()

"""Accuracy, intensity and analysis time of `--arch temporal`, on synthetic clips of three views.

python -m benchmarks.temporal KDEF_DIRECTORY WORK_DIRECTORY [--repeats N] [--video FILE]

The clips and models stay in WORK_DIRECTORY, so a second call resumes.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from mien import Analyzer
from mien.cli.console import display_progress
from mien.datasets.loading import load_dataset
from mien.datasets.track_cache import TrackCache
from mien.detection.yunet import load_detector
from mien.inference.model import Model
from mien.reproduction.dap_experiments import run_experiments
from mien.reproduction.dap_tables import format_tables
from mien.reproduction.morphed_dataset import read_ground_truth
from mien.reproduction.mpcnn_experiments import Plan
from mien.utils.formatting import format_markdown_table, format_percent

VARIANTS = ("frontal", "half-profile", "profile")
RUNS = ("temporal", "temporal-one-frame")
TIMING_ROUND_COUNT = 5


def score_peaks(model, test, tracks, records):
    """Return the accuracy at peak intensity, without neutral, and the mean Spearman correlation."""
    classes = model.spec.classes
    class_indices = [classes.index(label) for label in test.classes]
    correct_count, correlations = 0, np.zeros(len(test.samples))
    for index in np.flatnonzero(tracks.has_face):
        sample, track = test.samples[index], tracks.read_track(index)
        predictions = model.predict_track(track.crops, track.times_s)
        peak = predictions.probabilities[predictions.intensity.argmax(), class_indices]
        correct_count += test.classes[peak.argmax()] == sample.label
        true_intensities = np.take(records[sample.name].ramp, track.indices)
        correlations[index] = spearmanr(predictions.intensity, true_intensities).statistic
    accuracy = correct_count / len(test.samples)
    return [format_percent(accuracy), f"{np.nan_to_num(correlations).mean():.2f}"]


def measure_time_ratio(model, video):
    """Return the median ratio of CPU times. The models alternate, so that load affects both."""
    analyzers, times_s = (Analyzer(model.path), Analyzer()), []
    for analyzer in analyzers * TIMING_ROUND_COUNT:
        start_s = time.process_time()
        list(analyzer.analyze(video))
        times_s.append(time.process_time() - start_s)
    return np.median(np.divide(times_s[::2], times_s[1::2]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kdef", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--video", type=Path, help="time the analysis of this file")
    arguments = parser.parse_args()
    plan = Plan(arguments.work, repeats=arguments.repeats, selected_runs=RUNS)
    detector, default_model, rows = load_detector(), Model(), []
    with display_progress() as progress:
        kdef = load_dataset(arguments.kdef)
        results = run_experiments([kdef], plan, detector, progress, VARIANTS)
    print(*format_tables(results), sep="\n\n", flush=True)
    for variant, runs in zip(VARIANTS, results.values(), strict=True):
        model, test = runs["temporal"].model, runs["temporal"].test
        tracks = TrackCache(test.samples, model.spec.crop, model.spec.temporal.rate_hz, detector)
        records = {r.file: r for r in read_ground_truth(arguments.work / "morphs" / variant)}
        for name, scored_model in (("temporal", model), ("mien", default_model)):
            rows.append([variant, name, *score_peaks(scored_model, test, tracks, records)])
    header = ["Clips", "Model", "Accuracy at the peak", "Intensity correlation"]
    print("", format_markdown_table("Frame scores, first seed", header, rows), sep="\n")
    if arguments.video:
        ratio = measure_time_ratio(model, arguments.video)
        print(f"\nCPU time of the analysis, relative to the default model: {ratio:.2f}")


if __name__ == "__main__":
    main()

"""A temporal model's accuracy on one directory of synthetic clips from morphed_clips.py.

python benchmarks/dap_accuracy.py OUT/test [--model FILE]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from mien.datasets.track_cache import TrackCache
from mien.detection.yunet import load_detector
from mien.evaluation.formatting import collect_warnings, format_metrics
from mien.evaluation.scoring import evaluate
from mien.inference.model import Model
from mien.reproduction.morphed_dataset import load_morphed_dataset, read_ground_truth
from mien.utils.formatting import format_markdown_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default="dap")
    arguments = parser.parse_args()
    dataset = load_morphed_dataset(arguments.clips)
    model = Model(arguments.model)
    detector = load_detector()
    expressive_samples = [
        replace(sample, view_deg=abs(sample.view_deg))
        for sample in dataset.samples
        if sample.label != "neutral"
    ]
    metrics = evaluate(dataset.with_samples(expressive_samples), arguments.model, detector=detector)
    print(format_metrics(metrics), *collect_warnings(metrics), "", sep="\n")

    tracks = TrackCache(dataset.samples, model.spec.crop, model.spec.temporal.rate_hz, detector)
    measurements = defaultdict(list)
    for index, record in enumerate(read_ground_truth(arguments.clips)):
        track, view = tracks.read_track(index), f"{abs(record.view_deg):.0f}°"
        intensity = model.predict_track(track.crops, track.times_s).intensity
        true_intensities = np.array(record.ramp)[track.indices]
        if record.apex_s is None:
            measurements["Mean intensity of a static, neutral face", view].append(intensity.mean())
            continue
        measurements["Spearman with ground-truth intensity", view].append(
            np.nan_to_num(spearmanr(intensity, true_intensities)[0])
        )
        estimated_apex_s = track.find_apex_s(replace(dataset.samples[index], apex=None))
        measurements["Estimated apex within 0.2 s", view].append(
            abs(estimated_apex_s - record.apex_s) <= 0.2
        )
    rows = [
        [*key, str(len(values)), f"{np.mean(values):.3f}"]
        for key, values in sorted(measurements.items())
    ]
    print(format_markdown_table("Means over clips", ["Measure", "Yaw", "Clips", "Mean"], rows))


if __name__ == "__main__":
    main()

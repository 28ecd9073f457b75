"""What seams change in a video's results, and what seeking costs.

python benchmarks/segments.py seams VIDEO...
python benchmarks/segments.py seek HOUR_LONG_VIDEO...

`seams` splits short videos far more often than Mien does, and compares that with one segment.
"""

import argparse
import math
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import mien
from mien.media.sources import Source
from mien.pipeline import segments
from mien.pipeline.config import AnalysisConfig
from mien.utils.formatting import format_markdown_table

SHORT_SEGMENT_S = 3.0
MIN_IOU = 0.5
LAST_MINUTE_S = 3540


def compare_seams(analyzer, path):
    with patch.object(segments, "SEGMENT_S", math.inf):
        whole_results = list(analyzer.analyze(path))
    with patch.object(segments, "SEGMENT_S", SHORT_SEGMENT_S):
        split_results = list(analyzer.analyze(path))
        planned = list(segments.plan_segments(Source(str(path), path), AnalysisConfig(), 0))
    counts, split_track_by_whole = Counter(seams=max(0, len(planned) - 1)), {}
    for whole, split in zip(whole_results, split_results, strict=True):
        assert (whole.frame, whole.time_s) == (split.frame, split.time_s)
        pairs = [
            (a, b) for a in whole.faces for b in split.faces if a.box.compute_iou(b.box) > MIN_IOU
        ]
        counts["faces in both"] += len(pairs)
        counts["only whole"] += len(whole.faces) - len(pairs)
        counts["only split"] += len(split.faces) - len(pairs)
        counts["another label"] += sum(a.expression != b.expression for a, b in pairs)
        for a, b in pairs:
            counts["added id changes"] += split_track_by_whole.get(a.track, b.track) != b.track
            split_track_by_whole[a.track] = b.track
    for name, results in (("whole", whole_results), ("split", split_results)):
        counts[f"persons, {name}"] = len({f.person for result in results for f in result.faces})
    return counts


def measure_cpu_s(step):
    started_s = time.process_time()
    step()
    return time.process_time() - started_s


def print_seams(paths):
    analyzer = mien.Analyzer()
    counts = [compare_seams(analyzer, path) for path in paths]
    names = list(dict.fromkeys(name for video_counts in counts for name in video_counts))
    rows = [[p.name, *(str(c[name]) for name in names)] for p, c in zip(paths, counts, strict=True)]
    print(format_markdown_table("Seams", ["Video", *names], rows))


def print_seek_costs(paths):
    def seek_frame(path):
        return measure_cpu_s(lambda: next(Source(str(path), path).iter_frames(None, LAST_MINUTE_S)))

    analyzer = mien.Analyzer()
    minute_s = measure_cpu_s(lambda: list(analyzer.analyze(paths[0], end_s=60)))
    print(f"Analyzing the first minute: {minute_s:.1f} CPU s")
    rows = [[path.name, f"{seek_frame(path):.2f}"] for path in paths]
    print(format_markdown_table("Seeking to the last minute", ["Video", "CPU s"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("seams", "seek"))
    parser.add_argument("videos", nargs="+", type=Path)
    arguments = parser.parse_args()
    {"seams": print_seams, "seek": print_seek_costs}[arguments.measure](arguments.videos)

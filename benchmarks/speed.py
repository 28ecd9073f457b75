"""Mien's speed against decoding alone and against its peers. Run on an idle Linux or macOS host.

python benchmarks/speed.py [--peer NAME=PYTHON]... [--footage FILE] [--video FILE]...
    [--kdef DIRECTORY] [--no-tables]

Each measurement covers a whole process, including start-up. PYTHON is the interpreter of the peer's
environment. --footage names a real clip of one person, which is scaled to 720p and tiled at 1080p.
Each --video is analyzed as it is. With --kdef, every tool also analyzes KDEF's images, and is
evaluated by view. The table commands are measured last, by report.py.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from mien.utils.formatting import format_markdown_table, format_percent

PEER_SCRIPT = Path(__file__).absolute().with_name("peers.py")
DECODE_VIDEO_SCRIPT = """import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].cctx.thread_type = "AUTO"
for frame in container.decode(video=0): pass"""
DECODE_PHOTOS_SCRIPT = """import concurrent.futures, pathlib, sys, PIL.Image
def decode(path): PIL.Image.open(path).load()
list(concurrent.futures.ThreadPoolExecutor(2).map(decode, pathlib.Path(sys.argv[1]).iterdir()))"""
# A process is repeated until it has taken this long in all, and the fastest run counts.
MIN_TOTAL_TIME_S = 1.5
MAX_RUN_COUNT = 3
SMALL_FACE_COUNT = 20

# The generator function and its arguments. Each of the footage's follows the file's name.
SYNTHETIC_CASES = {
    "720p, one face, 20 s": ("write_video", "short.mp4", 1280, 720, 1, 20),
    "720p, one face, 120 s": ("write_video", "long.mp4", 1280, 720, 1, 120),
    "1080p, six faces, 10 s": ("write_video", "six.mp4", 1920, 1080, 6, 10),
    "One 640x480 photo": ("write_photos", "one", 640, 480, 1),
    "20 photos of 12 megapixels": ("write_photos", "large", 4000, 3000, 20),
}
FOOTAGE_CASES = {
    "Footage at 720p, one face, 20 s": ("footage.mp4", 1280, 720, 1, 1, 20),
    "Footage at 1080p, six faces, 8 s": ("tiled.mp4", 1920, 1080, 3, 2, 8),
}
PATHS_WITHOUT_PEERS = ("long.mp4",)
OPTIONS = ("--fps=5", "--annotate=annotated.mp4", "--scan-every-frame", "--model=dap")
FOOTAGE_OPTION_COUNT = 2


class Measurement(NamedTuple):
    time_s: float
    peak_mb: float
    stdout: str


def measure_process(*args, python=sys.executable):
    """Run `python` with `args`. The time is wall time."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started_s = time.perf_counter()
        process = subprocess.Popen([python, *args], stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        time_s = time.perf_counter() - started_s
        stdout.seek(0)
        stderr.seek(0)
        if status:
            sys.exit(f"Failed: {args}\n{stderr.read()}")
        rss_units_per_mb = 2**20 if sys.platform == "darwin" else 2**10
        return Measurement(time_s, usage.ru_maxrss / rss_units_per_mb, stdout.read())


def measure_fastest_run(*args, python=sys.executable):
    runs = []
    while len(runs) < MAX_RUN_COUNT and sum(run.time_s for run in runs) < MIN_TOTAL_TIME_S:
        runs.append(measure_process(*args, python=python))
    return min(runs)


def measure_analyze_command(path, *options):
    return measure_fastest_run("-m", "mien", "analyze", path, "-o", "out.csv", "--force", *options)


def read_output_rows():
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def generate_input(generator_name, name, *generator_args):
    import synthetic_media

    return getattr(synthetic_media, generator_name)(Path(name), *generator_args)


def link_kdef_photos(directory):
    """Symlink session B of subjects 11 to 15. Return each file's label and absolute yaw."""
    from mien.datasets.loading import load_dataset

    Path("kdef").mkdir()
    ground_truth = {}
    for sample in load_dataset(directory).samples:
        if sample.name[0] == "B" and 11 <= int(sample.subject[1:]) <= 15:
            Path("kdef", sample.source.name).symlink_to(sample.source)
            ground_truth[sample.source.name] = sample.label, abs(sample.view_deg)
    return ground_truth


def compute_accuracy_by_view(predictions, ground_truth):
    from mien.core.labels import match_classes

    correct_by_view = defaultdict(list)
    for name, (label, view_deg) in ground_truth.items():
        correct_by_view[view_deg].append(bool(match_classes([predictions[name] or ""], [label])))
    groups = [
        *(correct_by_view[view] for view in sorted(correct_by_view)),
        [is_correct for view_results in correct_by_view.values() for is_correct in view_results],
    ]
    return [format_percent(sum(group) / len(group)) for group in groups]


def compare_tools(case, path, peers):
    """Return a table row, Mien's time, and each tool's predictions by file name."""
    decode_script = DECODE_PHOTOS_SCRIPT if path.is_dir() else DECODE_VIDEO_SCRIPT
    decode_s = measure_fastest_run("-c", decode_script, path).time_s
    time_s, peak_mb, _ = measure_analyze_command(path)
    rows = read_output_rows()
    rows_by_height = sorted(rows, key=lambda row: int(row["height"] or 0))
    predictions = {"Mien": {Path(row["source"]).name: row["expression"] for row in rows_by_height}}
    row_counts = Counter((row["source"], row["frame"]) for row in rows)
    # A peer that looks for more faces than there are runs its detector on every frame.
    face_count = statistics.median_low(row_counts.values())
    cells = [case, str(face_count), f"{time_s:.2f}", f"{len(row_counts) / time_s:.1f}"]
    cells += [f"{peak_mb:.0f}", f"{decode_s / time_s:.0%}"]
    for name, python in peers.items():
        if path.name in PATHS_WITHOUT_PEERS:
            cells.append("")
            continue
        peer = measure_fastest_run(PEER_SCRIPT, name, path, str(face_count), python=python)
        frames = [json.loads(line) for line in peer.stdout.splitlines() if line[:1] == "["]
        predictions[name] = {file_name: label for file_name, label, _ in frames}
        found_fraction = sum(count for *_, count in frames) / len(rows)
        cells.append(f"{peer.time_s / time_s:.1f}x ({found_fraction:.0%})")
    return cells, time_s, predictions


def compare_options(path, default_s, options):
    ratios = [
        f"{measure_analyze_command(path, option).time_s / default_s:.2f}" for option in options
    ]
    return ratios + [""] * (len(OPTIONS) - len(options))


def compare_on_kdef(directory, peers, executor):
    """Print the accuracies, and return the row of the speed table."""
    ground_truth = executor.submit(link_kdef_photos, directory).result()
    row, _, predictions = compare_tools(f"{len(ground_truth)} KDEF photos", Path("kdef"), peers)
    scores = [
        [tool, *executor.submit(compute_accuracy_by_view, labels, ground_truth).result()]
        for tool, labels in predictions.items()
        if any(labels.values())
    ]
    print_table("Accuracy on KDEF (%)", ["", "0°", "45°", "90°", "All"], scores)
    return row


def print_table(title, header, rows):
    print(format_markdown_table(title, header, rows), "\n", flush=True)


def print_analysis_tables(arguments, peers, executor):
    def generate(*args):
        return executor.submit(generate_input, *args).result()

    # Warm up, so that every tool's files are cached and compiled.
    warm_path = generate("write_video", "warm.mp4", 320, 240, 1, 2)
    measure_process("-m", "mien", "analyze", warm_path, "--model=dap")
    measure_process("-m", "mien", "analyze", warm_path, "-o", "out.csv", "--annotate=warm.mkv")
    for name, python in peers.items():
        measure_process(PEER_SCRIPT, name, warm_path, "1", python=python)
    paths = {case: generate(*args) for case, args in SYNTHETIC_CASES.items()}
    for case, (name, *args) in FOOTAGE_CASES.items() if arguments.footage else ():
        paths[case] = generate("write_tiled_footage", name, arguments.footage, *args)
    rows, option_rows = [], []
    for case, path in (paths | {path.name: path for path in arguments.video}).items():
        row, time_s, _ = compare_tools(case, path, peers)
        rows.append(row)
        if path in (Path("short.mp4"), Path("footage.mp4")):
            options = OPTIONS if path.stem == "short" else OPTIONS[:FOOTAGE_OPTION_COUNT]
            option_rows.append([case, *compare_options(path, time_s, options)])
    if arguments.kdef:
        rows.append(compare_on_kdef(arguments.kdef, peers, executor))
    print_table(
        "Speed as a fraction of decoding alone, and of each peer's (with the faces that it finds)",
        ["Input", "Faces", "Seconds", "Frames/s", "Peak MB", "Of decoding", *peers],
        rows,
    )
    header = ["Input", *(option.removesuffix("=annotated.mp4") for option in OPTIONS)]
    print_table("Time with an option, relative to the defaults", header, option_rows)
    path = generate("write_small_faces", "small.jpg", 4000, 3000, SMALL_FACE_COUNT)
    measure_process("-m", "mien", "analyze", path, "-o", "out.csv", "--force")
    found_count = sum(0 < int(row["height"] or 0) < 60 for row in read_output_rows())
    print(
        f"48-pixel faces found at 12 megapixels: {found_count} of {SMALL_FACE_COUNT}\n", flush=True
    )


def parse_path(name):
    return Path(name).absolute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PYTHON")
    parser.add_argument("--footage", type=parse_path)
    parser.add_argument("--video", type=parse_path, action="append", default=[])
    parser.add_argument("--kdef", type=parse_path)
    parser.add_argument("--no-tables", action="store_true", help="skip the table commands")
    arguments = parser.parse_args()
    peer_pairs = (peer.split("=", 1) for peer in arguments.peer)
    peers = {name: parse_path(python) for name, python in peer_pairs}
    # Installed packages have their bytecode, so no tool is timed while it compiles.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A child inherits its parent's peak RSS, so a separate process generates the inputs.
    with tempfile.TemporaryDirectory() as work_directory, chdir(work_directory):
        with ProcessPoolExecutor(1) as executor:
            print_analysis_tables(arguments, peers, executor)
        if not arguments.no_tables:
            subprocess.run([sys.executable, PEER_SCRIPT.with_name("report.py")], check=True)


if __name__ == "__main__":
    main()

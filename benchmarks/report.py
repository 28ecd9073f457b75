"""CPU time and memory of the table commands, on synthetic tables of one face at 25 fps.

python benchmarks/report.py

Each measurement covers a whole process, including start-up. The tables have every column of
the default model, and repeat six minutes of noisy results. Run it on Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from mien import Box, Face, FrameResult
from mien.core.attributes import ACTION_UNITS, ATTRIBUTES
from mien.core.labels import EXPRESSIONS
from mien.tables.schema import build_columns, iter_rows
from mien.tables.writers import write_table
from mien.utils.formatting import format_markdown_table

RATE_HZ = 25
PERIOD_MIN = 6
TABLES = ((6, ".csv"), (60, ".csv"), (600, ".csv"), (60, ".parquet"))
OUTPUT_SUFFIXES = {"episodes": ".eaf", "summarize": ".csv", "report": ".html", "trials": ".csv"}
EVENT_INTERVAL_S = 6
EXTRA_OUTPUTS = ("person", "pitch_deg", "roll_deg", "action_units", "speaking")


def generate_results(minutes: int) -> Iterator[FrameResult]:
    """Generate noisy results: an expression every 6 s, a gap and a blurred span every minute."""
    rng = np.random.default_rng(0)
    for frame in range(minutes * 60 * RATE_HZ):
        time_s = frame / RATE_HZ
        if frame % (6 * RATE_HZ) == 0:
            label = rng.integers(1, 7)
            amplitude = rng.uniform(0.5, 0.9)
            width_s = rng.uniform(0.4, 1)
        intensity = amplitude * np.exp(-(((time_s % 6 - 3) / width_s) ** 2)) + rng.uniform(0, 0.08)
        probabilities = intensity * rng.dirichlet(1 + 40 * (np.arange(1, 7) == label))
        scores = dict(
            zip(EXPRESSIONS, [1 - float(intensity), *probabilities.tolist()], strict=True)
        )
        yaw_deg = float(40 * np.sin(time_s / 47) + rng.normal(0, 2))
        quality = "blurred" if 20 < time_s % 60 < 23 else "ok"
        raw_outputs = {"probabilities": scores, "intensity": float(intensity)}
        outputs = raw_outputs | {
            "yaw_deg": yaw_deg,
            "person": 0,
            "pitch_deg": rng.normal(0, 10),
            "roll_deg": rng.normal(0, 10),
            "action_units": dict(zip(ACTION_UNITS, rng.beta(1, 5, 20).tolist(), strict=True)),
            "speaking": rng.beta(1, 5),
        }
        face = Face(0, Box(400, 200, 180, 220), 0.9, outputs, quality, raw_outputs)
        yield FrameResult("synthetic.mp4", frame, time_s, () if 40 < time_s % 60 < 41 else (face,))


def write_tables(directory: Path) -> None:
    """Write each of `TABLES` and its events, named after their minutes."""
    import pyarrow.csv
    import pyarrow.parquet

    columns = build_columns(EXPRESSIONS, (ATTRIBUTES[name] for name in EXTRA_OUTPUTS))
    rows = chain.from_iterable(map(iter_rows, generate_results(PERIOD_MIN)))
    write_table(directory / "period.csv", columns, rows)
    header, *lines = (directory / "period.csv").read_text().splitlines(keepends=True)
    score_cells = [line.split(",", 3)[3] for line in lines]
    for minutes, suffix in TABLES:
        path = directory / f"{minutes}{suffix}"
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.csv.read_csv(path.with_suffix(".csv")), path, 8192)
            continue
        with path.open("w") as file:
            file.write(header)
            for frame, cells in enumerate(score_cells * (minutes // PERIOD_MIN)):
                file.write(f"synthetic.mp4,{frame},{frame / RATE_HZ},{cells}")
        events = (
            f"{onset_s},{onset_s % 4}" for onset_s in range(2, 60 * minutes, EVENT_INTERVAL_S)
        )
        (directory / f"{minutes}-events.csv").write_text("\n".join(["onset_s,condition", *events]))


def measure_process(*args: str | Path) -> tuple[float, float]:
    """Run Python with `args`. Return its CPU seconds and peak memory in megabytes."""
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *args], **redirections).pid, 0)
    if status:
        sys.exit(f"Failed: {args}")
    rss_units_per_mb = 2**20 if sys.platform == "darwin" else 2**10
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / rss_units_per_mb


def main() -> None:
    rows = []
    # A child inherits its parent's peak RSS, so a separate process generates the files.
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as executor:
        executor.submit(write_tables, Path(directory)).result()
        for command, output_suffix in OUTPUT_SUFFIXES.items():
            for minutes, suffix in TABLES:
                output = Path(directory, f"output{output_suffix}")
                args = [command, Path(directory, f"{minutes}{suffix}"), "-o", output, "--force"]
                if command == "trials":
                    events = Path(directory, f"{minutes}-events.csv")
                    args += ["--events", events, "--window", "0", "3", "--baseline", "-1", "0"]
                cpu_s, peak_mb = measure_process("-m", "mien", *args)
                sizes = f"{peak_mb:.0f}", f"{output.stat().st_size / 1e6:.2f}"
                rows.append([command, suffix, str(minutes), f"{cpu_s:.2f}", *sizes])
    header = ["Command", "Input", "Minutes", "CPU s", "Peak MB", "Output MB"]
    print(format_markdown_table("CPU time, memory and size", header, rows))


if __name__ == "__main__":
    main()

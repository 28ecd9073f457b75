"""The overhead of `mien serve` and `mien explain` over the library, on synthetic files.

python benchmarks/serving.py

Times are medians of interleaved calls. Memory is read from /proc, so run it on an idle Linux host.
"""

import io
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
from synthetic_media import render_scene, write_video

import mien
from mien.explanation.figures import explain
from mien.media.images import write_image
from mien.utils.formatting import format_markdown_table

CLIENT_COUNT = 8
ROUND_COUNT = 5


@contextmanager
def start_server() -> Iterator[tuple[httpx.Client, int]]:
    args = [sys.executable, "-m", "mien", "serve", "--port", "0"]
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1]
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
                yield client, process.pid
        finally:
            process.terminate()


def write_photo(path: Path, width: int, height: int) -> Path:
    write_image(render_scene(width, height, 1, 0), path)
    return path


def analyze_with_library(analyzer: mien.Analyzer, path: Path) -> None:
    assert all(frame.faces for frame in analyzer.analyze(path))


def analyze_over_http(client: httpx.Client, path: Path) -> None:
    rows = client.post("/api/analyze", content=path.read_bytes()).json()
    assert all(row["status"] == "ok" for row in rows)


def render_explanation(path: Path) -> None:
    explain(path).savefig(io.BytesIO())


def compare_timings(case: str, repeat_count: int, *calls: Callable[[], object]) -> list[str]:
    times_s: list[list[float]] = [[] for _ in calls]
    for _ in range(repeat_count):
        for call, call_times_s in zip(calls, times_s, strict=True):
            started_s = time.perf_counter()
            call()
            call_times_s.append(time.perf_counter() - started_s)
    baseline_s, other_s = map(statistics.median, times_s)
    return [
        case,
        f"{1000 * baseline_s:.1f}",
        f"{1000 * other_s:.1f}",
        f"{other_s / baseline_s:.2f}",
    ]


def measure_memory_under_load(
    client: httpx.Client, pid: int, image: Path, clip: Path
) -> list[list[str]]:
    """In each round, every client sends valid and invalid files and checks the status codes."""
    valid_body = image.read_bytes()
    bodies = [
        (valid_body, 200),
        (valid_body[: len(valid_body) // 2], 422),
        (bytes(2**20), 422),
        (b"", 422),
    ] * 2

    def run_client(client_index: int) -> int:
        client_bodies = (
            bodies[client_index:]
            + bodies[:client_index]
            + [(clip.read_bytes(), 200)] * (client_index < 2)
        )
        for body, status in client_bodies:
            assert client.post("/api/analyze", content=body).status_code == status
        return len(client_bodies)

    rows, request_count, sizes_mb = [], 0, []
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        for _ in range(ROUND_COUNT):
            request_count += sum(pool.map(run_client, range(CLIENT_COUNT)))
            status = Path(f"/proc/{pid}/status").read_text()
            sizes_mb.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024)
            rows.append(
                [str(request_count), f"{sizes_mb[-1]:.0f}", f"{sizes_mb[-1] / sizes_mb[0]:.2f}"]
            )
    return rows


def main() -> None:
    analyzer = mien.Analyzer()
    with tempfile.TemporaryDirectory() as directory_name, start_server() as (client, pid):
        work_directory = Path(directory_name)
        small_photo = write_photo(work_directory / "small.jpg", 640, 480)
        short_clip = write_video(work_directory / "a.mp4", 640, 360, 1, 2)
        memory_rows = measure_memory_under_load(client, pid, small_photo, short_clip)
        analyze_with_library(analyzer, short_clip)
        cases = {
            "Photo, 640x480": (30, small_photo),
            "Photo, 12 megapixels": (5, write_photo(work_directory / "large.jpg", 4000, 3000)),
            "Clip, 360p, 2 s": (3, short_clip),
            "Clip, 720p, 8 s": (1, write_video(work_directory / "b.mp4", 1280, 720, 1, 8)),
        }
        rows = [
            compare_timings(
                case,
                repeat_count,
                partial(analyze_with_library, analyzer, path),
                partial(analyze_over_http, client, path),
            )
            for case, (repeat_count, path) in cases.items()
        ]
        print(
            format_markdown_table("Over HTTP", ["Input", "Library ms", "HTTP ms", "Ratio"], rows),
            "\n",
        )
        header = ["Requests", "Resident MB", "Against the first"]
        print(
            format_markdown_table(
                f"The server's memory under {CLIENT_COUNT} clients", header, memory_rows
            ),
            "\n",
        )
        rows = [
            compare_timings(
                case,
                3,
                partial(analyze_with_library, analyzer, path),
                partial(render_explanation, path),
            )
            for case, path in (("Photo, 640x480", small_photo), ("Clip, 360p, 2 s", short_clip))
        ]
        header = ["Input", "Library ms", "Explain ms", "Ratio"]
        print(
            format_markdown_table(
                "Explaining, with loading the model and writing a PNG", header, rows
            )
        )


if __name__ == "__main__":
    main()

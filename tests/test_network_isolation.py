"""No interface connects to another host or leaves a file that the user did not request."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.builders import load_astronaut, save_image
from support.network_tracing import (
    TELEMETRY_DELAY_S,
    build_tracing_prefix,
    filter_outbound,
    find_tracing_obstacle,
    read_addresses,
)

PRELUDE = f"""
import atexit, time
TELEMETRY_DELAY_S = {TELEMETRY_DELAY_S}
atexit.register(time.sleep, TELEMETRY_DELAY_S)
"""
RUN_COMMAND = """
import sys
from mien.cli.main import main

def run_command(command_line):
    sys.argv = ["mien", *command_line.split()]
    try:
        main()
    except SystemExit as exit_request:
        assert not exit_request.code, command_line
"""
# Commands share a process where they can, since importing PyTorch dominates the test's cost.
PROGRAMS = {
    "analyze_and_report": RUN_COMMAND
    + """
run_command("analyze face.png -o table.csv")
run_command("report table.csv -o report.html")
""",
    "library": """
import mien
assert next(mien.analyze("face.png")).faces
""",
    "serve": """
import httpx, pathlib, subprocess, sys
atexit.unregister(time.sleep)
args = [sys.executable, "-m", "mien", "serve", "--port", "0"]
with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as server:
    try:
        with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=120) as client:
            for path in ("/", "/docs", "/openapi.json"):
                client.get(path).raise_for_status()
            image_bytes = pathlib.Path("face.png").read_bytes()
            client.post("/api/analyze", content=image_bytes).raise_for_status()
        time.sleep(TELEMETRY_DELAY_S)
    finally:
        server.terminate()
""",
    "train_evaluate_and_explain": RUN_COMMAND
    + """
import pathlib
from support.builders import write_pattern_dataset
write_pattern_dataset(pathlib.Path("../../patterns"))
run_command("train ../../patterns/labels.csv --cropped --epochs 1 -o model.onnx")
run_command("evaluate ../../patterns/labels.csv --cropped --model model.onnx")
run_command("explain face.png -o figure.png")
""",
}
REQUESTED_FILES = {
    "analyze_and_report": {"work/table.csv", "work/table.csv.run.json", "work/report.html"},
    "train_evaluate_and_explain": {"work/model.onnx", "work/model.onnx.private", "work/figure.png"},
}
# The caches that the privacy page documents.
FONT_CACHE = "home/.cache/matplotlib/"
GRAPH_CACHE = "home/.cache/mien/graphs/"
CACHE_DIRECTORIES = {
    "analyze_and_report": (FONT_CACHE, GRAPH_CACHE),
    "train_evaluate_and_explain": (FONT_CACHE, "home/.cache/mien/"),
}


def trace_program(source, directory):
    """Return the addresses that `source` contacts, and the files that it leaves in `directory`."""
    root = directory / "root"
    for name in ("home", "temporary"):
        (root / name).mkdir(parents=True)
    image_path = save_image(root / "work" / "face.png", load_astronaut())
    environment = {
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "temporary"),
        "OMP_NUM_THREADS": "1",
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    log_path = directory / "strace.log"
    subprocess.run(
        [*build_tracing_prefix(log_path), sys.executable, "-c", PRELUDE + source],
        cwd=image_path.parent,
        env=environment,
        check=True,
    )
    files = (path for path in root.rglob("*") if path.is_file() and path != image_path)
    return read_addresses(log_path), {path.relative_to(root).as_posix() for path in files}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    if obstacle := find_tracing_obstacle():
        pytest.skip(obstacle)
    directories = [tmp_path_factory.mktemp(name) for name in PROGRAMS]
    with ThreadPoolExecutor(len(PROGRAMS)) as pool:
        return dict(
            zip(PROGRAMS, pool.map(trace_program, PROGRAMS.values(), directories), strict=True)
        )


@pytest.mark.parametrize("interface", PROGRAMS)
def test_interface_makes_no_outbound_connection_and_leaves_no_stray_file(traces, interface):
    addresses, files = traces[interface]
    assert filter_outbound(addresses) == set()
    cache_directories = CACHE_DIRECTORIES.get(interface, (GRAPH_CACHE,))
    assert {
        path for path in files if not path.startswith(cache_directories)
    } == REQUESTED_FILES.get(interface, set())


def test_trace_records_the_loopback_connection_to_the_server(traces):
    addresses, _ = traces["serve"]
    assert {host for host, _ in addresses} == {"127.0.0.1"}

"""Parallel, resumed and distributed runs write the same table as a single-worker run."""

import gc
import io
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import psutil
import pytest
from support.builders import (
    create_blank_image,
    load_astronaut,
    load_hopper,
    paste_image,
    save_image,
    write_clip,
)
from support.network_tracing import (
    TELEMETRY_DELAY_S,
    build_tracing_prefix,
    filter_outbound,
    find_tracing_obstacle,
    read_addresses,
)

import mien
from mien.media.frame import Frame
from mien.pipeline.job import Job
from mien.pipeline.shards import Shard
from mien.pipeline.stages import FrameCrops
from mien.utils.filesystem import PARTIAL_MARKER


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    for number in range(6):
        face = (load_astronaut, load_hopper)[number % 2]()
        frames = [
            paste_image(create_blank_image(256, 320), face, step) for step in range(12 + number)
        ]
        write_clip(directory / f"clip{number}.mp4", frames)
    # 100 s, which is split in two segments.
    frames = [np.roll(load_hopper()[::2, ::2], step, 1) for step in range(21)]
    times_ms = [5000 * step for step in range(21)]
    write_clip(directory / "long.mp4", frames, times_ms, options={"g": "2", "bf": "0"})
    for number in range(20):
        save_image(directory / f"photo{number}.png", np.roll(load_astronaut(), number, 1))
    (directory / "broken.jpg").write_bytes(b"not an image")
    return directory


@pytest.fixture(scope="module")
def expected_table(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "out.csv"
    Job([corpus], path).run(mien.Analyzer(workers=1), lambda result: None)
    return path.read_text()


def test_worker_count_does_not_affect_table(command, corpus, expected_table, tmp_path):
    assert command("analyze", corpus, "-o", "out.csv", "--workers", 3)[0] == 1
    assert (tmp_path / "out.csv").read_text() == expected_table
    assert len(expected_table.splitlines()) == 1 + sum(range(12, 18)) + 21 + 21


def test_killed_run_resumes_from_completed_shards(
    command, corpus, expected_table, tmp_path, monkeypatch
):
    args, directory = ["analyze", corpus, "-o", "out.csv"], tmp_path / ".out.csv.parts"
    with subprocess.Popen([sys.executable, "-m", "mien", *args, "--workers=1"]) as process:
        while len(list(directory.glob("[!.]" * 24))) < 3 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    completed_shards = set(directory.glob("[!.]" * 24))
    status, _, stderr = command(*args)
    assert status == 2
    assert "--resume" in stderr
    assert not (tmp_path / "out.csv").exists()
    written_paths, write_lines = [], Shard.write_lines

    def record_write(shard, *arguments):
        written_paths.append(shard.path)
        return write_lines(shard, *arguments)

    monkeypatch.setattr(Shard, "write_lines", record_write)
    assert command(*args, "--resume")[0] == 1
    assert (tmp_path / "out.csv").read_text() == expected_table
    # The shard of the unreadable file is run again.
    assert len(written_paths) == 10 - len(completed_shards) + 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "out.csv.run.json"]


FORK_SCRIPT = """import mien, multiprocessing, sys
def count_faces(path): return sum(len(frame.faces) for frame in mien.analyze(path))
face_count = count_faces(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(face_count, pool.apply_async(count_faces, sys.argv[1:]).get(60))"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe or unavailable")
def test_loaded_model_works_in_forked_process(corpus):
    stdout = subprocess.check_output([sys.executable, "-c", FORK_SCRIPT, corpus / "clip0.mp4"])
    parent_face_count, child_face_count = map(int, stdout.split())
    assert child_face_count == parent_face_count > 0


@pytest.mark.skipif(sys.platform != "linux", reason="Requires Linux's RLIMIT_FSIZE")
@pytest.mark.parametrize("annotation_args", [[], ["--annotate", "annotated.mp4"]])
def test_write_failure_names_the_file_and_leaves_no_partial_output(
    command, corpus, tmp_path, annotation_args
):
    args = ["analyze", corpus / "clip0.mp4", "-o", "out.parquet", *annotation_args]
    limited_script = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (4000,) * 2); import mien.__main__"
    )
    process = subprocess.run(
        [sys.executable, "-Bc", limited_script, *args], capture_output=True, text=True
    )
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert not list(tmp_path.glob("[!.]*"))
    # With both outputs, either can reach the limit first.
    names = ["out.parquet", *annotation_args[1:]]
    assert message in [f"Error: {name}: File too large." for name in names]
    assert command(*args, "--resume")[0] == 0
    assert not list(tmp_path.glob(".*"))


def test_long_video_is_written_incrementally_with_bounded_memory(analyzer, tmp_path):
    def record_usage(result):
        if result.frame == 590:
            gc.collect()
            counts = Counter(map(type, gc.get_objects()))
            (partial_path,) = tmp_path.glob(f".*{PARTIAL_MARKER}.csv")
            object_count = max(counts[kind] - initial_counts[kind] for kind in result_types)
            measurements.append((object_count, partial_path.stat().st_size))

    result_types, measurements = (mien.FrameResult, mien.Face, Frame, FrameCrops), []
    path = write_clip(tmp_path / "a.mp4", [load_astronaut()[::2, ::2]] * 600)
    gc.collect()
    initial_counts = Counter(map(type, gc.get_objects()))
    assert Job([path], tmp_path / "out.csv").run(analyzer, record_usage).face_count == 600
    ((live_object_count, written_bytes),) = measurements
    # Only the file buffer and the last rows may be unwritten. Row length depends on `tmp_path`.
    total_bytes = (tmp_path / "out.csv").stat().st_size
    assert total_bytes - written_bytes < 1.25 * io.DEFAULT_BUFFER_SIZE < total_bytes
    assert live_object_count < 120


def test_idle_analyzer_starts_no_threads(analyzer):
    thread_count = psutil.Process().num_threads()
    idle_analyzer = mien.Analyzer()
    assert psutil.Process().num_threads() <= thread_count
    assert idle_analyzer.classes == analyzer.classes


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_provider_fallback_to_cpu_raises_usage_error(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    active_providers = ["CPUExecutionProvider"]
    monkeypatch.setattr("onnxruntime.InferenceSession.get_providers", lambda self: active_providers)
    with pytest.raises(mien.UsageError, match="cannot use the device 'cuda'"):
        mien.Analyzer(device="cuda")


def test_resume_discards_shard_of_modified_input(analyzer, tmp_path, read_csv):
    def interrupt_run(result):
        raise KeyboardInterrupt

    photo, table, thread_count = tmp_path / "a.bmp", tmp_path / "out.csv", threading.active_count()
    inputs = [
        save_image(photo, load_astronaut()),
        write_clip(tmp_path / "b.mp4", [create_blank_image()]),
    ]
    with pytest.raises(KeyboardInterrupt):
        Job(inputs, table).run(analyzer, interrupt_run)
    assert threading.active_count() == thread_count
    save_image(photo, create_blank_image())
    Job(inputs, table, resume=True).run(analyzer, print)
    assert [row["status"] for row in read_csv(table)] == ["no_face"] * 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--resume"], "-o"),
        (["--ray", "local", "-o", "out.csv"], "running cluster"),
        (["--device", "cuda"], "onnxruntime-gpu"),
        (["--smooth", "-1"], "from 0"),
    ],
)
def test_analyze_exits_2_for_invalid_options(command, corpus, monkeypatch, args, message):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    status, _, stderr = command("analyze", corpus, *args)
    assert status == 2
    assert message in stderr


# Runs the job on a private cluster, and kills a worker during a task. The other workers are kept
# alive until any telemetry would have started.
CLUSTER_SCRIPT = """
import sys, threading, time
from pathlib import Path
import ray, ray.cluster_utils, psutil

# Start it before Mien is imported, so that workers do not inherit its environment variables.
cluster = ray.cluster_utils.Cluster(shutdown_at_exit=True)
cluster.add_node(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)

from mien.cli.main import main
from mien.pipeline.ray_executor import RayCluster

def kill_busy_worker():
    global earliest_exit_s
    while not any(Path(".out.csv.parts").glob("[!.]" * 24)):
        time.sleep(0.005)
    earliest_exit_s = time.monotonic() + delay_s
    while True:
        for child in psutil.Process().children(recursive=True):
            if child.name().startswith("ray::_analyze"):
                child.kill()
                return print("Killed a worker.")

def delay_shutdown(*arguments, shutdown=ray.shutdown, **options):
    time.sleep(max(0, earliest_exit_s - time.monotonic()))
    shutdown(*arguments, **options)

def report_segment(*arguments, predict_segment=RayCluster.predict_segment):
    print("Submitted a segment.")
    return predict_segment(*arguments)

earliest_exit_s, delay_s = 0, float(sys.argv[2])
ray.shutdown, RayCluster.predict_segment = delay_shutdown, report_segment
threading.Thread(target=kill_busy_worker, daemon=True).start()
sys.argv[1:] = ["analyze", sys.argv[1], "-o", "out.csv", "--ray", cluster.address]
main()
"""


@pytest.fixture(scope="module")
def cluster_run(corpus, tmp_path_factory):
    """The finished process and its directory. Where possible, the whole cluster is traced."""
    directory = tmp_path_factory.mktemp("cluster")
    # Ray binds to loopback only, and this file disables its cloud provider detection.
    (directory / "ray_bootstrap_config.yaml").write_text("cluster_name: test\n")
    ray_variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Without this, the head node reports to Ray's server that usage statistics are off.
    ray_variables["RAY_USAGE_STATS_REPORT_URL"] = ""
    # Each worker has to disable ONNX Runtime's telemetry by itself, as on another machine.
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    prefix = [] if find_tracing_obstacle() else build_tracing_prefix(directory / "strace.log")
    delay_s = TELEMETRY_DELAY_S if prefix else 0
    process = subprocess.run(
        [*prefix, sys.executable, "-c", CLUSTER_SCRIPT, corpus, str(delay_s)],
        cwd=directory,
        env=environment | ray_variables | {"HOME": str(directory)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    return process, directory


def test_ray_worker_failure_neither_drops_nor_duplicates_rows(cluster_run, expected_table):
    process, directory = cluster_run
    assert process.returncode == 1, process.stderr
    assert "Killed a worker." in process.stdout, process.stderr
    assert process.stdout.count("Submitted a segment.") == 2
    assert (directory / "out.csv").read_text() == expected_table


def test_ray_cluster_and_workers_make_no_outbound_connection(cluster_run):
    if obstacle := find_tracing_obstacle():
        pytest.skip(obstacle)
    addresses = read_addresses(cluster_run[1] / "strace.log")
    assert addresses
    assert filter_outbound(addresses) == set()

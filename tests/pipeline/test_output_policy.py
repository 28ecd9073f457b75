"""No command loses a user's file or a result, or leaves a temporary file."""

import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.builders import create_blank_image, load_astronaut, load_hopper, save_image, write_clip
from support.servers import restore_sighup, wait_until

import mien
from mien.errors import OutputConflictError
from mien.pipeline.job import Job
from mien.pipeline.ray_executor import get_task_options
from mien.utils.filesystem import reserve_output, write_output


def list_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def interrupt_run(job, analyzer, source_suffix):
    """Run `job` until the first result of the source whose name has that suffix."""

    def raise_interrupt(result):
        if result.source.endswith(source_suffix):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(analyzer, raise_interrupt)


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "in/a.png", load_astronaut())
    write_clip(tmp_path / "in/b.mp4", [load_hopper()] * 3)
    return Path("in")


@pytest.mark.parametrize(
    "args",
    [
        ["analyze", "in", "-o", "out.csv"],
        ["episodes", "table.csv", "-o", "out.csv"],
        ["summarize", "table.csv", "-o", "out.csv"],
        ["report", "table.csv", "-o", "out.html"],
        ["explain", "in/a.png", "-o", "out.png"],
        ["evaluate", "in", "--json", "out.json"],
        ["reproduce", "mpcnn", "in", "--json", "out.json"],
        ["strip", "m.onnx", "-o", "out.onnx"],
    ],
    ids=lambda args: args[0],
)
def test_concurrent_run_on_same_output_exits_2(command, input_directory, tmp_path, args):
    with ThreadPoolExecutor(1) as executor:
        reservation = reserve_output(tmp_path / args[-1])
        executor.submit(reservation.__enter__).result()
        status, _, stderr = command(*args, "--force")
        executor.submit(reservation.__exit__, None, None, None).result()
    assert status == 2
    assert "Another run is writing" in stderr
    assert list_names(tmp_path) == ["in", "in/a.png", "in/b.mp4"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_file_created_during_run_is_preserved_and_results_get_new_name(
    analyzer, input_directory, tmp_path, read_csv, overwrite
):
    table = tmp_path / "out.csv"
    with pytest.raises(OutputConflictError, match=r"out-2\.csv"):
        Job([input_directory], table, overwrite=overwrite).run(
            analyzer, lambda _: table.write_text("user data")
        )
    assert table.read_text() == "user data"
    assert len(read_csv(tmp_path / "out-2.csv")) == 4
    assert list_names(tmp_path)[3:] == ["out-2.csv", "out-2.csv.run.json", "out.csv"]


def test_unrelated_file_at_run_record_path_is_preserved(command, input_directory, tmp_path):
    record = tmp_path / "out.csv.run.json"
    record.write_text("my notes")
    assert command("analyze", input_directory, "-o", "out.csv")[0] == 2
    assert record.read_text() == "my notes"
    assert command("analyze", input_directory, "-o", "out.csv", "--force")[0] == 0
    (tmp_path / "out.csv").unlink()
    assert command("analyze", input_directory, "-o", "out.csv")[0] == 0


def test_resume_without_previous_run_overwrites_no_file(command, input_directory, tmp_path):
    content = save_image(tmp_path / "annotated/a.png", create_blank_image()).read_bytes()
    for _ in range(2):
        assert (
            command(
                "analyze", input_directory, "-o", "out.csv", "--annotate", "annotated", "--resume"
            )[0]
            == 2
        )
    assert (tmp_path / "annotated/a.png").read_bytes() == content


def test_resume_preserves_annotated_copy_modified_by_user(
    analyzer, command, input_directory, tmp_path
):
    interrupt_run(Job([input_directory], Path("out.csv"), Path("annotated")), analyzer, "b.mp4")
    (tmp_path / "annotated/a.png").write_text("edited")
    status, _, stderr = command(
        "analyze", input_directory, "-o", "out.csv", "--annotate", "annotated", "--resume"
    )
    assert status == 1
    assert "a-2.png" in stderr
    assert (tmp_path / "annotated/a.png").read_text() == "edited"
    assert (tmp_path / "out.csv").exists()


def test_run_that_annotates_into_its_input_directory_resumes(
    analyzer, command, input_directory, tmp_path, read_csv
):
    interrupt_run(Job([Path()], Path("out.csv"), Path("annotated")), analyzer, "b.mp4")
    assert command("analyze", ".", "-o", "out.csv", "--annotate", "annotated", "--resume")[0] == 0
    assert {row["source"] for row in read_csv(tmp_path / "out.csv")} == {"in/a.png", "in/b.mp4"}
    assert list_names(tmp_path / "annotated") == ["a.png", "b.mp4"]


def test_resume_retries_files_that_were_unreadable(
    analyzer, command, input_directory, tmp_path, monkeypatch, read_csv
):
    def fail_to_open(content):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr("mien.media.sources.open_binary", fail_to_open)
        interrupt_run(Job([input_directory], Path("out.csv")), analyzer, "b.mp4")
    assert command("analyze", input_directory, "-o", "out.csv", "--resume")[0] == 0
    assert {row["status"] for row in read_csv(tmp_path / "out.csv")} == {"ok"}


def test_input_deleted_before_annotation_is_unreadable(analyzer, input_directory, tmp_path):
    save_image(input_directory / "a2.png", load_hopper())
    job = Job(
        [input_directory / "a.png", input_directory / "a2.png", input_directory / "b.mp4"],
        Path("out.csv"),
        Path("annotated"),
    )
    statistics = job.run(analyzer, lambda _: (input_directory / "a2.png").unlink(missing_ok=True))
    assert list(statistics.unreadable) == ["in/a2.png"]
    assert list_names(tmp_path / "annotated") == ["a.png", "b.mp4"]


def test_memory_error_fails_only_the_affected_file(analyzer, input_directory, monkeypatch):
    def exhaust_memory(*_):
        raise MemoryError

    monkeypatch.setattr("mien.media.sources.read_image", exhaust_memory)
    statuses = [result.status for result in analyzer.analyze(input_directory)]
    assert statuses == ["unreadable", "ok", "ok", "ok"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX permissions")
def test_annotated_copy_is_no_more_readable_than_its_source(command, input_directory, tmp_path):
    for path in input_directory.iterdir():
        path.chmod(0o600)
    assert command("analyze", input_directory, "--annotate", "annotated")[0] == 0
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "annotated").iterdir()}
    assert modes == {0o600}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX permissions")
def test_overwrite_preserves_file_permissions(tmp_path):
    (tmp_path / "out.csv").touch(0o600)
    with write_output(tmp_path / "out.csv", overwrite=True) as partial_path:
        partial_path.write_text("new")
    assert stat.S_IMODE((tmp_path / "out.csv").stat().st_mode) == 0o600


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGKILL"])
def test_no_temporary_file_remains_after_signal_and_resume(command, tmp_path, signal_name):
    write_clip(tmp_path / "a.mp4", [load_astronaut()[::2, ::2]] * 250)
    args = ["analyze", "a.mp4", "-o", "out.csv", "--annotate", "annotated"]
    with subprocess.Popen(
        [sys.executable, "-m", "mien", *args], cwd=tmp_path, preexec_fn=restore_sighup
    ) as process:
        wait_until(lambda: list(tmp_path.glob("annotated/.*")))
        process.send_signal(signal.Signals[signal_name])
    if signal_name == "SIGHUP":
        assert process.returncode == 128 + signal.SIGHUP
        assert not list(tmp_path.rglob(".*.mien-*"))
    assert command(*args, "--resume")[0] == 0
    expected = ["a.mp4", "annotated", "annotated/a.mp4", "out.csv", "out.csv.run.json"]
    assert list_names(tmp_path) == expected


def test_ray_reuses_gpu_workers():
    import ray

    task = ray.remote(**get_task_options("cuda"))(lambda: mien.__version__)
    assert task._max_calls == 0

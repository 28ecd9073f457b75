import json
import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from support.builders import create_blank_image, save_image, write_clip

from mien.media.sources import list_sources
from mien.tables.writers import write_table
from mien.utils.filesystem import reserve_output

HEADER = (
    "source,frame,time_s,status,track,x,y,width,height,face_score,yaw_deg,expression,confidence,"
    "intensity,p_neutral,p_happiness,p_surprise,p_sadness,p_anger,p_disgust,p_fear,quality,"
    "raw_intensity,raw_p_neutral,raw_p_happiness,raw_p_surprise,raw_p_sadness,raw_p_anger,"
    "raw_p_disgust,raw_p_fear,error,person,pitch_deg,roll_deg,au01,au02,au04,au05,au06,au07,au09,"
    "au10,au12,au14,au15,au17,au18,au20,au22,au24,au25,au26,au28,au43,speaking"
)


@pytest.fixture
def input_directory(tmp_path, portrait):
    save_image(tmp_path / "in" / "a face.jpg", portrait)
    save_image(tmp_path / "in" / "sub" / "empty wall.bmp", create_blank_image())
    write_clip(tmp_path / "in" / "clip.mkv", [portrait] * 3, times_ms=[0, 40, 500])
    return tmp_path / "in"


def test_analyze_writes_table_and_run_record(command, input_directory, tmp_path, read_csv):
    assert command("analyze", "in", "-o", "out.csv")[0] == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == HEADER
    rows = read_csv(tmp_path / "out.csv")
    assert [(row["source"], row["frame"], row["time_s"], row["status"]) for row in rows] == [
        ("in/a face.jpg", "0", "", "ok"),
        ("in/clip.mkv", "0", "0.0", "ok"),
        ("in/clip.mkv", "1", "0.04", "ok"),
        ("in/clip.mkv", "2", "0.5", "ok"),
        ("in/sub/empty wall.bmp", "0", "", "no_face"),
    ]
    probabilities = [float(value) for name, value in rows[0].items() if name.startswith("p_")]
    assert sum(probabilities) == pytest.approx(1, abs=1e-6)
    assert rows[0]["confidence"] == rows[0][f"p_{rows[0]['expression']}"]
    assert not any(list(rows[-1].values())[4:])
    record = json.loads((tmp_path / "out.csv.run.json").read_text())
    assert record["model"]["name"] == "mien"
    assert record["progress"] == {
        "complete": True,
        "sources": 3,
        "frames": 5,
        "faces": 4,
        "unreadable": {},
        "notices": {},
    }


def test_csv_jsonl_and_parquet_contain_identical_values(
    command, input_directory, tmp_path, read_csv
):
    for suffix in ("csv", "jsonl", "parquet"):
        assert command("analyze", "in", "-o", f"out.{suffix}")[0] == 0
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == records
    expected_rows = [
        {name: "" if value is None else str(value) for name, value in record.items()}
        for record in records
    ]
    assert read_csv(tmp_path / "out.csv") == expected_rows


def test_corrupt_file_is_reported_and_other_files_are_analyzed(
    command, input_directory, tmp_path, read_csv
):
    (input_directory / "broken.mp4").write_bytes(b"\0" * 500)
    status, _, stderr = command("analyze", "in", "-o", "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert status == 1
    assert f"in/broken.mp4: {rows[1]['error']}" in stderr
    assert [row["status"] for row in rows] == ["ok", "unreadable", "ok", "ok", "ok", "no_face"]


def test_console_table_aligns_values_with_header(command, input_directory):
    status, stdout, _ = command("analyze", "in")
    header, source, first_row, *_, last_row = stdout.splitlines()
    assert status == 0
    assert source == "in/a face.jpg"
    assert header.index("expression") == first_row.index("happiness") == last_row.index("no_face")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.jpg"], "no such file"),
        (["empty"], "No photo or video"),
        (["in", "-o", "out.xlsx"], ".parquet"),
        (["in", "-o", "existing.csv"], "--force"),
        (["existing.csv", "-o", "existing.csv", "--force"], "one of the inputs"),
        (["in", "-o", "existing.csv/out.csv"], "cannot be written"),
        (["in", "-o", 300 * "a" + ".csv"], "cannot be written"),
        (["in", "--model", "unknown"], "no such model"),
        (["in", "--fps", "0"], "greater than 0"),
        (["in", "--workers", "0"], "at least 1"),
        (["in", "--annotate", "in", "--force"], "one of the inputs"),
        (["in", "--annotate", "one.jpg"], "to a directory"),
        (["in/clip.mkv", "--annotate", "one.jpg", "-o", "out.csv"], ".mp4"),
    ],
)
def test_usage_error_exits_2_and_modifies_no_file(
    command, input_directory, tmp_path, args, message
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "existing.csv").write_text("user data")
    original_paths = sorted(tmp_path.rglob("*"))
    status, _, stderr = command("analyze", *args)
    assert status == 2
    assert message in stderr
    assert sorted(tmp_path.rglob("*")) == original_paths
    assert (tmp_path / "existing.csv").read_text() == "user data"


def test_file_names_are_escaped_in_csv_and_console(command, tmp_path, read_csv):
    names = ['Zoë, "顔".png', "=cmd().png", os.fsdecode(b"caf\xe9.png"), "bell\a.png"]
    for name in names:
        save_image(tmp_path / name, create_blank_image(8, 8))
    assert command("analyze", *names, "-o", "out.csv")[0] == 0
    sources = [row["source"] for row in read_csv(tmp_path / "out.csv")]
    assert sources == [names[0], "'=cmd().png", "caf\\xe9.png", names[3]]
    assert "bell\\x07.png" in command("analyze", names[3])[1]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_interrupted_write_preserves_existing_table(tmp_path, suffix):
    def iter_interrupted_rows():
        yield {"a": 1}
        raise KeyboardInterrupt

    path = tmp_path / f"out.{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), reserve_output(path, overwrite=True):
        write_table(path, {"a": int}, iter_interrupted_rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_annotated_copies_mirror_input_directory(command, input_directory, tmp_path, portrait):
    assert command("analyze", "in", "--annotate", "annotated")[0] == 0
    output_directory = tmp_path / "annotated"
    names = sorted(
        str(file.relative_to(output_directory)) for file in output_directory.rglob("*.*")
    )
    assert names == ["a face.jpg", "clip.mkv", "sub/empty wall.bmp.jpg"]
    frames = list(list_sources(output_directory / "clip.mkv")[0].iter_frames())
    assert [frame.time_s for frame in frames] == [0, 0.04, 0.5]
    is_changed = np.abs(frames[0].get_rgb().astype(int) - portrait).max(axis=2) > 60
    assert is_changed[40:180].sum() > 300
    assert is_changed[200:].sum() < 30
    assert command("analyze", "in", "--annotate", "annotated")[0] == 2


def test_broken_symlinks_are_reported_and_other_files_are_annotated(
    command, input_directory, tmp_path, read_csv
):
    (input_directory / "gone.jpg").symlink_to("nowhere")
    (input_directory / "loop.jpg").symlink_to("loop.jpg")
    assert command("analyze", "in", "-o", "out.csv", "--annotate", "take:1")[0] == 1
    failed_sources = [row["source"] for row in read_csv(tmp_path / "out.csv") if row["error"]]
    assert failed_sources == ["in/gone.jpg", "in/loop.jpg"]
    assert (tmp_path / "take:1" / "clip.mkv").exists()


def test_demo_writes_to_new_directory_on_each_run(command, tmp_path, read_csv):
    assert "mien-demo/results.csv" in command("demo")[1]
    assert "mien-demo-2/results.csv" in command("demo")[1]
    assert [row["status"] for row in read_csv(tmp_path / "mien-demo" / "results.csv")] == ["ok"]
    with Image.open(tmp_path / "mien-demo" / "annotated.jpg") as image:
        assert image.size == (512, 600)


def test_analysis_does_not_import_training_or_plotting_libraries(input_directory):
    program = (
        "import sys, mien, mien.cli.main, mien.pipeline.job\n"
        f"assert len(list(mien.analyze({str(input_directory)!r}))) == 5\n"
        "print(sorted({'torch', 'onnx', 'sklearn', 'matplotlib', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"

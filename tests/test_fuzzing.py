"""Corrupt input gives a result or raises `MienError`, never another exception."""

import csv
import gzip
import json
from contextlib import suppress
from pathlib import Path

import cv2
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import (
    MESH,
    create_blank_image,
    load_astronaut,
    save_image,
    write_clip,
    write_mesh_scan,
)
from support.dataset_files import VOTES, build_fer_table, create_files
from support.synthetic_tables import build_interview, build_study, write_results

import mien
from mien import report, tables
from mien.core.geometry import CropSpec
from mien.datasets.face_cache import read_sample_image
from mien.datasets.loading import load_dataset
from mien.datasets.track_cache import TrackCache
from mien.inference.spec import SPEC_KEY
from mien.rendering.vrml import read_mesh

MODEL_PATH = Path(__file__).with_name("format-1") / "model.onnx"
TOKENS = [b"", b"\0", b"\xff", b"\n", b'"', b",", b"-1", b"nan", b"1e999", b"9" * 20, b"[", b"../"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(TOKENS) | st.binary(max_size=4)),
    min_size=1,
    max_size=4,
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def apply_edits(content, edits):
    for fraction, length, token in edits:
        index = int(fraction * len(content))
        content = content[:index] + token + content[index + length :]
    return content


def fuzz_file(path, read, example_count=150):
    """Check that `read` accepts the intact file, then call it on randomly corrupted versions."""
    read()
    content = path.read_bytes()

    @settings(max_examples=example_count)
    @given(EDITS)
    def check_example(edits):
        path.write_bytes(apply_edits(content, edits))
        with suppress(mien.MienError):
            read()

    check_example()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", b'path,label,subject,view,split\na.jpg,x,p,0,train\n"b.jpg",y,q,-45,val\n'),
        ("fer2013.csv", build_fer_table().encode()),
        ("fer2013.csv.gz", gzip.compress(build_fer_table().encode(), mtime=0)),
        ("fer2013new.csv", VOTES.encode()),
        ("EmoLabel/list_patition_label.txt", b"train_1.jpg 4\ntest_1.jpg 2\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_image_dataset_labels_raise_only_mien_errors(tmp_path, name, content):
    create_files(tmp_path, name, "a.jpg", "b.jpg", "train_1_aligned.jpg", "test_1_aligned.jpg")
    (tmp_path / name).write_bytes(content)
    if "new" in name:
        (tmp_path / "fer2013.csv").write_text(build_fer_table())
    fuzz_file(tmp_path / name, lambda: load_dataset(tmp_path))


CLIP_DATASETS = {
    "CK+": {"S005_001_00000001.png": b"", "S005_001_00000001_emotion.txt": b"   3.0000000e+00\n"},
    "MMI": {
        "1/S007-1.avi": b"",
        "1/S007-1.xml": b'<ActionUnitCoding><Metatag Name="Emotion" Value="4"/></ActionUnitCoding>',
        "1/session.xml": b'<?xml version="1.0" encoding="UTF-8"?><s><subject id="7"/></s>',
    },
    "GEMEP-FERA": {"a/a.avi": b"", "a/a.dat": b"joy\n", "subjects.csv": b"clip,subject\na,p\n"},
}


@pytest.mark.parametrize(
    ("dataset_name", "name"),
    [
        (dataset_name, name)
        for dataset_name, files in CLIP_DATASETS.items()
        for name in files
        if files[name]
    ],
)
def test_corrupt_clip_dataset_labels_raise_only_mien_errors(tmp_path, dataset_name, name):
    for file, content in CLIP_DATASETS[dataset_name].items():
        (create_files(tmp_path, file) / file).write_bytes(content)
    assert load_dataset(tmp_path).name == dataset_name
    fuzz_file(tmp_path / name, lambda: load_dataset(tmp_path), 60)


@pytest.mark.parametrize("name", ["01-01-03-01-01-01-01.mp4", "1001_DFA_ANG_XX.flv"])
def test_corrupt_ravdess_and_crema_d_files_raise_only_mien_errors(tmp_path, detector, name):
    path = write_clip(tmp_path / name, [cv2.resize(load_astronaut(), (64, 64))] * 3)

    def load_tracks():
        return TrackCache(load_dataset(tmp_path).samples, CropSpec(32, 1), 12.5, detector)

    assert len(load_tracks().apexes_s) == 1
    fuzz_file(path, load_tracks, 30)

    @given(st.integers(0, len(name)), st.text("0189-_.Aß\N{ARABIC-INDIC DIGIT THREE}", max_size=2))
    def check_file_name(index, characters):
        nonlocal path
        path = path.rename(tmp_path / (name[:index] + characters + name[index + 1 :]))
        with suppress(mien.DatasetError):
            dataset = load_dataset(tmp_path)
            assert [sample.label for sample in dataset.samples] == list(dataset.classes)

    check_file_name()


def run_table_consumers(path, person_map_path=None):
    table = tables.read_table(path)
    report.write_report(table, path.with_suffix(".html"), overwrite=True)
    rows = list(
        tables.summarize(table, person_map_path and tables.read_people(person_map_path, table))
    )
    json.dumps(
        [*rows, *(episode.to_row() for episode in tables.find_episodes(table))], allow_nan=False
    )


@pytest.mark.filterwarnings("error")
def test_corrupt_table_cells_raise_only_mien_errors(tmp_path):
    path = write_results(tmp_path / "t.csv", build_study(rate_hz=2))
    rows = list(csv.reader(path.read_text("utf-8").splitlines()))
    values = st.sampled_from(["", "0", "1", "-1", "1e-320", "3999999", "1e39", "ok", "no_face"])
    cell_indices = st.integers(0, len(rows) - 1), st.integers(0, len(rows[0]) - 1)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(*cell_indices, values, st.booleans()), min_size=1, max_size=3))
    def check_example(edits):
        edited_rows = [list(row) for row in rows]
        for row_index, column, value, fill_down in edits:
            for row in edited_rows[row_index : None if fill_down else row_index + 1]:
                row[column] = value
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(edited_rows)
        with suppress(mien.MienError):
            run_table_consumers(path)

    check_example()


def test_corrupt_person_map_raises_only_mien_errors(tmp_path):
    path = write_results(tmp_path / "t.csv", build_interview(rate_hz=2))
    person_map_path = tmp_path / "people.csv"
    person_map_path.write_text("source,track,person\ntalk.mp4,,P1\ntalk.mp4,1,P2\n")
    fuzz_file(person_map_path, lambda: run_table_consumers(path, person_map_path), 60)


def test_corrupt_run_record_raises_only_mien_errors(command, tmp_path, portrait):
    command("analyze", write_clip(tmp_path / "a.mp4", [portrait] * 2), "-o", "t.csv")
    fuzz_file(tmp_path / "t.csv.run.json", lambda: run_table_consumers(tmp_path / "t.csv"), 60)


def test_corrupt_mesh_raises_only_mien_errors(tmp_path):
    stem = tmp_path / "F0001_HA01WH_F3D"
    write_mesh_scan(stem)
    mesh = stem.with_suffix(".wrl")
    assert mesh.read_text() == MESH
    assert len(read_mesh(mesh, stem.with_suffix(".bmp")).triangles) == 5
    fuzz_file(mesh, lambda: read_sample_image(load_dataset(tmp_path).samples[1]), 80)


def test_corrupt_model_file_raises_only_mien_errors(tmp_path, portrait):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL_PATH.read_bytes())
    fuzz_file(path, lambda: list(mien.Analyzer(path).analyze(portrait)), 80)


def test_corrupt_model_spec_raises_only_model_errors(tmp_path, portrait):
    model, path = onnx.load(MODEL_PATH), tmp_path / "model.onnx"
    spec = json.loads(next(entry.value for entry in model.metadata_props if entry.key == SPEC_KEY))

    @settings(max_examples=50)
    @given(st.sampled_from(sorted(spec)), VALUES)
    def check_example(field, value):
        onnx.helper.set_model_props(model, {SPEC_KEY: json.dumps(spec | {field: value})})
        onnx.save(model, path)
        with suppress(mien.ModelError):
            (face,) = next(mien.Analyzer(path).analyze(portrait)).faces
            assert sum(face.probabilities.values()) == pytest.approx(1)

    check_example()


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "webp", "mp4", "mkv", "avi"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_media_raises_only_mien_errors(analyzer, tmp_path, suffix):
    path, image = tmp_path / f"a.{suffix}", cv2.resize(load_astronaut(), (32, 32))
    if suffix in ("mp4", "mkv", "avi"):
        write_clip(path, [image, create_blank_image(32, 32)] * 2)
    else:
        save_image(path, image)
    fuzz_file(path, lambda: list(analyzer.analyze(path)), 60)

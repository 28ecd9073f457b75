"""The parts of a report that depend on its run record: methods and thumbnails."""

import io
import json
from base64 import b64decode
from copy import replace

import msgspec
import numpy as np
import pandas
import pytest
from PIL import Image
from support.builders import create_blank_image, save_image, write_clip
from support.synthetic_tables import (
    build_face,
    build_video,
    compute_trapezoid,
)

from mien import FrameResult, report
from mien.tables import read_table, table_of


def test_methods_describe_the_run_record(command, tmp_path, portrait):
    clip_path = write_clip(tmp_path / "a.mp4", [portrait] * 3)
    command("analyze", clip_path, "--fps", 12.5, "--end", 9, "--max-faces", 2, "-o", "t.csv")
    assert command("report", "t.csv", "-o", "r.html")[0] == 0
    record = json.loads((tmp_path / "t.csv.run.json").read_text())
    text = (tmp_path / "r.html").read_text("utf-8")
    for fact in (f"Mien {record['version']}", record["model"]["sha256"][:12], "up to 12.5 frames"):
        assert fact in text
    for fact in ("from 0 s to 9 s", "the 2 largest", "Wu et al. (2023)", "doi:", "extreme pose"):
        assert fact in text
    assert f"Gaussian {record['settings']['smooth_s']:g} s wide" in text
    assert str(tmp_path) not in text
    assert command("report", "t.csv", "-o", "r.html")[0] == 2
    assert "must end in .html" in command("report", "t.csv", "-o", "r.pdf")[2]


def extract_thumbnails(path):
    _, *chunks = path.read_text("utf-8").split("data:image/jpeg;base64,")
    return [Image.open(io.BytesIO(b64decode(chunk.split('"')[0]))) for chunk in chunks]


def test_thumbnails_come_from_the_apex_frame(tmp_path):
    frames = [create_blank_image() for _ in range(40)]
    frames[20][:] = (250, 0, 0)
    source = str(write_clip(tmp_path / "a.mp4", frames))
    results = build_video(source, 1.6, lambda s: [build_face(compute_trapezoid(s, 0.3, 1.3))])
    assert report.write_report(results, tmp_path / "r.html", faces=True) == []
    _, apex = extract_thumbnails(tmp_path / "r.html")
    assert apex.getpixel((48, 48)) == pytest.approx((250, 0, 0), abs=20)


def test_thumbnails_require_a_matching_fingerprint(command, tmp_path, portrait, monkeypatch):
    save_image(tmp_path / "p01.png", portrait)
    command("analyze", "p01.png", "-o", "t.csv")
    (tmp_path / "other").mkdir()
    other_image = np.full_like(portrait, (0, 0, 250))
    save_image(tmp_path / "other" / "p01.png", other_image)
    monkeypatch.chdir(tmp_path / "other")
    table, output = read_table(tmp_path / "t.csv"), tmp_path / "r.html"
    assert report.write_report(table, output, faces=True) == []
    (thumbnail,) = extract_thumbnails(output)
    assert thumbnail.getpixel((48, 48)) != pytest.approx((0, 0, 250), abs=40)

    format_1_table = replace(table, run=msgspec.structs.replace(table.run, fingerprints={}))
    for unverified in (format_1_table, pandas.read_csv(tmp_path / "t.csv")):
        (message,) = report.write_report(unverified, output, faces=True, overwrite=True)
        assert "fingerprint" in message
        assert not extract_thumbnails(output)

    save_image(tmp_path / "p01.png", other_image)
    status, _, stderr = command("report", tmp_path / "t.csv", "-o", output, "--faces", "--force")
    assert status == 1
    assert "p01.png" in stderr
    assert not extract_thumbnails(output)


def test_methods_omit_the_label_table_name_of_a_format_1_record(command, tmp_path, portrait):
    command("analyze", save_image(tmp_path / "a.png", portrait), "-o", "t.csv")
    record_path = tmp_path / "t.csv.run.json"
    record = json.loads(record_path.read_text())
    entry = {"name": "clinic_patients.csv", "terms": "The user's own data.", "samples": 9}
    record["model"]["training_data"].append(entry)
    record_path.write_text(json.dumps(record))
    report.write_report(read_table(tmp_path / "t.csv"), tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text("utf-8")
    assert "The model was trained on" in text
    assert "clinic_patients" not in text


def test_thumbnails_rank_low_quality_last_and_omit_common_directory(tmp_path):
    def build_photo(name, *faces):
        return FrameResult(str(tmp_path / name), 0, None, faces)

    save_image(tmp_path / "a.png", create_blank_image())
    pair = build_face(0.9, quality="small"), build_face(0.8, track=1)
    table = table_of([build_photo("a.png", *pair), build_photo("gone.png", build_face(0.7))])
    (message,) = report.write_report(table, tmp_path / "r.html", faces=True)
    text = (tmp_path / "r.html").read_text("utf-8")
    assert text.index("happiness 80%<") < text.index("happiness 90%, low quality<")
    assert str(tmp_path) in message
    assert str(tmp_path) not in text
    assert "gone.png" in text

"""Formats written by phones, cameras, screen recorders and video editors."""

import io
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support.builders import create_blank_image, paste_image, save_image, write_clip

import mien
from mien.detection import multiscale


def build_format_setter(pixel_format, **settings):
    def set_format(stream):
        for name, value in {"pix_fmt": pixel_format, **settings}.items():
            setattr(stream.cctx, name, value)

    return set_format


HLG = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
RECORDINGS = {
    "phone-hdr.mov": {"prepare": build_format_setter("yuv420p10le", **HLG)},
    "webcam.avi": {"codec": "mjpeg", "prepare": build_format_setter("yuvj422p")},
    "editor.mov": {"codec": "prores_ks", "prepare": build_format_setter("yuv422p10le")},
    "screen.mov": {"codec": "qtrle", "prepare": build_format_setter("rgb24")},
    "lab-camera.avi": {"codec": "rawvideo", "prepare": build_format_setter("bgr24")},
    "infrared.mkv": {"codec": "ffv1", "prepare": build_format_setter("gray16le")},
    "full-chroma.mp4": {"prepare": build_format_setter("yuv444p")},
    "camcorder.m2ts": {"options": {"flags": "+ildct+ilme"}},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "browser.webm": {"codec": "libvpx", "muxer_options": {"live": "1"}},
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_format_gives_same_faces_as_h264_reference(analyzer, portrait, tmp_path, name):
    frames = [paste_image(create_blank_image(256, 330), portrait, 2 * step) for step in range(5)]
    expected_results = analyzer.analyze(write_clip(tmp_path / "reference.mp4", frames))
    results = analyzer.analyze(write_clip(tmp_path / name, frames, **RECORDINGS[name]))
    for result, expected in zip(results, expected_results, strict=True):
        assert result.time_s == pytest.approx(expected.time_s, abs=1e-3)
        assert result.faces[0].box.compute_iou(expected.faces[0].box) > 0.85
        assert result.faces[0].probabilities == pytest.approx(
            expected.faces[0].probabilities, abs=0.1
        )


def test_video_with_resolution_change_is_fully_analyzed_and_annotated(
    command, portrait, tmp_path, read_csv
):
    segments = [
        write_clip(tmp_path / "a.ts", [cv2.resize(portrait, (size, size))] * 4).read_bytes()
        for size in (256, 512)
    ]
    (tmp_path / "call.ts").write_bytes(b"".join(segments))
    command("analyze", "call.ts", "-o", "out.csv", "--annotate", "annotated.mp4")
    rows = [row for row in read_csv(tmp_path / "out.csv") if row["status"] == "ok"]
    assert [round(int(row["height"]) / 110) for row in rows] == [1] * 8
    assert np.diff([float(row["time_s"]) for row in rows]).min() > 0
    with av.open(tmp_path / "annotated.mp4") as annotated:
        assert len(list(annotated.decode())) == 8


def test_stream_copied_clip_starts_at_first_presented_frame(analyzer, portrait, tmp_path):
    original_path = write_clip(
        tmp_path / "a.mp4",
        [create_blank_image()] * 5 + [portrait] * 10,
        options={"sc_threshold": "0"},
    )
    with av.open(original_path) as source, av.open(tmp_path / "trimmed.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(source.streams[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            offset = round(0.2 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - offset, packet.dts - offset, stream
            trimmed.mux(packet)
    results = list(analyzer.analyze(tmp_path / "trimmed.mp4"))
    assert [result.status for result in results] == ["ok"] * 10
    assert [round(result.time_s * 25) for result in results] == list(range(10))


def test_motion_photo_and_mpo_yield_only_primary_image(analyzer, portrait, tmp_path):
    photo = save_image(tmp_path / "plain.jpg", portrait).read_bytes()
    motion_photo = photo + write_clip(tmp_path / "a.mp4", [create_blank_image()] * 3).read_bytes()
    save_options = {
        "save_all": True,
        "append_images": [Image.fromarray(create_blank_image(64, 64))],
    }
    depth_photo = save_image(tmp_path / "a.mpo", portrait, **save_options).read_bytes()
    expected, *others = (next(analyzer.analyze(p)) for p in (photo, motion_photo, depth_photo))
    assert [other.faces for other in others] == [expected.faces] * 2


def test_raw_file_thumbnail_raises_media_error(analyzer, portrait):
    Image.fromarray(portrait).save(raw := io.BytesIO(), "TIFF", tiffinfo={254: 1})
    with pytest.raises(mien.MediaError, match="export it as JPEG"):
        next(analyzer.analyze(raw.getvalue()))


@pytest.mark.parametrize("shape", [(1, 1), (2, 4000), (4000, 3)])
def test_degenerate_image_size_has_no_face_status(analyzer, shape):
    assert next(analyzer.analyze(create_blank_image(*shape))).status == "no_face"


@pytest.mark.parametrize("size_px", [150, 600, 2400])
def test_face_on_tile_boundary_is_detected_once(analyzer, portrait, size_px):
    face = cv2.resize(portrait, (size_px, size_px))
    image = paste_image(
        create_blank_image(3000, 4000), face, 2000 - size_px // 2, 1500 - size_px // 2
    )
    assert len(next(analyzer.analyze(image)).faces) == 1


def test_96_faces_are_detected_and_exceeding_max_faces_raises(analyzer, portrait, monkeypatch):
    tiled_faces = np.tile(portrait[30:200:2, 60:190:2], (8, 12, 1))
    assert len(next(analyzer.analyze(tiled_faces)).faces) == 96
    monkeypatch.setattr(multiscale, "MAX_FACES", 90)
    with pytest.raises(mien.MediaError, match="limit of 90 faces"):
        next(analyzer.analyze(tiled_faces))


@pytest.mark.skipif(sys.platform != "linux", reason="Requires Linux's RLIMIT_DATA")
def test_oversized_inputs_are_rejected_within_1_gib_of_memory(portrait, tmp_path):
    save_image(tmp_path / "c.bmp", np.tile(portrait[30:200:2, 60:190:2], (42, 56, 1)))
    (tmp_path / "a.pgm").write_bytes(b"P5 60000 60000 255\n" + bytes(99))
    (tmp_path / "b.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n" + bytes(99))
    with (tmp_path / "model.onnx").open("wb") as sparse:
        sparse.truncate(3 * 2**30)
    limited_script = (
        "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**30,) * 2); import mien.__main__"
    )
    for args, status, message_count in (
        (["b.y4m", "c.bmp"], 1, 3),
        (["--model", "model.onnx"], 2, 1),
    ):
        argv = [sys.executable, "-c", limited_script, "analyze", "a.pgm", "--workers=1", *args]
        process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert process.returncode == status, process.stderr
        assert process.stderr.count("limit of") == message_count, process.stderr

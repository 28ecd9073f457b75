"""Selection of a time range, a region or the largest faces; image sequences, crops and audio."""

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support.builders import create_blank_image, paste_image, save_image, write_clip
from support.numbered_clips import write_numbered_clip

import mien


def test_analyze_parses_minutes_and_reports_empty_range(command, tmp_path, read_csv):
    write_numbered_clip(tmp_path / "a.mp4", rate=1, numbers=range(70))
    assert command("analyze", "a.mp4", "-o", "a.csv", "--start", "1:02", "--end", "64,5")[0] == 0
    assert [row["frame"] for row in read_csv(tmp_path / "a.csv")] == ["62", "63", "64"]
    status, _, stderr = command("analyze", "a.mp4", "--start", "2:00")
    assert status == 1
    assert "no frame from 120 s" in stderr
    assert command("analyze", "a.mp4", "--start", 5, "--end", 5)[0] == 2


def test_region_and_largest_face_keep_frame_coordinates(analyzer, portrait, tmp_path):
    image = paste_image(create_blank_image(320, 640), cv2.resize(portrait, (160, 160)), 0)
    image = paste_image(image, portrait, 340, 40)
    for source in (image, write_clip(tmp_path / "a.mp4", [image] * 2)):
        largest_face = max(next(analyzer.analyze(source)).faces, key=lambda face: face.box.area)
        for options in ({"region": (300, 20, 900, 900)}, {"max_faces": 1}):
            (face,) = next(analyzer.analyze(source, **options)).faces
            assert face.box.compute_iou(largest_face.box) > 0.85
            assert np.array(face.parts) == pytest.approx(np.array(largest_face.parts), abs=4)
    with pytest.raises(mien.MediaError, match="outside its 640x320 frame"):
        list(analyzer.analyze(image, region=(700, 0, 10, 10)))


def test_numbered_images_form_one_sequence_with_timestamp_gaps(analyzer, portrait, tmp_path):
    for number in (8, 9, 10, 12):
        save_image(tmp_path / f"p1/take2_{number}.png", portrait)
    results = list(analyzer.analyze(tmp_path, sequence_fps=10))
    assert [result.time_s for result in results] == [0, 0.1, 0.2, 0.4]
    assert {(result.source, result.faces[0].track) for result in results} == {
        (str(tmp_path / "p1"), 0)
    }
    save_image(tmp_path / "p1/cover.png", portrait)
    (result,) = analyzer.analyze(tmp_path, sequence_fps=10)
    assert "cover.png has no frame number" in result.error


def test_crops_are_upright_and_in_color(command, portrait, tmp_path):
    save_image(tmp_path / "in/tilted.png", np.asarray(Image.fromarray(portrait).rotate(25)))
    write_clip(tmp_path / "in/upright.mp4", [portrait] * 2)
    assert command("analyze", "in", "--crops", "faces")[0] == 0
    paths = sorted((tmp_path / "faces").rglob("*.jpg"))
    assert [path.relative_to(tmp_path / "faces").as_posix() for path in paths] == [
        "tilted.png/track0_frame000000.jpg",
        "upright.mp4/track0_frame000000.jpg",
        "upright.mp4/track0_frame000001.jpg",
    ]
    tilted, upright = (np.asarray(Image.open(path)) for path in paths[:2])
    assert tilted.shape == (224, 224, 3)
    assert np.corrcoef(tilted.ravel(), upright.ravel())[0, 1] > 0.75


@pytest.mark.parametrize("start_s", [0, 1])
def test_annotated_video_keeps_audio_synchronized(command, tmp_path, start_s):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("libx264", 25, width=64, height=64)
        audio = container.add_stream("pcm_s16le", 16_000, layout="mono")
        samples = np.zeros((1, 32_000), np.int16)
        samples[0, 24_000:] = 20_000 * np.sin(np.arange(8000) / 3)
        for index, chunk in enumerate(np.hsplit(samples, 50)):
            image = av.VideoFrame.from_ndarray(create_blank_image(64, 64), "rgb24")
            audio_frame = av.AudioFrame.from_ndarray(chunk, "s16", "mono")
            audio_frame.sample_rate, audio_frame.pts = 16_000, 640 * index
            container.mux(video.encode(image) + audio.encode(audio_frame))
        container.mux(video.encode() + audio.encode())
    assert command("analyze", "a.mkv", "--annotate", "annotated.mp4", "--start", start_s)[0] == 0
    with av.open(str(tmp_path / "annotated.mp4")) as container:
        loud_times_s = [
            frame.time for frame in container.decode(audio=0) if frame.to_ndarray().max() > 0.2
        ]
    assert loud_times_s[0] == pytest.approx(1.5, abs=0.04)
    assert loud_times_s[-1] == pytest.approx(2, abs=0.07)

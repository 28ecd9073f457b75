"""The faster paths give the results of the complete ones."""

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support.builders import create_blank_image, paste_image

from mien.media import images
from mien.media.frame import Frame
from mien.media.sources import list_sources
from mien.media.video_writer import open_video_writer
from mien.pipeline.config import AnalysisConfig
from mien.tracking.scheduler import DetectionScheduler


@pytest.fixture
def photo(monkeypatch, portrait):
    """A photo with odd sides, and a lower limit at which its JPEG is decoded at half size."""
    monkeypatch.setattr(images, "_MIN_REDUCIBLE_PIXELS", 1)
    return paste_image(create_blank_image(801, 1301), cv2.resize(portrait, (700, 700)), 601, 40)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, 1)])
def test_large_jpeg_is_analyzed_at_half_size(
    analyzer, monkeypatch, photo, tmp_path, orientation, quarter_turns
):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(photo, quarter_turns)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    (expected,) = next(analyzer.analyze(photo)).faces
    monkeypatch.setattr("mien.media.sources.read_image", lambda *_: pytest.fail("full decode"))
    (face,) = next(analyzer.analyze(tmp_path / "a.jpg")).faces
    assert face.box == pytest.approx(expected.box, abs=0.03 * expected.box.height)
    assert np.array(face.parts) == pytest.approx(np.array(expected.parts), abs=6)
    assert face.probabilities == pytest.approx(expected.probabilities, abs=0.05)


def test_small_face_in_a_large_jpeg_is_analyzed_at_full_size(analyzer, photo, portrait, tmp_path):
    small_portrait = cv2.resize(portrait, (110, 110), interpolation=cv2.INTER_AREA)
    Image.fromarray(paste_image(photo, small_portrait, 100, 300)).save(tmp_path / "a.jpg")
    small_face, _ = next(analyzer.analyze(tmp_path / "a.jpg")).faces
    assert small_face.box.height == pytest.approx(48, abs=4)
    assert (small_face.expression, small_face.quality) == ("happiness", "ok")


def test_truncated_large_jpeg_is_unreadable(analyzer, photo, tmp_path):
    Image.fromarray(photo).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert [result.status for result in analyzer.analyze([path])] == ["unreadable"]


def test_only_the_face_that_template_matching_loses_is_detected_again(
    detector, monkeypatch, portrait, other_portrait
):
    scheduler, calls, detect = DetectionScheduler(detector, cropped=False), [], detector.detect
    monkeypatch.setattr(detector, "detect", lambda *args: calls.append(1) or detect(*args))
    faces_by_frame = []
    for index, shift_px in enumerate([0, 0, 24]):
        calls.clear()
        image = paste_image(create_blank_image(720, 1280), portrait, 100 + shift_px, 100)
        paste_image(image, other_portrait, 800, 100)
        faces_by_frame.append(scheduler.process_frame(Frame(index, index / 25, image.copy))[0])
    assert len(calls) == 1
    first, _, last = faces_by_frame
    assert [last[i].box.x - first[i].box.x for i in (0, 1)] == pytest.approx([24, 0], abs=2)


def test_embedding_is_held_between_samples_unless_it_is_requested(analyzer, portrait, tmp_path):
    with open_video_writer(path := tmp_path / "a.mp4") as write_frame:
        for index, time_s in enumerate([0, 0.04, 2, 2.04]):
            write_frame(time_s, cv2.add(portrait, (8 * index,) * 3))

    def predict_frames(config):
        return list(analyzer.predict_sources(list_sources(path), config))

    def list_embeddings(frames):
        return [frame.predictions.data["embedding"][0] for frame in frames]

    expected = list_embeddings(predict_frames(AnalysisConfig(embedding=True)))
    frames = predict_frames(config := AnalysisConfig())
    assert [embedding.any() for embedding in list_embeddings(frames)] == [True, True, True, False]
    assert [r.faces[0].person for r in analyzer.postprocess_frames(frames, config)] == [0] * 4
    assert list_embeddings(frames) == pytest.approx(np.array(expected)[[0, 1, 2, 2]], abs=1e-5)
    assert expected[3].any()


def test_fast_encoding_keeps_colors_and_pads_odd_sides(tmp_path):
    color = (200, 60, 120)
    with open_video_writer(tmp_path / "a.mp4", is_fast=True) as write_frame:
        for index in range(3):
            write_frame(index / 25, np.full((719, 1279, 3), color, np.uint8))
    with av.open(tmp_path / "a.mp4") as container:
        frames = list(container.decode())
    assert [(frame.width, frame.height, frame.colorspace) for frame in frames] == [
        (1280, 720, 6)
    ] * 3
    assert frames[-1].to_ndarray(format="rgb24")[300, 300] == pytest.approx(color, abs=4)

"""Timestamps are correct in every container, and every dropped frame is reported."""

import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from support.builders import create_blank_image, paste_image, write_clip
from support.numbered_clips import (
    FORMATS,
    read_numbered_clip,
    write_format,
    write_numbered_clip,
    zero_range,
)

from mien.media.sources import list_sources

FRAME_COUNT = 60


def assert_timestamps(rows, numbers, start_s=0, rate=25):
    assert [number for _, number in rows] == list(numbers)
    expected_s = [start_s + number / rate for number in numbers]
    assert [time_s for time_s, _ in rows] == pytest.approx(expected_s, abs=0.04 / rate)


@pytest.mark.parametrize("name", FORMATS)
def test_damage_at_any_position_is_reported_and_preserves_timestamps(tmp_path, name):
    content = write_format(tmp_path, name).read_bytes()
    rows, cause = read_numbered_clip(content)
    assert cause is None
    assert_timestamps(rows, range(FRAME_COUNT))
    frame_counts = []
    for length_fraction in (0.03, 0.15):
        for start_fraction in np.arange(0.1, 1, 0.07):
            rows, cause = read_numbered_clip(zero_range(content, start_fraction, length_fraction))
            assert cause or len(rows) == FRAME_COUNT, start_fraction
            uncertain = re.search(r"uncertain from ([\d.]+) s", cause or "")
            certain = [row for row in rows if not uncertain or row[0] < float(uncertain[1])]
            assert_timestamps(certain, [number for _, number in certain])
            frame_counts.append(len(rows))
    assert np.mean(frame_counts) > FRAME_COUNT / 2


def test_avi_without_index_reports_start_of_uncertain_timestamps(tmp_path):
    content = write_format(tmp_path, "clip.avi").read_bytes()
    rows, cause = read_numbered_clip(zero_range(content[: content.rindex(b"idx1")], 0.5, 0.1))
    uncertain_from_s = float(re.search(r"uncertain from ([\d.]+) s", cause)[1])
    assert uncertain_from_s > 0.8
    assert_timestamps(rows[:20], range(20))


def test_frames_keep_their_timestamps_when_no_keyframe_follows_the_damage(tmp_path):
    muxer_options = {"movflags": "faststart"}
    path = write_numbered_clip(
        tmp_path / "a.mov", options={"g": "250"}, numbers=range(150), muxer_options=muxer_options
    )
    rows, cause = read_numbered_clip(zero_range(path.read_bytes(), 0.26, 0.15))
    assert "garbled" in cause
    assert len(rows) > 100
    assert rows[-1][0] == pytest.approx(149 / 25)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts", "clip.flv"])
@pytest.mark.parametrize("audio_start_s", [None, 0])
def test_timestamp_gaps_are_not_damage(tmp_path, name, audio_start_s):
    numbers = [0, 1, 5, 6, *range(10, 30), 80, 81, 85, 99, 100, 150]
    path = write_format(tmp_path, name, numbers=numbers, audio_start_s=audio_start_s)
    rows, cause = read_numbered_clip(path)
    assert cause is None
    assert_timestamps(rows, numbers, start_s=rows[0][0])


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts", "clip.flv"])
@pytest.mark.parametrize(("start_s", "audio_start_s"), [(1.6, 0), (5, 5), (6.6, 5)])
def test_time_counts_from_the_earliest_stream(tmp_path, name, start_s, audio_start_s):
    arguments = {"numbers": range(12), "start_s": start_s, "audio_start_s": audio_start_s}
    rows, cause = read_numbered_clip(write_format(tmp_path, name, **arguments))
    assert cause is None
    # AAC starts with 21 ms of priming samples.
    assert rows[0][0] == pytest.approx(start_s - audio_start_s, abs=0.025)
    assert_timestamps(rows, range(12), start_s=rows[0][0])


@pytest.mark.parametrize("starts_s", [(3600, 0), (0, 3600), (0, 0)])
def test_joined_transport_streams_continue_one_timeline(tmp_path, starts_s):
    content = b""
    for index, start_s in enumerate(starts_s):
        numbers = range(30 * index, 30 * index + 30)
        path = write_format(tmp_path, "clip.ts", numbers=numbers, start_s=start_s + 2 - index * 1.2)
        content += path.read_bytes()
    rows, cause = read_numbered_clip(content)
    assert cause is None
    assert_timestamps(rows, range(60))


def test_clock_that_wraps_at_33_bits_is_not_damage(tmp_path):
    rows, cause = read_numbered_clip(write_format(tmp_path, "clip.ts", start_s=2**33 // 90_000 - 1))
    assert cause is None
    assert_timestamps(rows, range(FRAME_COUNT))


def test_chapter_track_that_outlasts_the_video_is_not_damage(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        chapter = {"id": 0, "start": 0, "end": 30, "time_base": Fraction(1)}
        container.set_chapters([chapter | {"metadata": {"title": "Task"}}])
        stream = container.add_stream("libx264", 25, width=64, height=64)
        for _ in range(5):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(create_blank_image(64, 64), "rgb24"))
            )
        container.mux(stream.encode())
    rows, cause = read_numbered_clip(tmp_path / "a.mp4")
    assert cause is None
    assert len(rows) == 5


def test_high_speed_video_has_correct_timestamps(tmp_path):
    rows, cause = read_numbered_clip(write_format(tmp_path, "clip.mp4", rate=2000))
    assert cause is None
    assert_timestamps(rows, range(FRAME_COUNT), rate=2000)


def test_damaged_transport_stream_in_a_directory_is_reported_but_typescript_is_not(
    analyzer, tmp_path
):
    (tmp_path / "clip.ts").write_bytes(bytes(5000))
    (tmp_path / "script.ts").write_text("export const value = 42;\n")
    (result,) = analyzer.analyze(tmp_path)
    assert result.source.endswith("clip.ts")
    assert result.status == "unreadable"


def test_second_video_stream_is_named_and_can_be_selected(command, portrait, tmp_path, read_csv):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        streams = [container.add_stream("libx264", 25, width=256, height=256) for _ in range(2)]
        for stream, image in zip(streams, (create_blank_image(), portrait), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            container.mux(stream.encode(frame) + stream.encode())
    status, _, stderr = command("analyze", "a.mp4", "-o", "first.csv")
    assert status == 0
    assert "not analyzed: stream 1" in stderr
    assert "not analyzed: stream 1" in (tmp_path / "first.csv.run.json").read_text()
    assert command("analyze", "a.mp4", "-o", "second.csv", "--stream", 1)[0] == 0
    statuses = [read_csv(tmp_path / name)[0]["status"] for name in ("first.csv", "second.csv")]
    assert statuses == ["no_face", "ok"]
    assert "no video stream 2" in command("analyze", "a.mp4", "--stream", 2)[2]


def test_resolution_change_keeps_one_coordinate_system(analyzer, portrait, tmp_path):
    image = paste_image(create_blank_image(256, 384), portrait, 64)
    segments = [
        write_clip(tmp_path / "a.h264", [segment_image] * 8).read_bytes()
        for segment_image in (image, image[::2, ::2])
    ]
    faces = [result.faces[0] for result in analyzer.analyze(b"".join(segments))]
    assert len(faces) == 16
    assert faces[-1].box.compute_iou(faces[0].box) > 0.85
    assert {face.track for face in faces} == {0}


def test_clean_aperture_is_applied(portrait, tmp_path):
    content = write_clip(tmp_path / "a.mov", [portrait]).read_bytes()
    clean_aperture = struct.pack(">I4s8i", 40, b"clap", 200, 1, 180, 1, 0, 1, 0, 1)
    position = content.rindex(b"avcC") - 4
    patched = bytearray(content[:position] + clean_aperture + content[position:])
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        size_position = patched.rindex(box_type, 0, position) - 4
        (size,) = struct.unpack_from(">I", patched, size_position)
        struct.pack_into(">I", patched, size_position, size + len(clean_aperture))
    (frame,) = list_sources(bytes(patched))[0].iter_frames()
    assert np.abs(frame.get_rgb().astype(int) - portrait[38:218, 28:228]).mean() < 5


def test_interlaced_frame_is_read_from_one_field(portrait, tmp_path):
    combed = portrait.copy()
    combed[1::2] = np.roll(portrait, 12, axis=1)[1::2]
    options = {"x264-params": "tff=1", "crf": "12"}
    (source,) = list_sources(write_clip(tmp_path / "a.mp4", [combed], options=options))
    (frame,) = source.iter_frames()
    error, combed_error = (
        np.abs(image[..., 1].astype(int) - portrait[..., 1]).mean()
        for image in (frame.get_rgb(), combed)
    )
    assert error < combed_error / 2

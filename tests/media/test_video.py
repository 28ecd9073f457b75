"""Video decoding: timestamps, display transforms and corrupt files."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.builders import (
    create_blank_image,
    create_panning_frames,
    save_image,
    write_clip,
)

import mien
from mien.media.sources import list_sources


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mkv", "libx264", {}),
        ("a.ts", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.h264", "libx264", {}),
        ("b-frames.avi", "libx264", {"bf": "2"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.mpg", "mpeg2video", {}),
        ("a.webm", "libvpx", {}),
        ("take:1.mp4", "libx264", {}),
    ],
)
def test_container_gives_frame_indices_timestamps_and_single_track(
    analyzer, portrait, tmp_path, name, codec, options
):
    path = write_clip(
        tmp_path / name, create_panning_frames(portrait, 12), codec=codec, options=options
    )
    frames = list(analyzer.analyze(path))
    assert [frame.frame for frame in frames] == list(range(12))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(12) / 25, abs=1e-3)
    assert [[face.track for face in frame.faces] for frame in frames] == [[0]] * 12
    assert frames[-1].faces[0].box.x - frames[0].faces[0].box.x == pytest.approx(22, abs=5)


def test_variable_frame_rate_uses_presentation_timestamps(analyzer, tmp_path):
    path = write_clip(
        tmp_path / "a.mkv", [create_blank_image()] * 5, times_ms=[500, 540, 900, 910, 2500]
    )
    assert [frame.time_s for frame in analyzer.analyze(path)] == [0, 0.04, 0.4, 0.41, 2]


def test_fractional_frame_rate_does_not_drift(analyzer, tmp_path):
    def set_ntsc_rate(stream):
        stream.cctx.framerate = Fraction(30000, 1001)

    path = write_clip(tmp_path / "a.mp4", [create_blank_image(32, 32)] * 91, prepare=set_ntsc_rate)
    assert list(analyzer.analyze(path))[-1].time_s == pytest.approx(3.003, abs=1e-5)


def test_gif_timestamps_follow_frame_durations(analyzer, portrait, tmp_path):
    next_frames = [Image.fromarray(frame) for frame in create_panning_frames(portrait, 3)[1:]]
    first = create_panning_frames(portrait, 1)[0]
    path = save_image(tmp_path / "a.gif", first, append_images=next_frames, duration=[50, 200, 50])
    assert [frame.time_s for frame in analyzer.analyze(path)] == [0, 0.05, 0.25]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_display_matrix_is_applied(portrait, tmp_path, quarter_turns, is_mirrored):
    upright = create_panning_frames(portrait, 1)[0]
    stored = np.rot90(np.fliplr(upright) if is_mirrored else upright, -quarter_turns)
    path = write_clip(
        tmp_path / "a.mp4",
        [stored],
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    (frame,) = list_sources(path)[0].iter_frames()
    assert np.abs(frame.get_rgb().astype(int) - upright).mean() < 5


def test_sample_aspect_ratio_is_applied(portrait, tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_clip(tmp_path / "a.mp4", [portrait[:, ::2]], prepare=set_aspect_ratio)
    assert next(list_sources(path)[0].iter_frames()).get_rgb().shape == portrait.shape


def test_fps_sampling_preserves_frame_indices_timestamps_and_tracks(analyzer, portrait, tmp_path):
    frames = list(
        analyzer.analyze(write_clip(tmp_path / "a.mp4", create_panning_frames(portrait, 55)), fps=2)
    )
    assert [(frame.frame, frame.time_s) for frame in frames] == [
        *((0, 0), (13, 0.52), (25, 1), (38, 1.52), (50, 2))
    ]
    assert [frame.faces[0].track for frame in frames] == [0] * 5


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_invalid_fps_raises_usage_error(analyzer, portrait, fps):
    with pytest.raises(mien.UsageError):
        analyzer.analyze(portrait, fps=fps)


@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", None),
        ("a.avi", "mpeg4", None),
    ],
)
def test_truncated_video_yields_decodable_frames_then_error(
    analyzer, portrait, tmp_path, name, codec, muxer_options
):
    path = write_clip(
        tmp_path / name, create_panning_frames(portrait, 50), None, codec, {"g": "1"}, muxer_options
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *frames, last_result = analyzer.analyze([path])
    assert 15 < len(frames) < 35
    assert last_result.status == "unreadable"
    assert "cut short" in last_result.error


def test_corrupt_packet_drops_one_frame(analyzer, portrait, tmp_path):
    path = write_clip(tmp_path / "a.mp4", create_panning_frames(portrait, 20), options={"g": "1"})
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][10]
    content = bytearray(path.read_bytes())
    content[position : position + 64] = b"\xff" * 64
    path.write_bytes(content)
    *frames, last_result = analyzer.analyze([path])
    assert [round(frame.time_s * 25) for frame in frames] == [*range(10), *range(11, 20)]
    assert "damaged video data in 1 segment" in last_result.error


def test_corrupt_segment_silently_skipped_by_ffmpeg_is_reported(analyzer, portrait, tmp_path):
    muxer_options = {"cluster_time_limit": "400"}
    path = write_clip(
        tmp_path / "a.mkv",
        create_panning_frames(portrait, 40),
        options={"g": "1"},
        muxer_options=muxer_options,
    )
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][13]
    content = bytearray(path.read_bytes())
    content[position - 3 : position] = bytes(3)
    path.write_bytes(content)
    *frames, last_result = analyzer.analyze([path])
    assert len(frames) < 40
    assert frames[-1].time_s == 39 / 25
    assert "damaged video data" in last_result.error


def test_timestamp_gaps_and_alpha_channel_are_not_reported_as_corruption(analyzer, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (5, 128, 128, 4), np.uint8)
    with av.open(str(tmp_path / "a.webm"), "w") as container:
        stream = container.add_stream("libvpx", 25, options={"auto-alt-ref": "0"})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 128, 128, "yuva420p"
        for index, image in enumerate(noise):
            frame = av.VideoFrame.from_ndarray(image, "rgba")
            frame.pts = 25 * index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert [frame.time_s for frame in analyzer.analyze(tmp_path / "a.webm")] == [0, 1, 2, 3, 4]


def test_playlist_raises_media_error(analyzer, portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "real.mp4", [portrait])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(mien.MediaError, match="not an image or video"):
        list(analyzer.analyze("list.mp4"))


def test_audio_only_file_reports_missing_video_stream(analyzer, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(mien.MediaError, match="no video stream"):
        list(analyzer.analyze(tmp_path / "a.mp4"))

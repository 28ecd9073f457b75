"""A time range gives the frames, times and frame numbers that reading the whole file gives."""

import av
import pytest
from support.builders import write_clip
from support.field_coded_clips import write_field_coded_clip
from support.numbered_clips import FORMATS, draw_number, read_number, write_numbered_clip

from mien.media.audio import open_audio
from mien.media.decoder import StreamDecoder
from mien.media.frame_counting import FrameCounter
from mien.media.packets import PacketReader
from mien.media.sources import Source

OPEN_GOP = {"x264-params": "open-gop=1:b-adapt=0", "bf": "3"}
SEEK_FORMATS = FORMATS | {
    "open-gop.mp4": ("libx264", OPEN_GOP, None),
    "open-gop.avi": ("libx264", OPEN_GOP, None),
    "intra-refresh.mp4": ("libx264", {"x264-params": "intra-refresh=1"}, None),
}
FRAME_COUNT = 100


def write_source(directory, name, **arguments):
    codec, options, muxer_options = SEEK_FORMATS[name]
    arguments = {"numbers": range(FRAME_COUNT), "muxer_options": muxer_options} | arguments
    return Source(name, write_numbered_clip(directory / name, codec, options, **arguments))


def read_rows(source, *selection):
    frames = source.iter_frames(None, *selection)
    return [(frame.index, frame.time_s, read_number(frame.get_gray())) for frame in frames]


def assert_ranges_match_full_read(source, start_indices):
    rows = read_rows(source)
    for index in start_indices:
        assert read_rows(source, rows[index][1], rows[index + 4][1]) == rows[index : index + 4]
    *_, (time_s, seek_point) = source.iter_keyframes(None, 0)
    time_s = min(time_s, rows[-1][1])
    assert read_rows(source, time_s, 99, seek_point) == [row for row in rows if row[1] >= time_s]


@pytest.fixture
def seek_results(monkeypatch):
    def record_seek(reader, point):
        results.append(seek_keyframe(reader, point))
        return results[-1]

    results, seek_keyframe = [], PacketReader.seek_keyframe
    monkeypatch.setattr(PacketReader, "seek_keyframe", record_seek)
    return results


@pytest.mark.parametrize("name", SEEK_FORMATS)
def test_range_after_a_seek_matches_full_read(tmp_path, seek_results, name):
    has_audio = name.endswith((".mp4", ".mkv", ".ts", ".flv"))
    source = write_source(tmp_path, name, audio_start_s=0 if has_audio else None)
    assert [(index, number) for index, _, number in read_rows(source)] == [
        (number, number) for number in range(FRAME_COUNT)
    ]
    assert_ranges_match_full_read(source, (1, 13, 79, 80, 81, 82, 88))
    assert seek_results
    assert all(seek_results)


@pytest.mark.parametrize(("name", "fields_per_packet"), [("a.ts", 1), ("a.ts", 2), ("a.h264", 2)])
def test_two_coded_fields_count_as_one_frame(tmp_path, name, fields_per_packet):
    source = Source(name, write_field_coded_clip(tmp_path / name, FRAME_COUNT, fields_per_packet))
    assert read_rows(source) == [(number, number / 25, number) for number in range(FRAME_COUNT)]
    assert_ranges_match_full_read(source, (13, 80, 83))


def test_failed_seek_falls_back_to_reading_from_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(PacketReader, "seek_keyframe", lambda reader, point: False)
    assert_ranges_match_full_read(write_source(tmp_path, "clip.mkv"), (85,))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts"])
def test_frame_numbers_are_counted_at_a_variable_rate(tmp_path, name):
    numbers = [number for number in range(200) if number % 7 < 3 or number > 170]
    assert_ranges_match_full_read(write_source(tmp_path, name, numbers=numbers), (60, 90))


@pytest.mark.parametrize("name", ["clip.ts", "mpeg2.ts"])
def test_range_in_cut_and_joined_transport_streams(tmp_path, name):
    content = write_source(tmp_path, name).content.read_bytes()
    assert_ranges_match_full_read(Source(name, content[57 * 188 :] + content), (5, 70, 170))


def test_range_after_the_clock_wraps(tmp_path):
    source = write_source(tmp_path, "clip.ts", start_s=2**33 // 90_000)
    assert_ranges_match_full_read(source, (85,))


def test_range_keeps_the_size_of_the_first_frame(tmp_path):
    parts = [
        write_clip(tmp_path / "a.h264", [draw_number(0, width, 64)] * 8).read_bytes()
        for width in (128, 64)
    ]
    frame = next(Source("a", b"".join(parts)).iter_frames(None, 0.4))
    assert frame.get_gray().shape == (64, 128)


@pytest.mark.parametrize(("name", "copy_count"), [("clip.mp4", 1), ("clip.ts", 2)])
def test_audio_before_the_range_is_skipped_and_keeps_its_times(tmp_path, name, copy_count):
    source = write_source(tmp_path, name, audio_start_s=0)
    source.content.write_bytes(copy_count * source.content.read_bytes())
    times_s = []
    for start_s in (0, 4 * copy_count - 0.5):
        with open_audio(source, start_s) as frames:
            times_s.append([frame.time for frame in frames])
    all_times_s, late_times_s = times_s
    assert start_s - 2.1 < late_times_s[0] < start_s
    assert late_times_s == pytest.approx(all_times_s[-len(late_times_s) :], abs=0.002)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi"])
def test_indexed_file_is_neither_read_nor_decoded_before_the_range(tmp_path, monkeypatch, name):
    def record_decode(decoder, packet, keep_corrupt):
        decoded_packets.append(packet)
        return decode_packet(decoder, packet, keep_corrupt)

    def record_read(counter, packet):
        read_positions.add(packet.pos)
        return add_packet(counter, packet)

    source = write_source(tmp_path, name, numbers=range(250))
    decoded_packets, decode_packet = list[av.Packet](), StreamDecoder._decode_packet
    read_positions, add_packet = set(), FrameCounter.add_packet
    monkeypatch.setattr(StreamDecoder, "_decode_packet", record_decode)
    monkeypatch.setattr(FrameCounter, "add_packet", record_read)
    assert len(read_rows(source, 245 / 25)) == 5
    # The file's first frames, and then the last group of pictures or, in AVI, two of them.
    assert len(decoded_packets) < 40
    assert len(read_positions) < 90

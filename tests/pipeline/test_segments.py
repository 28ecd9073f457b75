"""A long video is analyzed in segments, and neither seams, workers nor interruptions show."""

import math
import stat
import subprocess
import sys
import threading
from collections import Counter
from itertools import pairwise

import av
import numpy as np
import pytest
from support.builders import (
    create_blank_image,
    load_astronaut,
    load_hopper,
    paste_image,
    save_image,
    write_clip,
)
from support.numbered_clips import write_format, write_numbered_clip, zero_range

import mien
from mien.core.geometry import Box
from mien.errors import TooManyFacesError
from mien.media.sources import Source
from mien.pipeline import resumable_run, segment_runner, segments
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.job import Job
from mien.pipeline.seams import match_tracks
from mien.tables.run_record import RunStatistics
from mien.tracking.scheduler import DetectionScheduler

SEGMENT_S = 3.0
SEAMS_S = (4.5, 7.5)
FRAME_COUNT = 88
KEYFRAME_OPTIONS = {"g": "8", "sc_threshold": "0", "preset": "ultrafast"}


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_S", SEGMENT_S)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """11 s at 8 fps. The left face is hidden at the first seam; the right one misses a segment."""
    left, right = load_astronaut()[::2, ::2], load_hopper()[::2, ::2]
    frames = [create_blank_image(128, 288) for _ in range(FRAME_COUNT)]
    for index, frame in enumerate(frames):
        if index >= 4 and not 34 <= index < 38:
            paste_image(frame, left, index // 8)
        if not 16 <= index < 72:
            paste_image(frame, right, 160)
    times_ms = [125 * index for index in range(FRAME_COUNT)]
    path = tmp_path_factory.mktemp("clip") / "a.mp4"
    return write_clip(path, frames, times_ms, options=KEYFRAME_OPTIONS)


@pytest.fixture(scope="module")
def expected_table(clip, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "SEGMENT_S", SEGMENT_S)
        Job([clip], path).run(mien.Analyzer(workers=1), lambda result: None)
    return path.read_text()


@pytest.fixture
def blind_analyzer(analyzer, monkeypatch):
    """It finds no face, which makes tests of frame numbers and times cheap."""
    monkeypatch.setattr(DetectionScheduler, "process_frame", lambda self, frame: ({}, True))
    return analyzer


@pytest.fixture
def analyzed_segments(monkeypatch):
    def record_segment(analyzer, source, config, segment, progress):
        starts_s.append(segment.start_s)
        return segments.predict_segment(analyzer, source, config, segment, progress)

    starts_s = []
    monkeypatch.setattr(resumable_run, "predict_segment", record_segment)
    return starts_s


def list_segments(content, **options):
    return list(segments.plan_segments(Source("a", content), AnalysisConfig(**options), 0))


def analyze_split_and_whole(analyzer, source, **options):
    split_results = list(analyzer.analyze([source], **options))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "SEGMENT_S", math.inf)
        return split_results, list(analyzer.analyze([source], **options))


def interrupt_in_last_segment(result):
    if (result.time_s or 0) > SEAMS_S[-1]:
        raise KeyboardInterrupt


def test_segments_are_contiguous_and_start_reading_at_keyframes(clip):
    planned = list_segments(clip)
    assert [(s.start_s, s.end_s) for s in planned] == list(
        pairwise((-math.inf, *SEAMS_S, math.inf))
    )
    assert [segment.read_start_s for segment in planned] == [0, 3, 6]
    assert list_segments(clip, end_s=4) == []
    assert [s.read_start_s for s in list_segments(clip, start_s=4.5)] == [4.5, 8]


@pytest.mark.parametrize(
    "options", [{"baseline_s": 5}, {"fps": 0.4, "max_faces": 1}, {"start_s": 1.3, "end_s": 10}]
)
def test_split_video_matches_whole_video(analyzer, clip, options):
    def list_ids(results):
        return [(r.frame, r.time_s, [(f.track, f.person) for f in r.faces]) for r in results]

    def list_values(results):
        return [
            [*face.probabilities.values(), face.intensity, face.speaking or 0, face.baseline_s or 0]
            for result in results
            for face in result.faces
        ]

    split_results, whole_results = analyze_split_and_whole(analyzer, clip, **options)
    assert list_ids(split_results) == list_ids(whole_results)
    # A restarted tracker may place a box a fraction of a pixel away.
    np.testing.assert_allclose(list_values(split_results), list_values(whole_results), atol=0.05)


def test_tracks_and_persons_continue_across_seams(expected_table, read_csv, tmp_path):
    (tmp_path / "out.csv").write_text(expected_table)
    rows = [row for row in read_csv(tmp_path / "out.csv") if row["status"] == "ok"]
    ids = {(float(row["x"]) > 144, int(row["track"]), int(row["person"])) for row in rows}
    assert ids == {(True, 0, 0), (False, 1, 1), (True, 2, 0)}


def test_temporal_model_has_its_context_at_seams(clip):
    results = analyze_split_and_whole(mien.Analyzer("dap"), clip, start_s=1, end_s=7)
    split_values, whole_values = ([f.raw_intensity for r in rs for f in r.faces] for rs in results)
    np.testing.assert_allclose(split_values, whole_values, atol=0.02)


@pytest.mark.parametrize("name", ["mpeg2.ts", "b-frames.avi", "clip.mxf"])
def test_damage_is_reported_as_in_a_whole_video(blind_analyzer, tmp_path, name):
    content = write_format(tmp_path, name, numbers=range(200)).read_bytes()
    # At a seam's keyframe, in the overlap, over all of that, and at the end.
    for start, length in ((0.405, 0.01), (0.5, 0.01), (0.38, 0.25), (0.95, 0.05)):
        damaged = zero_range(content, start, length)
        assert list_segments(damaged)
        split_results, whole_results = analyze_split_and_whole(blind_analyzer, damaged)
        assert split_results == whole_results


@pytest.mark.parametrize("fps", [None, 3])
def test_variable_frame_rate_and_pause_at_a_seam(blind_analyzer, tmp_path, fps):
    numbers = [n for n in range(250) if n % 7 < 4 and not 100 < n < 150]
    path = write_numbered_clip(tmp_path / "a.mkv", numbers=numbers)
    assert len(list_segments(path)) > 1
    split_results, whole_results = analyze_split_and_whole(blind_analyzer, path, fps=fps)
    assert split_results == whole_results
    assert fps or [round(25 * result.time_s) for result in split_results] == numbers


def test_image_sequence_is_split_and_keeps_its_gaps(blind_analyzer, tmp_path):
    numbers = [0, 1, 2, 3, 6, 7, 9, 10]
    for number in numbers:
        save_image(tmp_path / f"{number}.png", create_blank_image(8, 8))
    assert segments.is_split(Source("a", tmp_path, sequence_fps=1), AnalysisConfig(), 0)
    assert [r.frame for r in blind_analyzer.analyze(tmp_path, sequence_fps=1)] == numbers


def test_failure_in_a_segment_ends_the_source(analyzer, clip, monkeypatch):
    def fail_once(scheduler, frame):
        if frame.time_s == 5:
            raise TooManyFacesError("too many faces")
        return {}, True

    monkeypatch.setattr(DetectionScheduler, "process_frame", fail_once)
    split_results, whole_results = analyze_split_and_whole(analyzer, clip)
    assert split_results == whole_results
    assert (len(split_results), split_results[-1].error) == (41, "too many faces")


def test_unreported_tracks_keep_their_ids(analyzer, clip, monkeypatch):
    def report_one_track_a_second(scheduler, frame, time_s):
        first_second = scheduler.__dict__.setdefault("first_second", int(time_s))
        return {int(time_s) - first_second: detection}, True

    (detection,) = analyzer.detector.detect(load_astronaut()[::2, ::2].copy(), 0.8)
    monkeypatch.setattr(DetectionScheduler, "_track_faces", report_one_track_a_second)
    assert [r.faces[0].track for r in analyzer.analyze(clip, fps=0.5)] == [0, 2, 4, 6, 8, 10]


def test_latest_frame_of_the_overlap_decides_a_match():
    left, right = Box(0, 0, 10, 10), Box(50, 0, 10, 10)
    old_boxes = {0.0: {7: left, 8: right}, 1.0: {9: left}}
    assert match_tracks(old_boxes, {0.0: {0: left, 1: right}, 1.0: {0: left}}) == {0: 9, 1: 8}
    assert match_tracks(old_boxes, {1.0: {0: right}}) == {}


def test_workers_and_image_outputs_do_not_change_the_table(command, clip, expected_table, tmp_path):
    args = "-o", "out.csv", "--workers", 3, "--crops", "crops", "--annotate", "out.mp4"
    assert command("analyze", clip, *args)[0] == 0
    assert (tmp_path / "out.csv").read_text() == expected_table
    tracks = Counter(path.name.split("_")[0] for path in (tmp_path / "crops").rglob("*.jpg"))
    assert tracks == {"track0": 16, "track1": 80, "track2": 16}
    with av.open(tmp_path / "out.mp4") as container:
        assert container.streams.video[0].frames == FRAME_COUNT
    assert not list(tmp_path.glob(".*"))


def test_interrupted_run_resumes_from_private_segments(
    clip, expected_table, analyzed_segments, tmp_path
):
    analyzer, thread_count = mien.Analyzer(workers=1), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        Job([clip], tmp_path / "out.csv").run(analyzer, interrupt_in_last_segment)
    assert threading.active_count() == thread_count
    paths = sorted(
        (path for path in tmp_path.rglob("*") if path.is_file()), key=lambda p: p.stat().st_mtime_ns
    )
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    with pytest.raises(mien.UsageError, match="unfinished run"):
        Job([clip], tmp_path / "out.csv").run(analyzer, print)
    paths[1].write_bytes(zero_range(paths[1].read_bytes(), 0.5, 0.01))
    analyzed_segments.clear()
    Job([clip], tmp_path / "out.csv", resume=True).run(analyzer, lambda result: None)
    assert analyzed_segments in ([SEAMS_S[0]], list(SEAMS_S))
    assert (tmp_path / "out.csv").read_text() == expected_table
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "out.csv.run.json"]


def test_interrupted_command_names_what_it_keeps(blind_analyzer, command, clip, monkeypatch):
    monkeypatch.setattr(RunStatistics, "add_result", lambda _, r: interrupt_in_last_segment(r))
    status, _, stderr = command("analyze", clip, "-o", "out.csv")
    assert status == 130
    assert "--resume, or delete .out.csv.parts" in stderr


def test_resume_discards_segments_of_other_settings(
    blind_analyzer, clip, analyzed_segments, tmp_path
):
    with pytest.raises(KeyboardInterrupt):
        Job([clip], tmp_path / "out.csv").run(blind_analyzer, interrupt_in_last_segment)
    analyzed_segments.clear()
    job = Job([clip], tmp_path / "out.csv", config=AnalysisConfig(fps=2), resume=True)
    assert job.run(blind_analyzer, lambda result: None).frame_count == 22
    assert len(analyzed_segments) == 3


def test_finished_video_leaves_no_segments_in_an_interrupted_run(blind_analyzer, clip, tmp_path):
    photo = save_image(tmp_path / "a.png", create_blank_image())
    with pytest.raises(KeyboardInterrupt):
        Job([clip, photo], tmp_path / "out.csv").run(blind_analyzer, interrupt_in_last_segment)
    paths = list((tmp_path / ".out.csv.parts").rglob("*"))
    assert paths
    assert all(path.read_bytes().startswith(b'{"source"') for path in paths)


def test_runner_bounds_its_read_ahead_and_cancels_paused_segments(monkeypatch):
    def generate_messages(source, config, segment, progress):
        while True:
            message_counts[segment] += 1
            yield b""

    monkeypatch.setattr(segment_runner, "_MAX_QUEUED_MESSAGES", 4)
    message_counts, thread_count = Counter(), threading.active_count()
    runner = segment_runner.SegmentRunner(generate_messages, 3)
    running = runner.run_segments(None, None, iter(range(1, 100)), lambda: None)
    _, messages = next(running)
    for _ in range(200):
        next(messages)
    running.close()
    assert threading.active_count() == thread_count
    assert message_counts.keys() == {1, 2, 3}
    assert max(message_counts[2], message_counts[3]) <= 6


UNFINISHED_SCRIPT = """import sys, mien
from mien.pipeline import segment_runner, segments
segments.SEGMENT_S, segment_runner._MAX_QUEUED_MESSAGES = 3, 2
results = mien.Analyzer(workers=2).analyze(sys.argv[1])
print(next(results).frame)"""


def test_program_exits_without_finishing_its_results(clip):
    process = subprocess.run([sys.executable, "-c", UNFINISHED_SCRIPT, clip], capture_output=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"0\n", b"")

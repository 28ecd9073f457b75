from dataclasses import replace
from itertools import pairwise

import numpy as np
import pympi
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_tables import (
    build_face,
    build_interview,
    build_study,
    build_video,
    compute_trapezoid,
    write_results,
)

from mien import FrameResult, UsageError
from mien.tables import find_episodes, summarize, table_of
from mien.tables.elan import write_elan_files
from mien.temporal.peaks import find_episode_timings
from mien.temporal.thresholds import Thresholds

THRESHOLDS = Thresholds(min_rise=0.3, min_peak=0.4, min_duration_s=0.2)
intensity_series = st.lists(st.integers(0, 64).map(lambda n: n / 64), min_size=1, max_size=60)


def detect_timings(values, step_s=0.1):
    return list(find_episode_timings(np.arange(len(values)) * step_s, np.array(values), THRESHOLDS))


def get_boundaries(timing):
    return [timing.onset_s, timing.plateau_s[0], timing.plateau_s[1], timing.offset_s]


@given(intensity_series, st.sampled_from([0.04, 0.1, 2.0]))
def test_episodes_are_ordered_disjoint_and_within_the_series(values, step_s):
    timings = detect_timings(values, step_s)
    times_s = [
        0,
        *(s for timing in timings for s in get_boundaries(timing)),
        (len(values) - 1) * step_s,
    ]
    assert all(earlier_s <= later_s for earlier_s, later_s in pairwise(times_s))
    assert all(
        c.peak_intensity in values and c.peak_intensity >= THRESHOLDS.min_peak for c in timings
    )
    assert all(c.onset_seen for c in timings[1:]) and all(c.offset_seen for c in timings[:-1])


@given(st.lists(st.integers(0, 64), min_size=1, max_size=60, unique=True))
def test_reversed_series_gives_mirrored_episodes(levels):
    values, end_s = np.array(levels) / 64, len(levels) - 1
    forward_s = [s for timing in detect_timings(values, 1) for s in get_boundaries(timing)]
    backward_s = [
        end_s - s for timing in detect_timings(values[::-1], 1) for s in get_boundaries(timing)
    ]
    assert forward_s == pytest.approx(backward_s[::-1])


@given(st.floats(0.14, 0.86), st.integers(0, 1000))
def test_constant_noisy_intensity_gives_no_episode(baseline, seed):
    assert not detect_timings(baseline + np.random.default_rng(seed).uniform(-0.14, 0.14, 200))


@given(st.floats(0, 0.45), st.floats(0, 3), st.sampled_from([10, 25, 60]), st.integers(0, 1000))
def test_noisy_trapezoid_gives_one_episode_with_centered_apex(baseline, hold_s, rate_hz, seed):
    times_s = np.arange(8 * rate_hz) / rate_hz
    values = np.array([baseline + compute_trapezoid(s, 2, 2.8 + hold_s, 0.5) for s in times_s])
    noise = np.random.default_rng(seed).uniform(-0.02, 0.02, len(values))
    (timing,) = find_episode_timings(times_s, values + noise, THRESHOLDS)
    actual_s = [timing.onset_s, timing.apex_s, timing.offset_s]
    assert actual_s == pytest.approx([2, 2.4 + hold_s / 2, 2.8 + hold_s], abs=0.11)


def test_dip_must_exceed_min_rise_to_split_peaks():
    counts = [len(detect_timings([0, 0.9, 0.9, 0.9, dip, 0.9, 0.9, 0.9, 0])) for dip in (0.7, 0.5)]
    assert counts == [1, 2]


def test_short_or_low_peak_is_no_episode():
    assert not detect_timings([0, 0, 1, 0, 0], step_s=0.04)
    assert not detect_timings([0, 0.35, 0.35, 0.35, 0.35, 0])


def test_slow_drift_does_not_extend_onset():
    (timing,) = detect_timings([0] * 10 + [0.2] * 100 + [0.9] * 10 + [0] * 10)
    assert timing.onset_s == pytest.approx(10.91)


@pytest.mark.parametrize(
    ("missing_s", "expected"), [(0.2, [(1, 1)]), (1.5, [(1, 1)]), (2.5, [(1, 0), (0, 1)])]
)
def test_only_a_long_gap_splits_an_episode(missing_s, expected):
    results = build_video(
        "a", 7, lambda s: [] if 2 < s < 2 + missing_s else [build_face(compute_trapezoid(s, 1, 6))]
    )
    rows = [episode.to_row() for episode in find_episodes(table_of(results))]
    assert [(row["onset_seen"], row["offset_seen"]) for row in rows] == expected


def test_variable_frame_rate_pause_is_no_gap():
    times_s = [s for s in np.arange(125) / 25 if not 1.5 < s < 3.5]
    results = [
        FrameResult("a", n, s, (build_face(compute_trapezoid(s, 1, 4)),))
        for n, s in enumerate(times_s)
    ]
    (episode,) = find_episodes(table_of(results))
    assert episode.course.apex_s == pytest.approx(2.5)


def test_episodes_command_writes_each_track(command, tmp_path, read_csv):
    status, _, stderr = command(
        "episodes", write_results(tmp_path / "t.csv", build_study()), "-o", "e.csv"
    )
    assert status == 0
    assert "2 episodes in 1 video: happiness 1, surprise 1." in stderr
    assert "half.jpg" in stderr
    assert [list(row.values())[:7] for row in read_csv(tmp_path / "e.csv")] == [
        ["talk.mp4", "0", "happiness", "1.04", "2.0", "2.96", "0.9"],
        ["talk.mp4", "1", "surprise", "6.64", "7.3", "7.96", "0.8"],
    ]
    command("episodes", "t.csv", "-o", "e.csv", "--force", "--min-peak", 0.85)
    assert len(read_csv(tmp_path / "e.csv")) == 1


def test_expression_option_filters_episodes(command, tmp_path, read_csv):
    args = [
        "episodes",
        write_results(tmp_path / "t.csv", build_interview()),
        "-o",
        "e.csv",
        "--expression",
    ]
    status, _, stderr = command(*args, "neutral")
    assert status == 2
    assert "only of happiness, surprise" in stderr
    assert command(*args, "Smile")[0] == 0
    assert [row["expression"] for row in read_csv(tmp_path / "e.csv")] == ["happiness"]


def test_pympi_reads_the_elan_file(command, tmp_path):
    classes = ("neutral", "<b>&\x01")
    results = build_video(
        "é 1.mp4",
        4,
        lambda s: [build_face(compute_trapezoid(s, 1, 3), classes[1], classes=classes)],
    )
    assert (
        command("episodes", write_results(tmp_path / "t.csv", results, classes), "-o", "e.eaf")[0]
        == 0
    )
    document = pympi.Eaf(tmp_path / "e.eaf")
    assert document.get_annotation_data_for_tier("track 0") == [(1040, 2960, "<b>&\\x01")]
    assert document.get_child_tiers_for("track 0") == ["track 0 phases"]
    assert document.get_annotation_data_for_tier("track 0 phases") == [
        (1040, 1360, "onset"),
        (1360, 2640, "apex"),
        (2640, 2960, "offset"),
    ]
    assert document.get_linked_files()[0]["MEDIA_URL"].endswith("/é 1.mp4")


@pytest.mark.parametrize("name", ["Zoë #1 100%.mp4", "a.MTS", "a.3gp"])
def test_elan_media_urls_are_raw_paths_with_a_video_mime_type(tmp_path, name):
    video_path = tmp_path / "My Study" / name
    (tmp_path / "out").mkdir()
    table = table_of(build_interview(str(video_path), rate_hz=5))
    (path,) = write_elan_files(tmp_path / "out" / "e.eaf", table, find_episodes(table))
    (descriptor,) = pympi.Eaf(path).get_linked_files()
    assert descriptor["MEDIA_URL"] == f"file:///{video_path.as_posix().removeprefix('/')}"
    assert descriptor["RELATIVE_MEDIA_URL"] == f"../My Study/{name}"
    assert descriptor["MIME_TYPE"].startswith("video/")


def test_elan_and_summary_times_keep_the_offset_of_a_late_video_stream(tmp_path):
    results = [replace(result, time_s=result.time_s + 1.5) for result in build_interview()]
    table = table_of(results)
    (path,) = write_elan_files(tmp_path / "e.eaf", table, find_episodes(table))
    assert pympi.Eaf(path).get_annotation_data_for_tier("track 0") == [(2540, 4460, "happiness")]
    row = next(summarize(table))
    assert (row["start_s"], row["seen_s"]) == (1.5, 7)


@pytest.mark.parametrize("parameter", ["min_rise", "min_peak", "min_duration_s"])
def test_threshold_errors_name_the_parameter(parameter):
    with pytest.raises(UsageError, match=f"`{parameter}` must be .* got -1"):
        Thresholds(**{parameter: -1})


def test_each_video_gets_an_elan_file_without_overwriting(command, tmp_path):
    results = [
        *build_interview("a/x.mp4"),
        *build_interview("b/X.mp4"),
        *build_video("c.mp4", 1, lambda _: []),
    ]
    write_results(tmp_path / "t.csv", results)
    (tmp_path / "e.c.eaf").write_text("mine")
    assert command("episodes", "t.csv", "-o", "e.eaf")[0] == 2
    assert [path.read_text() for path in tmp_path.glob("*.eaf")] == ["mine"]
    command("episodes", "t.csv", "-o", "e.eaf", "--force")
    tiers = {path.name: len(pympi.Eaf(path).tiers) for path in tmp_path.glob("*.eaf")}
    assert tiers == {"e.x.1.eaf": 4, "e.X.2.eaf": 4, "e.c.eaf": 0}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["t.csv", "-o", "t.csv", "--force"], "one of the inputs"),
        (["t.csv", "-o", "e.xlsx"], ".eaf"),
        (["t.csv", "-o", "e.csv", "--min-rise", "0"], "--min-rise must be above 0"),
        (["t.csv", "-o", "e.csv", "--min-duration", "-1"], "--min-duration must be"),
        (["t.csv", "-o", "e.csv"], "holds no video"),
        (["none.csv", "-o", "e.csv"], "no such file"),
    ],
)
def test_episodes_exits_2_for_invalid_arguments(command, tmp_path, args, message):
    write_results(tmp_path / "t.csv", [FrameResult("a.jpg", 0, None, (build_face(0.9),))])
    status, _, stderr = command("episodes", *args)
    assert status == 2
    assert message in stderr

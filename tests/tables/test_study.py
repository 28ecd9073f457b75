"""Trials, series and synchrony on synthetic results."""

from copy import replace

import numpy as np
import pandas
import pytest
from scipy import signal, stats
from support.synthetic_tables import build_face, build_interview, build_video, write_results

from mien import DatasetError, UsageError, report
from mien.tables import (
    compute_series,
    compute_synchrony,
    compute_trials,
    find_episodes,
    read_events,
    read_people,
    table_of,
    to_dataframe,
)
from mien.tables.elan import write_elan_files


def build_table(*intensities, rate_hz=10, source="talk.mp4"):
    """Return a DataFrame with a track for each array, in which NaN is an absent face."""
    frames = np.arange(len(intensities[0]))
    tracks = (
        pandas.DataFrame({"frame": frames, "time_s": frames / rate_hz, "intensity": values})
        .assign(source=source, track=track, p_happiness=values, p_neutral=1 - values)
        .assign(status="ok", expression="neutral", raw_intensity=values)
        .dropna()
        for track, values in enumerate(intensities)
    )
    return pandas.concat(tracks)


def generate_autoregression(seed, length=1200):
    values = signal.lfilter([1], [1, -0.97], np.random.default_rng(seed).normal(size=length))
    return (0.5 + values / 50).clip(0, 1)


@pytest.fixture
def load_events(tmp_path):
    def write_and_read(text, table, name="events.csv", tier=None):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_events(tmp_path / name, table, tier)

    return write_and_read


def test_trials_equal_pandas_statistics_of_the_raw_scores(command, tmp_path):
    random = np.random.default_rng(0)

    def get_faces(time_s):
        return [
            replace(build_face(0.5, track=track), raw_outputs={"intensity": random.random()})
            for track in (0, 1)
        ]

    path = write_results(tmp_path / "t.csv", build_video("talk.mp4", 20, get_faces, 30))
    (tmp_path / "e.csv").write_text(
        "source,onset_s,rating\ntalk.mp4,2.013,-2\ntalk,11,3\ntalk,2.5,1"
    )
    options = ["--window", "0.1", "2", "--baseline", "-1", "0", "-o", tmp_path / "o.csv"]
    assert command("trials", path, "--events", tmp_path / "e.csv", *options)[0] == 0
    frames, trials = pandas.read_csv(path), pandas.read_csv(tmp_path / "o.csv")
    assert trials.rating.tolist() == [-2, -2, 3, 3, 1, 1]
    for trial in trials.itertuples():
        faces = frames[frames.track == int(trial.person[-1])]
        offsets_s = (faces.time_s - trial.onset_s).round(6)
        window = faces.raw_intensity[offsets_s.between(0.1, 2, "left")]
        baseline = faces.raw_intensity[offsets_s.between(-1, 0, "left")]
        expected = (window.mean(), window.max(), window.mean() - baseline.mean(), 1)
        actual = (trial.mean_intensity, trial.max_intensity, trial.delta_intensity, trial.coverage)
        assert actual == pytest.approx(expected, abs=1e-4)


def test_trials_without_data_are_empty_and_named(load_events):
    table = table_of(build_interview())
    text = "source,onset_s\ntalk.mp4,4.2\ntalk.mp4,5\ntalk.mp4,60\nother.mp4,1\ntalk.mp4,7.75\n"
    trials = compute_trials(table, load_events(text, table), (0, 0.5), (-0.5, 0))
    rows = [row for row in trials if row["person"] in ("track 0", None)]
    statuses = ["no_face", "no_baseline", "outside_recording", "unknown_source", "ok"]
    assert [row["status"] for row in rows] == statuses
    assert [row["coverage"] for row in rows] == [0, 1, 0, None, 0.5]
    assert [row["mean_yaw_deg"] for row in rows] == [None, 10, None, None, 10]
    assert [row["delta_yaw_deg"] for row in rows] == [None, None, None, None, 0]
    assert "events.csv, line 5, other.mp4 at 1 s" in trials.warnings[-4]
    assert "line 4, talk.mp4 at 60 s" in trials.warnings[-3]


def test_trials_join_mapped_tracks_and_average_roll_on_the_circle(load_events, tmp_path):
    first, second = np.repeat([0.2, np.nan], 10), np.repeat([np.nan, 0.6], 10)
    frames = build_table(first, second)
    table = table_of(frames.assign(roll_deg=np.where(frames.track, -170, 178)))
    (tmp_path / "people.csv").write_text("source,person\ntalk.mp4,P1\n")
    people = read_people(tmp_path / "people.csv", table)
    events = load_events("onset_s,duration_s,person\n0,2,x\n1,1,y\n", table)
    complete, half = compute_trials(table, events, None, (-1, 0), people=people)
    assert (complete["person"], complete["event_person"], complete["mean_intensity"]) == (
        "P1",
        "x",
        0.4,
    )
    assert (complete["mean_roll_deg"], half["delta_roll_deg"]) == (-176, 12)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "e.csv",
            "\ufeffStudy 1\r\n\r\nSource ; ONSET_S;duration_s;rating\r\na;61,5;2;-0,5\r\n;;;\r\n",
        ),
        ("e.csv", "source,onset_s,duration_s,rating\nsub-1_task-x.mp4,1:01.5,2,-0.5\n"),
        ("sub-1_task-x_events.tsv", "onset\tduration\trating\n61.5\t2\t-0.5\n"),
    ],
    ids=["spreadsheet", "timestamp", "bids"],
)
def test_event_formats_give_the_same_event(load_events, name, text):
    videos = [build_table(np.zeros(3), source=f"data/sub-{n}_task-x.mp4") for n in (1, 10)]
    text = text.replace("\na;", "\ndata\\sub-1_task-x.mp4;")
    [event] = load_events(text, pandas.concat(videos), name).events
    assert (event.source, event.onset_s, event.duration_s) == ("data/sub-1_task-x.mp4", 61.5, 2)
    assert event.cells == {"rating": -0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,onset_s\na.mp4,1.5 s\n", "line 2: onset_s is '1.5 s'"),
        ("source,onset_s\nc.mp4,1\n", "No event's source"),
        ('source,onset_s\na.mp4,"1,250"\n', "thousands or decimals"),
        ("onset_s\n1\n", "which of 2 videos"),
        ("source,onset_s\n", "has no events"),
    ],
)
def test_invalid_events_are_rejected(load_events, text, message):
    table = pandas.concat([build_table(np.zeros(3), source=name) for name in ("a.mp4", "b.mp4")])
    with pytest.raises(DatasetError, match=message):
        load_events(text, table)


def test_elan_tier_gives_the_exported_episodes(tmp_path):
    table, path = table_of(build_interview()), tmp_path / "talk.eaf"
    episodes = find_episodes(table)
    write_elan_files(path, table, episodes)
    with pytest.raises(UsageError, match="'track 0 phases'"):
        read_events(path, table)
    [event] = read_events(path, table, "track 1").events
    assert (event.source, event.cells) == ("talk.mp4", {"condition": "surprise"})
    assert event.onset_s == pytest.approx(episodes[1].course.onset_s, abs=1e-3)


def test_series_holds_bin_means_and_leaves_gaps_empty():
    values = generate_autoregression(0, 60)
    with_gap = np.where((np.arange(60) // 20) == 1, np.nan, values)
    series = to_dataframe(compute_series(build_table(values, with_gap), 2, measures=["intensity"]))
    assert series.time_s.tolist() == [index / 2 for index in range(12)]
    for name, expected in (("intensity_track_0", values), ("intensity_track_1", with_gap)):
        np.testing.assert_allclose(series[name], expected.reshape(-1, 5).mean(axis=1), atol=1e-4)


@pytest.mark.parametrize("lag_s", [0.7, -1.2])
def test_synchrony_recovers_a_known_lag(lag_s):
    leading = generate_autoregression(1)
    lagging = (np.roll(leading, round(10 * lag_s)) + generate_autoregression(2)) / 2
    expected_r = np.mean(
        [np.corrcoef(leading[i : i + 100], lagging[i : i + 100])[0, 1] for i in range(0, 1200, 100)]
    )
    [row] = compute_synchrony(build_table(leading, lagging))
    assert (row["lag_s"], row["p_value"]) == (lag_s, 0.001)
    assert row["zero_lag_r"] == pytest.approx(expected_r, abs=1e-4)
    lagging[300:450] = np.nan
    [row] = compute_synchrony(build_table(leading, lagging))
    assert (row["lag_s"], row["window_count"]) == (lag_s, 10)


def test_synchrony_of_unrelated_autocorrelated_series_has_uniform_p_values():
    table = build_table(*map(generate_autoregression, range(12)))
    p_values = [row["p_value"] for row in compute_synchrony(table)]
    assert np.mean(np.array(p_values) < 0.05) < 0.12
    assert 0.4 < np.mean(p_values) < 0.6


def test_synchrony_names_what_it_cannot_test():
    values = generate_autoregression(0)
    [row] = result = compute_synchrony(build_table(values, np.full(1200, 0.3)))
    assert (row["status"], row["peak_r"]) == ("too_few_windows", None)
    assert "track 0 and track 1" in result.warnings[0]
    [row] = compute_synchrony(build_table(values[:30], values[30:60]))
    assert (row["status"], row["window_count"]) == ("too_few_windows", 0)
    table = pandas.concat([build_table(values, source=name) for name in ("a.mp4", "b.mp4")])
    assert [row["status"] for row in compute_synchrony(table)] == ["no_pair"] * 2
    [row] = compute_synchrony(table, across_sources=True)
    assert (row["source_b"], row["peak_r"], row["lag_s"]) == ("b.mp4", 1, 0)


def test_event_means_have_t_intervals_over_persons(load_events):
    levels = np.array([0.1, 0.3, 0.8])
    table = table_of(build_table(*(np.tile(np.repeat([0, level], 10), 3) for level in levels)))
    events = load_events("onset_s,condition\n1,Joke\n3,joke\n5,joke\n", table)
    assert {event.cells["condition"] for event in events.events} == {"joke"}
    figure = report.plot_event_means(table, events, (0, 1), (-1, 0))
    [axes], [label] = figure.axes, figure.legends[0].get_texts()
    assert label.get_text() == "joke (trials: 9, persons: 3)"
    np.testing.assert_allclose(axes.lines[0].get_ydata(), np.repeat([0, 0.4], 10), atol=1e-6)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    expected = stats.t.interval(0.95, 2, levels.mean(), stats.sem(levels))
    assert (band.min(), band.max()) == pytest.approx(expected, abs=1e-4)


def test_elan_reference_tier_has_its_parents_times_and_the_media_origin(load_events):
    text = """<ANNOTATION_DOCUMENT><HEADER>
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/talk.wav"/>
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/study/talk.mp4" TIME_ORIGIN="500"/></HEADER>
    <TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="1000"/>
    <TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="3000"/></TIME_ORDER>
    <TIER TIER_ID="turn"><ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a1"
    TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2"/></ANNOTATION></TIER>
    <TIER TIER_ID="topic"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
    <ANNOTATION_VALUE>joke</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
    </ANNOTATION_DOCUMENT>"""
    [event] = load_events(text, build_table(np.zeros(3)), "e.eaf", "topic").events
    assert (event.source, event.onset_s, event.duration_s) == ("talk.mp4", 1.5, 2)
    assert event.cells == {"condition": "joke"}


def test_conversation_commands_write_both_persons(command, tmp_path):
    leading, path = generate_autoregression(1), tmp_path / "t.csv"
    table = build_table(leading, np.roll(leading, 5))
    table.assign(person=table.track).to_csv(path, index=False)
    outputs = ["-o", tmp_path / "series.csv", "--figure", tmp_path / "series.png"]
    assert command("series", path, "--measure", "happiness", *outputs)[0] == 0
    columns = pandas.read_csv(tmp_path / "series.csv").columns.tolist()
    assert columns == ["source", "time_s", "p_happiness_person_0", "p_happiness_person_1"]
    assert (tmp_path / "series.png").read_bytes().startswith(b"\x89PNG")
    assert command("series", path, *outputs)[0] == 2
    assert command("synchrony", path, "-o", tmp_path / "synchrony.csv")[0] == 0
    assert pandas.read_csv(tmp_path / "synchrony.csv").lag_s.tolist() == [0.5]

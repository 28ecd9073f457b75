"""What counts as an episode: shown classes, cuts, occlusion, unsmoothed onsets and persons."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pympi
import pytest
from support.synthetic_tables import (
    CLASSES,
    build_face,
    build_video,
    compute_trapezoid,
    write_results,
)

from mien import UsageError
from mien.core.attributes import ACTION_UNITS, ATTRIBUTES
from mien.tables import find_episodes, read_people, read_table, summarize, table_of, to_dataframe
from mien.tables.schema import build_columns, iter_rows
from mien.tables.writers import write_table


def add_outputs(face, **outputs):
    return replace(face, outputs=face.outputs | outputs)


def build_cut_smile():
    """One smile from 1 to 4 s, with a new track from 2.4 s."""
    return build_video(
        "a.mp4", 5, lambda s: [build_face(compute_trapezoid(s, 1, 4), track=int(s >= 2.4))]
    )


def test_intensity_peak_with_neutral_as_top_class_is_no_episode():
    results = build_video("a", 4, lambda s: [build_face(compute_trapezoid(s, 1, 3, 0.45))])
    assert not find_episodes(results)


def test_episode_class_is_the_top_class_of_some_frame():
    def build_faces(time_s):
        face = build_face(compute_trapezoid(time_s, 1, 3))
        scores = (0.3, 0.2, 0.5) if time_s == 2 else (0.5, 0.4, 0.1)
        return [add_outputs(face, probabilities=dict(zip(CLASSES, scores, strict=True)))]

    (episode,) = find_episodes(build_video("a", 4, build_faces))
    assert (episode.expression, episode.peak_probability) == ("surprise", 0.5)


@pytest.mark.parametrize(
    ("speaking", "probability", "expected_count"), [(0.8, 0.45, 0), (0.8, 0.7, 1), (0.1, 0.45, 1)]
)
def test_episode_during_speech_needs_a_majority_class(speaking, probability, expected_count):
    def build_faces(time_s):
        face = build_face(compute_trapezoid(time_s, 1, 3))
        scores = (0.9 - 1.2 * probability, probability, 0.1 + 0.2 * probability)
        probabilities = dict(zip(CLASSES, scores, strict=True))
        return [add_outputs(face, probabilities=probabilities, speaking=speaking)]

    assert len(find_episodes(build_video("a", 4, build_faces))) == expected_count


def test_episode_row_ends_with_person_duration_and_peak_probability():
    (episode,) = find_episodes(
        build_video("a", 4, lambda s: [build_face(compute_trapezoid(s, 1, 3))])
    )
    assert list(episode.to_row().items())[-3:] == [
        ("person", None),
        ("duration_s", 1.92),
        ("peak_probability", 0.9),
    ]


@pytest.mark.parametrize(("probability", "expected"), [(0.95, [(0, 1.96, 0, 0)]), (0.6, [])])
def test_clear_expression_sustained_through_a_shot_counts_once(probability, expected):
    episodes = find_episodes(build_video("a", 2, lambda _: [build_face(probability)]))
    timings = [episode.course for episode in episodes]
    assert [(t.onset_s, t.offset_s, t.onset_seen, t.offset_seen) for t in timings] == expected


@pytest.mark.parametrize("quality", ["occluded", "extreme_pose"])
def test_unreliable_frames_start_no_episode(quality):
    def build_faces(time_s):
        intensity = compute_trapezoid(time_s, 1, 3) + compute_trapezoid(time_s, 4, 6)
        return [build_face(intensity, quality=quality if 1.2 < time_s < 2.8 else "ok")]

    (episode,) = find_episodes(build_video("a", 7, build_faces))
    assert episode.course.apex_s == pytest.approx(5)


def test_onset_and_offset_come_from_unsmoothed_intensity(tmp_path):
    times_s = np.arange(100) / 25
    raw = np.where((times_s >= 1.1) & (times_s < 3), 0.9, 0.02)
    weights = 0.5 ** (4 * ((times_s[:, None] - times_s) / 0.3) ** 2)
    smoothed = weights @ raw / weights.sum(axis=1)

    def build_faces(time_s):
        index = round(time_s * 25)
        return [replace(build_face(smoothed[index]), raw_outputs={"intensity": raw[index]})]

    path = write_results(tmp_path / "t.csv", build_video("a", 4, build_faces))
    (episode,) = find_episodes(read_table(path))
    assert (episode.course.onset_s, episode.course.offset_s) == pytest.approx((1.1, 3), abs=0.02)


def test_expression_across_a_cut_counts_once_with_a_person_map(command, tmp_path, read_csv):
    write_results(tmp_path / "t.csv", build_cut_smile())
    (tmp_path / "people.csv").write_text("source,person\na.mp4,P1\n")
    for name, output in (("episodes", "e.csv"), ("episodes", "e.eaf"), ("summarize", "s.csv")):
        assert command(name, "t.csv", "--people", "people.csv", "-o", output)[0] == 0
    (row,) = read_csv(tmp_path / "e.csv")
    assert (row["person"], row["onset_s"], row["offset_s"]) == ("P1", "1.04", "3.96")
    assert read_csv(tmp_path / "s.csv")[0]["episodes"] == "1"
    assert list(pympi.Eaf(tmp_path / "e.eaf").tiers) == ["person P1", "person P1 phases"]


@pytest.mark.parametrize(("cell", "expected"), [(0.0, "0"), ("007", "007"), ("Zoë", "Zoë")])
def test_person_column_joins_tracks(cell, expected):
    dataframe = to_dataframe(build_cut_smile()).assign(person=cell)
    (row,) = summarize(dataframe)
    assert (row["track"], row["person"], row["tracks"], row["episodes"]) == (0, expected, "0 1", 1)
    assert list(to_dataframe([row])) == list(row)


def test_person_column_does_not_join_faces_of_one_frame():
    results = build_video("a", 1, lambda _: [build_face(0.1), build_face(0.1, track=1)])
    rows = summarize(to_dataframe(results).assign(person="P1"))
    assert [(row["person"], row["tracks"]) for row in rows] == [("P1", "0"), ("P1", "1")]


def test_alternating_tracks_of_one_person_count_their_time_once(tmp_path):
    table = table_of(build_video("a", 4, lambda s: [build_face(0.1, track=round(s * 25) % 3)]))
    (tmp_path / "people.csv").write_text("source,person\na,P1\n")
    (row,) = summarize(table, read_people(tmp_path / "people.csv", table))
    assert row["seen_s"] == 4


def test_action_unit_episodes_include_short_blinks(command, tmp_path, read_csv):
    def build_faces(time_s):
        values = {"au12": compute_trapezoid(time_s, 1, 3), "au43": float(2 <= time_s < 2.1)}
        return [add_outputs(build_face(0.1), action_units=dict.fromkeys(ACTION_UNITS, 0) | values)]

    rows = chain.from_iterable(map(iter_rows, build_video("a", 4, build_faces)))
    write_table(tmp_path / "t.csv", build_columns(CLASSES, [ATTRIBUTES["action_units"]]), rows)
    for unit, expected in (("AU12", ("au12", "2.0")), ("43", ("au43", "2.04"))):
        assert command("episodes", "t.csv", "--action-unit", unit, "-o", f"{unit}.csv")[0] == 0
        (row,) = read_csv(tmp_path / f"{unit}.csv")
        assert (row["expression"], row["apex_s"]) == expected
    status, _, stderr = command("episodes", "t.csv", "--action-unit", "au99", "-o", "e.csv")
    assert status == 2
    assert "--action-unit must be one of au01" in stderr


def test_action_unit_episodes_need_the_columns():
    with pytest.raises(UsageError, match="has no action units"):
        find_episodes(build_cut_smile(), action_unit="au12")

import re

import pytest
from support.synthetic_tables import build_face, build_interview, build_study, write_results

from mien import FrameResult
from mien.tables import summarize, table_of


def select_cells(row, *names):
    return tuple(row[name] for name in names)


def test_every_source_and_track_has_a_row():
    rows = {(row["source"], row["track"]): row for row in summarize(table_of(build_study()))}
    assert len(rows) == 8
    track_row = rows["talk.mp4", 0]
    assert select_cells(track_row, "frames", "start_s", "end_s", "seen_s") == (175, 0, 7.96, 7)
    assert select_cells(track_row, "episodes", "n_happiness", "n_surprise") == (1, 1, 0)
    assert select_cells(
        track_row, "doubtful_share", "episodes_per_min", "mean_intensity"
    ) == pytest.approx((1 / 7, 60 / 7, 0.9 * 1.6 / 7), abs=1e-4)
    photo = rows["photos/one.jpg", 0]
    assert select_cells(photo, "expression", "share_surprise", "seen_s") == ("surprise", 1, None)
    assert select_cells(rows["wall.jpg", None], "status", "frames") == ("no_face", 0)
    assert select_cells(rows["half.jpg", None], "status", "error") == (
        "unreadable",
        "it is cut short",
    )


def test_fractions_are_weighted_by_time():
    samples = [(0, 0.9), (0.7, 0), (0.8, 0), (0.9, 0)]
    results = [FrameResult("a", n, s, (build_face(p),)) for n, (s, p) in enumerate(samples)]
    (row,) = summarize(table_of(results))
    assert select_cells(row, "seen_s", "share_happiness", "expression") == (1, 0.7, "happiness")


def test_column_names_are_valid_in_r_and_spss():
    classes = ("a b", "A-b", "<>")
    photo = FrameResult("a", 0, None, (build_face(0.9, "<>", classes=classes),))
    (row,) = summarize(table_of([photo]))
    assert all(re.fullmatch(r"[a-z]\w*[^_]", name) for name in row)
    assert len({name.lower() for name in row if name.startswith("share_")}) == 3


@pytest.fixture
def summarize_with_mapping(command, tmp_path):
    write_results(
        tmp_path / "t.csv", [*build_interview("day 1/a.mp4"), *build_interview("day 2/a.mp4")]
    )

    def run_command(text):
        (tmp_path / "people.csv").write_text(text, "utf-8")
        return command("summarize", "t.csv", "--people", "people.csv", "-o", "s.csv")

    return run_command


def test_person_mapping_merges_tracks_and_keeps_unmapped_ones(
    summarize_with_mapping, tmp_path, read_csv
):
    lines = ["day 1\\a.mp4;;P1", "./day 1/a.mp4;1,0;=P2", "day 2/a.mp4;0;p1 ", "day 2/a.mp4;2;P1"]
    status, _, stderr = summarize_with_mapping(
        "\n".join(["\ufeffSource;Track;Person", *lines, "b.mp4;0;P3"])
    )
    assert status == 0
    assert "line 6, b.mp4" in stderr
    assert "day 2/a.mp4, track 1" in stderr
    assert [
        select_cells(row, "person", "tracks", "seen_s") for row in read_csv(tmp_path / "s.csv")
    ] == [
        ("P1", "0 2", "8.0"),
        ("'=P2", "1", "4.0"),
        ("P1", "0 2", "8.0"),
        ("", "1", "4.0"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.mp4,0,P1", "line 2: a.mp4 may be day 1/a.mp4 or day 2/a.mp4"),
        ("day 1/a.mp4,7,P1", "has no track '7'"),
        ("day 1/a.mp4,0,P1\nday 1/a.mp4,0,P2", "line 3: line 2 assigns these faces to P1"),
        ("day 1/a.mp4,,P1", "in view together at 6 s"),
        ("day 1/a.mp4,0,#REF!", "line 2: the person is #REF!"),
        ("b.mp4,0,P1", "none of the sources"),
    ],
)
def test_invalid_person_mapping_exits_2_without_output(
    summarize_with_mapping, tmp_path, rows, message
):
    status, _, stderr = summarize_with_mapping(f"source,track,person\n{rows}\n")
    assert status == 2
    assert message in stderr
    assert not (tmp_path / "s.csv").exists()

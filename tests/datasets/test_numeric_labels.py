"""Numeric columns of label tables, and ELAN files as labels."""

import pytest
from pympi import Eaf
from support.synthetic_tables import build_interview

from mien import DatasetError, UsageError
from mien.datasets.loading import load_dataset
from mien.datasets.targets import TargetScale
from mien.tables import find_episodes, table_of
from mien.tables.elan import write_elan_files


@pytest.fixture
def load_table(tmp_path):
    def load_lines(*lines, **options):
        for name in "abc":
            (tmp_path / f"{name}.png").touch()
        (tmp_path / "labels.csv").write_text("\n".join(lines) + "\n", "utf-8")
        return load_dataset(tmp_path, **options)

    return load_lines


def test_targets_are_read_with_missing_cells_and_their_own_scales(load_table):
    dataset = load_table(
        "path;label;AU 4;AU12_r;Valence;age",
        "a.png;smile;B;0,5;\N{MINUS SIGN}0,8;31",
        "b.png;NA;;4;0,25;45",
        "c.png;;NA;;;60",
    )
    assert [(sample.label, sample.targets) for sample in dataset.samples] == [
        ("smile", {"au04": 2, "au12": 0.5, "valence": -0.8}),
        ("", {"au12": 4, "valence": 0.25}),
    ]
    assert dataset.classes == ("smile",)
    assert dataset.targets == (
        TargetScale("au04", 0, 5, 1.5),
        TargetScale("au12", 0, 5, 1.5),
        TargetScale("valence", -1, 1, 0, is_inferred=True),
    )
    assert "Columns not used: age." in dataset.notes[0]
    assert "no label and no target value, not used: 1." in dataset.notes[1]


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([], TargetScale("au12", 0, 1, 0.5)),
        (["AU12:0:5"], TargetScale("au12", 0, 5, 1.5)),
        (["Pain score"], TargetScale("pain_score", 2, 8, 5, is_inferred=True)),
        (["pain_score:0:10:3"], TargetScale("pain_score", 0, 10, 3)),
    ],
)
def test_requested_targets_replace_the_default_ones(load_table, targets, expected):
    dataset = load_table("path,au12,Pain score", "a.png,0,2", "b.png,1,7.5", targets=targets)
    assert (dataset.classes, dataset.targets) == ((), (expected,))


def test_time_columns_are_found_or_reported_under_other_names(load_table, tmp_path):
    (tmp_path / "a.mp4").touch()
    (sample,) = load_table("Path,Label,Start (s),End s", "a.mp4,x,1,2.5").samples
    assert (sample.source.start_s, sample.source.end_s) == (1, 2.5)
    notes = load_table("path,label,onset,offset", "a.mp4,x,1,2.5").notes
    assert notes[0].startswith("onset, offset: not read as times.")


def test_column_of_words_is_not_a_target(load_table):
    dataset = load_table("path,label,valence", "a.png,x,positive", "b.png,y,negative")
    assert (dataset.classes, dataset.targets) == (("x", "y"), ())


@pytest.mark.parametrize(
    ("lines", "targets", "message"),
    [
        (["path,au12", "a.png,1", "b.png,9"], [], "line 3: au12 is 9, outside its scale of 0 to 5"),
        (["path,valence", "a.png,1", "b.png,high"], [], "line 3: valence is 'high', not a number"),
        (["path,valence", "a.png,1", "b.png,inf"], [], "line 3: valence is 'inf', not a number"),
        (["path,valence", "a.png,1", "a.png,0"], [], "line 3: a.png is also on line 2"),
        (["path,pain", 'a.png,"1,200"'], ["pain"], "line 2: the comma in the pain 1,200"),
        (["path,au4,AU04", "a.png,1,1"], [], "au04 is duplicated"),
        (["path,au12", "a.png,1"], ["au12", "pain"], "no values in a column pain"),
        (["path,au12", "a.png,1"], ["au12:5:0"], "MIN below MAX"),
        (["path,label,x,y,width,height", "a.png,x,1,1,,9"], [], "line 2: x, y, width and height"),
    ],
)
def test_invalid_target_or_box_is_named(load_table, lines, targets, message):
    with pytest.raises((DatasetError, UsageError), match=message):
        load_table(*lines, targets=targets)


def write_elan(path, tiers, url="file:///C:/My Study/Zoë 1.mp4"):
    """Write with pympi. `tiers` maps (name, participant) to (start_ms, end_ms, value) tuples."""
    document = Eaf()
    document.add_linked_file("file:///C:/My Study/sound.wav")
    document.add_linked_file(url, mimetype="video/mp4", time_origin=500)
    for (name, participant), annotations in tiers.items():
        document.add_tier(name, part=participant)
        for annotation in annotations:
            document.add_annotation(name, *annotation)
    document.to_file(str(path))
    (path.parent / "Zoë 1.mp4").touch()
    return path


def describe_samples(dataset):
    return [(s.source.start_s, s.source.end_s, s.source.face, s.label) for s in dataset.samples]


def test_elan_tiers_give_classes_and_targets_of_a_moved_video(tmp_path):
    tiers = {
        ("face", "p01"): [(0, 1000, "Smile"), (1000, 2000, "smile"), (2000, 3000, "")],
        ("AU12", None): [(0, 1000, "C"), (4000, 5000, "0")],
        ("speech", None): [(0, 5000, "hello")],
    }
    dataset = load_dataset(write_elan(tmp_path / "a.eaf", tiers), tiers=["face"])
    assert describe_samples(dataset) == [
        (0.5, 1.5, None, "smile"),
        (1.5, 2.5, None, "smile"),
        (4.5, 5.5, None, ""),
    ]
    assert [sample.targets for sample in dataset.samples] == [{"au12": 3}, None, {"au12": 0}]
    assert dataset.subjects == {"p01"}
    assert dataset.samples[0].source.path == tmp_path / "Zoë 1.mp4"
    assert dataset.notes[0] == "Tiers not used: speech."
    assert load_dataset(tmp_path).classes == ()


def test_exported_episodes_are_read_back_as_labels_of_their_tracks(tmp_path):
    (video_path := tmp_path / "videos" / "100% talk.mp4").parent.mkdir()
    video_path.touch()
    table = table_of(build_interview(str(video_path)))
    episodes = find_episodes(table)
    write_elan_files(tmp_path / "talk.eaf", table, episodes)
    write_elan_files(tmp_path / "empty.eaf", table, [])
    assert "Files with no annotations: 1 (empty.eaf)." in load_dataset(tmp_path).notes
    rows = [episode.to_row() for episode in episodes]
    assert describe_samples(load_dataset(tmp_path)) == [
        (row["onset_s"], row["offset_s"], ("track", row["track"]), row["expression"])
        for row in rows
    ]
    assert len(rows) == 2


@pytest.mark.parametrize(
    ("options", "url", "message"),
    [
        ({}, "Zoë 1.mp4", "set `tiers` for classes, or `targets` for numbers, to one of 'A', 'B'"),
        ({"tiers": ["A", "B"]}, "Zoë 1.mp4", "'A' and 'B' label the same face"),
        ({"tiers": ["A", "C"]}, "Zoë 1.mp4", "no annotations in a tier 'C'"),
        ({"targets": ["A"]}, "Zoë 1.mp4", "annotation at 0.5 s: a is 'x', not a number"),
        ({"tiers": ["A"]}, "file:///old/b.mp4", "its video /old/b.mp4 is missing"),
        ({"tiers": ["A"]}, "file:///old/b.wav", "links no video"),
    ],
)
def test_unusable_elan_file_is_named(tmp_path, options, url, message):
    tiers = {(name, None): [(0, 1000, "x")] for name in "AB"}
    with pytest.raises((DatasetError, UsageError), match=message):
        load_dataset(write_elan(tmp_path / "a.eaf", tiers, url), **options)

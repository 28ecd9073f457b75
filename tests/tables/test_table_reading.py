import csv
import io
import json
import random
import re
from copy import replace

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import save_image
from support.synthetic_tables import build_face, build_study, build_video, write_results

from mien import DatasetError, FrameResult, MienError, UsageError
from mien.core.labels import EXPRESSIONS
from mien.tables import (
    arrow_readers,
    compute_series,
    find_episodes,
    read_table,
    readers,
    summarize,
    table_of,
    to_dataframe,
    validation,
)

RESULTS = build_study(rate_hz=5)


def compute_outputs(table):
    return list(summarize(table)), [episode.to_row() for episode in find_episodes(table)]


EXPECTED = compute_outputs(table_of(RESULTS))


@pytest.fixture(autouse=True)
def read_small_files_with_arrow(monkeypatch):
    """The other test modules read their small tables row by row."""
    monkeypatch.setattr(arrow_readers, "MIN_TEXT_BYTES", 0)


@pytest.fixture(scope="module")
def clean_csv(tmp_path_factory):
    return write_results(tmp_path_factory.mktemp("table") / "clean.csv", RESULTS).read_text("utf-8")


def format_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def map_cells(transform):
    return lambda rows: format_csv(
        [rows[0], *([transform(cell) for cell in row] for row in rows[1:])]
    )


def drop_columns(*names):
    return lambda rows: format_csv(
        [cell for name, cell in zip(rows[0], row, strict=True) if name not in names] for row in rows
    )


def set_cell(name, value, line=2):
    def transform(rows):
        rows[line - 1][rows[0].index(name)] = value
        return format_csv(rows)

    return transform


def write_transformed(directory, clean_csv, transform):
    path = directory / "changed.csv"
    path.write_text(transform(list(csv.reader(io.StringIO(clean_csv)))), "utf-8", newline="")
    return path


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("disabled_reader", ["arrow", "rows"])
def test_each_format_matches_in_memory_results(tmp_path, monkeypatch, suffix, disabled_reader):
    def decline_file(*_):
        raise readers.UnsupportedTableError

    if disabled_reader == "arrow":
        monkeypatch.setattr(validation, "iter_arrow_batches", decline_file)
    else:
        table_format = replace(readers._FORMATS[suffix], iter_batches=decline_file)
        monkeypatch.setitem(readers._FORMATS, suffix, table_format)
        monkeypatch.setattr(arrow_readers, "_BLOCK_BYTES", 2000)
        monkeypatch.setattr(arrow_readers, "_PARQUET_BATCH_SIZE", 11)
    assert compute_outputs(read_table(write_results(tmp_path / f"t{suffix}", RESULTS))) == EXPECTED


def test_target_columns_are_measures_unless_they_hold_text(tmp_path):
    frames = to_dataframe(RESULTS).assign(Target_Valence=-3.5, target_emotion="joy")
    frames.to_csv(tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert table.measure_columns == ["intensity", "yaw_deg", "target_valence"]
    assert next(summarize(table))["mean_target_valence"] == -3.5
    assert compute_series(table, measures=["valence"]).rows[0]["target_valence_track_0"] == -3.5


RESAVE_TRANSFORMS = {
    "BOM and title": lambda rows: "\ufeffStudy 2,,\n\n" + format_csv(rows) + ",,,\n\n",
    "decimal commas": lambda rows: format_csv(
        ([re.sub(r"^(-?\d+)\.", r"\1,", cell) for cell in row] for row in rows), delimiter=";"
    ),
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "shuffled": lambda rows: format_csv(
        [rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1)]
    ),
    "columns reversed": lambda rows: format_csv(row[::-1] for row in rows),
    "whole numbers with a point": map_cells(lambda cell: f"{cell}.0" if cell.isdigit() else cell),
    "NA": map_cells(lambda cell: cell or "NA"),
    "unescaped formulas": map_cells(lambda cell: cell.lstrip("'")),
    "space before quotes": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL).replace(
        '","', '", "'
    ),
    "title and blank lines": lambda rows: "Study 2\r\n\r\n\n" + format_csv(rows),
    "padded": map_cells(lambda cell: f" {cell} "),
    "row names": lambda rows: format_csv(
        ([n or "", *row] for n, row in enumerate(rows)), quoting=csv.QUOTE_ALL
    ),
    "repeated header": lambda rows: format_csv([*rows[:9], rows[0], *rows[9:]]),
    "capitals": lambda rows: format_csv([map(str.capitalize, rows[0]), *rows[1:]]),
    "no status": drop_columns("status", "x", "confidence", "raw_intensity"),
    "no frame": drop_columns("frame", "expression"),
}


@pytest.mark.parametrize("transform", RESAVE_TRANSFORMS.values(), ids=RESAVE_TRANSFORMS)
def test_resaved_table_gives_the_same_output(tmp_path, clean_csv, transform):
    assert (
        compute_outputs(read_table(write_transformed(tmp_path, clean_csv, transform))) == EXPECTED
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (drop_columns("source"), "no header with the column source"),
        (drop_columns("time_s"), "no column time_s"),
        (drop_columns("track"), "no column track"),
        (drop_columns("p_surprise"), "line 43: the expression 'surprise' has no p_ column"),
        (drop_columns("p_surprise", "expression"), "add up to 0.600, not 1"),
        (set_cell("time_s", "00:01"), "line 2: time_s is '00:01', not a number"),
        (set_cell("time_s", "", 5), "line 5: time_s is empty"),
        (set_cell("time_s", "0", 3), "line 3: another row has the same"),
        (set_cell("time_s", "1,003", 20), "line 20: frame 18 has the time 1.003 s"),
        (set_cell("track", "0.5"), "not an integer"),
        (set_cell("intensity", "85%"), "intensity is '85%'"),
        (set_cell("intensity", ""), "intensity is empty"),
        (set_cell("p_neutral", "1.234.567"), "thousands separator"),
        (set_cell("status", "Total"), "the status 'Total'"),
        (set_cell("x", "track", 1), "the column track is duplicated"),
        (lambda rows: format_csv(rows[:1]), "has no rows"),
        (lambda rows: format_csv([*rows[:3], rows[3][:15]]), "line 4: p_happiness is empty"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, clean_csv, transform, message):
    with pytest.raises(DatasetError, match=re.escape(message)):
        read_table(write_transformed(tmp_path, clean_csv, transform))


def test_missing_optional_column_warns_and_gives_empty_statistics(tmp_path, clean_csv):
    table = read_table(write_transformed(tmp_path, clean_csv, drop_columns("quality", "intensity")))
    assert [note.split()[5] for note in table.warnings] == ["intensity,", "quality,"]
    assert {(row["doubtful_share"], row["episodes"]) for row in summarize(table)} == {(None, None)}
    with pytest.raises(UsageError, match="no intensity"):
        find_episodes(table)


def test_class_names_mangled_by_r_are_restored(tmp_path):
    classes = ("at rest", "=half-smile")
    photos = [
        FrameResult(f"{p}.jpg", 0, None, (build_face(p, classes[1], classes=classes),))
        for p in (0, 1)
    ]
    path = write_results(tmp_path / "t.csv", photos, classes)
    path.write_text(
        path.read_text().replace("p_at rest", "p_at.rest").replace("p_=half-", "p_.half.")
    )
    assert set(read_table(path).classes) == set(classes)


def test_jsonl_may_omit_empty_cells_across_batches(tmp_path):
    results = build_video("a.mp4", 170, lambda time_s: [build_face(0.2)] * (time_s >= 168))
    path = write_results(tmp_path / "t.jsonl", results)
    rows = map(json.loads, path.read_text().splitlines())
    sparse_rows = ({name: cell for name, cell in row.items() if cell is not None} for row in rows)
    path.write_text("\n".join(map(json.dumps, sparse_rows)))
    (row,) = summarize(read_table(path))
    assert (row["start_s"], row["frames"], row["mean_p_happiness"]) == (168, 50, 0.2)


def test_run_record_is_read_and_validated(command, tmp_path, portrait):
    command("analyze", save_image(tmp_path / "a.png", portrait), "-o", "t.csv")
    path, record = tmp_path / "t.csv", tmp_path / "t.csv.run.json"
    header, row = path.read_text().splitlines()
    path.write_text(f"{header},p_value\n{row},0.5\n{row.replace('a.png', 'b.png')},0.5\n")
    table = read_table(path)
    assert set(table.classes) == set(table.run.model.classes)
    assert "holds 2 faces, but its run record counts 1" in table.warnings[0]
    path.write_text(f"{header.replace(',p_fear', ',fear')}\n{row}\n")
    with pytest.raises(DatasetError, match="no column p_fear"):
        read_table(path)
    for text, message in (('{"format_version": 99}', "Upgrade Mien"), ("[", "cannot be read")):
        record.write_text(text)
        with pytest.raises(DatasetError, match=message):
            read_table(path)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_corrupted_file_gives_a_table_or_mien_error(tmp_path, suffix):
    path = write_results(tmp_path / f"t{suffix}", build_study(rate_hz=1))
    content, error_messages = path.read_bytes(), []

    @given(st.integers(0, len(content)), st.integers(0, 40), st.binary(max_size=4))
    def read_corrupted(start, length, replacement):
        path.write_bytes(content[:start] + replacement + content[start + length :])
        try:
            compute_outputs(read_table(path))
        except MienError as error:
            error_messages.append(str(error))

    read_corrupted()
    assert error_messages
    assert all(path.name in message for message in error_messages)


def test_dataframe_matches_parquet_and_keeps_nullable_integers(tmp_path):
    frame = to_dataframe(iter(RESULTS))
    stored = pandas.read_parquet(write_results(tmp_path / "t.parquet", RESULTS))
    pandas.testing.assert_frame_equal(frame, stored.astype(frame.dtypes))
    assert (frame["track"].dtype, frame["track"].isna().sum()) == ("Int64", 7)
    assert to_dataframe([]).empty


def test_upper_case_header_gives_the_same_summary_columns(tmp_path):
    results = [FrameResult("a.jpg", 0, None, (build_face(0.9, classes=EXPRESSIONS),))]
    path = write_results(tmp_path / "t.csv", results, EXPRESSIONS)
    header, body = path.read_text("utf-8").split("\n", 1)
    path.write_text(f"{header.upper()}\n{body}", "utf-8")
    assert list(next(summarize(read_table(path))).items()) == list(next(summarize(results)).items())

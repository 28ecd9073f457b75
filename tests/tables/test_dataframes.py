import inspect

import pandas
import pytest
from support.synthetic_tables import build_study, write_results

from mien import DatasetError, UsageError, report, tables
from mien.tables import Thresholds, find_episodes, summarize, table_of, to_dataframe

RESULTS = build_study(rate_hz=5)


@pytest.mark.parametrize(
    "load_dataframe",
    [
        lambda _: to_dataframe(RESULTS),
        lambda _: to_dataframe(RESULTS).set_index(["source", "track"]),
        lambda _: to_dataframe(RESULTS).sample(frac=1, random_state=0),
        lambda _: to_dataframe(RESULTS).astype({"expression": "category"}),
        lambda path: pandas.read_csv(write_results(path, RESULTS)),
        lambda path: pandas.read_csv(write_results(path, RESULTS), dtype_backend="pyarrow"),
    ],
    ids=["plain", "indexed", "shuffled", "categorical", "read_csv", "pyarrow"],
)
def test_dataframe_gives_the_same_output_as_results(tmp_path, load_dataframe):
    dataframe = load_dataframe(tmp_path / "t.csv")
    assert list(summarize(dataframe)) == list(summarize(table_of(RESULTS)))
    assert find_episodes(dataframe) == find_episodes(table_of(RESULTS))


def test_plots_and_report_accept_a_dataframe(tmp_path):
    dataframe = to_dataframe(RESULTS)
    assert report.plot_timeline(dataframe).axes[0].get_title() == "talk.mp4, track 0"
    assert len(report.plot_distribution(dataframe).axes[0].containers) == 3
    report.write_report(dataframe, tmp_path / "r.html")
    assert "talk.mp4" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "function"), [("episodes", find_episodes), ("summarize", summarize)]
)
def test_dataframe_equals_the_command_output(command, tmp_path, name, function):
    command(name, write_results(tmp_path / "t.csv", RESULTS), "-o", "out.parquet")
    dataframe = to_dataframe(function(RESULTS))
    stored = pandas.read_parquet(tmp_path / "out.parquet")
    pandas.testing.assert_frame_equal(dataframe, stored.astype(dataframe.dtypes))
    assert dataframe["track"].dtype == "Int64"


def test_empty_episode_list_keeps_the_episode_columns():
    dataframe = to_dataframe(find_episodes(RESULTS, Thresholds(min_peak=1)))
    assert dataframe.empty
    assert "apex_s" in dataframe


@pytest.mark.parametrize("function", [to_dataframe, table_of, find_episodes])
def test_consumed_iterator_raises(function):
    results = iter(RESULTS)
    function(results)
    with pytest.raises(UsageError, match="already consumed"):
        function(results)


@pytest.mark.parametrize("column", ["source", "track", "time_s"])
def test_missing_dataframe_column_is_named(column):
    with pytest.raises(DatasetError, match=f"The DataFrame has no column {column}"):
        table_of(to_dataframe(RESULTS).drop(columns=column))


def test_path_argument_points_to_read_table():
    with pytest.raises(UsageError, match="read_table"):
        find_episodes("results.csv")


@pytest.mark.parametrize("module", [tables, report])
def test_public_signatures_are_inspectable(module):
    for name in module.__all__:
        assert inspect.signature(getattr(module, name)).parameters

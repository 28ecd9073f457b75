"""The `report`, `trials`, `series` and `synchrony` commands, from a results table to a study's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from mien.cli import options
from mien.cli.console import print_stderr, print_stdout
from mien.cli.tables import (
    MinDuration,
    MinPeak,
    MinRise,
    PersonMapPath,
    ResultsPath,
    load_person_map,
    load_table,
)
from mien.errors import UsageError
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds
from mien.utils.figures import FIGURE_SUFFIXES, write_figure
from mien.utils.filesystem import check_suffix, reserve_outputs

if TYPE_CHECKING:
    from mien.tables import DerivedTable

app = Typer()

_EVENTS_OPTION = Option(
    "--events",
    metavar="EVENTS",
    help="A table with source and onset_s, a BIDS events.tsv or an ELAN .eaf. May be repeated.",
)
TablePath = Annotated[Path, Option("--output", "-o", help="A .csv, .jsonl or .parquet file.")]
Tier = Annotated[str | None, Option(help="The tier of an ELAN file that holds the events.")]
Window = Annotated[
    tuple[float, float] | None,
    Option(
        "--window",
        metavar="START_S END_S",
        help="Seconds from each onset. Default: the event's duration.",
    ),
]
Baseline = Annotated[
    tuple[float, float] | None,
    Option("--baseline", metavar="START_S END_S", help="Seconds from each onset, such as -1 0."),
]
Measures = Annotated[
    list[str] | None,
    Option(
        "--measure",
        metavar="COLUMN",
        help="Such as intensity, p_happiness or au12. May be repeated.",
    ),
]
Condition = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The events' column that groups curves. Default: condition or trial_type.",
    ),
]
FigurePath = Annotated[
    Path | None, Option("--figure", help="Also draw the measures: .png, .pdf, .svg or .jpg.")
]
Rate = Annotated[float, Option(help="Samples a second of the regular time grid.")]

_DEFAULT_MEASURES = ("intensity",)


@app.command("report")
def export_report(
    results_path: ResultsPath,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")],
    faces: Annotated[
        bool, Option("--faces", help="Include face thumbnails cropped from the sources.")
    ] = False,
    event_paths: Annotated[list[Path] | None, _EVENTS_OPTION] = None,
    tier: Tier = None,
    window_s: Window = None,
    baseline_s: Baseline = None,
    measures: Measures = None,
    condition: Condition = None,
    person_map_path: PersonMapPath = None,
    min_rise: MinRise = DEFAULT_THRESHOLDS.min_rise,
    min_peak: MinPeak = DEFAULT_THRESHOLDS.min_peak,
    min_duration: MinDuration = DEFAULT_THRESHOLDS.min_duration_s,
    force: options.Force = False,
) -> None:
    """Write an offline HTML report: timelines, episodes, event-locked means and methods."""
    from mien.report import EventDesign, check_page, write_report
    from mien.tables import compute_trials, read_events

    thresholds = Thresholds(min_rise, min_peak, min_duration)
    check_page(output)
    if not event_paths and any((tier, window_s, baseline_s, measures, condition)):
        raise UsageError("--tier, --window, --baseline, --measure and --condition need --events.")
    inputs = filter(None, (results_path, person_map_path, *(event_paths or ())))
    with reserve_outputs([output], force, inputs):
        table, design = load_table(results_path), None
        people = load_person_map(person_map_path, table)
        if event_paths:
            events = read_events(event_paths, table, tier)
            design = EventDesign(events, window_s, baseline_s, measures or (), condition, people)
            trials = compute_trials(
                table, events, window_s, baseline_s, measures=_DEFAULT_MEASURES, people=people
            )
            _print_warnings(trials.warnings)
        error_messages = write_report(
            table, output, thresholds, faces=faces, design=design, people=people
        )
    _print_warnings(error_messages)
    print_stdout(f"Report: {output}")
    if error_messages:
        raise Exit(1)


@app.command("trials")
def export_trials(
    results_path: ResultsPath,
    event_paths: Annotated[list[Path], _EVENTS_OPTION],
    output: TablePath,
    tier: Tier = None,
    window_s: Window = None,
    baseline_s: Baseline = None,
    measures: Measures = None,
    person_map_path: PersonMapPath = None,
    figure_path: FigurePath = None,
    condition: Condition = None,
    force: options.Force = False,
) -> None:
    """Write means, maxima and changes from baseline for each event and person."""
    from mien.tables import compute_trials, read_events

    inputs = (results_path, person_map_path, *event_paths)
    with _reserve_study_outputs("Trials", output, figure_path, force, inputs):
        table = load_table(results_path)
        events = read_events(event_paths, table, tier)
        people = load_person_map(person_map_path, table)
        trials = compute_trials(
            table, events, window_s, baseline_s, measures=measures or (), people=people
        )
        if figure_path:
            from mien.report import plot_event_means

            figure = plot_event_means(
                table,
                events,
                window_s,
                baseline_s,
                measures=measures or _DEFAULT_MEASURES,
                condition=condition,
                people=people,
            )
            write_figure(figure, figure_path)
        _write_derived_table(trials, output)


@app.command("series")
def export_series(
    results_path: ResultsPath,
    output: TablePath,
    rate_hz: Rate = 10,
    measures: Measures = None,
    person_map_path: PersonMapPath = None,
    figure_path: FigurePath = None,
    force: options.Force = False,
) -> None:
    """Write scores on a regular time grid, with a column for each person and measure."""
    from mien.tables import compute_series

    inputs = (results_path, person_map_path)
    with _reserve_study_outputs("Series", output, figure_path, force, inputs):
        table = load_table(results_path)
        people = load_person_map(person_map_path, table)
        series = compute_series(table, rate_hz, measures=measures or (), people=people)
        if figure_path:
            from mien.report import plot_persons

            measures = measures or list(_DEFAULT_MEASURES)
            write_figure(plot_persons(table, measures, rate_hz=rate_hz, people=people), figure_path)
        _write_derived_table(series, output)


@app.command("synchrony")
def export_synchrony(
    results_path: ResultsPath,
    output: TablePath,
    measures: Measures = None,
    window_s: Annotated[float, Option("--window", help="Seconds in each window.")] = 10,
    max_lag_s: Annotated[float, Option("--max-lag", help="The longest lag, in seconds.")] = 2,
    rate_hz: Rate = 10,
    across_sources: Annotated[
        bool,
        Option("--across-sources", help="Also pair persons of videos that start together."),
    ] = False,
    person_map_path: PersonMapPath = None,
    force: options.Force = False,
) -> None:
    """Test the windowed, lagged correlation between persons against shuffled surrogates."""
    from mien.tables import compute_synchrony

    with _reserve_study_outputs("Synchrony", output, None, force, (results_path, person_map_path)):
        table = load_table(results_path)
        synchrony = compute_synchrony(
            table,
            measures or _DEFAULT_MEASURES,
            window_s=window_s,
            max_lag_s=max_lag_s,
            rate_hz=rate_hz,
            people=load_person_map(person_map_path, table),
            across_sources=across_sources,
        )
        _write_derived_table(synchrony, output)


@contextmanager
def _reserve_study_outputs(
    title: str, output: Path, figure_path: Path | None, force: bool, inputs: Iterable[Path | None]
) -> Iterator[None]:
    """Reserve a table and a figure, and print their paths if the block succeeds."""
    from mien.tables.writers import check_format

    check_format(output)
    if figure_path:
        check_suffix(figure_path, FIGURE_SUFFIXES)
    with reserve_outputs([output, figure_path], force, filter(None, inputs)):
        yield
    print_stdout(f"{title}: {output}")
    if figure_path:
        print_stdout(f"Figure: {figure_path}")


def _write_derived_table(table: DerivedTable, output: Path) -> None:
    table.write_file(output)
    _print_warnings(table.warnings)


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_stderr(warning)

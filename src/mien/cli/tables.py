"""The `episodes` and `summarize` commands, which read a results table."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from mien.cli import options
from mien.cli.console import format_count, print_stderr, print_stdout
from mien.temporal.thresholds import DEFAULT_THRESHOLDS, Thresholds, get_default_thresholds
from mien.utils.filesystem import reserve_output

if TYPE_CHECKING:
    from mien.tables import Table
    from mien.tables.person_map import People

app = Typer()

ResultsPath = Annotated[
    Path, Argument(metavar="TABLE", help="From `mien analyze`: .csv, .jsonl or .parquet.")
]
MinRise = Annotated[float, Option(help="Minimum rise or fall of intensity in an episode.")]
MinPeak = Annotated[float, Option(help="Minimum intensity at the apex.")]
MinDuration = Annotated[float, Option(help="Minimum seconds above half an episode's height.")]
PersonMapPath = Annotated[
    Path | None,
    Option(
        "--people", metavar="MAP", help="A table of source, track and person, which joins tracks."
    ),
]


@app.command("episodes")
def export_episodes(
    results_path: ResultsPath,
    output: Annotated[
        Path, Option("--output", "-o", help="A .csv, .jsonl or .parquet file, or ELAN's .eaf.")
    ],
    expression: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Only episodes of this class. May be repeated."),
    ] = None,
    action_unit: Annotated[
        str | None,
        Option(metavar="UNIT", help="Episodes of an action unit, such as au12; au43 gives blinks."),
    ] = None,
    person_map_path: PersonMapPath = None,
    min_rise: MinRise = DEFAULT_THRESHOLDS.min_rise,
    min_peak: MinPeak = DEFAULT_THRESHOLDS.min_peak,
    min_duration: Annotated[
        float | None,
        Option(
            help="Minimum seconds above half an episode's height.",
            show_default=f"{DEFAULT_THRESHOLDS.min_duration_s}; 0 for au43",
        ),
    ] = None,
    force: options.Force = False,
) -> None:
    """Find the onset, apex and offset of each expression in video."""
    from mien.tables import elan
    from mien.tables.episodes import EPISODE_COLUMNS, find_episodes, resolve_action_unit
    from mien.tables.writers import check_format, write_table

    thresholds = Thresholds(min_rise, min_peak, min_duration or 0)
    check_format(output, elan.SUFFIX)
    with reserve_output(output, force, filter(None, (results_path, person_map_path))):
        table, paths = load_table(results_path), [output]
        if min_duration is None:
            defaults = get_default_thresholds(
                action_unit and resolve_action_unit(table, action_unit)
            )
            thresholds = replace(thresholds, min_duration_s=defaults.min_duration_s)
        detected_episodes = find_episodes(
            table,
            thresholds,
            expression or (),
            action_unit=action_unit,
            people=load_person_map(person_map_path, table),
        )
        if output.suffix.lower() == elan.SUFFIX:
            paths = elan.write_elan_files(output, table, detected_episodes, overwrite=force)
        else:
            write_table(
                output, EPISODE_COLUMNS, (episode.to_row() for episode in detected_episodes)
            )
    counts = Counter(episode.expression for episode in detected_episodes).most_common()
    breakdown = ": " + ", ".join(f"{name} {count:,}" for name, count in counts) if counts else ""
    episode_count_text = format_count(len(detected_episodes), "episode")
    print_stderr(f"{episode_count_text} in {format_count(len(table.videos), 'video')}{breakdown}.")
    for path in paths:
        print_stdout(f"Episodes: {path}")


@app.command("summarize")
def export_summary(
    results_path: ResultsPath,
    output: Annotated[Path, Option("--output", "-o", help="A .csv, .jsonl or .parquet file.")],
    person_map_path: PersonMapPath = None,
    min_rise: MinRise = DEFAULT_THRESHOLDS.min_rise,
    min_peak: MinPeak = DEFAULT_THRESHOLDS.min_peak,
    min_duration: MinDuration = DEFAULT_THRESHOLDS.min_duration_s,
    force: options.Force = False,
) -> None:
    """Write summary statistics for each person or track, for use in R or SPSS."""
    from mien.tables import summary
    from mien.tables.writers import check_format, write_table

    thresholds = Thresholds(min_rise, min_peak, min_duration)
    check_format(output)
    with reserve_output(output, force, filter(None, (results_path, person_map_path))):
        table = load_table(results_path)
        person_map = load_person_map(person_map_path, table)
        columns = summary.build_summary_columns(table, person_map)
        write_table(output, columns, summary.summarize(table, person_map, thresholds))
    print_stdout(f"Summary: {output}")


def load_person_map(path: Path | None, table: Table) -> People | None:
    from mien.tables import read_people

    person_map = read_people(path, table) if path else None
    for note in person_map.warnings if person_map else ():
        print_stderr(note)
    return person_map


def load_table(results_path: Path) -> Table:
    from mien.tables import read_table

    table = read_table(results_path)
    for note in table.warnings:
        print_stderr(note)
    if failed_sources := [recording.name for recording in table.recordings if recording.error]:
        count_text = format_count(len(failed_sources), "file")
        print_stderr(f"{count_text} had not been read in full (first: {failed_sources[0]}).")
    return table

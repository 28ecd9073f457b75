"""`mien analyze` and `mien demo`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

import mien
from mien.cli import options
from mien.cli.console import display_progress, format_count, print_stderr, print_stdout
from mien.pipeline.config import DEFAULT_SMOOTH_S, AnalysisConfig

if TYPE_CHECKING:
    from mien.pipeline.job import Job


def _parse_time(text: str | float) -> float:
    if not (match := re.fullmatch(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d+)?)", str(text).strip())):
        raise BadParameter(f"{text!r} is not seconds, M:SS or H:MM:SS.")
    hours, minutes, seconds = (float(field.replace(",", ".")) for field in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def analyze_inputs(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", readable=False, help="Photos, videos or directories."),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .csv, .jsonl or .parquet file. Default: the screen."),
    ] = None,
    model: options.Model = "mien",
    detector: options.Detector = None,
    fps: Annotated[
        float | None, Option(help="Frames to report for each second. Default: every frame.")
    ] = None,
    cropped: options.Cropped = False,
    annotate: Annotated[
        Path | None, Option(help="Draw the results: to an image, a video or a directory.")
    ] = None,
    smooth: Annotated[
        float, Option(metavar="SECONDS", help="The width of the smoothing over time; 0 for none.")
    ] = DEFAULT_SMOOTH_S,
    baseline: Annotated[
        float,
        Option(metavar="SECONDS", help="Score each face against its first seconds at rest."),
    ] = 0.0,
    scan_every_frame: Annotated[
        bool, Option("--scan-every-frame", help="Run full-frame detection on each frame.")
    ] = False,
    stream: Annotated[
        int | None,
        Option(metavar="N", help="The video stream, from 0. Default: the file's default."),
    ] = None,
    start: Annotated[
        float,
        Option(metavar="TIME", parser=_parse_time, help="Seconds or M:SS to start each video at."),
    ] = 0.0,
    end: Annotated[
        float | None, Option(metavar="TIME", parser=_parse_time, help="The time to stop before.")
    ] = None,
    region: Annotated[
        tuple[int, int, int, int] | None,
        Option(metavar="X Y WIDTH HEIGHT", help="Look for faces only in this rectangle."),
    ] = None,
    max_faces: Annotated[
        int | None, Option(metavar="N", help="Report only the N largest faces of each frame.")
    ] = None,
    sequence_fps: Annotated[
        float | None,
        Option(metavar="N", help="Read each directory's numbered images as one video."),
    ] = None,
    crops: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Write an aligned color crop of each face.")
    ] = None,
    landmarks: Annotated[bool, Option("--landmarks", help="Add the 68 facial landmarks.")] = False,
    workers: Annotated[
        int | None, Option(help="Files or video segments at a time. Default: the cores, up to 8.")
    ] = None,
    device: options.Device = "cpu",
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Spread files and video segments over this Ray cluster."),
    ] = None,
    resume: options.Resume = False,
    force: options.Force = False,
) -> None:
    """Find the faces in photos and video, and score their expressions."""
    from mien.pipeline.job import Job

    config = AnalysisConfig(
        fps=fps,
        cropped=cropped,
        smooth_s=smooth,
        baseline_s=baseline,
        scan_every_frame=scan_every_frame,
        stream=stream,
        start_s=start,
        end_s=end,
        region=region,
        max_faces=max_faces,
        sequence_fps=sequence_fps,
        landmarks=landmarks,
    )
    job = Job(inputs, output, annotate, config, force, resume, ray, crops)
    analyzer = mien.Analyzer(model, detector=detector, workers=workers, device=device)
    _run_job(job, analyzer, print_rows=output is None)


def run_demo() -> None:
    """Analyze an example portrait, and say where the results are."""
    from mien.cli.demo import create_demo_job

    analyzer = mien.Analyzer()
    _run_job(create_demo_job(Path()), analyzer, print_rows=True)


def _run_job(job: Job, analyzer: mien.Analyzer, print_rows: bool) -> None:
    from mien.cli.console_table import ConsoleTable

    console_table = ConsoleTable(analyzer.classes)

    def report_result(result: mien.FrameResult) -> None:
        if print_rows:
            console_table.print_result(result)
        if result.notice is not None:
            print_stderr(f"{result.source}: {result.notice}. Select one with --stream.")
        if result.error is not None:
            print_stderr(f"{result.source}: {result.error}")

    try:
        with display_progress() as progress:
            statistics = job.run(analyzer, report_result, progress)
    except KeyboardInterrupt:
        if directory := job.find_unfinished_run():
            print_stderr(
                f"Interrupted. Continue with --resume, or delete {directory}, which holds the "
                "finished results and may hold face embeddings."
            )
        raise
    print_stderr(
        f"{format_count(statistics.face_count, 'face')} in "
        f"{format_count(statistics.frame_count, 'frame')} of "
        f"{format_count(statistics.source_count, 'file')}."
    )
    if job.output is not None:
        print_stdout(f"Table: {job.output}")
    if job.annotate is not None and statistics.frame_count:
        print_stdout(f"Annotated: {job.annotate}")
    if job.crops is not None and statistics.face_count:
        print_stdout(f"Crops: {job.crops}")
    if statistics.unreadable:
        print_stderr(
            f"{format_count(len(statistics.unreadable), 'file')} could not be read in full."
        )
        raise Exit(1)

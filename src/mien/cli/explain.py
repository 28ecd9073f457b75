"""The `explain` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import mien
from mien.cli import options
from mien.cli.console import print_stderr, print_stdout
from mien.utils.dependencies import require_extra
from mien.utils.figures import FIGURE_SUFFIXES, write_figure
from mien.utils.filesystem import check_suffix, reserve_output


def explain_prediction(
    output: Annotated[Path, Option("--output", "-o", help="A .png, .pdf, .svg or .jpg file.")],
    source: Annotated[
        Path | None,
        Argument(
            metavar="INPUT", help="An image or video, or a DAP model to plot its part filters."
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="PATH|NAME", help="Default: mien for images, dap for video.")
    ] = None,
    track: Annotated[
        int | None, Option(help="Track id, as in the results table. Default: the longest track.")
    ] = None,
    time: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Frame time. Default: the peak of the first 30 s."),
    ] = None,
    cropped: options.Cropped = False,
    detector: options.Detector = None,
    force: options.Force = False,
) -> None:
    """Visualize the image regions and features behind a model's prediction."""
    require_extra("train")
    check_suffix(output, FIGURE_SUFFIXES)
    if source is None and model is None:
        raise mien.UsageError("Name a photo, a video or a DAP model as INPUT.")
    media_errors: list[mien.MediaError] = []
    with reserve_output(output, force, [Path(name) for name in (source, model) if name]):
        from mien.explanation import figures
        from mien.inference.pretrained import PRETRAINED_MODELS

        if source is None or source.suffix == ".onnx" or str(source) in PRETRAINED_MODELS:
            figure = figures.explain_model(str(source or model))
        else:
            figure = figures.explain(
                source,
                model,
                track=track,
                time_s=time,
                cropped=cropped,
                detector=detector,
                on_error=media_errors.append,
            )
        write_figure(figure, output)
    print_stdout(f"Figure: {output}")
    if media_errors:
        print_stderr(str(media_errors[0]))
        raise Exit(1)

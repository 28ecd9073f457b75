"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mien.utils.typing import Device as DeviceName

Detector = Annotated[
    Path | None,
    Option(metavar="FILE", help="A YuNet ONNX file to use instead of the built-in detector."),
]
Force = Annotated[bool, Option("--force", help="Overwrite existing outputs.")]
Resume = Annotated[bool, Option("--resume", help="Resume an interrupted run.")]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A directory for each class, a label table, ELAN files or a public dataset.",
    ),
]
Cropped = Annotated[bool, Option("--cropped", help="Each image is one pre-cropped face.")]
Json = Annotated[Path | None, Option("--json", metavar="OUT", help="Write all metrics as JSON.")]
Report = Annotated[
    Path | None, Option(metavar="OUT", help="Write an .html page with the metrics and curves.")
]
Model = Annotated[
    str, Option(metavar="PATH|NAME", help="A model file, or a pretrained model's name.")
]
Seed = Annotated[int, Option(help="The seed of weights, folds, sample order and augmentation.")]
Device = Annotated[DeviceName, Option(help="Where the network runs.")]

"""`mien strip`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mien.cli import options
from mien.cli.console import print_stderr, print_stdout
from mien.utils.dependencies import require_extra


def strip_model(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model trained by Mien 0.1.")],
    output: Annotated[Path, Option("--output", "-o", help="The copy to write.")],
    force: options.Force = False,
) -> None:
    """Copy a model without its hashes of subject ids and images, or its label table's name."""
    require_extra("train")
    from mien.evaluation.leakage import get_private_path
    from mien.training.stripping import write_stripped_model

    write_stripped_model(model, output, overwrite=force)
    print_stdout(f"Model: {output}")
    print_stderr(
        f"Do not share {get_private_path(output)}: it holds the hashes, for the leakage check."
    )

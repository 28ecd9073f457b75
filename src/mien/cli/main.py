"""The entry point: the commands, and errors as exit statuses."""

import atexit
import gc
import io
import re
import signal
import sys
from typing import Annotated

import typer

import mien
from mien.cli import (
    analyze,
    cache,
    evaluate,
    explain,
    reproduce,
    serve,
    strip,
    study,
    tables,
    train,
)
from mien.cli.console import print_stderr

app = typer.Typer(
    help=mien.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(analyze.run_demo)
app.command("analyze")(analyze.analyze_inputs)
app.add_typer(tables.app)
app.add_typer(study.app)
app.command("explain")(explain.explain_prediction)
app.command("serve")(serve.run_server)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command("strip")(strip.strip_model)
app.add_typer(cache.app, name="cache")
app.add_typer(reproduce.app, name="reproduce")

# With the default of 2,000 allocations, collecting garbage during imports is a tenth of start-up.
_COLLECTION_THRESHOLD = 200_000
# Library messages name Python parameters in backticks. Most flags are spelled like theirs.
_FLAGS = {
    "overwrite": "--force",
    "output": "-o",
    "ray_address": "--ray",
    "smooth_s": "--smooth",
    "baseline_s": "--baseline",
    "min_duration_s": "--min-duration",
    "architecture": "--arch",
    "initial_model": "--from",
    "window_s": "--window",
    "max_lag_s": "--max-lag",
    "time_s": "--time",
    "start_s": "--start",
    "end_s": "--end",
    "expressions": "--expression",
    "targets": "--target",
    "tiers": "--tier",
    "apex_width_s": "--apex-width",
}


def _format_error(error: Exception) -> str:
    def get_flag(match: re.Match[str]) -> str:
        return _FLAGS.get(match[1], f"--{match[1].replace('_', '-')}")

    return re.sub(r"(?<!\S)`([a-z_]+)`(?![\w/])", get_flag, f"Error: {error}")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"mien {mien.__version__}")
        raise typer.Exit


@app.callback()
def _declare_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _skip_last_collection() -> None:
    """It would search every library's objects, for a tenth of a second."""
    # Triton, which comes with PyTorch, prints whatever is left uncollected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Exit with 0 on success, 1 after a partial or complete failure, and 2 after a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding removes partial files; dying at once would leave them.
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and `nohup` ignores it.
        if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:
            signal.signal(signal.Signals[name], lambda number, _: sys.exit(128 + number))
    atexit.register(_skip_last_collection)
    gc.set_threshold(_COLLECTION_THRESHOLD)
    try:
        app(prog_name="mien")
    except (mien.UsageError, mien.ModelError, mien.DatasetError) as error:
        print_stderr(_format_error(error))
        sys.exit(2)
    except mien.MienError as error:
        print_stderr(_format_error(error))
        sys.exit(1)
    except OSError as error:
        print_stderr(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}"
        )
        sys.exit(1)

"""Rendering of the Jinja2 templates in `templates/` to self-contained HTML files."""

import hashlib
import io
from base64 import b64encode
from functools import cache
from importlib.resources import files
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING

from mien import __version__
from mien.utils.filesystem import check_suffix, write_output

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.figure import Figure


def check_page(path: Path) -> None:
    """Raise `UsageError` unless `path` has an HTML suffix."""
    check_suffix(path, (".html", ".htm"))


def write_page(path: Path, template_name: str, overwrite: bool, **context: object) -> None:
    """Render a template that extends `base.html`, and write it to `path`."""
    check_page(path)
    html = _create_environment().get_template(template_name).render(context)
    with write_output(path, overwrite) as partial_path:
        # A file name that is not valid UTF-8 contains lone surrogates.
        partial_path.write_text(html, encoding="utf-8", errors="backslashreplace", newline="\n")


def encode_data_url(content: bytes, mime_type: str) -> str:
    return f"data:{mime_type};base64,{b64encode(content).decode()}"


def format_timestamp(time_s: float) -> str:
    """Format as `[h:]mm:ss.s`, like a video player."""
    minutes, tenths = divmod(round(time_s * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"


def _format_number(value: float | None, format_spec: str = ",", unit: str = "") -> str:
    """Return an empty string for None and NaN."""
    return "" if value is None or isnan(value) else format(value, format_spec) + unit


def _encode_figure(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return encode_data_url(buffer.getvalue(), "image/svg+xml")


@cache
def _create_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    style, script = (
        files(__package__).joinpath("templates", name).read_text("utf-8")
        for name in ("page.css", "timeline.js")
    )
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(
        version=__version__, style=style, script=script, script_hash=script_hash, zip=zip
    )
    environment.filters.update(
        number=_format_number, timestamp=format_timestamp, svg_url=_encode_figure
    )
    return environment

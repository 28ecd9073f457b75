"""The `serve` command."""

from contextlib import suppress
from typing import Annotated

from typer import Option

import mien
from mien.cli import options
from mien.cli.console import print_stderr, print_stdout
from mien.server.config import (
    DEFAULT_HOST,
    DEFAULT_MAX_QUEUE,
    DEFAULT_MAX_UPLOAD_GB,
    DEFAULT_PORT,
    ServerSettings,
)
from mien.utils.dependencies import require_extra


def run_server(
    host: Annotated[
        str, Option(help="Bind address. A non-loopback address requires a token.")
    ] = DEFAULT_HOST,
    port: Annotated[
        int, Option(min=0, max=65535, help="TCP port; 0 selects a free port.")
    ] = DEFAULT_PORT,
    token: Annotated[
        str | None, Option(envvar="MIEN_TOKEN", help="Bearer token required on every request.")
    ] = None,
    max_upload_gb: Annotated[
        float, Option(help="Maximum upload size in gigabytes.")
    ] = DEFAULT_MAX_UPLOAD_GB,
    max_queue: Annotated[
        int, Option(help="Maximum number of unfinished jobs; further ones are rejected.")
    ] = DEFAULT_MAX_QUEUE,
    model: options.Model = "mien",
    detector: options.Detector = None,
    device: options.Device = "cpu",
) -> None:
    """Serve the HTTP API and a web page for images, videos and the camera."""
    require_extra("serve")
    server_settings = ServerSettings(host, port, token, max_upload_gb, max_queue)
    from mien.server.app import Server

    server = Server(mien.Analyzer(model, detector=detector, device=device), server_settings)
    with suppress(KeyboardInterrupt):
        print_stdout(f"Page: {server.url}/{'?token=YOUR_TOKEN' if token else ''}")
        print_stdout(f"API: {server.url}/docs")
        print_stderr("Stop with Ctrl-C.")
        server.serve_forever()

"""The ASGI application, its listening socket and the server lifecycle."""

import mimetypes
import socket
from functools import cache
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from mien import __version__
from mien.errors import MienError, UsageError
from mien.pipeline.analyzer import Analyzer
from mien.server import errors, routes, stream
from mien.server.auth import AccessControlMiddleware
from mien.server.config import ServerSettings
from mien.server.job_queue import JobQueue
from mien.server.parameters import Service
from mien.server.stream import DESCRIPTION
from mien.server.table_schema import build_row_schema

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_RESPONSE_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'self'; img-src 'self' blob: data:; media-src blob:; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]
_STATUS_CODES: dict[type[MienError], int] = {
    errors.NotFoundError: 404,
    errors.JobConflictError: 409,
    errors.UnreadableUploadError: 422,
    UsageError: 422,
    errors.QueueFullError: 429,
    errors.JobCancelledError: 503,
    errors.StorageError: 507,
}
_DESCRIPTION = f"""\
Send a file as the body of a request: `curl --data-binary @photo.jpg ADDRESS/api/analyze`. A \
server with a token requires the header `Authorization: Bearer TOKEN`.

An error is `{{"detail": CAUSE}}`, with 401 for a missing token, 403 for a foreign Host or Origin, \
404 for an unknown job, 408 for a stalled upload, 409 for a job that is busy, \
413 for one that is too large, 415 for a \
multipart form, 422 for an invalid parameter or an unreadable file, 429 for a full queue, 503 \
during shutdown and 507 for a full disk.

{DESCRIPTION}"""


class Server(uvicorn.Server):
    """Binds to `url` on construction, and handles requests during `serve_forever`."""

    def __init__(self, analyzer: Analyzer, settings: ServerSettings) -> None:
        self._listener = _create_listener(settings)
        self.jobs = JobQueue(analyzer, settings.max_queue)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{self._listener.getsockname()[1]}"
        config = uvicorn.Config(
            AccessControlMiddleware(
                _create_app(Service(analyzer, self.jobs, settings)), settings.token
            ),
            lifespan="off",
            log_config=None,
            access_log=False,
            headers=_RESPONSE_HEADERS,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)

    def serve_forever(self) -> None:
        """Run until SIGINT, SIGTERM or `should_exit`, then delete all uploads and tables."""
        try:
            self.run([self._listener])
        finally:
            self.jobs.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Cancel jobs first: Uvicorn waits for open requests, which wait for their jobs.
        self.jobs.remove_all_jobs()
        await super().shutdown(sockets)


def _create_listener(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. Choose "
            "another with `host` or `port`."
        ) from error
    # Without TCP_NODELAY, a response body waits 40 ms for the delayed ACK of its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _create_app(service: Service) -> FastAPI:
    # FastAPI's built-in documentation pages load scripts from a CDN, so they are disabled.
    app = FastAPI(title="Mien", version=__version__, description=_DESCRIPTION, docs=None)
    app.state.service = service
    app.include_router(routes.router)
    app.include_router(stream.router)

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "docs.html")

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        messages = (f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
        return JSONResponse({"detail": " ".join(messages)}, 422)

    @app.exception_handler(MienError)
    async def handle_mien_error(_: Request, error: MienError) -> JSONResponse:
        headers = {"Retry-After": "5"} if isinstance(error, errors.QueueFullError) else None
        return JSONResponse({"detail": str(error)}, _STATUS_CODES.get(type(error), 500), headers)

    @cache
    def build_openapi_document() -> dict[str, Any]:
        document = FastAPI.openapi(app)
        document["components"]["schemas"]["TableRow"] = build_row_schema(service.analyzer)
        return document

    # The table's columns depend on the model, so no static response model can declare them.
    app.openapi = build_openapi_document  # type: ignore[method-assign]
    # The Windows registry often maps .js to text/plain, which browsers refuse to execute.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    return app

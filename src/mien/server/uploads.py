"""Streaming of request bodies to disk, and job execution tied to the client connection."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from mien.server.config import ServerSettings
from mien.server.errors import JobCancelledError, create_storage_error
from mien.server.job_queue import Job, JobQueue

UPLOAD_IDLE_TIMEOUT_S = 60.0


async def receive_upload(request: Request, job: Job, settings: ServerSettings) -> None:
    """Stream the request body to `job.upload_path`, a name that the client does not control."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not in a form.")
    _check_upload_size(int(request.headers.get("content-length", 0)), settings)
    chunks = request.stream()
    try:
        with job.upload_path.open("wb") as file:
            while chunk := await asyncio.wait_for(anext(chunks, b""), UPLOAD_IDLE_TIMEOUT_S):
                job.raise_if_cancelled()
                _check_upload_size(file.tell() + len(chunk), settings)
                file.write(chunk)
    except ClientDisconnect:
        raise JobCancelledError from None
    except asyncio.CancelledError:
        # Shutdown cancels stalled uploads; respond with 503 instead of logging a traceback.
        job.raise_if_cancelled()
        raise
    except TimeoutError:
        raise HTTPException(
            408, f"The upload timed out: no data for {UPLOAD_IDLE_TIMEOUT_S:g} s."
        ) from None
    except OSError as error:
        raise create_storage_error(error) from error


async def run_while_connected(
    request: Request, jobs: JobQueue, job: Job, function: Callable[[], None]
) -> None:
    """Run `function` as `job`. Raise if it fails or if the client disconnects."""
    job_future = asyncio.wrap_future(jobs.submit_job(job, function, is_foreground=True))
    # After the body is read, the only remaining ASGI message is `http.disconnect`.
    disconnect_future = asyncio.ensure_future(request.receive())
    futures: list[asyncio.Future[Any]] = [job_future, disconnect_future]
    try:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnect_future.cancel()
    if job.status.state != "done":
        raise job.error


def _check_upload_size(size_bytes: int, settings: ServerSettings) -> None:
    if size_bytes > settings.max_upload_bytes:
        raise HTTPException(
            413,
            f"The file exceeds this server's limit of {settings.max_upload_gb:g} GB. Raise "
            "`max_upload_gb`, or use mien analyze.",
        )

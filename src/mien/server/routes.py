"""The HTTP API. Route docstrings and field descriptions are rendered at /docs."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse, Response
from pydantic import BaseModel, Field

from mien import __version__
from mien.core.colors import get_class_colors
from mien.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mien.pipeline.config import AnalysisConfig
from mien.server import uploads
from mien.server.errors import JobError
from mien.server.gallery import Gallery, write_gallery
from mien.server.job_queue import MAX_RETAINED_JOBS, Job, JobStatus
from mien.server.job_table import convert_table
from mien.server.parameters import ConfigDependency, Service, ServiceDependency
from mien.server.table_schema import OutputInfo, describe_outputs
from mien.server.tasks import analyze_upload, write_image_preview, write_video_preview
from mien.tables.run_record import write_run_record
from mien.tables.schema import get_record_path

OutputFormat = Literal["json", "jsonl", "csv", "parquet"]

_MEDIA_TYPES: dict[OutputFormat, str] = {
    "json": "application/json",
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
_MAX_INLINE_CONVERSION_BYTES = 20_000
_OPENAPI_FILE_BODY = {
    "requestBody": {
        "description": "The raw bytes of the file.",
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
_TABLE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The table.",
        "content": {media_type: {} for media_type in _MEDIA_TYPES.values()}
        | {
            "application/json": {
                "schema": {"type": "array", "items": {"$ref": "#/components/schemas/TableRow"}}
            }
        },
    }
}


class ErrorResponse(BaseModel):
    """The body of every response with a status of 400 or more."""

    detail: str = Field(description="The cause.")


router = APIRouter(
    prefix="/api",
    responses={422: {"model": ErrorResponse, "description": "An invalid parameter or file."}},
)


class ServerInfo(BaseModel):
    """Server version, model and limits."""

    version: str
    model: str
    classes: tuple[str, ...]
    colours: dict[str, str] = Field(description="The color of each class in overlays and plots.")
    outputs: list[OutputInfo] = Field(description="The model's outputs, and their columns.")
    max_upload_bytes: int
    max_queue: int
    queued: int = Field(description="Number of unfinished uploads, jobs and live streams.")


SourceNameQuery = Annotated[
    str, Query(min_length=1, max_length=1000, description="A label for `source`; never opened.")
]
FormatQuery = Annotated[OutputFormat, Query(description="`json` is a list of the table's rows.")]


@contextmanager
def _create_request_job(service: Service, name: str, config: AnalysisConfig) -> Iterator[Job]:
    job = service.jobs.create_job(name, config)
    try:
        yield job
    finally:
        service.jobs.remove_job(job)


async def _create_analysis_job(
    service: ServiceDependency, config: ConfigDependency, name: SourceNameQuery = "upload"
) -> AsyncIterator[Job]:
    """Yield a job that is removed after the response has been sent."""
    with _create_request_job(service, name, config) as job:
        yield job


async def _create_preview_job(
    service: ServiceDependency, name: SourceNameQuery = "upload"
) -> AsyncIterator[Job]:
    with _create_request_job(service, name, AnalysisConfig()) as job:
        yield job


async def _create_temporary_directory(service: ServiceDependency) -> AsyncIterator[Path]:
    with tempfile.TemporaryDirectory(dir=service.jobs.directory) as directory:
        yield Path(directory)


DirectoryDependency = Annotated[Path, Depends(_create_temporary_directory)]


@router.get("/info")
async def get_info(service: ServiceDependency) -> ServerInfo:
    """Return the model name, its classes and the server's limits."""
    classes, settings = service.analyzer.classes, service.settings
    return ServerInfo(
        version=__version__,
        model=service.analyzer.model.spec.name,
        classes=classes,
        colours=get_class_colors(classes),
        outputs=describe_outputs(service.analyzer),
        max_upload_bytes=settings.max_upload_bytes,
        max_queue=settings.max_queue,
        queued=service.jobs.unfinished_count,
    )


@router.post("/analyze", openapi_extra=_OPENAPI_FILE_BODY, responses=_TABLE_RESPONSES)
async def analyze_file(
    request: Request,
    service: ServiceDependency,
    job: Annotated[Job, Depends(_create_analysis_job)],
    format: FormatQuery = "json",
) -> Response:
    """Analyze an image or a short video and return the table. Disconnecting cancels the job.

    The rows are those of `mien analyze`. An entirely unreadable file gives 422. A partially
    readable file gives 200, and its last row has the status `unreadable`.
    """
    await uploads.receive_upload(request, job, service.settings)
    analysis = partial(analyze_upload, job, service.analyzer, read_size=False)
    await uploads.run_while_connected(request, service.jobs, job, analysis)
    return await _create_table_response(job, job.directory, format)


@router.post("/jobs", status_code=202, openapi_extra=_OPENAPI_FILE_BODY)
async def start_job(
    request: Request,
    service: ServiceDependency,
    config: ConfigDependency,
    name: SourceNameQuery = "upload",
) -> JobStatus:
    """Queue a file of any length. The upload is deleted as soon as its analysis ends."""
    job = service.jobs.create_job(name, config)
    try:
        await uploads.receive_upload(request, job, service.settings)
    except BaseException:
        service.jobs.remove_job(job)
        raise
    analysis = partial(analyze_upload, job, service.analyzer)
    service.jobs.submit_job(job, analysis, is_foreground=False)
    return job.status


@router.post("/batches", status_code=201)
async def create_batch(service: ServiceDependency, config: ConfigDependency) -> JobStatus:
    """Create a job with an empty table, to which `POST /api/batches/ID/files` appends.

    Its status, table and run record are at `/api/jobs/ID`, like those of any job.
    """
    return service.jobs.create_batch(config).status


@router.post("/batches/{id}/files", status_code=202, openapi_extra=_OPENAPI_FILE_BODY)
async def add_batch_file(
    request: Request,
    service: ServiceDependency,
    id: str,
    name: SourceNameQuery,
    skip_non_media: Annotated[
        bool,
        Query(description="Add no row if neither `name`'s suffix nor the content is media."),
    ] = False,
) -> JobStatus:
    """Queue one more file, once the job is `done` or `failed`. Each `name` must be unique.

    An unreadable file gets an `unreadable` row. No failure affects the rows of earlier files.
    """
    job = service.jobs.reopen_batch(id, name)
    try:
        await uploads.receive_upload(request, job, service.settings)
    except BaseException:
        job.finish(JobError("The upload failed."))
        raise
    has_media_suffix = Path(name).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    is_optional = skip_non_media and not has_media_suffix
    analysis = partial(analyze_upload, job, service.analyzer, is_optional=is_optional)
    service.jobs.submit_job(job, analysis, is_foreground=False)
    return job.status


@router.get("/jobs/{id}")
async def get_job_status(service: ServiceDependency, id: str) -> JobStatus:
    """Return the state and progress of a job."""
    return service.jobs.get_job(id).status


@router.get("/jobs/{id}/table", responses=_TABLE_RESPONSES)
async def get_job_table(
    service: ServiceDependency,
    id: str,
    directory: DirectoryDependency,
    format: FormatQuery = "json",
    source: Annotated[str | None, Query(description="Only the rows of this source.")] = None,
) -> Response:
    """Return the table of a completed job, or 409 if the job is unfinished."""
    job = service.jobs.get_completed_job(id)
    return await _create_table_response(job, directory, format, source)


@router.get("/jobs/{id}/run", response_description="The run record.")
async def get_run_record(
    service: ServiceDependency, id: str, directory: DirectoryDependency
) -> Response:
    """Return the model and settings, which `mien report` reads from `TABLE.run.json`."""
    table_path = directory / "table"
    write_run_record(table_path, service.jobs.get_completed_job(id).table.record)
    return Response(get_record_path(table_path).read_bytes(), media_type="application/json")


@router.post("/jobs/{id}/gallery", openapi_extra=_OPENAPI_FILE_BODY, response_model=Gallery)
async def create_gallery(
    request: Request,
    service: ServiceDependency,
    id: str,
    directory: DirectoryDependency,
    source: Annotated[str, Query(description="The source in the job's table.")],
) -> FileResponse:
    """Return one source's tracks and episodes, with face thumbnails.

    The server keeps no pixels, so the body is the analyzed file again. Another file gives 422.
    """
    table, path = service.jobs.get_completed_job(id).table, directory / "gallery.json"
    # Raises for an unknown source, before the upload is read.
    table.get_byte_range(source)
    with (
        table.path.open("rb") as table_file,
        _create_request_job(service, source, table.config) as job,
    ):
        await uploads.receive_upload(request, job, service.settings)
        write = partial(write_gallery, job, table, table_file, path)
        await uploads.run_while_connected(request, service.jobs, job, write)
    return FileResponse(path, media_type="application/json")


@router.delete(
    "/jobs/{id}",
    status_code=204,
    description="Cancel a job, and delete its upload and table. Otherwise the tables of the last "
    f"{MAX_RETAINED_JOBS} jobs are kept until the server stops.",
    response_description="The job is deleted.",
)
async def delete_job(service: ServiceDependency, id: str) -> None:
    service.jobs.remove_job(service.jobs.get_job(id))


@router.post(
    "/preview",
    openapi_extra=_OPENAPI_FILE_BODY,
    response_class=FileResponse,
    responses={
        200: {
            "description": "A JPEG image or an MP4 video.",
            "content": {"image/jpeg": {}, "video/mp4": {}},
        }
    },
)
async def create_preview(
    request: Request,
    service: ServiceDependency,
    job: Annotated[Job, Depends(_create_preview_job)],
    video: Annotated[bool, Query(description="The file is a video or an animation.")] = False,
) -> FileResponse:
    """Convert a file to a format that browsers display, oriented as it is analyzed.

    An image becomes a full-size JPEG. A video becomes a downscaled H.264 file without sound, whose
    timestamps are the table's `time_s`.
    """
    await uploads.receive_upload(request, job, service.settings)
    path = job.directory / ("preview.mp4" if video else "preview.jpg")
    write_preview = write_video_preview if video else write_image_preview
    await uploads.run_while_connected(request, service.jobs, job, partial(write_preview, job, path))
    return FileResponse(path, media_type="video/mp4" if video else "image/jpeg")


async def _create_table_response(
    job: Job, directory: Path, output_format: OutputFormat, source_name: str | None = None
) -> Response:
    path = directory / f"response.{output_format}"
    byte_range = job.table.get_byte_range(source_name)
    # Open before the first await, so that deleting the job cannot break this response.
    with job.table.path.open("rb") as table_file:
        convert = partial(convert_table, table_file, byte_range, job.table.columns, path)
        # For a small table, the thread switch would cost more than the conversion.
        if output_format != "parquet" and len(byte_range) < _MAX_INLINE_CONVERSION_BYTES:
            convert()
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[output_format])
        await asyncio.to_thread(convert)
    return FileResponse(path, media_type=_MEDIA_TYPES[output_format], stat_result=path.stat())

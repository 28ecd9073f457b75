"""A bounded job queue, in which each job has a private directory."""

import logging
import secrets
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from mien.errors import MediaError
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.server.errors import (
    JobCancelledError,
    JobConflictError,
    JobError,
    NotFoundError,
    QueueFullError,
    UnreadableUploadError,
    create_storage_error,
)
from mien.server.job_table import JobTable
from mien.server.work_directory import WorkDirectory, remove_orphaned_directories
from mien.utils.concurrency import get_cpu_count

MAX_RETAINED_JOBS = 256

_logger = logging.getLogger(__name__)


class JobStatus(BaseModel):
    """The state and progress of a job. For a batch, it describes the latest file."""

    id: str
    name: str = Field(description="The table's `source`.")
    state: Literal["queued", "running", "done", "failed"] = Field(
        "queued", description="A job ends as `done` or `failed`."
    )
    progress: float = Field(0, description="From 0 to 1; stays 0 if the duration is unknown.")
    frames: int = Field(0, description="Number of frames analyzed so far.")
    size: tuple[int, int] | None = Field(None, description="Video width and height, once done.")
    error: str | None = Field(None, description="The cause of failure or, if done, of lost frames.")
    notice: str | None = Field(None, description="Skipped content, such as another video stream.")


@dataclass(slots=True)
class Job:
    """`error` is raised by a request for the result of a failed job."""

    status: JobStatus
    directory: Path
    table: JobTable
    is_batch: bool = False
    is_cancelled: bool = False
    error: JobError = field(default_factory=JobCancelledError)
    future: Future[None] | None = None

    @property
    def upload_path(self) -> Path:
        return self.directory / "upload"

    @property
    def is_finished(self) -> bool:
        return self.status.state in ("done", "failed")

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise JobCancelledError

    def finish(self, error: JobError | None = None) -> None:
        self.upload_path.unlink(missing_ok=True)
        if error is None:
            self.status.progress, self.status.state = 1, "done"
        else:
            # The copy has no traceback, which would keep the decoded frames in memory.
            self.error, self.status.error, self.status.state = copy(error), str(error), "failed"


class JobQueue:
    """Must be called only from the event loop.

    Foreground and background jobs have separate executors, so that a long video does not block a
    synchronous request for an image.
    """

    def __init__(self, analyzer: Analyzer, max_queue: int) -> None:
        self._analyzer, self._max_queue = analyzer, max_queue
        self._jobs: dict[str, Job] = {}
        remove_orphaned_directories()
        self._directory = WorkDirectory()
        worker_count = min(max(get_cpu_count(), 2), 4)
        self._foreground_executor, self._background_executor = (
            ThreadPoolExecutor(worker_count),
            ThreadPoolExecutor(worker_count),
        )

    @property
    def directory(self) -> Path:
        return self._directory.path

    @property
    def unfinished_count(self) -> int:
        return sum(not job.is_finished for job in self._jobs.values())

    def create_job(self, name: str, config: AnalysisConfig) -> Job:
        self._check_capacity()
        for expired_job in [job for job in self._jobs.values() if job.is_finished][
            :-MAX_RETAINED_JOBS
        ]:
            self.remove_job(expired_job)
        job_id = secrets.token_hex(16)
        # A temporary file cleaner may have deleted the directory.
        if not self._directory.is_intact():
            self._directory.remove()
            self._directory = WorkDirectory()
        directory = self.directory / job_id
        try:
            directory.mkdir()
            table = JobTable(directory / "table.jsonl", self._analyzer, config)
        except OSError as error:
            raise create_storage_error(error) from error
        self._jobs[job_id] = job = Job(_create_status(job_id, name), directory, table)
        return job

    def create_batch(self, config: AnalysisConfig) -> Job:
        job = self.create_job("", config)
        job.is_batch = True
        job.finish()
        return job

    def reopen_batch(self, job_id: str, name: str) -> Job:
        """Queue a finished batch again, for the source `name`."""
        job = self.get_completed_job(job_id)
        if not job.is_batch:
            raise JobConflictError("The job is not a batch.")
        if job.table.has_source(name):
            raise JobConflictError(f"The batch already has a source {name!r}.")
        self._check_capacity()
        job.status = _create_status(job_id, name)
        # Jobs expire in the order of this dictionary.
        self._jobs[job_id] = self._jobs.pop(job_id)
        return job

    def get_job(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise NotFoundError("No such job. It may have been deleted.")
        return self._jobs[job_id]

    def get_completed_job(self, job_id: str) -> Job:
        """A batch whose latest file failed counts as completed: its earlier files are intact."""
        job = self.get_job(job_id)
        if not job.is_finished:
            raise JobConflictError(f"The job is still {job.status.state}.")
        if job.status.state == "failed" and not job.is_batch:
            raise copy(job.error)
        return job

    def submit_job(
        self, job: Job, function: Callable[[], None], is_foreground: bool
    ) -> Future[None]:
        job.future = (
            self._foreground_executor if is_foreground else self._background_executor
        ).submit(_run_job, job, function)
        return job.future

    def remove_job(self, job: Job) -> None:
        """Cancel `job` if it is unfinished, and delete its files once its worker has stopped."""

        def delete_directory(_: object = None) -> None:
            shutil.rmtree(job.directory, ignore_errors=True)

        job.is_cancelled = True
        self._jobs.pop(job.status.id, None)
        if job.future is None:
            delete_directory()
        else:
            job.future.cancel()
            job.future.add_done_callback(delete_directory)

    def remove_all_jobs(self) -> None:
        for job in list(self._jobs.values()):
            self.remove_job(job)

    def close(self) -> None:
        self.remove_all_jobs()
        self._foreground_executor.shutdown()
        self._background_executor.shutdown()
        self._directory.remove()

    def _check_capacity(self) -> None:
        if self.unfinished_count >= self._max_queue:
            raise QueueFullError(
                f"The queue is full (limit: {self._max_queue} jobs). Try again later."
            )


def _create_status(job_id: str, name: str) -> JobStatus:
    return JobStatus.model_validate({"id": job_id, "name": name})


def _run_job(job: Job, function: Callable[[], None]) -> None:
    job.status.state = "running"
    try:
        function()
    except JobError as error:
        job.finish(error)
    except MediaError as error:
        job.finish(UnreadableUploadError(str(error)))
    except OSError as error:
        job.finish(create_storage_error(error))
    except Exception as error:
        # An internal error must still finish the job, or the client would wait indefinitely.
        _logger.exception("A job failed.")
        job.finish(JobError(f"The analysis failed: {error!r}"))
    else:
        job.finish()

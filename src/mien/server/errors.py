"""The errors of the job queue. `app.py` maps each to an HTTP status."""

from mien.errors import MienError


class JobError(MienError):
    """A job cannot be created, found or completed."""


class QueueFullError(JobError):
    """The number of unfinished jobs has reached `max_queue`."""


class NotFoundError(JobError):
    """There is no job with the id, or no source with the name in its table."""


class JobConflictError(JobError):
    """The job's state does not allow the operation."""


class JobCancelledError(JobError):
    def __init__(self, message: str = "The job was cancelled, or the server is stopping.") -> None:
        super().__init__(message)


class UnreadableUploadError(JobError):
    """No frame of the upload is decodable."""


class StorageError(JobError):
    """An upload or a table cannot be written."""


def create_storage_error(error: OSError) -> StorageError:
    return StorageError(f"The server cannot store the data: {error.strerror}.")

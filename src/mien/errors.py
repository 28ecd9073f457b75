"""Mien's exception hierarchy. Each message names the affected input and the cause."""


class MienError(Exception):
    """Base class of all Mien exceptions."""


class UsageError(MienError):
    """An argument or option is invalid."""


class ModelError(MienError):
    """A model or detector file is missing, corrupt or in an unsupported format."""


class DatasetError(MienError):
    """A dataset, results table or person map is unreadable or unsuitable for the operation."""


class OutputConflictError(MienError):
    """A file appeared at an output path during the run. The message gives the fallback path."""


class TooManyFacesError(MienError):
    """The number of faces in an image exceeds the supported maximum."""


class MediaError(MienError):
    """An image or video could not be decoded, or was decoded only partially."""

    def __init__(self, source: str, cause: str) -> None:
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class NotMediaError(MediaError):
    """The file shows no sign of corruption, but is neither an image nor a video."""

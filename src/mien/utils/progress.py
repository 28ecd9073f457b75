"""Progress callbacks. The CLI renders them as progress bars; the library prints nothing."""

from typing import Protocol


class ProgressCallback(Protocol):
    def __call__(self, task: str, completed: float, total: float | None, /, note: str = "") -> None:
        """Report progress on `task`, which is finished when `completed` reaches `total`."""


def ignore_progress(task: str, completed: float, total: float | None, note: str = "") -> None:
    """Discard a progress update."""


def add_progress_prefix(progress: ProgressCallback, prefix: str) -> ProgressCallback:
    """Return a callback that forwards to `progress` with `prefix` prepended to each task name."""

    def report_progress(task: str, completed: float, total: float | None, note: str = "") -> None:
        progress(f"{prefix}: {task}", completed, total, note)

    return report_progress

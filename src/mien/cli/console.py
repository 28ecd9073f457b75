"""Console output: progress and messages go to stderr, and results to stdout."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TextIO

from mien.utils.progress import ProgressCallback

if TYPE_CHECKING:
    import rich.progress

_BAR_REFRESH_INTERVAL_S = 0.5
_LOG_INTERVAL_S = 30.0


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a file name cannot move the cursor or break a line."""
    return (
        text if text.isprintable() else "".join(_escape_character(character) for character in text)
    )


def print_stdout(text: str, file: TextIO | None = None) -> None:
    print("\n".join(map(escape_control_characters, text.split("\n"))), file=file, flush=True)


def print_stderr(message: str) -> None:
    print_stdout(message, sys.stderr)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def display_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that renders a progress bar on a terminal, or else periodic log lines."""
    renderer = _ProgressRenderer()
    try:
        yield renderer
    finally:
        renderer.close_bar()


class _ProgressRenderer:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._task: str | None = None
        self._bar: rich.progress.Progress | None = None
        self._start_time_s = self._last_update_s = self._initial_completed = 0.0

    def __call__(self, task: str, completed: float, total: float | None, note: str = "") -> None:
        now_s = time.monotonic()
        if task != self._task:
            self.close_bar()
            self._task, self._start_time_s, self._last_update_s, self._initial_completed = (
                task,
                now_s,
                now_s,
                completed,
            )
        if total is not None and completed >= total:
            self.close_bar()
        elif now_s - self._last_update_s > (
            _BAR_REFRESH_INTERVAL_S if self._is_terminal else _LOG_INTERVAL_S
        ):
            self._last_update_s = now_s
            percentage = f"{completed / total:4.0%}" if total else ""
            details = ", ".join(
                filter(
                    None, (percentage, self._format_remaining_time(completed, total, now_s), note)
                )
            )
            if self._is_terminal:
                self._update_bar(task, completed, total, escape_control_characters(details))
            else:
                print_stderr(f"{task}: {details.strip()}")

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._task = self._bar = None

    def _format_remaining_time(self, completed: float, total: float | None, now_s: float) -> str:
        if not total or completed <= self._initial_completed:
            return ""
        remaining_s = (
            (now_s - self._start_time_s)
            * (total - completed)
            / (completed - self._initial_completed)
        )
        return f"{timedelta(seconds=round(remaining_s))} left"

    def _update_bar(self, task: str, completed: float, total: float | None, details: str) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, TextColumn
            from rich.progress import Progress as ProgressBar

            self._bar = ProgressBar(
                TextColumn("{task.description}", markup=False),
                BarColumn(20),
                TextColumn("{task.fields[details]}", markup=False),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._bar.add_task(task, total=total, details=details)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=completed, details=details)


def _escape_character(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]

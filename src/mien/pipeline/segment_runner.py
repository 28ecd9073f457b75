"""Running the segments of long videos side by side, and streaming their messages in order."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from functools import partial
from queue import Empty, Queue

from mien.media.sources import Source
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.segments import Segment
from mien.utils.progress import ProgressCallback

type SegmentFunction = Callable[
    [Source, AnalysisConfig, Segment, ProgressCallback], Generator[bytes]
]
"""Yields what `predict_segment` does. Its progress callback raises to cancel it."""

# About 16 MB. A segment with more rows pauses until its turn, so memory is bounded.
_MAX_QUEUED_MESSAGES = 512
# Finished segments wait in memory for a slower predecessor, while their workers go on.
_SEGMENTS_PER_WORKER = 2
_POLL_INTERVAL_S = 0.1


class SegmentRunner:
    """Shares `worker_count` among all videos that it is running, which each get at least one."""

    def __init__(self, predict: SegmentFunction, worker_count: int) -> None:
        self._predict, self._worker_count = predict, worker_count
        self._tasks: set[_Task] = set()
        self._lock = threading.Lock()

    def run_segments(
        self,
        source: Source,
        config: AnalysisConfig,
        segments: Iterator[Segment],
        on_poll: Callable[[], None],
    ) -> Generator[tuple[Segment, Iterator[bytes]]]:
        """Yield each segment with its messages. `on_poll` is called often, and may raise."""
        pending = deque[tuple[Segment, _Task]]()

        def start_tasks() -> None:
            while (not pending or self._has_capacity()) and (segment := next(segments, None)):
                task = _Task(partial(self._predict, source, config, segment))
                pending.append((segment, task))
                with self._lock:
                    self._tasks.add(task)

        def poll_tasks() -> None:
            on_poll()
            start_tasks()

        try:
            start_tasks()
            while pending:
                segment, task = pending[0]
                yield segment, task.iter_messages(poll_tasks)
                self._close_task(pending.popleft()[1])
                start_tasks()
        finally:
            for _, task in pending:
                task.cancelled.set()
            for _, task in pending:
                self._close_task(task)

    def _has_capacity(self) -> bool:
        with self._lock:
            running_count = sum(task.is_running for task in self._tasks)
            is_backlogged = len(self._tasks) >= _SEGMENTS_PER_WORKER * self._worker_count
        return running_count < self._worker_count and not is_backlogged

    def _close_task(self, task: _Task) -> None:
        with self._lock:
            self._tasks.discard(task)
        task.close()


class _Task:
    """A generator on a thread of its own."""

    def __init__(self, generate: Callable[[ProgressCallback], Generator[bytes]]) -> None:
        self.cancelled, self.is_running = threading.Event(), True
        self._queue = Queue[bytes | BaseException | None](_MAX_QUEUED_MESSAGES)
        # If a program exits without closing its results, Python would wait for any other thread.
        self._thread = threading.Thread(target=self._run, args=(generate,), daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def iter_messages(self, on_poll: Callable[[], None]) -> Iterator[bytes]:
        while True:
            on_poll()
            try:
                message = self._queue.get(timeout=_POLL_INTERVAL_S)
            except Empty:
                continue
            if isinstance(message, BaseException):
                raise message
            if message is None:
                return
            yield message

    def close(self) -> None:
        self.cancelled.set()
        with suppress(Empty):
            while True:
                self._queue.get_nowait()
        self._thread.join()
        atexit.unregister(self.close)

    def _run(self, generate: Callable[[ProgressCallback], Generator[bytes]]) -> None:
        failure = None
        try:
            with closing(generate(self._raise_if_cancelled)) as messages:
                for message in messages:
                    self._raise_if_cancelled()
                    self._queue.put(message)
        except BaseException as error:  # noqa: BLE001 - `iter_messages` raises it again.
            failure = error
        self.is_running = False
        self._queue.put(failure)

    def _raise_if_cancelled(self, *_: object, note: str = "") -> None:
        if self.cancelled.is_set():
            raise CancelledError

"""Order-preserving thread pool helpers. The expensive calls of every stage release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice


def get_cpu_count() -> int:
    """Return the number of CPUs available to this process, which affinity can restrict."""
    return os.process_cpu_count() or 1


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int
) -> Generator[R]:
    """Apply `function` on `worker_count` threads, in order and with a bounded read-ahead."""
    if worker_count == 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(worker_count)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > worker_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def prefetch_items[T](items: Iterator[T], buffer_size: int) -> Generator[T]:
    """Yield `items`, prefetching up to `buffer_size` of them on a background thread."""

    def fetch_next() -> list[T]:
        return list(islice(items, 1))

    executor = ThreadPoolExecutor(1)
    try:
        pending = deque(executor.submit(fetch_next) for _ in range(buffer_size))
        while batch := pending.popleft().result():
            pending.append(executor.submit(fetch_next))
            yield from batch
    finally:
        executor.shutdown(cancel_futures=True)

"""Thread pools, ordered prefetching and stream merging."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from pathlib import Path
from queue import Queue
from threading import Event, RLock, Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = TypeVar("Task")

_BATCH_TIMEOUT_SECONDS = 0.1


def count_available_cores() -> int:
    """Count the CPU cores that the affinity mask and the cgroup quota allow."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(count or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return count or 1


def read_memory_limit() -> float:
    """Return the lower of the physical memory and the cgroup limit in bytes, or infinity."""
    limit = math.inf
    if hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return limit


class LinkedStopEvent(Event):
    """An event that also reads as set when its parent is set."""

    def __init__(self, parent: Event | None) -> None:
        super().__init__()
        self._parent = parent or Event()

    def is_set(self) -> bool:
        return super().is_set() or self._parent.is_set()


class _BlasThreadLimit:
    """Limit BLAS to one thread while any pool runs.

    Idle BLAS threads busy-wait, which reduces throughput by a third.
    """

    def __init__(self) -> None:
        self._lock, self._pool_count = RLock(), 0

    def __enter__(self) -> None:
        from threadpoolctl import threadpool_limits

        with self._lock:
            if not self._pool_count:
                self._limits = threadpool_limits(1, "blas")
            self._pool_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pool_count -= 1
            if not self._pool_count:
                self._limits.restore_original_limits()


_blas_thread_limit = _BlasThreadLimit()


def prefetch_in_order(
    tasks: Iterator[Task], collect: Callable[[deque[Task]], Result], get_depth: Callable[[], int]
) -> Iterator[Result]:
    """Yield task results in submission order, with at most `get_depth()` tasks in flight.

    Advancing `tasks` submits one. `collect` waits for the oldest pending tasks and removes them.
    An error of `tasks` is raised after the results of all earlier tasks.
    """
    pending: deque[Task] = deque()
    submission_error: Exception | None = None
    while True:
        if submission_error is None:
            try:
                pending.extend(islice(tasks, max(get_depth() - len(pending), 0)))
            except Exception as error:
                submission_error = error
        if not pending:
            break
        yield collect(pending)
    if submission_error is not None:
        raise submission_error


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the results in order, on one thread per core and with bounded prefetching."""
    for batch in parallel_map_batches(function, items):
        yield from batch


def parallel_map_batches(
    function: Callable[[Item], Result], items: Iterable[Item], stop: LinkedStopEvent | None = None
) -> Iterator[list[Result]]:
    """Like `parallel_map`, but yield each result with its successors that complete within 0.1 s.

    `stop` is set if iteration ends early, so that long-running calls can return.
    """
    remaining_items = iter(items)
    # Starting a pool costs a third of the processing time of one image.
    if len(first_items := list(islice(remaining_items, 2))) < 2:
        yield from ([function(item)] for item in first_items)
        return
    worker_count = count_available_cores()
    depth = 16 * worker_count

    def collect_batch(pending: deque[Future[Result]]) -> list[Result]:
        batch = [pending.popleft().result()]
        if pending:
            wait([pending[min(len(pending), depth // 2) - 1]], _BATCH_TIMEOUT_SECONDS)
        while pending and pending[0].done():
            batch.append(pending.popleft().result())
        return batch

    with _blas_thread_limit:
        pool = ThreadPoolExecutor(worker_count, "facespan")
        try:
            futures = (pool.submit(function, item) for item in chain(first_items, remaining_items))
            yield from prefetch_in_order(futures, collect_batch, lambda: depth)
        except BaseException:
            if stop:
                stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def merge_streams(streams: Iterable[Iterable[Result]], stop: LinkedStopEvent) -> Iterator[Result]:
    """Consume each stream on its own thread, and yield the items in order of arrival.

    The streams must end once `stop` is set, which happens when iteration ends or one fails.
    """
    messages: Queue[tuple[Result] | Exception | None] = Queue()

    def forward_items(stream: Iterable[Result]) -> None:
        try:
            for item in stream:
                messages.put((item,))
        except Exception as error:
            messages.put(error)
        finally:
            messages.put(None)

    threads = [Thread(target=forward_items, args=[stream], daemon=True) for stream in streams]
    for thread in threads:
        thread.start()
    try:
        for _ in threads:
            while (message := messages.get()) is not None:
                if isinstance(message, Exception):
                    raise message
                yield message[0]
    finally:
        stop.set()
        for thread in threads:
            thread.join()

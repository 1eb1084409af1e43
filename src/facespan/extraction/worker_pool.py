"""Worker processes for large sets of photos, where the GIL would limit many threads."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from facespan.concurrency import count_available_cores, read_memory_limit
from facespan.errors import UsageError

if TYPE_CHECKING:
    from facespan.extraction.worker_process import WorkerProcess

Result = TypeVar("Result")

_MIN_CORE_COUNT = 4  # fewer threads rarely wait for the GIL
_MIN_TASKS_PER_CORE = 6  # about twice the CPU time that starting a worker takes
_MEMORY_BYTES_PER_WORKER = 1 << 30  # several times what one uses, to leave most of it free


class WorkerPool:
    """Run tasks in child processes, one for each concurrent calling thread.

    The workers start on demand and end when the pool is garbage collected or this process exits.
    """

    def __init__(self) -> None:
        self._idle_workers: deque[WorkerProcess] = deque()
        self._task_count, self._worker_numbers = 0, count(1)
        self._has_failed = False

    def __reduce__(self) -> tuple[type[WorkerPool], tuple[()]]:
        return WorkerPool, ()  # the workers belong to this process

    def add_tasks(self, tasks: Iterable[object]) -> bool:
        """Count upcoming tasks of about 0.15 s, and return whether the total justifies workers."""
        mode = os.environ.get("FACESPAN_WORKERS", "").strip().lower()
        if mode not in ("", "threads", "processes"):
            raise UsageError(f"FACESPAN_WORKERS must be threads or processes, got {mode!r}")
        # In a frozen or embedding application, `sys.executable` is the application itself.
        if not Path(sys.executable or "").name.lower().startswith("python"):
            return False
        if mode:
            return mode == "processes"
        if (core_count := count_available_cores()) < _MIN_CORE_COUNT:
            return False
        min_task_count = _MIN_TASKS_PER_CORE * core_count
        self._task_count += len([*islice(tasks, min_task_count)])
        return self._task_count >= min_task_count

    def run_task(self, task: Callable[[], Result]) -> Result | None:
        """Run a picklable task in a worker, and wait for it without holding the GIL.

        None means that the caller must do the work, because a worker has failed or the memory
        allows no further worker.
        """
        if self._has_failed:
            return None
        try:
            if not (worker := self._acquire_worker()):
                return None
            result = worker.run_task(task)
        except Exception:  # if the task is the cause, the caller's own attempt raises the error
            self._has_failed = True
            self._idle_workers.clear()
            return None
        self._idle_workers.append(worker)
        return cast(Result, result)

    def _acquire_worker(self) -> WorkerProcess | None:
        from facespan.extraction.worker_process import WorkerProcess

        with suppress(IndexError):
            return self._idle_workers.pop()
        required_bytes = next(self._worker_numbers) * _MEMORY_BYTES_PER_WORKER
        return WorkerProcess() if required_bytes <= read_memory_limit() else None

"""Detection of several worker processes, which cannot see each other's in-memory jobs."""

import atexit
import functools
import multiprocessing
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from facespan.errors import FacespanError

_LOCK_TIMEOUT_SECONDS = 3  # during a reload, the previous worker may still be exiting


@functools.cache  # the lock is held until the process exits
def acquire_worker_lock() -> BaseFileLock | None:
    """Ensure that no other worker of this process's supervisor serves jobs; None if no worker."""
    is_gunicorn_worker = os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn")
    if not (multiprocessing.parent_process() or is_gunicorn_worker):
        return None
    path = Path(tempfile.gettempdir(), f"facespan-workers-{os.getppid()}.lock")
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout as error:
        raise FacespanError(
            "jobs are held in the memory of one process, but the server has several workers;"
            " use one worker, which uses all cores, or pass jobs=False to create_app"
        ) from error
    atexit.register(_delete_lock_file, path)
    return lock


def _delete_lock_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()

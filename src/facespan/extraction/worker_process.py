"""A child process that runs pickled tasks, and its main loop.

`multiprocessing` would run the caller's main module again in each worker. The workers of loky
outlive a killed parent and share its standard output, and import from the working directory.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


class WorkerProcess:
    """A child process that runs `serve_tasks`."""

    def __init__(self) -> None:
        python_path = os.pathsep.join(map(str, sys.path))
        process = subprocess.Popen(
            # -P keeps the working directory, which may hold any files, off the import path.
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": python_path},
        )
        assert process.stdin and process.stdout
        self._requests, self._responses = process.stdin, process.stdout
        weakref.finalize(self, _stop_process, process, os.getpid())

    def run_task(self, task: Callable[[], object]) -> Any:
        """Return the result of the picklable `task`; raise an exception if the process failed."""
        pickle.dump(task, self._requests)
        self._requests.flush()
        return pickle.load(self._responses)


def _stop_process(process: subprocess.Popen[bytes], parent_pid: int) -> None:
    if os.getpid() == parent_pid:  # a forked copy must not read the parent's pipes
        process.kill()  # a worker stores nothing, and an orderly exit is slower
        process.communicate()


def serve_tasks() -> None:
    """Run the pickled tasks of standard input, until the parent process closes it or exits."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output must not reach the pipe
    with suppress(EOFError):
        while True:
            pickle.dump(pickle.load(sys.stdin.buffer)(), responses)
            responses.flush()


if __name__ == "__main__":
    serve_tasks()

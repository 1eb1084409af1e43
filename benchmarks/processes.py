"""Measure the wall-clock time, the CPU time and the peak memory of subprocesses."""

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from typing import NamedTuple


class ProcessResult(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: int
    """The sum of the peak resident memory of the process and its children."""
    stdout: str


def run_facespan(
    *arguments: object, source: str | None = None, **environment: str
) -> ProcessResult:
    """Time the installed command, or that of the package in the directory `source`."""
    environment |= {"PYTHONPATH": source} if source else {}
    return time_process(Path(sys.executable).with_name("facespan"), *arguments, **environment)


def time_process(*command: object, **environment: str) -> ProcessResult:
    """Run and time a command. Exit code 1, which means rejected inputs, is not a failure."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        start, start_cpu_seconds = time.perf_counter(), read_child_cpu_seconds()
        process = subprocess.Popen(
            [*map(str, command)], stdout=stdout, stderr=stderr, env=os.environ | environment
        )
        peak_kib_by_pid: dict[int, int] = {}
        finished = Event()
        Thread(target=_monitor_memory, args=(process.pid, peak_kib_by_pid, finished)).start()
        exit_code, seconds = process.wait(), time.perf_counter() - start
        finished.set()
        stdout.seek(0)
        stderr.seek(0)
        if "Traceback" in (messages := stderr.read()) or exit_code not in (0, 1):
            raise RuntimeError(f"{command} failed:\n{messages}")
        cpu_seconds = read_child_cpu_seconds() - start_cpu_seconds
        return ProcessResult(
            seconds, cpu_seconds, sum(peak_kib_by_pid.values()) // 1024, stdout.read()
        )


def read_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _monitor_memory(root_pid: int, peak_kib_by_pid: dict[int, int], finished: Event) -> None:
    while not finished.wait(0.05):
        with suppress(OSError, IndexError):
            threads = Path(f"/proc/{root_pid}/task").iterdir()
            children = " ".join((thread / "children").read_text() for thread in threads)
            for pid in [root_pid, *children.split()]:
                status = Path(f"/proc/{pid}/status").read_text()
                peak_kib_by_pid[int(pid)] = int(status.split("VmHWM:")[1].split()[0])

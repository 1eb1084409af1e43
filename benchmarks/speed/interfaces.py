"""Time and peak memory of operations through Python, the command and HTTP. Requires Linux."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.processes import run_facespan
from benchmarks.speed import service
from facespan import Gallery


class Operation(NamedTuple):
    """One feature in each interface that offers it. `command` omits `--gallery`."""

    name: str
    python: Callable[[Gallery], object] | None = None
    command: Sequence[object] | None = None
    http: Callable[[httpx.Client], object] | None = None


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: int


def measure_python(gallery_path: Path, operations: Iterable[Operation]) -> dict[str, Cost]:
    """Measure calls on one open gallery whose engine is loaded, as a server has it."""
    with Gallery(gallery_path) as gallery:
        gallery.engine  # noqa: B018 - loads it
        return {
            each.name: _measure_call(each.python, gallery, "self")
            for each in operations
            if each.python
        }


def measure_command(gallery_path: Path, operations: Iterable[Operation]) -> dict[str, Cost]:
    """Measure whole processes, including their startup."""
    return {
        each.name: Cost(*run_facespan(*each.command, "--gallery", gallery_path)[:3])
        for each in operations
        if each.command
    }


def measure_http(gallery_path: Path, operations: Iterable[Operation]) -> dict[str, Cost]:
    """Measure the requests of one client. The CPU time and the memory are the server's."""
    with (
        service.run_server(gallery_path) as (port, pid),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}/v1",
            headers={"Authorization": f"Bearer {service.TOKEN}"},
            event_hooks={"response": [httpx.Response.raise_for_status]},
            timeout=None,
            trust_env=False,
        ) as client,
    ):
        client.get("limits")
        return {
            each.name: _measure_call(each.http, client, pid) for each in operations if each.http
        }


def _measure_call(function: Callable, argument: object, pid: int | str) -> Cost:
    """Measure `function(argument)`, with the CPU time and the peak memory of the process `pid`."""
    # This is the clock that `clock_getcpuclockid` returns, which Python does not expose.
    cpu_clock = time.CLOCK_PROCESS_CPUTIME_ID if pid == "self" else ~pid << 3 | 2
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets VmHWM
    start, start_cpu_seconds = time.perf_counter(), time.clock_gettime(cpu_clock)
    function(argument)
    seconds, cpu_seconds = time.perf_counter() - start, time.clock_gettime(cpu_clock)
    peak_kib = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return Cost(seconds, cpu_seconds - start_cpu_seconds, peak_kib // 1024)

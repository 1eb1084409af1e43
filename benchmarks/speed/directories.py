"""The latency of `index --watch`, and the server's memory during a ZIP download.

Run `python -m benchmarks.speed.directories watch [FILE_COUNT...]` or `... zip [MEBIBYTES...]`.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks import datasets
from benchmarks.speed.collection_scale import build_collection
from benchmarks.tables import format_table
from facespan import Gallery

STALL_SECONDS = 6
FILE_MEBIBYTES = 16


@contextmanager
def run_command(directory, *arguments):
    """Yield a running command, whose standard output also has its messages."""
    with subprocess.Popen(
        [sys.executable, "-m", "facespan", *arguments],
        cwd=directory,
        env=os.environ | {"FACESPAN_TOKEN": "benchmark"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_usage(process):
    """Return the CPU seconds and the peak memory in MiB of a running process."""
    directory = Path(f"/proc/{process.pid}")
    ticks = sum(map(int, (directory / "stat").read_text().rpartition(")")[2].split()[11:13]))
    peak_kib = int((directory / "status").read_text().split("VmHWM:")[1].split()[0])
    return ticks / os.sysconf("SC_CLK_TCK"), peak_kib / 1024


def list_photos():
    return [path for paths in datasets.list_dataset("cfp").values() for path in paths[:10]]


def measure_watch(directory, photo_count=3, stall_seconds=STALL_SECONDS):
    """Copy photos slowly into a watched collection. Return the highest latency and CPU time."""
    measurements = []
    with run_command(directory, "index", "photos", "--watch") as process:
        next(line for line in process.stdout if line.startswith("Watching"))
        for index, photo in enumerate(list_photos()[1 : photo_count + 1]):
            content, start_cpu_seconds = photo.read_bytes(), read_usage(process)[0]
            with (directory / "photos" / "0" / f"new-{index}.jpg").open("wb", 0) as file:
                for part in range(10):
                    time.sleep(stall_seconds if part == 5 else stall_seconds / 30)
                    file.write(content[part * len(content) // 10 : (part + 1) * len(content) // 10])
            start, line = time.monotonic(), process.stdout.readline()
            assert line.startswith("1 added, 0 updated"), line
            cpu_seconds = read_usage(process)[0] - start_cpu_seconds
            measurements.append((time.monotonic() - start, cpu_seconds))
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)
    return [*map(max, zip(*measurements, strict=True))]


def measure_zip(directory, mebibytes):
    """Download padded photos. Return the MiB, the CPU seconds, and the peaks before and after."""
    (directory / "photos").mkdir()
    for index, photo in enumerate(list_photos()[: mebibytes // FILE_MEBIBYTES]):
        (path := directory / "photos" / f"{index}.jpg").write_bytes(photo.read_bytes())
        os.truncate(path, FILE_MEBIBYTES << 20)
    with Gallery(directory / "faces.db", datasets.get_engine_reference()) as gallery:
        gallery.index_files(directory / "photos")
    with run_command(directory, "serve", "--port", "0", "--root", "photos") as process:
        url = next(word for line in process.stdout for word in line.split() if "://" in word)
        headers = {"Authorization": "Bearer benchmark"}
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            client.get("/v1/faces").raise_for_status()
            start_cpu_seconds, start_peak = read_usage(process)
            with client.stream("GET", "/v1/originals") as response:
                byte_count = sum(map(len, response.raise_for_status().iter_raw()))
        cpu_seconds, peak = read_usage(process)
    return [byte_count / 2**20, cpu_seconds - start_cpu_seconds, start_peak, peak]


def main(kind, *sizes):
    rows = []
    for size in map(int, sizes or {"watch": [1000, 100_000], "zip": [208, 2048]}[kind]):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name).resolve()
            if kind == "watch":
                build_collection(directory, size)
            values = measure_watch(directory) if kind == "watch" else measure_zip(directory, size)
        rows.append([f"{size:,}", *(f"{value:.2f}" for value in values)])
    columns = {
        "watch": ["Files", "Seconds after the last byte", "CPU seconds a copy"],
        "zip": ["Size", "ZIP (MiB)", "CPU seconds", "Peak before (MiB)", "Peak after (MiB)"],
    }
    print(format_table(columns[kind], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])

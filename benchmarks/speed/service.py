"""Service throughput relative to the command, and memory use under load. Requires Linux.

python -m benchmarks.speed.service [--photos 3000] [--requests 10000]
"""

import argparse
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from PIL import Image

import facespan
from benchmarks import datasets
from benchmarks.tables import format_table

CLIENT_COUNT, TOKEN = 8, "benchmark"
COMMAND = [sys.executable, "-m", "facespan"]


def build_request(method: str, path: str, file: bytes | None = None, token: str = TOKEN) -> bytes:
    part = b'--f4c3sp\r\nContent-Disposition: form-data; name="file"; filename="upload"\r\n\r\n'
    body = b"" if file is None else part + file + b"\r\n--f4c3sp--\r\n"
    headers = (
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: multipart/form-data; boundary=f4c3sp\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return headers.encode() + body


class RawHttpClient:
    """A minimal HTTP client. A client library would use a fifth of the measured CPU time."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._reader = self._socket.makefile("rb")

    def send_request(self, message: bytes) -> tuple[int, bytes]:
        self._socket.sendall(message)
        status, length = int(self._reader.readline().split()[1]), 0
        while (line := self._reader.readline()).strip():
            if line.startswith(b"content-length:"):
                length = int(line.split()[1])
        return status, self._reader.read(length)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def send_single_request(port: int, message: bytes) -> bytes:
    with closing(RawHttpClient(port)) as client:
        status, body = client.send_request(message)
    assert status < 300, body
    return body


def read_metric(port: int, name: str) -> float:
    return float(
        re.search(
            rf"\n{name} (\S+)", send_single_request(port, build_request("GET", "/metrics")).decode()
        )[1]
    )


@contextmanager
def run_server(gallery: Path) -> Iterator[tuple[int, int]]:
    """Serve `gallery` on the loopback interface, and yield the port and the process ID."""
    log = gallery.with_suffix(".log")
    arguments = [*COMMAND, "serve", "--port", "0", "--gallery", gallery]
    environment = os.environ | {"FACESPAN_TOKEN": TOKEN}
    with log.open("w") as file, subprocess.Popen(arguments, stderr=file, env=environment) as server:
        try:
            while not (match := re.search(r":(\d+) with", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield int(match[1]), server.pid
        finally:
            server.terminate()


Exchange = tuple[bytes, Callable[[int, bytes], bool]]
"""A request, and a predicate on the status and body of its response."""


def run_load(port: int, exchanges: Sequence[Exchange]) -> tuple[int, list[float]]:
    """Return the number of unexpected responses and each request's latency in seconds."""
    pending, errors, latencies = iter(exchanges), [], []

    def run_client(_: int) -> None:
        with closing(RawHttpClient(port)) as client:
            for message, is_expected in pending:
                start_time = time.perf_counter()
                errors.append(not is_expected(*client.send_request(message)))
                latencies.append(time.perf_counter() - start_time)

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(run_client, range(CLIENT_COUNT)))
    return sum(errors), latencies


def build_identify_exchange(image: bytes, *, readable: bool = True) -> Exchange:
    def is_expected(status: int, body: bytes) -> bool:
        return status == 200 and (b'"status":"error"' not in body) == readable

    return build_request("POST", "/v1/identify", image), is_expected


def measure_command(gallery: Path, images: Sequence[Path]) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds of `facespan identify`."""
    arguments = [*COMMAND, "identify", "--format", "jsonl", "--gallery", gallery, *images]
    before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start_time, sum(after[:2]) - sum(before[:2])


def measure_throughput(port: int, gallery: Path, images: Sequence[Path]) -> str:
    exchanges = [build_identify_exchange(image.read_bytes()) for image in images]
    run_load(port, exchanges[: 4 * CLIENT_COUNT])
    startup_cost, total_cost = (
        measure_command(gallery, images[:1]),
        measure_command(gallery, images),
    )

    cpu_seconds = read_metric(port, "process_cpu_seconds_total") + time.process_time()
    start_time = time.perf_counter()
    errors, _ = run_load(port, exchanges)
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = read_metric(port, "process_cpu_seconds_total") + time.process_time() - cpu_seconds
    assert not errors
    costs = {
        "The command": total_cost,
        "The command, less its start": (
            total_cost[0] - startup_cost[0],
            total_cost[1] - startup_cost[1],
        ),
        f"The service and its {CLIENT_COUNT} clients": (wall_seconds, cpu_seconds),
    }
    header = "", "Photos a second", "Service's share", "CPU ms a photo", "Service's share by CPU"
    rows = [
        (
            name,
            len(images) / t,
            f"{t / wall_seconds:.0%}",
            1000 * c / len(images),
            f"{c / cpu_seconds:.0%}",
        )
        for name, (t, c) in costs.items()
    ]
    return format_table(header, rows)


def measure_endurance(
    port: int, images: Sequence[Path], video: Path, request_count: int, interval_count: int
) -> str:
    """Tabulate memory and latency with 10% invalid requests and video jobs always queued."""
    valid_exchanges = [build_identify_exchange(image.read_bytes()) for image in images[:500]]
    invalid_exchanges = [
        build_identify_exchange(b"not a photo", readable=False),
        build_identify_exchange(images[0].read_bytes()[:2000], readable=False),
        build_identify_exchange(video.read_bytes()[:200], readable=False),
        (build_request("POST", "/v1/identify", b"", "wrong"), lambda status, _: status == 401),
        (build_request("POST", "/v1/identify"), lambda status, _: status in (400, 422)),
    ]
    exchanges = [
        invalid_exchanges[n // 10 % len(invalid_exchanges)]
        if n % 10 == 9
        else valid_exchanges[n % len(valid_exchanges)]
        for n in range(request_count)
    ]
    upload, rows, size = (
        build_request("POST", "/v1/jobs", video.read_bytes()),
        [],
        request_count // interval_count,
    )
    with ThreadPoolExecutor(1) as pool:
        for offset in range(0, size * interval_count, size):
            future, video_count = pool.submit(run_load, port, exchanges[offset : offset + size]), 0
            while True:
                jobs = json.loads(send_single_request(port, build_request("GET", "/v1/jobs")))
                for job in (finished := [job for job in jobs if job["expires"]]):
                    assert job["sightings"][0]["track"], job
                    send_single_request(port, build_request("DELETE", f"/v1/jobs/{job['id']}"))
                video_count += len(finished)
                for _ in range(3 - len(jobs) + len(finished)):
                    send_single_request(port, upload)
                if future.done():
                    break
                time.sleep(0.2)
            errors, latencies = future.result()
            memory = read_metric(port, "process_resident_memory_bytes") / 2**20
            median, slowest = 1000 * statistics.median(latencies), 1000 * max(latencies)
            rows.append((offset + size, errors, video_count, memory, median, slowest))
    return format_table(("Requests", "Wrong", "Clips done", "MiB", "Median ms", "Slowest ms"), rows)


def write_enlarged_copies(images: Sequence[Path], directory: str) -> list[Path]:
    """Write 2-megapixel copies to `directory` and return their paths."""
    copies = [Path(directory, image.name) for image in images]
    for image, copy in zip(images, copies, strict=True):
        Image.open(image).resize((1414, 1414)).save(copy, quality=92)
    return copies


def run_benchmark(image_count: int, request_count: int, interval_count: int = 10) -> str:
    people = datasets.list_dataset("lfw")
    paths = [path for person_paths in people.values() for path in person_paths][
        : max(image_count, 500)
    ]
    video = datasets.list_dataset("clips")["signer-a"][0]
    with tempfile.TemporaryDirectory() as directory:
        with facespan.Gallery(
            location := Path(directory, "faces.db"), datasets.get_engine_reference()
        ) as gallery:
            for name in list(people)[: min(max(image_count, request_count) // 4, 100)]:
                gallery.enroll(name, people[name][:1])
        with run_server(location) as (port, _):
            tables = []
            for selected_paths in (
                (paths[:image_count], write_enlarged_copies(paths[: image_count // 8], directory))
                if image_count
                else ()
            ):
                tables.append(measure_throughput(port, location, selected_paths))
            tables += (
                [measure_endurance(port, paths, video, request_count, interval_count)]
                if request_count
                else []
            )
    return "\n\n".join(tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=3000, help="0 skips the throughput test")
    parser.add_argument("--requests", type=int, default=10_000, help="0 skips the endurance test")
    arguments = parser.parse_args()
    print(run_benchmark(arguments.photos, arguments.requests))

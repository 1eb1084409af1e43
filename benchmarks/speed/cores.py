"""Measure how the throughput of facespan and of OpenCV grows with the core count, on Linux.

python -m benchmarks.speed.cores [--stride N] CORE_COUNT...

The input is repeated once per core, so that every run takes about the same time.
"""

import argparse
import os
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import camera_photos, datasets
from benchmarks.speed.speed_comparison import (
    FACESPAN,
    OPENCV,
    Program,
    SpeedComparison,
    configure_opencv,
)
from benchmarks.tables import format_table

HEADER = "Workload", "Cores", "Program", "Photos/s", "Busy cores", "Peak MiB"
_THREADS, _PROCESSES = (
    Program(f"facespan, {workers}", workers=workers) for workers in ("threads", "processes")
)


@contextmanager
def limit_cores(core_count):
    """Restrict the processes started in the context to the first `core_count` cores."""
    available = os.sched_getaffinity(0)
    if core_count > len(available):
        raise SystemExit(f"{core_count} cores were requested, but {len(available)} are available.")
    os.sched_setaffinity(0, sorted(available)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, available)


def measure_scaling(comparison, core_counts, stride=4, small_photo_count=500):
    """Yield a row for `identify` with each workload, core count and program."""
    comparison.enroll_known_people("known", [FACESPAN, OPENCV])
    camera_paths, _ = camera_photos.generate_photos(camera_photos.list_scenes(stride), ".jpg")
    small_paths = islice(chain(*datasets.list_dataset("lfw").values()), small_photo_count)
    workloads = {
        "12 MP JPEG": (camera_paths, configure_opencv(4, 0.7)),
        "LFW": (list(small_paths), OPENCV),
    }
    for workload, (paths, opencv) in workloads.items():
        for core_count in core_counts:
            copies = {str(index): paths for index in range(core_count)}
            directory = comparison.copy_dataset(f"{workload} {core_count}", copies)
            for program in (_THREADS, _PROCESSES, opencv):
                with limit_cores(core_count):
                    run = comparison.run_program(program, "identify", directory)
                rates = len(paths) * core_count / run.seconds, run.cpu_seconds / run.seconds
                yield workload, core_count, program.name, *rates, run.peak_mib


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("core_counts", nargs="+", type=int)
    parser.add_argument("--stride", type=int, default=4, help="Use every STRIDE-th scene.")
    with TemporaryDirectory() as temporary:
        rows = measure_scaling(SpeedComparison(Path(temporary)), **vars(parser.parse_args()))
        print(format_table(HEADER, []))
        for row in rows:
            print(format_table(HEADER, [row]).splitlines()[-1], flush=True)

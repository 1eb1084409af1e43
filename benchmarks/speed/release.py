"""Run another release beside this one, so that a loss of speed is seen.

python -m benchmarks.speed.release RELEASE [--rounds N]

RELEASE is a Git revision of this repository, or the directory of a checkout. The exit status is 1
if this release needs over a fifth more CPU time for any workload.
"""

import argparse
import compileall
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import camera_photos, datasets
from benchmarks.processes import time_process
from benchmarks.speed.peers import select_lfw
from benchmarks.speed.speed_comparison import (
    FACESPAN,
    HEADER,
    Program,
    SpeedComparison,
    format_rows,
)
from benchmarks.tables import format_table

_MAX_SLOWDOWN = 1.2
# The probes are enrolled embeddings with noise. The script uses only what every release has.
_SEARCH_SCRIPT = """
import sys, time, numpy, facespan
path, engine, person_count = sys.argv[1], sys.argv[2], int(sys.argv[3])
rng = numpy.random.default_rng(0)
rows = rng.standard_normal((person_count, 128), numpy.float32)
probes = rows[:200] + rng.standard_normal(rows[:200].shape, numpy.float32)
with facespan.Gallery(path, engine) as gallery:
    if sys.argv[4] == "enroll":
        gallery.enroll_descriptors([*map(str, range(person_count))], rows)
        sys.exit()
    gallery.search(probes[0])
    start = time.perf_counter(), time.process_time()
    for index in range(1000):
        gallery.search(probes[index % len(probes)])
    print(time.perf_counter() - start[0], time.process_time() - start[1])
"""


class Workloads(NamedTuple):
    """The size of each workload. `video` is relative to the test data's `data` directory."""

    lfw_photo_count: int = 200
    camera_stride: int = 16
    person_count: int = 200_000
    video: str = "footage/two-people.mp4"


def copy_release(release, directory):
    """Copy the package of a directory or a Git revision, compile it and return its `src`."""
    if (source := Path(release, "src")).is_dir():
        shutil.copytree(source, directory / "src")
    else:
        command = "git", "-C", Path(__file__).parents[2], "archive", release, "src"
        archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(directory, filter="data")
    compileall.compile_dir(directory / "src", quiet=1)
    return str(directory / "src")


def compare_searches(comparison, programs, person_count):
    """Time 1,000 single searches, without the start of the process."""

    def run_script(program, command):
        path = comparison.get_gallery_path(program).with_suffix(".search.db")
        arguments = _SEARCH_SCRIPT, path, comparison.engine, person_count, command
        variables = {"PYTHONPATH": program.source} if program.source else {}
        return time_process(sys.executable, "-c", *arguments, **variables)

    runs = {program.name: [] for program in programs}
    for program in programs:
        run_script(program, "enroll")
    for program in programs * comparison.rounds:
        run = run_script(program, "search")
        seconds, cpu_seconds = map(float, run.stdout.split())
        runs[program.name].append(run._replace(seconds=seconds, cpu_seconds=cpu_seconds))
    return format_rows(f"1,000 searches among {person_count:,}", runs)


def compare_releases(comparison, release, workloads):
    """Yield two rows for each workload: this release, and then `release`."""
    source = copy_release(release, comparison.directory / "release")
    programs = [FACESPAN, Program(f"facespan {Path(release).name}", source=source)]
    comparison.enroll_known_people("known", programs)
    _, lfw_photos = select_lfw(100, workloads.lfw_photo_count)
    scenes = camera_photos.list_scenes(workloads.camera_stride)
    camera_paths, _ = camera_photos.generate_photos(scenes, ".jpg")
    inputs = {
        f"{workloads.lfw_photo_count} LFW photos": comparison.copy_dataset("lfw", lfw_photos),
        f"{len(scenes)} JPEG, 12 MP": comparison.copy_dataset("camera", {"all": camera_paths}),
        Path(workloads.video).name: datasets.get_data_directory() / "data" / workloads.video,
        "First answer": datasets.get_data_directory() / "inputs/cases/clean.jpg",
    }
    for workload, path in inputs.items():
        yield comparison.compare_programs(workload, "identify", path, programs, _count_results)
    yield compare_searches(comparison, programs, workloads.person_count)


def find_slower_workloads(row_pairs):
    """Return the workloads for which this release needs clearly more CPU time."""
    column = HEADER.index("By CPU")
    return [other[0] for _, other in row_pairs if float(other[column]) < 1 / _MAX_SLOWDOWN]


def _count_results(rows):
    return f"{sum(row['box'] is not None for row in rows):,} faces or tracks"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("release")
    parser.add_argument("--rounds", type=int, default=2)
    options, row_pairs = parser.parse_args(), []
    print(f"Load average: {os.getloadavg()[0]:.1f}\n\n{format_table(HEADER, [])}")
    with TemporaryDirectory() as temporary:
        comparison = SpeedComparison(Path(temporary), rounds=options.rounds)
        for rows in compare_releases(comparison, options.release, Workloads()):
            print(format_table(HEADER, rows).split("\n", 2)[2], flush=True)
            row_pairs.append(rows)
    if slower := find_slower_workloads(row_pairs):
        sys.exit(f"Slower than {options.release}: {'; '.join(slower)}")

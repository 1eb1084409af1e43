"""Time every feature through Python, the command and HTTP, at a size and at ten times that size.

python -m benchmarks.speed.features [--cpu] [--scale FACTOR] [WORKLOAD...]
"""

import argparse
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import interfaces
from benchmarks.speed.feature_workloads import WORKLOADS
from benchmarks.tables import format_table

INTERFACES = {
    "Python": interfaces.measure_python,
    "Command": interfaces.measure_command,
    "HTTP": interfaces.measure_http,
}


def measure_interface(workload_name, interface_name, directory):
    """Run a workload's operations on a copy of its gallery, and delete the files they write."""
    original_paths = set(directory.rglob("*"))
    (output_directory := directory / "output").mkdir()
    gallery_path = Path(shutil.copy(directory / "faces.db", output_directory))
    operations = WORKLOADS[workload_name].list_operations(directory)
    costs = INTERFACES[interface_name](gallery_path, operations)
    shutil.rmtree(output_directory)
    for path in set(directory.rglob("*")) - original_paths:
        path.unlink()
    return costs


def measure_workload(workload_name, size):
    """Return the cost of each operation, by interface and then by operation name."""
    context = multiprocessing.get_context("spawn")  # a new process has no memory of earlier work
    with TemporaryDirectory() as name, ProcessPoolExecutor(1, context) as pool:
        WORKLOADS[workload_name].write_inputs(directory := Path(name).resolve(), size)
        python = pool.submit(measure_interface, workload_name, "Python", directory).result()
        return {
            key: python if key == "Python" else measure_interface(workload_name, key, directory)
            for key in INTERFACES
        }


def build_table(workload_name, scale=1.0, use_cpu_time=False):
    """Return the Markdown table of a workload. Each cell has the small and the large size."""
    workload = WORKLOADS[workload_name]
    sizes = [round(scale * workload.size * factor) for factor in (1, 10)]
    small, large = (measure_workload(workload_name, size) for size in sizes)

    def format_row(name):
        pairs = [(small[key].get(name), large[key].get(name)) for key in INTERFACES]
        times = [
            " / ".join(_format_seconds(cost, use_cpu_time) for cost in pair if cost)
            for pair in pairs
        ]
        return name, *times, *(f"{a.peak_mib} / {b.peak_mib}" if a else "" for a, b in pairs)

    header = [f"{sizes[0]:,} / {sizes[1]:,} {workload.unit}"]
    header += [f"{key}, {unit}" for unit in ("s", "MiB") for key in INTERFACES]
    names = dict.fromkeys(name for costs in small.values() for name in costs)
    return format_table(header, map(format_row, names))


def _format_seconds(cost, use_cpu_time):
    seconds = cost.cpu_seconds if use_cpu_time else cost.seconds
    return f"{seconds:.3f}" if seconds < 0.01 else f"{seconds:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--cpu", action="store_true", help="print CPU time, on a busy machine")
    parser.add_argument("--scale", type=float, default=1, help="multiply all sizes by this factor")
    options = parser.parse_args()
    for workload_name in options.workloads or WORKLOADS:
        print(build_table(workload_name, options.scale, options.cpu), end="\n\n", flush=True)

"""Compare an ONNX Runtime execution provider with the CPU, on any directories of photos.

python -m benchmarks.speed.providers PROVIDER ENGINE DIRECTORY...
"""

import json
import sys
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import datasets
from benchmarks.processes import time_process
from benchmarks.tables import format_table

HEADER = "Directory", "Provider", "Seconds", "CPU seconds", "Faces", "Largest score difference"


def compare_providers(provider, engine, directories, rounds=2):
    """Time `identify` on each of `directories`, and compare its scores with those of the CPU."""
    with TemporaryDirectory() as temporary:

        def run_command(*arguments):
            options = "--gallery", Path(temporary, "gallery.db"), "--engine", engine
            return time_process(sys.executable, "-m", "facespan", *arguments, *options)

        run_command("enroll", "--folder", datasets.get_data_directory() / "inputs/known")
        for directory in directories:
            expected = None
            for name in ("cpu", provider):
                arguments = "identify", directory, "--format", "jsonl", "--provider", name
                runs = [run_command(*arguments) for _ in range(rounds)]
                run = min(runs, key=attrgetter("seconds"))
                scores = _read_scores(run.stdout)
                expected = expected or scores
                difference = max(
                    abs(scores[key] - expected[key]) for key in scores.keys() & expected
                )
                costs = f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}"
                yield Path(directory).name, name, *costs, len(scores), f"{difference:.4f}"


def _read_scores(output):
    rows = [json.loads(line) for line in output.splitlines()]
    return {(row["file"], *row["box"]): row["score"] or 0 for row in rows if row["box"]}


if __name__ == "__main__":
    print(format_table(HEADER, list(compare_providers(*sys.argv[1:3], sys.argv[3:]))))

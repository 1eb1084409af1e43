"""Large galleries compared with a flat FAISS index: `python -m benchmarks.speed.scale DIRECTORY`.

DIRECTORY caches the galleries and the LFW embeddings between runs, and needs 3 GB.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

from benchmarks import datasets
from benchmarks.accuracy.strangers import load_person_embeddings
from benchmarks.tables import format_table
from facespan import Gallery
from facespan.array_types import FloatArray
from facespan.gallery import import_backup
from facespan.methods.linalg import iterate_blocks, normalize_rows

Clock = Callable[[], float]
Row = Sequence[object]

_PRINT_PEAK_MEMORY = (
    "; print([l.split()[1] for l in open('/proc/self/status') if l.startswith('VmHWM')][0])"
)
_GALLERY_SEARCH_SCRIPT = "import facespan, sys; facespan.Gallery(sys.argv[1]).search([1.0] * 128)"
_FLAT_SEARCH_SCRIPT = (
    "import faiss, numpy, sys; rows = numpy.load(sys.argv[1]); index = faiss.IndexFlatIP(128);"
    " index.add(rows); index.search(rows[:1], 1)"
)
_COMMAND_SCRIPT = "from facespan.cli import main; main()"


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its children."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@dataclass(frozen=True)
class LfwEmbeddings:
    """People with several images are enrolled with the first; the rest are non-mated probes."""

    enrolled: FloatArray
    probes: FloatArray
    probe_ids: list[int]
    non_mated: FloatArray

    @classmethod
    def load_cached(cls, directory: Path, max_people: int | None) -> "LfwEmbeddings":
        if not (cache := directory / "lfw.npz").exists():
            people = load_person_embeddings(
                datasets.get_engine_reference(), datasets.list_dataset("lfw"), max_people
            )
            files = [str(file) for person in people for file in person.files]
            np.savez(
                cache, files=files, rows=np.concatenate([person.embeddings for person in people])
            )
        embeddings_by_name: dict[str, list[FloatArray]] = {}
        with np.load(cache) as saved:
            for file, row in zip(saved["files"], saved["rows"], strict=True):
                embeddings_by_name.setdefault(Path(file).parent.name, []).append(row)
        mated_people = [
            embeddings for embeddings in embeddings_by_name.values() if len(embeddings) > 1
        ]
        return cls(
            np.array([embeddings[0] for embeddings in mated_people]),
            np.array([row for embeddings in mated_people for row in embeddings[1:]]),
            [number for number, embeddings in enumerate(mated_people) for _ in embeddings[1:]],
            np.array(
                [
                    embeddings[0]
                    for embeddings in embeddings_by_name.values()
                    if len(embeddings) == 1
                ]
            ),
        )

    def generate_embeddings(self, count: int, seed: int) -> FloatArray:
        """Sample unit vectors from a Gaussian with the mean and covariance of the LFW people."""
        real, rng = np.vstack([self.enrolled, self.non_mated]), np.random.default_rng(seed)
        cholesky_factor = np.linalg.cholesky(np.cov(real.T) + 1e-3 * np.eye(128)).T.astype(
            np.float32
        )
        embeddings = np.empty((count, 128), np.float32)
        for block in iterate_blocks(count, 128):
            normal_samples = rng.standard_normal(embeddings[block].shape, np.float32)
            embeddings[block] = normalize_rows(normal_samples @ cholesky_factor + real.mean(axis=0))
        return embeddings


@dataclass(frozen=True)
class ScaleBenchmark:
    directory: Path
    lfw: LfwEmbeddings
    clock: Clock = time.perf_counter
    probe_count: int = 1000
    repeats: int = 5

    def prepare_gallery(self, size: int) -> Path:
        """Return the path of a cached gallery of `size` people, beside a .npy of its embeddings."""
        path = self.directory / f"{size}.db"
        if not path.with_suffix(".npy").exists():
            embeddings = np.vstack([self.lfw.enrolled, self.lfw.generate_embeddings(size, 0)])[
                :size
            ]
            with Gallery(path, datasets.get_engine_reference()) as gallery:
                durations = self.measure_seconds(
                    gallery.enroll_descriptors, map(str, range(size)), embeddings
                )
            print(f"Enrolled {size:,} in {durations:.1f} s", file=sys.stderr)
            np.save(path.with_suffix(".npy"), embeddings)
        return path

    def measure_seconds(self, operation: Callable[..., object], *arguments: object) -> float:
        start = self.clock()
        operation(*arguments)
        return self.clock() - start

    def measure_search(self, size: int) -> Iterator[Row]:
        embeddings, lfw = np.load(self.prepare_gallery(size).with_suffix(".npy")), self.lfw
        (flat_index := faiss.IndexFlatIP(128)).add(embeddings)
        true_ids = np.random.default_rng(1).choice(size, self.probe_count)
        noise = lfw.generate_embeddings(self.probe_count, 2)
        probe_sets = {
            "Synthetic, mated": (normalize_rows(embeddings[true_ids] + noise), true_ids),
            "LFW, mated": (lfw.probes, lfw.probe_ids),
            "LFW, non-mated": (lfw.non_mated, None),
            "Synthetic, non-mated": (lfw.generate_embeddings(3 * self.probe_count, 3), None),
        }
        self.prepare_gallery(size).read_bytes()  # warms the page cache
        with Gallery(self.prepare_gallery(size)) as gallery:
            for kind, (probes, y_true) in probe_sets.items():
                gallery.search(probes[0])
                gallery_seconds, flat_seconds = [], []
                for part in np.array_split(probes[: self.probe_count, None], self.repeats):
                    flat_seconds += [
                        self.measure_seconds(flat_index.search, probe, 1) for probe in part[:8]
                    ]
                    gallery_seconds += [
                        self.measure_seconds(gallery.search, probe) for probe in part
                    ]
                results, exact = gallery.search(probes), flat_index.search(probes, 1)[1][:, 0]
                nearest = np.array([int(result.nearest or -1) for result in results])
                yield (
                    *(f"{size:,}", kind, f"{len(probes):,}"),
                    *(f"{1000 * np.mean(times):.2f}" for times in (gallery_seconds, flat_seconds)),
                    f"{np.mean(flat_seconds) / np.mean(gallery_seconds):.1f}x",
                    _format_percentage(nearest == exact),
                    *(
                        "" if y_true is None else _format_percentage(ids == y_true)
                        for ids in (nearest, exact)
                    ),
                    _format_percentage([result.status == "match" for result in results]),
                )

    def measure_cold_start(self, size: int) -> Iterator[Row]:
        path = self.prepare_gallery(size)
        variants = (
            ("facespan", _GALLERY_SEARCH_SCRIPT, path),
            ("Flat index", _FLAT_SEARCH_SCRIPT, path.with_suffix(".npy")),
        )
        for label, code, input_path in variants:
            durations = [
                self.measure_seconds(_run_python, code, input_path) for _ in range(self.repeats)
            ]
            peak = int(_run_python(code + _PRINT_PEAK_MEMORY, input_path)) >> 10
            yield f"{size:,}", label, f"{statistics.median(durations):.2f}", f"{peak:,}"

    def measure_writes(self, size: int) -> Row:
        """Time enrollment and removal, through Python and through the command."""
        path, image_path = self.prepare_gallery(size), datasets.list_pointing(1)["Person01"][0]
        with Gallery(path) as gallery:
            operations = [
                lambda: gallery.enroll_descriptors(["new"], self.lfw.non_mated[:1]),
                lambda: gallery.remove("new"),
                lambda: gallery.enroll("new", [image_path]),
                lambda: gallery.remove("new"),
                lambda: _run_python(
                    _COMMAND_SCRIPT, "enroll", "new", image_path, "--gallery", path
                ),
                lambda: _run_python(_COMMAND_SCRIPT, "remove", "new", "--yes", "--gallery", path),
            ]
            durations = [
                [self.measure_seconds(operation) for operation in operations]
                for _ in range(self.repeats)
            ]
        medians = np.median(durations, axis=0)[[0, 2, 3, 4, 5]]
        return f"{size:,}", *(f"{1000 * seconds:,.0f}" for seconds in medians)

    def measure_backup(self, size: int) -> Row:
        backup_path, restored_path = self.directory / "moved.zip", self.directory / "moved.db"
        with Gallery(self.prepare_gallery(size)) as gallery:
            durations = (
                self.measure_seconds(gallery.export, backup_path),
                self.measure_seconds(import_backup, backup_path, restored_path),
            )
        sizes = [f"{path.stat().st_size / 1e6:,.0f}" for path in (restored_path, backup_path)]
        backup_path.unlink(), restored_path.unlink()
        return f"{size:,}", *sizes, *durations

    def format_search_table(self, sizes: Sequence[int]) -> str:
        columns = "Same nearest", "Rank 1", "Rank 1, exact", "Named"
        return format_table(
            ["People", "Probes", "Count", "ms", "Flat ms", "Speed-up", *columns],
            [row for size in sizes for row in self.measure_search(size)],
        )

    def iterate_tables(self, small: Sequence[int], large: Sequence[int]) -> Iterator[str]:
        yield self.format_search_table(large)
        yield format_table(
            ["People", "A new process's first answer", "Seconds", "Peak MiB"],
            [row for size in (small[-1], large[-1]) for row in self.measure_cold_start(size)],
        )
        operations = "Embedding", "Photo", "Remove", "`enroll`", "`remove`"
        yield format_table(
            ["People", *operations], [self.measure_writes(size) for size in (*small, large[-1])]
        )
        yield format_table(
            ["People", "Gallery MB", "Backup MB", "Export s", "Import s"],
            [self.measure_backup(large[-1])],
        )


def _run_python(code: str, *arguments: object) -> str:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _format_percentage(flags: object) -> str:
    return f"{100 * np.mean(flags):.2f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cpu", action="store_true", help="time by CPU seconds, on a busy machine")
    parser.add_argument("--search", type=int, metavar="PEOPLE", help="time only the searches")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    clock = get_cpu_seconds if options.cpu else time.perf_counter
    bench = ScaleBenchmark(
        options.directory, LfwEmbeddings.load_cached(options.directory, None), clock
    )
    tables = bench.iterate_tables([1000, 10_000], [200_000, 1_000_000])
    for text in [bench.format_search_table([options.search])] if options.search else tables:
        print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()

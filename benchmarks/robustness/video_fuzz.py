"""Seeded mutation fuzzing of the video readers and the annotated copies.

Usage: ``python -m benchmarks.robustness.video_fuzz [MUTANTS_PER_FILE] [SEED]``
"""

import faulthandler
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery

_SEED_FILES = {
    "cases": "plain.mp4 vp9.webm mjpeg.avi hevc10.mp4",
    "regressions/cases": "animated.gif annex_b.h264 camcorder.dv camera.mjpeg hdr_pq.mov"
    " interlaced_pan.mts orientation_change.ts thumbnail_stream_first.wmv",
}
_TIMEOUT_SECONDS = 1_800


def mutate_content(content: bytes, generator: np.random.Generator) -> bytes:
    """Truncate `content`, delete a range, or overwrite bytes near its ends or anywhere."""
    start = int(generator.integers(len(content)))
    match generator.integers(5):
        case 0:
            return content[:start]
        case 1:
            return content[:start] + content[start + int(generator.integers(1, 4_000)) :]
        case 2:
            offsets = generator.integers(len(content), size=40)
        case _:  # headers and indexes
            offsets = generator.integers(-1_200, 1_200, size=12) % len(content)
    mutant = np.frombuffer(content, np.uint8).copy()
    mutant[offsets] = generator.choice([0, 255, *generator.integers(256, size=2)], len(offsets))
    return mutant.tobytes()


def fuzz_videos(mutants_per_file: int = 25, seed: int = 0) -> Counter[str]:
    """Identify and annotate mutants between two intact files, and count the outcomes."""
    inputs_directory = datasets.get_data_directory() / "inputs"
    seed_paths = [
        inputs_directory / directory / name
        for directory, names in _SEED_FILES.items()
        for name in names.split()
    ]
    intact_names = {
        str(inputs_directory / "cases" / "photo.bmp"): "person07",
        str(inputs_directory / "regressions" / "cases" / "animated.gif"): "person11",
    }
    first_path, last_path = intact_names
    generator, counts = np.random.default_rng(seed), Counter[str]()
    with (
        TemporaryDirectory() as directory,
        Gallery(Path(directory, "faces.db"), datasets.get_engine_reference()) as gallery,
    ):
        gallery.enroll_folder(inputs_directory / "known")
        for _ in range(mutants_per_file):
            paths = [Path(directory, seed_path.name) for seed_path in seed_paths]
            for path, seed_path in zip(paths, seed_paths, strict=True):
                path.write_bytes(mutate_content(seed_path.read_bytes(), generator))
            with TemporaryDirectory() as output_directory:
                rows = gallery.identify([first_path, *paths, last_path], annotate=output_directory)
            counts["Mutants"] += len(paths)
            counts["Answered"] += len({row.file for row in rows} - set(intact_names))
            counts["With an error row"] += sum(row.status == "error" for row in rows)
            counts["Intact files"] += len(intact_names)
            counts["Intact and right"] += len(
                {(row.file, row.name) for row in rows} & set(intact_names.items())
            )
    return counts


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_TIMEOUT_SECONDS, exit=True)
    outcome_counts = fuzz_videos(*map(int, sys.argv[1:]))
    print(format_table(list(outcome_counts), [list(outcome_counts.values())]))

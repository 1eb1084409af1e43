"""Compare the time of facespan and other libraries, as whole processes.

python -m benchmarks.speed.peers [PART...] [--rounds N] [--quick] [--deepface PYTHON]
[--face_recognition PYTHON]

The default parts are camera, heic, small, http, wider and cold. The part libraries runs deepface
and face_recognition. `--quick` runs only the main programs, and a quarter of the photos of the
parts small and libraries.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import camera_photos, datasets
from benchmarks.processes import ProcessResult, time_process
from benchmarks.speed import service
from benchmarks.speed.speed_comparison import (
    FACESPAN,
    FACESPAN_FLOAT32,
    HEADER,
    OPENCV,
    Program,
    SpeedComparison,
    configure_opencv,
    create_accuracy_scorer,
    format_rows,
)
from benchmarks.tables import format_table
from facespan import Box

_MAX_FAMILY_FACES = 4
_SMALL_PHOTO_PROGRAMS = FACESPAN, OPENCV, configure_opencv(1, 0.7), FACESPAN_FLOAT32
_QUICK_ARGUMENTS = {
    "camera": (2, False),
    "small": (250, 500, _SMALL_PHOTO_PROGRAMS[:2]),
    "libraries": (50, 300),
}


def _create_detection_scorer(labels, min_height=0):
    def score_output(rows):
        boxes = defaultdict(list)
        for row in rows:
            boxes[Path(row["file"]).stem] += [Box(*row["box"])] if row["box"] else []
        found, total, false = camera_photos.score_detections(boxes, labels, min_height)
        return f"{found:,} of {total:,} faces, {false} false"

    return score_output


def benchmark_camera_photos(comparison, stride=2, has_variants=True):
    """Identify and index 12-megapixel JPEG files."""
    paths, labels = camera_photos.generate_photos(camera_photos.list_scenes(stride), ".jpg")
    directory = comparison.copy_dataset("camera", {"all": paths})
    programs = [FACESPAN, configure_opencv(4, 0.7)]
    if has_variants:
        programs += [
            configure_opencv(4, 0.9),
            configure_opencv(2, 0.7),
            FACESPAN_FLOAT32,
            Program("facespan index", command="index"),
            Program("facespan, min-face-size 96", options=("--min-face-size", "96")),
        ]
    comparison.enroll_known_people("camera-known", [*programs[:2], *programs[4:5]])
    workload, score_output = f"{len(paths)} JPEG, 12 MP", _create_detection_scorer(labels)
    rows = comparison.compare_programs(workload, "identify", directory, programs, score_output)
    if not has_variants:
        return rows
    labels = {stem: boxes for stem, boxes in labels.items() if len(boxes) <= _MAX_FAMILY_FACES}
    rows += comparison.compare_programs(
        f"{len(labels)} of them with at most {_MAX_FAMILY_FACES} faces",
        "identify",
        comparison.copy_dataset("no-crowds", {"all": [p for p in paths if p.stem in labels]}),
        [FACESPAN, configure_opencv(4, 0.7), configure_opencv(2, 0.7)],
        _create_detection_scorer(labels),
    )
    return rows


def benchmark_heic_photos(comparison, stride=16):
    paths, labels = camera_photos.generate_photos(camera_photos.list_scenes(stride), ".heic")
    comparison.enroll_known_people("heic-known", [FACESPAN])
    return comparison.compare_programs(
        f"{len(paths)} HEIC, 12 MP",
        "identify",
        comparison.copy_dataset("heic", {"all": paths}),
        [FACESPAN, Program("pillow-heif, decoding alone", "heif", command="decode")],
        _create_detection_scorer(labels),
    )


def benchmark_wider(comparison, stride=1):
    """Detect faces from 24 pixels in scenes at their own size, and in the photos without faces."""
    data, labels = datasets.get_data_directory() / "data", camera_photos.read_wider_labels()
    programs, rows = [FACESPAN], []
    comparison.enroll_known_people("wider-known", programs)
    for name in ("wider", "no-faces"):
        paths = sorted((data / name).iterdir())[::stride]
        rows += comparison.compare_programs(
            f"{len(paths)} of {name}",
            "identify",
            comparison.copy_dataset(name, {"all": paths}),
            programs,
            _create_detection_scorer({path.stem: labels[path.stem] for path in paths}, 24),
        )
    return rows


def select_lfw(person_count, probe_count):
    """Return one reference photo of each person, and the probes of each person."""
    ranked = sorted(datasets.list_dataset("lfw").items(), key=lambda item: -len(item[1]))
    selected = dict(ranked[:person_count])
    remaining = [path for paths in selected.values() for path in paths[1:]]
    probes = set(sorted(remaining, key=lambda path: path.stem[-4:])[:probe_count])
    return (
        {name: paths[:1] for name, paths in selected.items()},
        {name: probes & {*paths} for name, paths in selected.items()},
    )


def benchmark_small_photos(
    comparison, person_count=1000, probe_count=2000, programs=_SMALL_PHOTO_PROGRAMS
):
    references, probes = select_lfw(person_count, probe_count)
    return comparison.compare_programs(
        f"Enroll {person_count:,} people",
        "enroll",
        comparison.copy_dataset("references", references),
        programs,
    ) + comparison.compare_programs(
        f"{probe_count:,} LFW photos",
        "identify",
        comparison.copy_dataset("probes", probes),
        programs,
        create_accuracy_scorer(probe_count),
    )


def benchmark_libraries(comparison, person_count=200, probe_count=1200):
    """Compare with the libraries that have their own environments, on fewer LFW photos."""
    programs = [FACESPAN, *(Program(library, library) for library in comparison.interpreters)]
    return benchmark_small_photos(comparison, person_count, probe_count, programs)


def benchmark_http(comparison, probe_count=2000):
    """Send one LFW photo per request. The CPU time includes that of the clients."""
    references, probes = select_lfw(100, probe_count)
    comparison.enroll_people("http-references", references, [FACESPAN])
    directory = comparison.copy_dataset("http-probes", probes)
    exchanges = [service.build_identify_exchange(p.read_bytes()) for p in directory.rglob("*.jpg")]
    command_runs, service_runs = [], []
    with service.run_server(comparison.get_gallery_path(FACESPAN)) as (port, _):

        def read_cpu_seconds():
            return service.read_metric(port, "process_cpu_seconds_total") + time.process_time()

        service.run_load(port, exchanges[: 4 * service.CLIENT_COUNT])
        for _ in range(comparison.rounds):
            command_runs.append(comparison.run_program(FACESPAN, "identify", directory))
            start_cpu_seconds, start_time = read_cpu_seconds(), time.perf_counter()
            error_count, _ = service.run_load(port, exchanges)
            assert not error_count
            costs = time.perf_counter() - start_time, read_cpu_seconds() - start_cpu_seconds
            memory = int(service.read_metric(port, "process_resident_memory_bytes")) >> 20
            service_runs.append(ProcessResult(*costs, memory, ""))
    runs = {f"{service.CLIENT_COUNT} HTTP clients": service_runs, "facespan": command_runs}
    return format_rows(f"{len(exchanges):,} LFW photos", runs)


def benchmark_cold_start(comparison, rounds=10, programs=(FACESPAN,)):
    comparison.enroll_known_people("cold-known", programs)
    image = datasets.get_data_directory() / "inputs/cases/clean.jpg"
    runs = defaultdict(list)
    for _ in range(rounds):
        for program in programs:
            runs[program.name].append(comparison.run_program(program, "identify", image))
        imports = "import cv2, onnxruntime"
        runs[f"`{imports}`"].append(
            time_process("env", "ORT_DISABLE_TELEMETRY=1", sys.executable, "-c", imports)
        )
    return format_rows("One photo, cold", runs)


if __name__ == "__main__":
    photo_parts = {
        "camera": benchmark_camera_photos,
        "heic": benchmark_heic_photos,
        "small": benchmark_small_photos,
        "http": benchmark_http,
        "wider": benchmark_wider,
        "cold": benchmark_cold_start,
    }
    parts = photo_parts | {"libraries": benchmark_libraries}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--deepface")
    parser.add_argument("--face_recognition")
    arguments = vars(parser.parse_args())
    names, rounds = arguments.pop("parts") or photo_parts, arguments.pop("rounds")
    sizes = _QUICK_ARGUMENTS if arguments.pop("quick") else {}
    interpreters = {library: python for library, python in arguments.items() if python}
    print(f"Load average: {os.getloadavg()[0]:.1f}\n\n{format_table(HEADER, [])}")
    for name in names:
        with TemporaryDirectory() as temporary:
            comparison = SpeedComparison(Path(temporary), interpreters, rounds)
            rows = parts[name](comparison, *sizes.get(name, ()))
        print(format_table(HEADER, rows).split("\n", 2)[2], flush=True)

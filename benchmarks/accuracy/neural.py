"""The neural engine: accuracy through the public interface, and CPU time beside OpenCV.

python -m benchmarks.accuracy.neural [photos] [refusals] [opencv] [process]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

import cv2
import numpy as np

import facespan
from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image

PRECISIONS = "float32", "int8"
VIDEO_SUFFIXES = {".mp4", ".mov", ".webm", ".avi"}


def load_engines():
    return [load_engine(datasets.get_engine_reference(), precision=name) for name in PRECISIONS]


def benchmark_images():
    """Count the edge-case images identified correctly and the faces detected in the group image."""
    inputs = datasets.get_data_directory() / "inputs"
    with (inputs / "expected.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t")
        cases = {inputs / "cases" / row["file"]: row["expected"] for row in rows}
    cases = {
        path: expected for path, expected in cases.items() if path.suffix not in VIDEO_SUFFIXES
    }
    rows = []
    for name, engine in zip(PRECISIONS, load_engines(), strict=True):
        with (
            tempfile.TemporaryDirectory() as directory,
            facespan.Gallery(f"{directory}/g", engine) as gallery,
        ):
            gallery.enroll_folder(inputs / "known")
            correct_count = sum(
                sorted(s.name or s.status for s in gallery.identify([path])) == expected.split("+")
                for path, expected in cases.items()
            )
            group = gallery.identify(datasets.get_data_directory() / "data" / "solvay-1927.jpg")
        rows.append([name, f"{correct_count} of {len(cases)}", len(group)])
    return ["Photos", "Edge cases correct", "Faces of the 29 at Solvay"], rows


def benchmark_enrollment_failures(person_count=None):
    """Measure the failure-to-enroll rate on LFW, enrolling each person's images in one call."""
    paths_by_person = dict(list(datasets.list_dataset("lfw").items())[:person_count])
    with (
        tempfile.TemporaryDirectory() as directory,
        facespan.Gallery(f"{directory}/g", datasets.get_engine_reference()) as g,
    ):
        failures = [
            r for name, paths in paths_by_person.items() for r in g.enroll(name, paths).refused
        ]
    counts = [
        *Counter(failure.reason_code for failure in failures).most_common(),
        ("any", len(failures)),
    ]
    total = sum(map(len, paths_by_person.values()))
    rows = [[code, count, f"{100 * count / total:.2f}"] for code, count in counts]
    return ["Failure to enroll", "Photos", "%"], rows


def load_opencv_models():
    """Load OpenCV's detector and recognizer from the model files of `sface`."""
    models = datasets.get_data_directory() / "models"
    return (
        cv2.FaceDetectorYN.create(str(models / datasets.YUNET_FILE), "", (320, 320)),
        cv2.FaceRecognizerSF.create(str(models / datasets.SFACE_FILE), ""),
    )


def benchmark_opencv(small_count=400, large_count=3):
    """Measure the CPU time to detect and embed decoded images, interleaved with OpenCV."""
    detector, recognizer = load_opencv_models()
    engines = load_engines()

    def run_opencv(image):
        detector.setInputSize(image.shape[1::-1])
        faces = detector.detect(image)[1]
        return [
            recognizer.feature(recognizer.alignCrop(image, f))
            for f in ([] if faces is None else faces)
        ]

    def run_facespan(engine, image):
        return engine.compute_embeddings(
            [engine.embedder.align_face(image, f) for f in engine.detect_faces(image)]
        )

    def measure_cpu_ms(function, *arguments):
        start = time.process_time()
        function(*arguments)
        return 1000 * (time.process_time() - start)

    lfw = [paths[0] for paths in datasets.list_dataset("lfw").values()][:small_count]
    large_image = [
        datasets.get_data_directory() / "inputs" / "cases" / "large_far.jpg"
    ] * large_count
    rows = []
    for name, paths in (("LFW", lfw), ("12 megapixels", large_image)):
        timings, cosines = [], []
        for image in map(read_image, paths):
            bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
            timings.append(
                [
                    measure_cpu_ms(run_opencv, bgr),
                    *(measure_cpu_ms(run_facespan, engine, image) for engine in engines),
                ]
            )
            for face in engines[0].detect_faces(image):
                row = np.float32([*face.box, *face.landmarks.ravel(), face.confidence])
                expected = recognizer.feature(recognizer.alignCrop(bgr, row))[0]
                embedding = engines[0].compute_embeddings(
                    [engines[0].embedder.align_face(image, face)]
                )[0]
                cosines.append(embedding @ expected / np.linalg.norm(expected))
        if timings:
            rows.append([name, *np.mean(timings, axis=0).tolist(), f"{min(cosines):.5f}"])
    return ["CPU ms a photo", "OpenCV", "float32", "int8", "Minimum cosine with OpenCV"], rows


_LARGE_IMAGE_SCRIPT = """
import pathlib, sys, time, facespan
from facespan.engines import load_engine
from facespan.embedding import onnx_embedder
from facespan.detection import yunet
start = time.process_time()
load_engine(sys.argv[1])
print(1000 * (time.process_time() - start))
with facespan.Gallery(sys.argv[2], sys.argv[1]) as gallery:
    print(sum(result.box is not None for result in gallery.identify(sys.argv[3])))
print(int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)
"""


def benchmark_process(precisions=PRECISIONS):
    """Identify a 12-megapixel image in a new process, with a cold and a warm graph cache."""
    large_image = datasets.get_data_directory() / "inputs" / "cases" / "large_far.jpg"
    rows = []
    for name in precisions:
        with tempfile.TemporaryDirectory() as directory:
            command = [
                sys.executable,
                "-c",
                _LARGE_IMAGE_SCRIPT,
                datasets.get_engine_reference(),
                f"{directory}/g",
                large_image,
            ]
            for run in ("first run", "later runs"):
                output = subprocess.check_output(
                    command,
                    env=os.environ | {"FACESPAN_CACHE": directory, "FACESPAN_PRECISION": name},
                )
                rows.append([f"{name}, {run}", *(round(float(word)) for word in output.split())])
    return ["12 megapixels", "CPU ms to load the engine", "Faces", "Peak MiB"], rows


if __name__ == "__main__":
    cv2.setNumThreads(1)
    parts = {
        "photos": benchmark_images,
        "refusals": benchmark_enrollment_failures,
        "opencv": benchmark_opencv,
        "process": benchmark_process,
    }
    for part in sys.argv[1:] or parts:
        print(format_table(*parts[part]()), end="\n\n", flush=True)

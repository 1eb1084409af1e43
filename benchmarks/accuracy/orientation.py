"""Measure recognition of rotated faces, and what the roll search costs on upright inputs.

`python -m benchmarks.accuracy.orientation [identification] [pairs] [scenes]
[upright]`. For `upright`, set
FACESPAN_BASELINE to the `src` directory of release 0.1.0 to measure it too.
"""

import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Box, Gallery
from facespan.engines import load_engine

ANGLES = 0, 90, 180, 270, 45, 135
_MIN_IOU, _MIN_FACE_HEIGHT = 0.3, 24


def read_pixels(path):
    """Read an RGB image with OpenCV, which works beside either release."""
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def rotate_pixels(image, degrees):
    """Rotate counterclockwise. Angles other than quarter turns keep the image size."""
    if degrees % 90 == 0:
        return np.ascontiguousarray(np.rot90(image, degrees // 90))
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(image, matrix, (width, height))


def list_lfw_pairs(count):
    """List two photos of each of the last `count` LFW people who have two."""
    people = {name: paths[:2] for name, paths in datasets.list_dataset("lfw").items() if paths[1:]}
    return dict(list(people.items())[-count:])


def benchmark_identification(person_count=300, angles=ANGLES, engine=None):
    """Return the percentage of rotated probes that are identified, and misidentified."""
    people, rows = list_lfw_pairs(person_count), []
    with (
        tempfile.TemporaryDirectory() as directory,
        Gallery(Path(directory, "faces.db"), engine or datasets.get_engine_reference()) as gallery,
    ):
        for name, paths in people.items():
            # The center of an LFW photo holds only the named person.
            gallery.enroll(name, [read_pixels(paths[0])[45:205, 55:195]], crops=False)
        probes = {name: read_pixels(people[name][1]) for name in people}
        for degrees in angles:
            images = [rotate_pixels(image, degrees) for image in probes.values()]
            names = defaultdict(set)
            for sighting in gallery.identify(images):
                if sighting.name and sighting.box.overlap(Box(70, 70, 110, 110)) > _MIN_IOU:
                    names[sighting.index].add(sighting.name)
            identified = np.mean([name in names[index] for index, name in enumerate(probes)])
            misidentified = np.mean(
                [bool(names[index] - {name}) for index, name in enumerate(probes)]
            )
            rows.append([degrees, 100 * float(identified), 100 * float(misidentified)])
    return ["Rotation, degrees", "Members named, %", "Wrong name, %"], rows


def benchmark_pairs(person_count=120, sigmas=(0, 1.5, 3)):
    """Return the percentage of non-mated pairs that verification calls the same person."""
    # Late imports, because `_measure_upright` also runs on 0.1.0, which lacks these modules.
    from facespan.analysis.analyzer import FaceAnalyzer
    from facespan.gallery.verification import compare_observations

    images = [read_pixels(paths[0]) for paths in list_lfw_pairs(person_count).values()]
    rows = []
    for name, sigma in itertools.product(datasets.ENGINE_NAMES, sigmas):
        engine = load_engine(datasets.get_engine_reference(name))
        row = [name, f"{sigma:g}"]
        for degrees in (0, 180):
            faces = []
            for image in images:
                pixels = rotate_pixels(cv2.GaussianBlur(image, (0, 0), sigma or 0.01), degrees)
                if detections := engine.detect_faces(pixels):
                    center = Box(70, 70, 110, 110)
                    faces.append((pixels, max(detections, key=lambda f: f.box.overlap(center))))
            observations = FaceAnalyzer(engine).embed_faces(faces)
            pairs = itertools.combinations(observations, 2)
            is_same = [bool(compare_observations(engine, [a], [b])) for a, b in pairs]
            row.append(f"{100 * np.mean(is_same):.2f}")
        rows.append(row)
    return ["Engine", "Blur sigma", "Upright, %", "Upside down, %"], rows


def benchmark_scenes(stride=2):
    """Return recall and false detections on WIDER scenes that are rotated as a whole."""
    engine, rows = load_engine(datasets.get_engine_reference()), []
    for degrees in (0, 90, 180, 270):
        rows.append([degrees, *_measure_wider(engine.detect_faces, degrees, stride)[1:]])
    return ["Rotation, degrees", "Recall from 24 px, %", "False detections"], rows


def benchmark_upright(stride=1):
    """Return the cost and the errors on upright inputs, with each release in a subprocess."""
    sources = {"0.1.0": os.environ.get("FACESPAN_BASELINE"), "Now": str(Path("src").resolve())}
    command = [sys.executable, "-m", "benchmarks.accuracy.orientation", "measure", str(stride)]
    columns = {
        release: json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))
        for release, path in sources.items()
        if path
    }
    rows = [[key, *(column[key] for column in columns.values())] for key in columns["Now"]]
    return ["Measure", *columns], rows


def _measure_upright(stride):
    engine = load_engine(datasets.get_engine_reference())
    detect = getattr(engine, "detect_faces", None) or engine.detect  # the name in 0.1.0
    lfw = [read_pixels(paths[0]) for paths in list_lfw_pairs(500 // stride).values()]
    paths = sorted((datasets.get_data_directory() / "data" / "no-faces").iterdir())[::stride]
    faceless = [read_pixels(path) for path in paths]
    enlarged = (cv2.resize(image, (4032, 3024)) for image in faceless[::7])
    frames = []
    for clip in list(itertools.chain(*datasets.list_dataset("clips").values()))[::stride]:
        with av.open(clip) as video:
            sampled = itertools.islice(video.decode(video=0), 0, 200, 10)
            frames += (frame.to_ndarray(format="rgb24") for frame in sampled)
    wider_ms, recall, false_count = _measure_wider(detect, 0, stride)
    faceless_ms, faceless_faces = _time_detection(detect, faceless)
    return {
        "LFW, ms": _time_detection(detect, lfw)[0],
        "WIDER, ms": wider_ms,
        "Clip frames, ms": _time_detection(detect, frames)[0],
        "No faces, ms": faceless_ms,
        "No faces at 12 megapixels, ms": _time_detection(detect, enlarged)[0],
        "WIDER recall from 24 px, %": recall,
        "WIDER false detections": false_count,
        "No faces, detections": sum(map(len, faceless_faces)),
    }


def _time_detection(detect, images):
    """Return the mean CPU milliseconds, as the better of two calls, and each image's faces."""
    durations, faces = [], []
    for image in images:
        start = time.process_time()
        faces.append(detect(image))
        middle = time.process_time()
        detect(image)
        durations.append(min(middle - start, time.process_time() - middle))
    return 1000 * float(np.mean(durations)), faces


def _measure_wider(detect, degrees, stride):
    """Return the CPU milliseconds per scene, the recall and the false detection count."""
    directory, labels = datasets.get_data_directory() / "data", defaultdict(list)
    with (directory / "wider-boxes.tsv").open(encoding="utf-8") as file:
        for name, *box, invalid in list(csv.reader(file, delimiter="\t"))[1:]:
            labels[name].append((Box(*map(int, box)), invalid == "0"))
    durations, hits, false_count = [], [], 0
    for name in sorted(labels)[::stride]:
        image = rotate_pixels(read_pixels(directory / "wider" / name), degrees)
        duration, [faces] = _time_detection(detect, [image])
        boxes = [face.box for face in faces]
        if degrees:
            from facespan.detection.rotation import rotate_box

            boxes = [rotate_box(box, image.shape, -degrees // 90 % 4) for box in boxes]
        durations.append(duration)
        hits += (
            any(label.overlap(box) > _MIN_IOU for box in boxes)
            for label, is_valid in labels[name]
            if is_valid and label.height >= _MIN_FACE_HEIGHT
        )
        false_count += sum(
            all(label.overlap(box) <= _MIN_IOU for label, _ in labels[name]) for box in boxes
        )
    return float(np.mean(durations)), 100 * float(np.mean(hits)), false_count


if __name__ == "__main__":
    cv2.setNumThreads(1)
    if sys.argv[1:2] == ["measure"]:
        print(json.dumps(_measure_upright(int(sys.argv[2]))))
    else:
        for name in sys.argv[1:] or ["identification", "pairs", "scenes", "upright"]:
            print(format_table(*globals()[f"benchmark_{name}"]()), end="\n\n")

"""Recognition and detection of rotated faces.

Run `python -m benchmarks.accuracy.orientation [identification] [scenes]`.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks import camera_photos, datasets
from benchmarks.tables import format_table
from facespan import Box, Gallery
from facespan.detection.rotation import rotate_box
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image

ANGLES = 0, 90, 180, 270, 45, 135
_MIN_FACE_HEIGHT, _LFW_FACE = 24, Box(70, 70, 110, 110)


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


def benchmark_identification(person_count=300, angles=ANGLES):
    """Return the percentage of rotated probes that are identified, and misidentified."""
    people, rows = list_lfw_pairs(person_count), []
    with (
        tempfile.TemporaryDirectory() as directory,
        Gallery(Path(directory, "faces.db"), datasets.get_engine_reference()) as gallery,
    ):
        for name, paths in people.items():
            # The center of an LFW photo holds only the named person.
            gallery.enroll(name, [read_image(paths[0])[45:205, 55:195]], crops=False)
        probes = {name: read_image(people[name][1]) for name in people}
        for degrees in angles:
            images = [rotate_pixels(image, degrees) for image in probes.values()]
            names = defaultdict(set)
            for sighting in gallery.identify(images):
                if sighting.name and sighting.box.overlap(_LFW_FACE) > camera_photos.MIN_IOU:
                    names[sighting.index].add(sighting.name)
            identified = np.mean([name in names[index] for index, name in enumerate(probes)])
            misidentified = np.mean(
                [bool(names[index] - {name}) for index, name in enumerate(probes)]
            )
            rows.append([degrees, 100 * float(identified), 100 * float(misidentified)])
    return ["Rotation, degrees", "Members named, %", "Wrong name, %"], rows


def benchmark_scenes(stride=2, angles=ANGLES[:4]):
    """Return recall and false detections in photos that are rotated as a whole."""
    engine, rows = load_engine(datasets.get_engine_reference()), []
    paths, all_labels = camera_photos.list_scenes(stride), camera_photos.read_wider_labels()
    labels = {path.stem: all_labels[path.stem] for path in paths if path.parent.name == "wider"}
    for degrees in angles:
        boxes = {}
        for path in paths:
            image = rotate_pixels(read_image(path), degrees)
            faces, quarter_turns = engine.detect_faces(image), -degrees // 90 % 4
            boxes[path.stem] = [rotate_box(face.box, image.shape, quarter_turns) for face in faces]
        found, total, false = camera_photos.score_detections(boxes, labels, _MIN_FACE_HEIGHT)
        other_count = sum(len(boxes[stem]) for stem in boxes.keys() - labels.keys())
        rows.append([degrees, 100 * found / total, false, other_count])
    return ["Rotation, degrees", "Recall, %", "False detections", "In photos without faces"], rows


if __name__ == "__main__":
    for name in sys.argv[1:] or ["identification", "scenes"]:
        print(format_table(*globals()[f"benchmark_{name}"]()), end="\n\n")

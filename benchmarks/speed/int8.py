"""The speed and error of int8 on PRelu networks, with each aligned LFW face embedded once.

python -m benchmarks.speed.int8
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image
from tests.embedding.networks import save_sface_like_network

_ENGINE_FILE = """
detector.kind = "cascade"
[descriptor]
kind = "onnx"
file = "net.onnx"
channels = "rgb"
mean = 0
std = 1
threshold = 0.4
"""


def load_aligned_faces(engine, person_count):
    """Align the first detected face in one image of each of `person_count` people."""
    paths_by_person = list(datasets.list_dataset("lfw").values())[:person_count]
    images = (read_image(Path(paths[0])) for paths in paths_by_person)
    return [
        engine.embedder.align_face(image, face)
        for image in images
        for face in engine.detector.detect_faces(image)[:1]
    ]


def compare_precisions(engine_path, crops):
    """Return the CPU milliseconds per face of both precisions, and the error of int8."""
    embeddings, milliseconds = [], []
    for suffix in "", "+int8":
        engine = load_engine(f"{engine_path}{suffix}")
        start = time.thread_time()
        embeddings.append(engine.compute_embeddings(crops))
        milliseconds.append(1000 * (time.thread_time() - start) / len(crops))
    expected, actual = embeddings
    cosine = np.vecdot(expected, actual).mean()
    distance = 1 - (expected @ expected.T)[np.triu_indices(len(crops), 1)].mean()
    return [
        *(f"{value:.2f}" for value in milliseconds),
        f"{cosine:.3f}",
        f"{(1 - cosine) / distance:.3f}",
    ]


def benchmark_int8(person_count=100):
    """Compare the precisions on MobileFace and on a network of SFace's shape."""
    mobileface_path = datasets.get_data_directory() / "models" / "mobileface.toml"
    crops = load_aligned_faces(load_engine(mobileface_path), person_count)
    with tempfile.TemporaryDirectory() as directory:
        save_sface_like_network(Path(directory, "net.onnx"), width=32)
        (random_path := Path(directory, "engine.toml")).write_text(_ENGINE_FILE)
        rows = [
            ["MobileFace", *compare_precisions(mobileface_path, crops)],
            ["SFace's shape, random weights", *compare_precisions(random_path, crops)],
        ]
    return ["Network", "float32, ms", "int8, ms", "Mean cosine", "Relative error"], rows


if __name__ == "__main__":
    print(format_table(*benchmark_int8()))

"""The speed and error of int8, with each aligned LFW face embedded once.

python -m benchmarks.speed.int8
"""

import time
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image


def load_aligned_faces(engine, person_count):
    """Align the first detected face in one image of each of `person_count` people."""
    paths_by_person = list(datasets.list_dataset("lfw").values())[:person_count]
    images = (read_image(Path(paths[0])) for paths in paths_by_person)
    return [
        engine.embedder.align_face(image, face)
        for image in images
        for face in engine.detector.detect_faces(image)[:1]
    ]


def compare_precisions(reference, crops):
    """Return the CPU milliseconds per face of both precisions, and the error of int8."""
    embeddings, milliseconds = [], []
    for suffix in "", "+int8":
        engine = load_engine(f"{reference}{suffix}")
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
    """Compare the precisions on each neural engine."""
    references = {name: datasets.get_engine_reference(name) for name in datasets.ENGINE_NAMES}
    crops = load_aligned_faces(load_engine(references["sface"]), person_count)
    rows = [[name, *compare_precisions(references[name], crops)] for name in references]
    return ["Network", "float32, ms", "int8, ms", "Mean cosine", "Relative error"], rows


if __name__ == "__main__":
    print(format_table(*benchmark_int8()))

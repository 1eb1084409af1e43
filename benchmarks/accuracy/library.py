"""The library interface: analysis then search, external boxes, candidates and lazy streams.

Run ``python -m benchmarks.accuracy.library [agreement] [boxes] [candidates] [stream]``.
"""

import sys
import time
import tracemalloc
from contextlib import closing
from itertools import chain, count, islice

import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import FaceAnalyzer, Gallery
from facespan.methods.linalg import normalize_rows


def open_lfw_gallery(engine_name, person_count):
    """Enroll every second of `person_count` LFW people; return the gallery and (name, probe)s."""
    people = [item for item in datasets.list_dataset("lfw").items() if len(item[1]) > 1]
    gallery = Gallery(":memory:", datasets.get_engine_reference(engine_name))
    for name, paths in people[:person_count:2]:
        gallery.enroll(name, paths[:1])
    return gallery, [(name, paths[1]) for name, paths in people[:person_count]]


def measure_call(function, *arguments, **options):
    """Return the result of a call, and its CPU time in milliseconds."""
    start = time.process_time()
    return function(*arguments, **options), 1000 * (time.process_time() - start)


def benchmark_agreement(person_count=200):
    """Compare `search` with `identify`, on photos and on collages that repeat a person."""
    rows = []
    for engine_name in datasets.ENGINE_NAMES:
        gallery, probes = open_lfw_gallery(engine_name, person_count)
        images = [cv2.imread(str(path)) for _, path in probes]
        images += [np.hstack([each, cv2.blur(each, (7, 7))]) for each in images[::4]]
        with gallery:
            expected, identify_time = measure_call(gallery.identify, images, channel_order="bgr")
            analyze = FaceAnalyzer(gallery.engine).analyze_images
            results, analyze_time = measure_call(analyze, images, channel_order="bgr")
            actual, search_time = measure_call(gallery.search, [*chain(*results)])
        pairs = list(zip(actual, [row for row in expected if row.box], strict=True))
        differences = sum(a.name != b.name for a, b in pairs)
        deviation = f"{max(abs(a.score - b.score) for a, b in pairs):.0e}"
        times = identify_time / len(images), (analyze_time + search_time) / len(images)
        rows.append((engine_name, len(pairs), differences, deviation, *times))
    header = "Engine", "Faces", "Different names", "Largest score difference"
    print(format_table([*header, "`identify`, ms", "Analysis and search, ms"], rows))


def benchmark_boxes(person_count=200):
    """Identify from boxes that are scaled, and shifted by up to a tenth of their size."""
    rows, generator = [], np.random.default_rng(0)
    for engine_name in datasets.ENGINE_NAMES:
        gallery, probes = open_lfw_gallery(engine_name, person_count)
        with gallery:
            analyzer, enrolled = FaceAnalyzer(gallery.engine), {p.name for p in gallery.people()}
            faces = {scale: [] for scale in (None, 0.75, 1.0, 1.5)}
            for _, path in probes:
                face = max(analyzer.analyze_image(path), key=lambda face: face.box.width)
                faces[None].append(face)
                corner, size = np.reshape(face.box, (2, 2))
                for scale in (0.75, 1.0, 1.5):
                    offset = size * ((1 - scale) / 2 + generator.uniform(-0.1, 0.1, 2))
                    boxes = [[*(corner + offset), *(size * scale)]]
                    faces[scale] += analyzer.analyze_image(path, boxes=boxes)
            for scale, selected in faces.items():
                pairs = list(zip(gallery.search(selected), probes, strict=True))
                correct = sum(row.name == name for row, (name, _) in pairs)
                misidentified = sum(row.name not in (None, name) for row, (name, _) in pairs)
                label = f"Scaled by {scale}" if scale else "Detected"
                rows.append((engine_name, label, f"{correct} of {len(enrolled)}", misidentified))
    print(format_table(["Engine", "Boxes", "Named correctly", "Wrong names"], rows))


def benchmark_candidates(person_counts=(1000, 60_000), probe_count=100):
    """Measure the recall and the cost of `top_k` on random embeddings."""
    rows, generator = [], np.random.default_rng(0)
    for person_count in person_counts:
        with Gallery(":memory:", datasets.get_engine_reference()) as gallery:
            shape = person_count + probe_count, gallery.engine.dimensions
            vectors = normalize_rows(generator.standard_normal(shape, np.float32))
            embeddings, probes = vectors[:person_count], vectors[person_count:]
            gallery.enroll_descriptors(map(str, range(person_count)), embeddings)
            gallery.search(probes[:1])
            ranks = np.argsort(-probes @ embeddings.T)
            for top_k in (None, 5, 100):
                results, duration = measure_call(gallery.search, probes, top_k=top_k)
                found = sum(
                    len({int(each.name) for each in row.candidates} & set(expected[:top_k]))
                    for row, expected in zip(results, ranks, strict=True)
                )
                recall = f"{found / top_k / probe_count:.1%}" if top_k else ""
                rows.append((f"{person_count:,}", top_k, recall, f"{duration / probe_count:.2f}"))
    print(format_table(["People", "`top_k`", "Recall", "ms per probe"], rows))


def benchmark_stream(frame_count=200):
    """Stream an endless generator of 640x480 frames, and compare its cost with a list's."""
    gallery, probes = open_lfw_gallery(datasets.ENGINE_NAMES[0], 2)
    frame = np.zeros((480, 640, 3), np.uint8)
    frame[100:350, 200:450] = cv2.resize(cv2.imread(str(probes[0][1])), (250, 250))
    frames, start = (frame.copy() for _ in count()), time.perf_counter()
    with gallery, closing(gallery.stream(frames, channel_order="bgr")) as stream:
        next(stream)
        row = [f"{time.perf_counter() - start:.2f}"]
        row.append(measure_call(list, islice(stream, frame_count))[1] / frame_count)
        inputs = [frame] * frame_count
        row.append(measure_call(gallery.identify, inputs, channel_order="bgr")[1] / frame_count)
        tracemalloc.start()
        for _ in range(2):
            tracemalloc.reset_peak()
            sum(1 for _ in islice(stream, frame_count))
            row.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    header = "First result, s", "Generator, ms", "List, ms", "Peak, MiB", "Later peak, MiB"
    print(format_table(header, [row]))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["agreement", "boxes", "candidates", "stream"]:
        globals()[f"benchmark_{name}"]()

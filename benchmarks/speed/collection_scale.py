"""Time and memory of a large collection.

Run `python -m benchmarks.speed.collection_scale [FILE_COUNT...]`.

The files are blank PNG images, and their faces are synthetic embeddings of SFace's size.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Box, Gallery
from facespan.collection.file_writer import FileEntry, FileWriter
from facespan.media.sources.source import Source
from facespan.methods.linalg import normalize_rows
from facespan.storage.path_store import FileStatus
from facespan.templates import FaceCrop, FaceObservation, FaceQuality, FaceTemplate

ENROLLED_COUNT = 100
MATED_COSINE = 0.65


def encode_blank_image(size, image_format):
    Image.new("1", size).save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def build_collection(directory, file_count, faces_per_file=3, person_count=2000):
    """Index synthetic files whose people follow Zipf's law. The most frequent are enrolled."""
    generator = np.random.default_rng(0)
    with Gallery(directory / "faces.db", datasets.get_engine_reference()) as gallery:
        enrolled_path = next(iter(datasets.list_dataset("cfp").values()))[0]
        gallery.enroll("real", enrolled_path)
        store, image = gallery._store, encode_blank_image((2000, 1100), "PNG")
        crop = FaceCrop(encode_blank_image((8, 8), "JPEG"), Box(0, 0, 8, 8))
        centers = normalize_rows(
            generator.standard_normal((person_count, store.samples.get_dimensions()))
        )
        weights = 1 / np.arange(10, person_count + 10)

        def generate_embeddings(people):
            noise = normalize_rows(generator.standard_normal((len(people), centers.shape[1])))
            embeddings = MATED_COSINE**0.5 * centers[people] + (1 - MATED_COSINE) ** 0.5 * noise
            return normalize_rows(embeddings).astype(np.float32)

        def create_entry(index):
            path = directory / "photos" / str(index // 1000) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image + str(index).encode())
            people = generator.choice(person_count, faces_per_file, False, weights / weights.sum())
            templates = [
                FaceTemplate((FaceObservation(box, embedding, quality, crop=crop),), 1)
                for column, embedding in enumerate(generate_embeddings(people))
                for box in [Box(100 * column + index // 1000, index % 1000, 100, 100)]
                for quality in [FaceQuality(100, 1, generator.random(), 0.9, 1)]
            ]
            digest = Source(path).compute_digest()
            return FileEntry(str(path), digest, str(path), FileStatus.from_path(path), templates)

        people = np.repeat(np.arange(min(ENROLLED_COUNT, person_count // 20)), 3)
        gallery.enroll_descriptors([f"p{each}" for each in people], generate_embeddings(people))
        writer = FileWriter(store, gallery.engine, cropped=False)
        for start in range(0, file_count, 1000):
            entries = [*map(create_entry, range(start, min(start + 1000, file_count)))]
            with store.write_transaction():
                writer.save_files(entries, None)


def measure_operations(directory, include_clusters):
    """Return the CPU seconds of each operation in one process, and its peak memory in MiB."""
    results = {}

    def measure(name, function):
        start = time.process_time()
        value = function()
        results[name] = time.process_time() - start
        return value

    with Gallery(directory / "faces.db") as gallery:
        gallery.engine  # noqa: B018 - loads it
        measure("first search, with clustering", lambda: gallery.find_face_page(people="p0"))
        gallery.index_files(directory / "photos")  # records that the files have no XMP
        result = measure("index, no change", lambda: gallery.index_files(directory / "photos"))
        assert result.unchanged and not result.added + result.updated + result.removed
        find_page = gallery.find_face_page
        cursor = measure("first page, frequent person", lambda: find_page(people="p0")).next_cursor
        measure("next page, frequent person", lambda: find_page(people="p0", cursor=cursor))
        measure("first page, absent person", lambda: find_page(people="real"))
        measure("first page, two people", lambda: find_page(people=["p1", "p2"]))
        with gallery._store.write_transaction():  # 20 years, in no order
            dates = {file.id: str(2000 + file.id % 20) for file in gallery.kept.files()}
            gallery._store.collection.save_capture_dates(dates)
        year = {"since": 2010, "until": 2010}
        measure("first page, one year", lambda: find_page(**year))
        measure("first page, person in one year", lambda: find_page(people="p0", **year))
        measure("first page, like a face", lambda: find_page(like=1))
        page = measure("first page, unknown", lambda: find_page(unknown=True))

        def label_and_find():
            gallery.label_face(page.sightings[0].face_id, "new")
            assert find_page(people="new").sightings

        measure("label, then first page", label_and_find)
        measure("uncertain faces", gallery.find_uncertain_faces)
        measure("counts before removal", lambda: gallery.count_removal("p0"))
        if include_clusters:
            measure("cluster", gallery.cluster)
            [cluster, *_] = measure("page of 20 clusters", lambda: gallery.clusters(limit=20))
            measure("name a cluster", lambda: gallery.label_cluster(cluster.id, "named"))
    return results | {"peak memory (MiB)": get_peak_mebibytes()}


def measure_group_photo_clustering(directory):
    """Return the peak memory in MiB of clustering the collection in `directory`."""
    with Gallery(directory / "faces.db") as gallery:
        gallery.cluster()
    return get_peak_mebibytes()


def get_peak_mebibytes():
    """Return the peak resident memory of this process, which `exec` resets."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


def run_in_subprocess(function, directory, *arguments):
    """Return the result of a function of this module in a new process."""
    script = (
        "import json, pathlib, sys; from benchmarks.speed import collection_scale as module;"
        f" print(json.dumps(module.{function.__name__}(pathlib.Path(sys.argv[1]), *{arguments})))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", script, directory]))


def benchmark_scale(file_counts):
    """Print the times for each collection size. Only those up to 20,000 files are clustered."""
    columns = []
    for file_count in file_counts:
        with tempfile.TemporaryDirectory() as name:
            build_collection(directory := Path(name).resolve(), file_count)
            columns.append(run_in_subprocess(measure_operations, directory, file_count <= 20_000))
    rows = [
        [name, *(f"{column[name]:.2f}" if name in column else "" for column in columns)]
        for name in columns[0]
    ]
    print(format_table(["CPU seconds", *(f"{count:,} files" for count in file_counts)], rows))


def benchmark_group_photos(face_count=1500):
    """Print the peak memory of clustering five photos of `face_count` faces each."""
    with tempfile.TemporaryDirectory() as name:
        build_collection(directory := Path(name).resolve(), 5, face_count, 3 * face_count)
        peak = run_in_subprocess(measure_group_photo_clustering, directory)
    print(f"Clustering 5 photos of {face_count:,} faces: {peak:.0f} MiB")


if __name__ == "__main__":
    benchmark_scale([*map(int, sys.argv[1:])] or [10_000, 100_000])
    benchmark_group_photos()

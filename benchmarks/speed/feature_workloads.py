"""The inputs and the operations that `benchmarks.speed.features` times.

A workload's operations run in order on one gallery, so later ones see the changes of earlier ones.
"""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

import facespan
from benchmarks import datasets, scenes
from benchmarks.speed import collection_scale
from benchmarks.speed.interfaces import Operation
from facespan import Gallery

PHOTOS_PER_PERSON = 3
SHOT_SECONDS = 2


class Workload(NamedTuple):
    """`write_inputs` fills a directory, including `faces.db`, for a size that counts `unit`."""

    size: int
    unit: str
    write_inputs: Callable[[Path, int], None]
    list_operations: Callable[[Path], list[Operation]]


def create_gallery(directory):
    return Gallery(directory / "faces.db", datasets.get_engine_reference())


def build_uploads(paths, field="file"):
    return [(field, (path.name, path.read_bytes())) for path in paths]


def write_photos(directory, photo_count):
    """Copy CFP photos to enroll and other photos of the same people to identify."""
    people = list(datasets.list_dataset("cfp").items())[: photo_count // PHOTOS_PER_PERSON]
    for name, paths in people:
        for kind, start in ("known", 0), ("photos", PHOTOS_PER_PERSON):
            (directory / kind / name).mkdir(parents=True)
            for path in paths[start : start + PHOTOS_PER_PERSON]:
                shutil.copy(path, directory / kind / name)
    with create_gallery(directory) as gallery:
        gallery.enroll("first", datasets.list_pointing(1)["Person01"][0])


def list_photo_operations(directory):
    known, photos, output = (directory / name for name in ("known", "photos", "output"))
    paths, engine = sorted(photos.glob("*/*")), datasets.get_engine_reference()
    redaction_options = "--output-directory", output / "redacted", "--except", "first"

    def enroll_people(client):
        for person in sorted(known.iterdir()):
            client.post("enroll", data={"name": person.name}, files=build_uploads(person.iterdir()))

    def analyze_photos(_):
        analyzer = facespan.FaceAnalyzer(engine)
        return [analyzer.analyze_image(path) for path in paths]

    return [
        Operation(
            "`enroll --folder`",
            lambda gallery: gallery.enroll_folder(known),
            ["enroll", "--folder", known],
            enroll_people,
        ),
        Operation(
            "`identify --top-k 5`",
            lambda gallery: gallery.identify(photos, top_k=5),
            ["identify", photos, "--top-k", 5],
            lambda client: client.post("identify?top_k=5", files=build_uploads(paths)),
        ),
        Operation(
            "`identify --annotate`",
            lambda gallery: gallery.identify(photos, annotate=output / "annotated"),
            ["identify", photos, "--annotate", output / "annotated"],
        ),
        Operation(
            "`FaceAnalyzer`",
            analyze_photos,
            http=lambda client: client.post("analyze", files=build_uploads(paths)),
        ),
        Operation(
            "`verify`, two photos",
            lambda gallery: gallery.verify(*paths[:2]),
            ["verify", *paths[:2]],
            lambda client: client.post(
                "verify", files=build_uploads(paths[:1], "a") + build_uploads(paths[1:2], "b")
            ),
        ),
        Operation(
            "`redact --except`",
            lambda gallery: gallery.redact_files(
                photos, output / "redacted", except_people="first"
            ),
            ["redact", photos, *redaction_options],
        ),
        Operation("`index`", lambda gallery: gallery.index_files(photos), ["index", photos]),
        Operation(
            "`evaluate --method`",
            lambda _: facespan.evaluate(known, engine, methods="whitening"),
            ["evaluate", known, "--method", "whitening"],
        ),
        Operation("`adapt`", lambda gallery: gallery.adapt(), ["adapt"]),
        Operation(
            "`reindex` to int8",
            lambda gallery: gallery.reindex(f"{engine}+int8"),
            ["reindex", "--engine", f"{engine}+int8"],
        ),
    ]


def write_video(directory, seconds):
    """Write a video whose two people change in every shot, and index a copy of it."""
    subjects = scenes.load_pointing_subjects()[:5]
    appearances = [
        scenes.create_static_appearance(
            subjects[(shot + column) % len(subjects)], start, start + SHOT_SECONDS, 0.3, x
        )
        for shot, start in enumerate(np.arange(0, seconds, SHOT_SECONDS))
        for column, x in enumerate((0.3, 0.7))
    ]
    scenes.Scene(appearances).write_video(directory / "video.mp4")
    # The padding changes the digest, so that video.mp4 is not found in the collection.
    (directory / "indexed.mp4").write_bytes((directory / "video.mp4").read_bytes() + bytes(8))
    with create_gallery(directory) as gallery:
        for subject in subjects:
            gallery.enroll(subject.name, subject.portrait)
        gallery.index_files(directory / "indexed.mp4")


def list_video_operations(directory):
    video, indexed, output = (directory / name for name in ("video.mp4", "indexed.mp4", "output"))
    with Gallery(directory / "faces.db") as gallery:
        name = gallery.people()[0].name

    def track_frames(gallery):
        tracker = gallery.create_tracker()
        with av.open(video) as container:
            for frame in container.decode(video=0):
                tracker.update(frame.to_ndarray(format="rgb24"), frame.time)
        tracker.flush()

    def run_review_job(client):
        job = client.post("jobs?review=true", files=build_uploads([video])).json()
        while not job["expires"]:
            time.sleep(0.05)
            job = client.get(f"jobs/{job['id']}").json()
        assert job["state"] == "done", job

    return [
        Operation(
            "`identify --summary`",
            lambda gallery: facespan.summarize_sightings(gallery.identify(video)),
            ["identify", video, "--summary"],
            lambda client: client.post("identify", files=build_uploads([video])),
        ),
        Operation(
            "`identify --snapshots`",
            lambda gallery: gallery.identify(video, snapshots=output / "snapshots"),
            ["identify", video, "--snapshots", output / "snapshots"],
        ),
        Operation(
            "A timeline, indexed",
            lambda gallery: facespan.format_timeline(gallery.identify(indexed), "fcpxml"),
            ["identify", indexed, "--format", "fcpxml"],
            lambda client: client.get("results/files/1?format=fcpxml"),
        ),
        Operation(
            "A reel, indexed",
            lambda gallery: facespan.write_reel(gallery.find_faces(people=name), output / "a.mp4"),
            ["find", "--person", name, "--output", output / "a.mp4"],
        ),
        Operation(
            "`redact`",
            lambda gallery: gallery.redact_files(video, output / "redacted"),
            ["redact", video, "--output-directory", output / "redacted"],
        ),
        Operation("Frame tracker, with decoding", track_frames),
        Operation("Review job, with its preview", http=run_review_job),
    ]


def write_gallery(directory, person_count):
    embeddings = np.random.default_rng(0).standard_normal((person_count, 128))
    with create_gallery(directory) as gallery:
        gallery.enroll_descriptors([f"p{number}" for number in range(person_count)], embeddings)


def list_gallery_operations(directory):
    photo, backup = datasets.list_pointing(1)["Person01"][0], directory / "output" / "backup.zip"
    probes = np.random.default_rng(1).standard_normal((100, 128))
    return [
        Operation(
            "First `identify`, one photo",
            lambda gallery: gallery.identify(photo),
            ["identify", photo],
            lambda client: client.post("identify", files=build_uploads([photo])),
        ),
        Operation("`search`, 100 probes, top 5", lambda gallery: gallery.search(probes, top_k=5)),
        Operation(
            "`enroll`, one photo",
            lambda gallery: gallery.enroll("new", photo),
            ["enroll", "new", photo],
            lambda client: client.post(
                "enroll", data={"name": "new"}, files=build_uploads([photo])
            ),
        ),
        Operation(
            "`metadata --set`",
            lambda gallery: gallery.set_metadata("p0", {"badge": 17}),
            ["metadata", "p0", "--set", '{"badge": 17}'],
            lambda client: client.put("people/1/metadata", json={"badge": 17}),
        ),
        Operation(
            "`remove`",
            lambda gallery: gallery.remove("p0"),
            ["remove", "p0", "--yes"],
            lambda client: client.delete("people/1"),
        ),
        Operation(
            "`people`",
            lambda gallery: gallery.people(),
            ["people"],
            lambda client: client.get("people"),
        ),
        Operation("`export`", lambda gallery: gallery.export(backup), ["export", backup]),
    ]


def list_collection_operations(directory):
    photos, sheet = directory / "photos", directory / "output" / "sheet.png"
    with Gallery(directory / "faces.db") as gallery:
        face_id = gallery.find_face_page(unknown=True, limit=1).sightings[0].face_id
        person_id = next(person.id for person in gallery.people() if person.name == "p0")
    return [
        Operation(
            "`index`, no change", lambda gallery: gallery.index_files(photos), ["index", photos]
        ),
        Operation(
            "`find --person`, 100 rows",
            lambda gallery: gallery.find_face_page(people="p0"),
            ["find", "--person", "p0", "--limit", 100],
            lambda client: client.get(f"faces?person={person_id}"),
        ),
        Operation(
            "`find`, all rows",
            lambda gallery: gallery.find_faces(),
            ["find", "--format", "csv"],
            lambda client: client.get("results/faces"),
        ),
        Operation(
            "Uncertain faces",
            lambda gallery: gallery.find_uncertain_faces(),
            http=lambda client: client.get("faces/uncertain"),
        ),
        Operation(
            "`label`",
            lambda gallery: gallery.label_face(face_id, "new"),
            ["label", face_id, "--name", "new"],
            lambda client: client.post("labels", json={"faces": [face_id], "name": "new"}),
        ),
        Operation(
            "`cluster`",
            lambda gallery: gallery.cluster(),
            ["cluster", "--sheet", sheet],
            lambda client: client.post("clusters"),
        ),
        Operation(
            "A page of 20 clusters",
            lambda gallery: gallery.clusters(limit=20),
            http=lambda client: client.get("clusters?limit=20&faces=24"),
        ),
        Operation(
            "`label --cluster`",
            lambda gallery: gallery.label_cluster(1, "named"),
            ["label", "--cluster", 1, "--name", "named"],
            lambda client: client.post("clusters/1/labels", json={"name": "named"}),
        ),
        Operation("`export-xmp`", lambda gallery: gallery.export_xmp(), ["export-xmp"]),
        Operation(
            "`remove`, the most frequent person",
            lambda gallery: gallery.remove("p0"),
            ["remove", "p0", "--yes"],
            lambda client: client.delete(f"people/{person_id}"),
        ),
    ]


def write_tagged_collection(directory, file_count):
    """Build a collection whose photos have sidecars that another gallery exported."""
    collection_scale.build_collection(directory, file_count)
    with Gallery(shutil.copy(directory / "faces.db", directory / "other.db")) as gallery:
        faces = [face for face in gallery.find_faces() if face.name]
        gallery.set_labels(facespan.FaceLabels(face.face_id, face.name) for face in faces)
        gallery.export_xmp()


def list_import_operations(directory):
    def import_labels(gallery):
        assert gallery.index_files(directory / "photos").xmp_labels

    return [Operation("`index`, new XMP names", import_labels, ["index", directory / "photos"])]


WORKLOADS = {
    "photos": Workload(30, "photos", write_photos, list_photo_operations),
    "video": Workload(2, "seconds", write_video, list_video_operations),
    "gallery": Workload(10_000, "people", write_gallery, list_gallery_operations),
    "collection": Workload(
        300, "files", collection_scale.build_collection, list_collection_operations
    ),
    "xmp": Workload(300, "files", write_tagged_collection, list_import_operations),
}

"""Check labels against a model over random operations.

Run `python -m benchmarks.robustness.label_sequences`.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

from PIL import Image

from benchmarks import datasets
from facespan import Gallery
from facespan.collection.records import FaceLabels
from facespan.gallery import import_backup

TILE_PIXELS = 220
# Indexes, and kills its own process at the Nth SQL statement.
KILLED_INDEX_SCRIPT = """
import itertools, os, sys, facespan
from facespan.storage.backends.sqlite import SQLiteDatabase
gallery, counter = facespan.Gallery(sys.argv[1]), itertools.count()
gallery.engine
execute = SQLiteDatabase.execute
def execute_or_kill(*arguments):
    if next(counter) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)
    return execute(*arguments)
SQLiteDatabase.execute = execute_or_kill
gallery.index_files(sys.argv[2], rescan=True)
"""
OPERATION_WEIGHTS = {
    "label": 5, "reject": 3, "ignore": 2, "clear_labels": 1, "move": 3, "retag": 2, "crop": 2,
    "rename": 1, "merge": 1, "reindex": 1, "restore": 1, "clear_collection": 1, "kill": 1,
    "remove": 1,
}  # fmt: skip


class LabelSequence:
    """Photos of two faces each, a gallery, and the expected labels by (photo, position)."""

    def __init__(self, directory, seed, photo_count):
        self.directory, self.random, self.numbers = directory, random.Random(seed), count()
        self.root, self.location = directory / "photos", directory / "faces.db"
        self.root.mkdir()
        people = self.random.sample([*datasets.list_dataset("cfp").values()], 3)
        self.paths = [self.root / f"{photo}-.jpg" for photo in range(photo_count)]
        for photo, path in enumerate(self.paths):
            canvas = Image.new("RGB", (2 * TILE_PIXELS, TILE_PIXELS), "gray")
            for position, files in enumerate(self.random.sample(people, 2)):
                (image := Image.open(files[photo])).thumbnail((170, 170))
                canvas.paste(image, (position * TILE_PIXELS + 30, 30))
            canvas.save(path, quality=95)
        self.engines = [*map(datasets.get_engine_reference, datasets.ENGINE_NAMES)]
        self.gallery, self.expected = Gallery(self.location, self.engines[0]), {}
        self.gallery.index_files(self.root)

    def check_labels(self):
        """Index, compare all labels and results with the model, and return the faces by key."""
        self.gallery.index_files(self.root)
        faces = self._find_faces()
        assert self.expected.keys() <= faces.keys(), "a labeled face is missing"
        for key, row in faces.items():
            [labels] = self.gallery.get_labels(row.face_id)
            expected = self.expected.get(key, FaceLabels(0))
            assert replace(labels, face_id=0) == expected, (key, labels, expected)
            assert row.name not in expected.rejected and not (expected.ignored and row.name)
            assert expected.name in (None, row.name), (key, row, expected)
        return faces

    def apply_operation(self, operation):
        """Apply one operation to the files or the gallery, and to the model."""
        photo = self.random.randrange(len(self.paths))
        path = self.paths[photo]
        if operation == "move":
            (target := self.root / str(self.random.randrange(3))).mkdir(exist_ok=True)
            self.paths[photo] = path.rename(target / f"{photo}-{next(self.numbers)}.jpg")
        elif operation == "retag":
            path.write_bytes(b"\xff\xd8\xff\xfe\x00\x06note" + path.read_bytes()[2:])
        elif operation == "crop":
            image = Image.open(path)
            image.crop((1, 1, *image.size)).save(path, quality=95)
        elif operation == "reindex":
            self.engines.reverse()
            self.gallery.reindex(self.engines[0])
        elif operation == "restore":
            self.gallery.export(backup := self.directory / f"{next(self.numbers)}.zip")
            self.gallery.close()
            self.location = backup.with_suffix(".db")
            import_backup(backup, self.location)
            self.gallery = Gallery(self.location)
        elif operation == "clear_collection":
            self.gallery.kept.clear()
        elif operation == "kill":
            arguments = self.location, self.root, str(self.random.randrange(10, 45))
            process = subprocess.run([sys.executable, "-c", KILLED_INDEX_SCRIPT, *arguments])
            assert process.returncode == -9
        elif operation in ("rename", "merge", "remove"):
            self._change_person(operation)
        else:
            self._change_label(operation)

    def _change_label(self, operation):
        if not (faces := self.check_labels()):
            return
        key = self.random.choice(sorted(faces))
        face_id, labels = faces[key].face_id, self.expected.get(key, FaceLabels(0))
        names = [person.name for person in self.gallery.people()]
        if operation == "label":
            name = self.random.choice([*names, f"person {next(self.numbers)}"])
            self.gallery.label_face(face_id, name)
            labels = FaceLabels(0, name, labels.rejected)
        elif operation == "reject" and names:
            self.gallery.reject_face(face_id, name := self.random.choice(names))
            other_name = None if labels.name == name else labels.name
            labels = replace(labels, name=other_name, rejected=(*labels.rejected, name))
        elif operation == "ignore":
            self.gallery.ignore_face(face_id)
            labels = replace(labels, name=None, ignored=True)
        elif operation == "clear_labels":
            self.gallery.clear_labels(face_id)
            labels = FaceLabels(0)
        self.expected[key] = labels
        self._rename_in_model({})

    def _change_person(self, operation):
        if len(names := [person.name for person in self.gallery.people()]) < 2:
            return
        name, target = self.random.sample(names, 2)
        if operation == "remove":
            faces = self.check_labels()
            kept_ids = {row.face_id for row in self.gallery.remove(name).uncertain}
            self.gallery.index_files(self.root)
            remaining_keys = {
                key for key, row in faces.items() if row.name != name or row.face_id in kept_ids
            }
            assert self._find_faces().keys() == remaining_keys
            self.expected = {k: v for k, v in self.expected.items() if k in remaining_keys}
            self._rename_in_model({name: None})
        else:
            target = target if operation == "merge" else f"person {next(self.numbers)}"
            self.gallery.rename(name, target, merge=True)
            self._rename_in_model({name: target})

    def _rename_in_model(self, new_names):
        for key, labels in self.expected.items():
            name, *rejected = (
                new_names.get(each, each) for each in (labels.name, *labels.rejected)
            )
            rejected = tuple(sorted({*rejected} - {name, None}))
            self.expected[key] = replace(labels, name=name, rejected=rejected)

    def _find_faces(self):
        rows = self.gallery.find_faces() + self.gallery.find_faces(ignored=True)
        faces = {
            (
                int(Path(row.file).name.split("-")[0]),
                row.box.x + row.box.width // 2 > TILE_PIXELS,
            ): row
            for row in rows
        }
        assert len(faces) == len(rows), "a face is listed twice"
        return faces


def run_sequence(seed, step_count, photo_count=4):
    """Run one random sequence, and return the count of each operation. Raises on a violation."""
    with tempfile.TemporaryDirectory() as directory:
        sequence = LabelSequence(Path(directory).resolve(), seed, photo_count)
        operations = sequence.random.choices(
            [*OPERATION_WEIGHTS], [*OPERATION_WEIGHTS.values()], k=step_count
        )
        try:
            for operation in operations:
                sequence.apply_operation(operation)
            sequence.check_labels()
        finally:
            sequence.gallery.close()
    return Counter(operations)


if __name__ == "__main__":
    totals = sum((run_sequence(seed, 60) for seed in range(6)), Counter())
    print(f"No violation in {totals.total()} operations: {dict(totals.most_common())}")

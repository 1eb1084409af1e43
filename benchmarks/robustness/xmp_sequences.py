"""Check the exchange of XMP between two galleries on one directory, over random operations.

Run `python -m benchmarks.robustness.xmp_sequences`. After every operation, no face has a wrong
label, no export has dropped another writer's tag, and no removed person is back.
"""

import copy
import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks import datasets, tagged_photos
from benchmarks.tagged_photos import TILE_PIXELS, read_visible_tags, save_photo
from facespan import Gallery
from facespan.gallery import import_backup

PERSON_COUNT = 5
OPERATION_WEIGHTS = {
    "index": 3, "label": 4, "export": 6, "reject": 1, "clear": 1, "rename": 1, "remove": 2,
    "back_up": 1, "restore": 1, "mirror": 2, "crop": 1, "overwrite": 2, "resize": 1, "rotate": 1,
    "rate": 1, "respell": 1,
}  # fmt: skip


@dataclass
class Photo:
    """A file, the people in it from left to right, and its upright pixels and metadata."""

    path: Path
    people: list[int]
    image: Image.Image
    xmp: bytes = b""
    orientation: int = 1

    def save(self):
        """Write the file, and leave its sidecars as they are."""
        save_photo(self.image, self.path, self.orientation, self.xmp)


@dataclass
class GalleryModel:
    """What a gallery was told, and the (path, name, x) of the regions that it may withdraw."""

    erased_names: set[str] = field(default_factory=set)
    rejections: set[tuple[Path, str]] = field(default_factory=set)
    own_regions: set[tuple[Path, str, str]] = field(default_factory=set)
    former_names: dict[str, set[str]] = field(default_factory=dict)


class XmpSequence:
    """Photos of two people each, half of them tagged by another program, and two galleries."""

    def __init__(self, directory, seed, photo_count, engine):
        self.directory, self.random, self.numbers = directory, random.Random(seed), count()
        (root := directory / "photos").mkdir()
        self.root, self.counts = root, Counter()
        self.portraits = self.random.sample([*datasets.list_dataset("cfp").values()], PERSON_COUNT)
        self.identities = {f"person {person}": person for person in range(PERSON_COUNT)}
        self.galleries = [Gallery(directory / f"{side}.db", engine) for side in range(2)]
        self.models = [GalleryModel(), GalleryModel()]
        self.photos = [Photo(root / f"{n}.jpg", *self._compose()) for n in range(photo_count)]
        self.foreign_regions = set()
        for index, photo in enumerate(self.photos):
            photo.save()
            if index % 2 == 0:
                self._tag_photo(photo, self.random.choice(["embedded", ".xmp", ".jpg.xmp"]))
        self._show_foreign_tags()

    def apply_operation(self, operation):
        """Apply one operation to a random gallery or photo."""
        if hasattr(self, f"_{operation}"):
            getattr(self, f"_{operation}")(self.random.randrange(2))
        else:
            self._edit_photo(self.random.choice(self.photos), operation)

    def check_galleries(self):
        """Index and check both galleries."""
        for side in range(2):
            self._index(side)

    def _show_foreign_tags(self):
        """Put another program's tags into both galleries and into every backup.

        A tag that became outdated before a gallery knew any of its people can be undetectable.
        """
        self.backups = [[], []]
        for side in range(2):
            self._index(side)
            self._back_up(side)

    def _compose(self):
        people = self.random.sample(range(PERSON_COUNT), 2)
        portraits = [self.random.choice(self.portraits[person][:10]) for person in people]
        return people, tagged_photos.compose_photo(portraits)

    def _tag_photo(self, photo, location):
        regions = [
            (f"person {person}", tagged_photos.compute_area(row.box, photo.image.size))
            for row in self.galleries[0].identify(photo.path)
            for person in [photo.people[row.box.x // TILE_PIXELS]]
        ]
        extra = tagged_photos.format_keywords("holiday")
        packet = tagged_photos.create_packet(*regions, extra=extra, size=photo.image.size)
        if location == "embedded":
            photo.xmp = packet
            photo.save()
        else:
            photo.path.with_suffix(location).write_bytes(packet)
        self.foreign_regions |= {(photo.path, *each) for each in read_visible_tags(photo.path)[0]}

    def _edit_photo(self, photo, operation):
        width, height = photo.image.size
        if operation == "mirror":
            photo.people, photo.image = photo.people[::-1], ImageOps.mirror(photo.image)
        elif operation == "crop" and len(photo.people) > 1:
            photo.people = photo.people[1:]
            photo.image = photo.image.crop((width // 2, 0, width, height))
        elif operation == "overwrite":
            (photo.people, photo.image), photo.xmp = self._compose(), b""
        elif operation == "resize":
            photo.image = ImageOps.scale(photo.image, self.random.uniform(180, 280) / height)
        elif operation == "rotate":
            photo.orientation = self.random.choice([1, 3, 6, 8])
        photo.save()
        if operation == "rate":
            with photo.path.open("ab") as file:
                file.write(b"\0" * (1 + next(self.numbers)))

    def _index(self, side):
        """Index and check a gallery, and return its rows with the person in each."""
        gallery, photos = self.galleries[side], {str(each.path): each for each in self.photos}
        result = gallery.index_files(self.root)
        assert not (result.failures or result.xmp_errors), result
        self.counts["imported labels"] += result.xmp_labels
        self.counts["doubtful tags"] += getattr(result, "xmp_doubtful", 0)
        returned_names = self.models[side].erased_names & {each.name for each in gallery.people()}
        assert not returned_names, f"an erased person is back: {returned_names}"
        faces = []
        for row in gallery.find_faces():
            photo, center = photos[row.file], row.box.x + row.box.width // 2
            person = photo.people[center * len(photo.people) // photo.image.width]
            [labels] = gallery.get_labels(row.face_id)
            assert self.identities.get(labels.name, person) == person, f"wrong label: {row}"
            faces.append((row, person))
        return faces

    def _label(self, side):
        gallery, model = self.galleries[side], self.models[side]
        for row, person in self._sample_face(side):
            names = (each.name for each in gallery.people() if self.identities[each.name] == person)
            gallery.label_face(row.face_id, name := next(names, f"person {person}"))
            model.erased_names.discard(name)

    def _reject(self, side):
        for row, person in self._sample_face(side):
            names = [each.name for each in self.galleries[side].people()]
            for name in [name for name in names if self.identities[name] != person][:1]:
                self.galleries[side].reject_face(row.face_id, name)
                aliases = {name, *self.models[side].former_names.get(name, ())}
                self.models[side].rejections |= {(Path(row.file), alias) for alias in aliases}

    def _clear(self, side):
        for row, _ in self._sample_face(side):
            self.galleries[side].clear_labels(row.face_id)

    def _rename(self, side):
        for name in self._sample_name(side):
            self.galleries[side].rename(name, new_name := f"name {next(self.numbers)}")
            self.identities[new_name] = self.identities[name]
            former_names = self.models[side].former_names
            former_names[new_name] = {name, *former_names.pop(name, ())}

    def _respell(self, side):
        """Rename an exported region as a photo manager does, and check the next export."""
        self._export(side)
        photo, gallery = self.random.choice(self.photos), self.galleries[side]
        sidecars = [Path(f"{photo.path}.xmp"), photo.path.with_suffix(".xmp")]
        regions = read_visible_tags(photo.path)[0]
        labels = {row.name for row in gallery.find_faces(photo.path) if row.source == "label"}
        for name, x in regions:
            key = photo.path, name, x
            is_own = key in self.models[side].own_regions - self.foreign_regions
            if is_own and name in labels and [each for each, _ in regions].count(name) == 1:
                self.identities[new_name := f"name {next(self.numbers)}"] = self.identities[name]
                sidecar = next(filter(Path.exists, sidecars))
                old, new = (f"<mwg-rs:Name>{each}<".encode() for each in (name, new_name))
                sidecar.write_bytes(sidecar.read_bytes().replace(old, new))
                self.foreign_regions.add((photo.path, new_name, x))
                self._export(side)
                assert (name, x) not in read_visible_tags(photo.path)[0], f"lost correction: {key}"
                self.counts["corrected regions"] += 1
                return

    def _remove(self, side):
        gallery, model = self.galleries[side], self.models[side]
        for name in self._sample_name(side):
            gallery.remove(name, **({"keep_faces": True} if self.random.random() < 0.3 else {}))
            remaining_names = {each.name for each in gallery.people()}
            model.erased_names |= {name, *model.former_names.pop(name, ())} - remaining_names

    def _export(self, side):
        faces, model = self._index(side), self.models[side]
        before = [read_visible_tags(photo.path) for photo in self.photos]
        result = self.galleries[side].export_xmp(labels_only=self.random.random() < 0.2)
        assert not result.failures, result
        labels = {(Path(row.file), row.name) for row, _ in faces if row.source == "label"}
        # The names of a person include the spellings in the tags of their faces.
        erased_people = {self.identities[name] for name in model.erased_names}
        for photo, (old_regions, old_keywords) in zip(self.photos, before, strict=True):
            regions, keywords = read_visible_tags(path := photo.path)
            assert "holiday" in keywords or "holiday" not in old_keywords, f"lost keyword: {path}"
            for name, x in {*old_regions} - {*regions}:
                is_told = self.identities[name] in erased_people or (path, name) in model.rejections
                assert (path, name, x) not in self.foreign_regions and (
                    is_told or (path, name, x) in model.own_regions
                ), f"lost tag: {name} in {path}"
                self.counts["withdrawn regions"] += 1
            model.own_regions |= {
                (path, name, x)
                for name, x in regions
                if (name, x) not in old_regions or (path, name) in labels
            }
        self.counts["written sidecars"] += result.written

    def _back_up(self, side):
        self.galleries[side].export(path := self.directory / f"{next(self.numbers)}.zip")
        self.backups[side].append((path, copy.deepcopy(self.models[side])))

    def _restore(self, side):
        backup, model = self.random.choice(self.backups[side])
        self.galleries[side].close()
        import_backup(backup, location := self.directory / f"{next(self.numbers)}.db")
        self.galleries[side], self.models[side] = Gallery(location), copy.deepcopy(model)

    def _sample_face(self, side):
        faces = self._index(side)
        return self.random.sample(faces, min(len(faces), 1))

    def _sample_name(self, side):
        self._index(side)
        names = [person.name for person in self.galleries[side].people()]
        return self.random.sample(names, min(len(names), 1))


def run_sequence(seed, step_count, photo_count=4, engine=None):
    """Run one random sequence, and return the counts of its events. Raises on a violation."""
    with tempfile.TemporaryDirectory() as directory:
        engine = engine or datasets.get_engine_reference()
        sequence = XmpSequence(Path(directory).resolve(), seed, photo_count, engine)
        operations = sequence.random.choices(
            [*OPERATION_WEIGHTS], [*OPERATION_WEIGHTS.values()], k=step_count
        )
        history = []
        try:
            for operation in operations:
                history.append(operation)
                sequence.apply_operation(operation)
            sequence.check_galleries()
        except AssertionError as error:
            error.add_note(f"seed {seed}, after {history}")
            raise
        finally:
            for gallery in sequence.galleries:
                gallery.close()
    return sequence.counts + Counter(operations=step_count)


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:] or [20]))
    print(f"No violation: {dict(sum((run_sequence(seed, 60) for seed in seeds), Counter()))}")

from functools import cache
from typing import NamedTuple

import pytest
from PIL import Image

from benchmarks import datasets, tagged_photos
from facespan import Gallery

NAMES = "Ada", "Bob", "Cy", "Dee"


class Group(NamedTuple):
    image: Image.Image
    names: tuple[str, ...]
    boxes: list

    def create_packet(self, names=None, orientation=1, **options):
        """Tag the faces from left to right, in the stored coordinates of `orientation`."""
        size = self.image.size
        regions = [
            (name, tagged_photos.compute_area(box, size, orientation))
            for name, box in zip(names or self.names, self.boxes, strict=False)
            if name
        ]
        options.setdefault("size", size[::-1] if orientation > 4 else size)
        return tagged_photos.create_packet(*regions, **options)


@pytest.fixture(scope="session")
def portraits(data_directory):
    people = datasets.list_dataset("cfp")
    similar_people = {"Lookalike": people["037"], "Stranger": people["077"]}
    return dict(zip(NAMES, people.values(), strict=False)) | similar_people


@pytest.fixture(scope="session")
def compose_group(portraits, sface_gallery, tmp_path_factory):
    """Return a function that composes the `index`th portraits of some people, with their boxes."""
    path = tmp_path_factory.mktemp("groups") / "group.jpg"

    @cache
    def compose(*names, index=0, top_step=0):
        image = tagged_photos.compose_photo([portraits[name][index] for name in names], top_step)
        rows = sface_gallery.identify(tagged_photos.save_photo(image, path))
        return Group(image, names, sorted(row.box for row in rows))

    return compose


@pytest.fixture
def open_gallery(tmp_path, sface_engine, portraits):
    """Return a function that opens a new gallery, and enrolls other portraits of some people."""
    galleries = []

    def open_new_gallery(*names):
        galleries.append(gallery := Gallery(tmp_path / f"{len(galleries)}.db", sface_engine))
        for name in names:
            gallery.enroll(name, portraits[name][1:3])
        return gallery

    yield open_new_gallery
    for gallery in galleries:
        gallery.close()


@pytest.fixture
def photo_path(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos/photo.jpg"


def list_faces(gallery, path):
    return sorted(gallery.find_faces(path), key=lambda face: face.box.x)


def index_labels(gallery, path):
    """Index the directory of `path`, and return the label of each of its faces from the left."""
    gallery.index_files(path.parent)
    return [gallery.get_labels(face.face_id)[0].name for face in list_faces(gallery, path)]


def label_faces(gallery, path, *names):
    """Index the directory of `path`, and label its faces from the left. None skips a face."""
    gallery.index_files(path.parent)
    for face, name in zip(list_faces(gallery, path), names, strict=False):
        if name:
            gallery.label_face(face.face_id, name)


def list_suggestions(gallery):
    return [row.nearest for row in gallery.find_uncertain_faces() if row.source == "xmp"]


def list_people(gallery):
    return [person.name for person in gallery.people()]

"""Backward compatibility with the galleries and backups that released versions wrote.

The files in `released/` never change. For a new format, `python -m tests.storage.test_released`
adds a pair.
"""

import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import ExifTags, Image

from facespan import Gallery, Sighting
from facespan.gallery import import_backup
from facespan.media.image.decoding import read_image
from facespan.storage.schema import FORMAT_VERSION

RELEASED_DIRECTORY = Path(__file__).with_name("released")
RELEASED_VERSIONS = sorted(int(path.stem[7:]) for path in RELEASED_DIRECTORY.glob("format-*.zip"))
PHOTO_DIRECTORY = Path("/tmp/photos")  # stored in the files
PASSAGE_TIME = "2025-03-14T12:00:00+00:00"
PEOPLE = {"one": 1, "zwölf": 12, "三": 3}


def generate_image(person, image_index):
    """Return a sinusoidal pattern specific to `person`, with a weaker per-image component."""
    y, x = np.mgrid[:48, :42]
    identity_pattern = np.sin(x * np.sin(person) + y * np.cos(person)) * np.cos(
        x * y / (20 + 9 * person)
    )
    return (128 + 80 * identity_pattern + 10 * np.sin(x * image_index + y)).astype(np.uint8)


def write_release_files():
    with Gallery(RELEASED_DIRECTORY / f"format-{FORMAT_VERSION}.sqlite", "classic") as gallery:
        for name, person in {"removed": 2, **PEOPLE}.items():
            images = [generate_image(person, 1), generate_image(person, 2)]
            gallery.enroll(name, images, cropped=True, force=True)
        gallery.remove("removed")
        gallery.adapt(method="feature-chain")
        gallery.cluster([generate_image(5, 1), generate_image(5, 2)], cropped=True)
        add_user_decisions(gallery)
        gallery.export(RELEASED_DIRECTORY / f"format-{FORMAT_VERSION}.zip")


def add_user_decisions(gallery):
    """Store what the files have held since format 3."""
    gallery.set_metadata("one", {"badge": 1})
    PHOTO_DIRECTORY.mkdir()
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "1987:06:05 14:03:00"
    Image.fromarray(generate_image(9, 1)).save(path := PHOTO_DIRECTORY / "a.jpg", exif=exif)
    gallery.index_files(PHOTO_DIRECTORY, exclude="*.png")
    gallery.add_face(path, (2, 3, 30, 40), "三")
    shutil.rmtree(PHOTO_DIRECTORY)
    passage = Sighting(None, "match", "one", person_id=2, start=0, end=3, timestamp=PASSAGE_TIME)
    gallery._store.attendance.add_sighting(passage)


def assert_user_decisions(gallery):
    assert gallery.get_metadata("one") == {"badge": 1}
    [indexed] = gallery.kept.list_indexed_paths()
    assert (Path(indexed.path), indexed.exclude) == (PHOTO_DIRECTORY, ("*.png",))
    assert gallery.count_removal("三").labels == 1
    [row] = gallery.find_attendance()
    assert (row.name, row.sightings) == ("one", 1)


def assert_released_contents(gallery):
    assert [(p.id, p.name, p.samples) for p in gallery.people()] == [
        (number, name, 2) for number, name in enumerate(PEOPLE, 2)
    ]
    assert [sample.id for sample in gallery.samples("三")] == [7, 8]
    assert np.abs(read_image(gallery.crop(7))[..., 0] - generate_image(3, 1).astype(int)).mean() < 5
    assert (gallery.method, gallery.face_space()[1]) == ("feature-chain", {*PEOPLE})
    probes = [generate_image(person, 3) for person in (*PEOPLE.values(), 5)]
    assert [row.name for row in gallery.identify(probes, cropped=True)] == [*PEOPLE, None]
    assert gallery.enroll("new", generate_image(7, 1), cropped=True, force=True).taken[0].id == 9
    gallery.undo_adapt()


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_released_gallery_opens_with_all_contents(version, tmp_path):
    with Gallery(shutil.copy(RELEASED_DIRECTORY / f"format-{version}.sqlite", tmp_path)) as gallery:
        assert [len(cluster.faces) for cluster in gallery.clusters()] == [2]
        if version >= 3:
            [face] = gallery.find_faces(people="三", since=1987, until=1987)
            assert (face.box, face.source) == ((2, 3, 30, 40), "label")
            assert_user_decisions(gallery)
        assert_released_contents(gallery)


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_released_backup_imports_with_all_contents(version, location):
    import_backup(RELEASED_DIRECTORY / f"format-{version}.zip", location)
    with Gallery(location) as gallery:
        if version >= 3:
            assert_user_decisions(gallery)
        assert_released_contents(gallery)


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_export_preserves_every_value_of_released_backup(version, tmp_path):
    expected_path = RELEASED_DIRECTORY / f"format-{version}.zip"
    with Gallery(shutil.copy(expected_path.with_suffix(".sqlite"), tmp_path)) as gallery:
        gallery.export(tmp_path / "backup.zip")
    with ZipFile(expected_path) as expected, ZipFile(tmp_path / "backup.zip") as actual:
        for name in expected.namelist():
            if name.endswith(".json"):
                assert_contains(json.loads(actual.read(name)), json.loads(expected.read(name)))
            else:
                assert actual.read(name) == expected.read(name), name


def assert_contains(actual, expected):
    """Compare JSON values, allowing a later format to add keys."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"version"}:
            assert_contains(actual[key], expected[key])
    else:
        assert actual == expected


if __name__ == "__main__":
    write_release_files()

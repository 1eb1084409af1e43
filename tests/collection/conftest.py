import shutil

import pytest

from facespan import Gallery
from tests.storage.conftest import create_location, location  # noqa: F401


@pytest.fixture
def empty_gallery(tmp_path, sface_reference):
    with Gallery(tmp_path / "empty.db", sface_reference) as gallery:
        yield gallery


@pytest.fixture
def get_photos(datasets_directory):
    """Return a function that lists the frontal photos of a CFP person."""
    return lambda number: sorted((datasets_directory / "cfp" / f"{number:03}").glob("frontal-*"))


@pytest.fixture
def photos(tmp_path, get_photos):
    """A directory with `a0` to `a2` of one person, and `b0` and `b1` of another."""
    (directory := tmp_path / "photos").mkdir()
    for prefix, paths in ("a", get_photos(2)[:3]), ("b", get_photos(3)[:2]):
        for index, path in enumerate(paths):
            shutil.copyfile(path, directory / f"{prefix}{index}.jpg")
    return directory

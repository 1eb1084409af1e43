"""The substitute data directory, which skips a test that needs a file it lacks."""

from itertools import product
from pathlib import Path

import pytest

from facespan.cli.commands.demo import list_orl_images
from tests.substitutes.engine import write_engines
from tests.substitutes.input_cases import write_input_cases
from tests.substitutes.photos import compose_people, get_variant

_KNOWN_PEOPLE = 3, 7, 11, 13, 15
# The (tilt, pan) in the file names of each series. The photos are all near-frontal.
_POSES = (0, 0), (0, -15), (0, 15), (-15, 0), (15, 0), (15, 15), (0, -30), (0, 30)
# The index in `compose_people` of each person, so that the most used ones have the most photos.
_POINTING_INDICES = dict(
    zip((*_KNOWN_PEOPLE, 1, 2, 4, 5, 6, 8, 9, 10, 12, 14), (*range(6), *range(9, 18)), strict=True)
)


class SubstitutePath(type(Path())):
    """A directory whose `/` operator skips the test if the result does not exist."""

    def __truediv__(self, name):
        __tracebackhide__ = True  # reports the skip at the caller
        path = super().__truediv__(name)
        if not path.exists():
            pytest.skip(f"{path.parent.name}/{path.name} has no substitute; set FACESPAN_DATA")
        return path


def write_substitutes(directory):
    """Write the engines, the inputs, ORL, and small versions of Pointing'04 and CFP."""
    people = compose_people()

    def get_pointing_photo(person, index):
        return get_variant(people[_POINTING_INDICES[person]], index)

    photos = {f"inputs/known/person{n:02}/one.jpg": get_pointing_photo(n, 0) for n in _KNOWN_PEOPLE}
    for person in _POINTING_INDICES:
        for index, (series, (tilt, pan)) in enumerate(product((1, 2), _POSES)):
            name = f"Person{person:02}/person{person:02}{series}{index:02}{tilt:+}{pan:+}.jpg"
            photos[f"data/pointing04/{name}"] = get_pointing_photo(person, index)
    cfp_indices = sorted({*range(len(people))} - {*_POINTING_INDICES.values()})
    for number, person_index in enumerate(cfp_indices, 1):
        for index in range(10):
            photo = get_variant(people[person_index], index).crop((112, 50, 272, 238))
            photos[f"data/cfp/{number:03}/frontal-{index + 1:02}.jpg"] = photo
    for name, photo in photos.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(directory / name, quality=92)
    write_input_cases(directory / "inputs" / "cases", get_pointing_photo)
    (directory / "models").mkdir()
    write_engines(directory / "models", people, {"mobilefacenet": 128, "sface": 256})
    (regressions := directory / "inputs" / "regressions" / "cases").mkdir(parents=True)
    first_page, second_page = get_pointing_photo(3, 1), get_pointing_photo(7, 1)
    first_page.save(regressions / "multi_page.tif", save_all=True, append_images=[second_page])
    _write_orl(directory / "data" / "orl")
    return directory


def _write_orl(directory):
    """Copy all 400 ORL images, and revert the line ending conversion of the corrupted ones."""
    intact_paths = [path for paths in list_orl_images().values() for path in paths]
    size = intact_paths[0].stat().st_size
    for path in intact_paths[0].parents[1].glob("s*/*.pgm"):
        content = path.read_bytes()
        if len(content) != size:
            content = content.replace(b"\r\n", b"\n").ljust(size, b"\0")
        (directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        (directory / path.parent.name / path.name).write_bytes(content)

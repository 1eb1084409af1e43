"""The part of `facespan demo` that indexes group photos, labels faces and finds people."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

import facespan
from facespan.cli import formats
from facespan.cli.console import print_message
from facespan.media.image.decoding import read_image
from facespan.output.contact_sheet import Tile
from facespan.output.palette import MATCH_COLOR
from facespan.records import Sighting

_PHOTO_COUNT, _FACES_PER_PHOTO, _LABELED_COUNT = 10, 3, 2
_CELL_WIDTH, _PHOTO_HEIGHT, _MARGIN = 132, 152, 20


def run_collection_demo(
    directory: Path, people: Mapping[str, Sequence[Path]]
) -> list[tuple[str, list[Tile]]]:
    """Index group photos, label two people and search; return a contact sheet row for each.

    `directory` must be empty, and `people` has at least three people with ten ORL images each.
    """
    true_names = _write_group_photos(directory / "photos", people)

    def get_true_name(face: Sighting) -> str:
        assert face.file and face.box
        return true_names[Path(face.file).name][(face.box.x + face.box.width // 2) // _CELL_WIDTH]

    with facespan.Gallery(directory / "collection.db", "classic") as gallery:
        gallery.index_files(directory / "photos")
        faces = gallery.find_faces(unknown=True)
        print_message(
            f"index: stored {len(faces)} unknown faces from {_PHOTO_COUNT} composed group photos."
        )
        names = list(people)[:_LABELED_COUNT]
        for name in names:
            face = next(face for face in faces if get_true_name(face) == name)
            assert face.face_id is not None
            gallery.label_face(face.face_id, name)
            print_message(f"label: named face {face.face_id} as {name}.")
        queries = [*([name] for name in names), names]
        results = [gallery.find_faces(people=query) for query in queries]

    rows = []
    for query, sightings in zip(queries, results, strict=True):
        found_count = len({face.file for face in sightings if face.name == get_true_name(face)})
        expected_count = sum({*query} <= {*present} for present in true_names.values())
        rows.append(
            {
                "find": " ".join(f"--person {name}" for name in query),
                "photos found": f"{found_count} of {expected_count}",
                "misidentified": str(sum(face.name != get_true_name(face) for face in sightings)),
            }
        )
    formats.print_rows(rows, list(rows[0]), "table")
    return [
        (f"find --person {name}, after one label", [_crop_tile(face) for face in sightings])
        for name, sightings in zip(names, results, strict=False)
    ]


def _write_group_photos(
    directory: Path, people: Mapping[str, Sequence[Path]]
) -> dict[str, list[str]]:
    """Write photos of rotating groups, and return the names in each file from left to right."""
    directory.mkdir()
    names, true_names = list(people), {}
    for index in range(_PHOTO_COUNT):
        group = [names[(index + offset) % len(names)] for offset in range(_FACES_PER_PHOTO)]
        photo = Image.new("L", (_CELL_WIDTH * _FACES_PER_PHOTO, _PHOTO_HEIGHT), 50)
        for column, name in enumerate(group):
            with Image.open(people[name][index]) as face:
                photo.paste(face, (column * _CELL_WIDTH + _MARGIN, _MARGIN))
        photo.save(path := directory / f"photo-{index}.png")
        true_names[path.name] = group
    return true_names


def _crop_tile(face: Sighting) -> Tile:
    assert face.file and face.box
    x, y, width, height = face.box
    pixels = read_image(Path(face.file))[y : y + height, x : x + width]
    return Tile(pixels, f"{Path(face.file).stem}: {face.source}", MATCH_COLOR)

"""Right and wrong labels from XMP tags. Run `python -m benchmarks.accuracy.stale_tags`.

For the geometry, the tags are the boxes that the authors of WIDER FACE drew, an edit moves the
detected boxes, and nobody is enrolled. For recognition, the family photos are tagged and indexed.
"""

import csv
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from benchmarks import datasets, tagged_photos
from benchmarks.tables import format_table
from facespan import Box, Gallery
from facespan.xmp.area import Area
from facespan.xmp.reader import ImageRegions, PacketRegions
from facespan.xmp.regions import FaceRegion
from facespan.xmp.stale_regions import FaceEvidence, match_boxes, place_regions, place_tags

MIN_TAGGED_WIDTH, MAX_FACE_COUNT = 32, 30
EDITS = (
    *("none", "head-sized regions", "stored coordinates", "upright coordinates", "mirrored"),
    *("cropped", "cropped, same aspect ratio"),
)


class Scene(NamedTuple):
    """The size of a photo, the boxes of its tags, and its detected faces."""

    size: tuple[int, int]
    tags: list[Box]
    faces: list[Box]


def load_scenes() -> list[Scene]:
    """Detect the faces in the scenes that have a face large enough to tag."""
    directory, boxes, faces = datasets.get_data_directory() / "data", defaultdict(list), {}
    with (directory / "wider-boxes.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["invalid"] == "0":
                box = Box(*(int(row[key]) for key in Box._fields))
                boxes[directory / "wider" / row["file"]].append(box)
    tags = {
        path: [box for box in group if box.width >= MIN_TAGGED_WIDTH]
        for path, group in boxes.items()
        if len(group) <= MAX_FACE_COUNT
    }
    with (
        tempfile.TemporaryDirectory() as root,
        Gallery(Path(root, "faces.db"), datasets.get_engine_reference()) as gallery,
    ):
        for path in filter(tags.get, tags):
            faces[path] = [row.box for row in gallery.identify(path) if row.box]
    return [Scene(Image.open(path).size, tags[path], faces[path]) for path in faces]


def count_labels(scene: Scene, edit: str, rng: random.Random) -> Counter:
    """Count the tags on a right or wrong face by position alone, and those that are not suspect."""
    (width, height), faces, orientation = scene.size, scene.faces, 1
    areas, size = [Area.from_box(box, scene.size) for box in scene.tags], scene.size
    if edit == "head-sized regions":
        areas = [Area(x, y - 0.15 * h, 1.6 * w, 1.6 * h) for x, y, w, h in areas]
    elif edit.endswith("coordinates"):
        orientation = rng.choice([3, 6, 8])
        if edit == "stored coordinates":
            areas = [area.apply_orientation(orientation, inverse=True) for area in areas]
    elif edit == "mirrored":
        faces = [box._replace(x=width - box.x - box.width) for box in faces]
    elif edit.startswith("cropped"):
        scale = rng.uniform(0.6, 0.95)
        size = round(width * scale), height if edit == "cropped" else round(height * scale)
        left, top = rng.randint(0, width - size[0]), rng.randint(0, height - size[1])
        faces = [box._replace(x=box.x - left, y=box.y - top) for box in faces]
    names = {face: str(tag) for tag, face in match_boxes(scene.tags, scene.faces).items()}
    visible = [
        index
        for index, box in enumerate(faces)
        if 0 < box.x + box.width / 2 < size[0] and 0 < box.y + box.height / 2 < size[1]
    ]
    faces, expected = [faces[index] for index in visible], [*map(names.get, visible)]
    regions = [FaceRegion(str(index), area, "mwg", scene.size) for index, area in enumerate(areas)]
    orientations = tuple(dict.fromkeys((orientation, 1)))
    unchecked = max(
        (place_regions(regions, key, size, faces).faces for key in orientations), key=len
    )
    counts = Counter(("unchecked", expected[face] == str(tag)) for tag, face in unchecked.items())
    image_regions = ImageRegions(size, [PacketRegions(regions, [], orientations)], [])
    tags = place_tags(image_regions, FaceEvidence(faces, {}, {}, str))
    return counts + Counter(
        ("checked", expected[tag.face_index] == tag.name) for tag in tags if not tag.is_suspect
    )


def format_results(scenes: list[Scene]) -> str:
    """Return the table of right and wrong labels for each edit."""
    rows, rng = [], random.Random(0)
    for edit in EDITS:
        counts = sum((count_labels(scene, edit, rng) for scene in scenes), Counter())
        columns = [(kind, flag) for kind in ("unchecked", "checked") for flag in (True, False)]
        rows.append((edit, *(counts[column] for column in columns)))
    return format_table(["Edit", "Right, unchecked", "Wrong, unchecked", "Right", "Wrong"], rows)


def count_family_labels(directory: Path, gallery: Gallery, wrong_fraction: float = 0.05) -> Counter:
    """Tag the family photos, some with a relative's name; count by tag and outcome."""
    source, rng = datasets.get_data_directory() / "data/families", random.Random(0)
    photos, members, tags = defaultdict(list), defaultdict(set), defaultdict(list)
    with (source / "faces.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            members[family := Path(row["file"]).parent].add(name := f"{family} {row['person']}")
            photos[row["file"]].append((name, Box(*(int(row[key]) for key in Box._fields))))
    for file, faces in photos.items():
        path = shutil.copyfile(source / file, directory / file.replace("/", "-"))
        for name, box in faces:
            is_wrong = rng.random() < wrong_fraction
            tag = rng.choice(sorted(members[Path(file).parent] - {name})) if is_wrong else name
            tags[path].append((tag, box, "wrong" if is_wrong else "right"))
        size = Image.open(path).size
        regions = [(tag, Area.from_box(box, size)) for tag, box, _ in tags[path]]
        path.with_suffix(".xmp").write_bytes(tagged_photos.create_packet(*regions, size=size))
    gallery.index_files(directory)
    counts = Counter()
    for path, expected in tags.items():
        rows = gallery.find_faces(path)
        pairs = match_boxes([box for _, box, _ in expected], [row.box for row in rows])
        for tag_index, face_index in pairs.items():
            outcome = "labels" if rows[face_index].source == "label" else "doubtful"
            counts[f"{expected[tag_index][2]} tags: {outcome}"] += 1
    return counts


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as root,
        Gallery(Path(root, ".faces.db"), datasets.get_engine_reference()) as family_gallery,
    ):
        print(dict(count_family_labels(Path(root), family_gallery)))
    print(format_results(load_scenes()[1::2]))  # the even scenes were used to choose the constants

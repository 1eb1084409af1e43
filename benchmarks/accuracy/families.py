"""Members and relatives named in family albums: `python -m benchmarks.accuracy.families`."""

import csv
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery

COLUMNS = "Half: members named", "Half: relatives named", "All: right", "All: wrong"


def list_families():
    """Return the (path, x, width, person) of each face by family, in path order."""
    directory, families = datasets.get_data_directory() / "data" / "families", defaultdict(list)
    with (directory / "faces.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            face = directory / row["file"], int(row["x"]), int(row["width"]), row["person"]
            families[face[0].parent.name].append(face)
    return {name: sorted(faces) for name, faces in sorted(families.items())}


def index_family(gallery, faces):
    """Index one family, and return the true person of each detected face id, in path order."""
    gallery.index_files(faces[0][0].parent)
    sightings = defaultdict(list)
    for sighting in gallery.find_faces():
        sightings[Path(sighting.file).name].append(sighting)
    people = {}
    for path, x, width, person in faces:
        inside = [s for s in sightings[path.name] if x <= s.box.x + s.box.width / 2 < x + width]
        if inside:
            people[max(inside, key=lambda sighting: sighting.box.width).face_id] = person
    return people


def evaluate_family(gallery, faces):
    """Label one face of every second person, then of all. Return outcome flags by column."""
    people = index_family(gallery, faces)
    names = sorted(name for name, count in Counter(people.values()).items() if count > 1)
    first_ids = {name: next(i for i in people if people[i] == name) for name in names}
    labeled, results = [], []
    for added in (names[::2], names[1::2]):
        for name in added:
            gallery.label_face(first_ids[name], name, force=True)
        labeled += added
        found = {sighting.face_id: sighting.name for sighting in gallery.find_faces()}
        labeled_ids = {first_ids[name] for name in labeled}
        results.append([(people[i], found[i]) for i in people if i not in labeled_ids])
    half, everyone = results
    return (
        [name == person for person, name in half if person in names[::2]],
        [name is not None for person, name in half if person not in names[::2]],
        [name == person for person, name in everyone if person in names],
        [name not in (person, None) for person, name in everyone if person in names],
    )


def measure_families(engine_reference, families, directory):
    """Return the percentages of `COLUMNS`. Each family has its own gallery in `directory`."""
    outcomes = []
    for name, faces in families.items():
        with Gallery(Path(directory, f"{name}.db"), engine_reference) as gallery:
            outcomes.append(evaluate_family(gallery, faces))
    return [
        100 * sum(map(sum, column)) / sum(map(len, column))
        for column in zip(*outcomes, strict=True)
    ]


def main():
    with TemporaryDirectory() as directory:
        row = measure_families(datasets.get_engine_reference(), list_families(), directory)
    print(format_table(COLUMNS, [row]))


if __name__ == "__main__":
    main()

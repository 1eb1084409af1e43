"""Members and relatives named in family albums: `python -m benchmarks.accuracy.families`."""

import csv
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Box, Gallery

COLUMNS = "Half: members named", "Half: relatives named", "All: right", "All: wrong", "Answers"


def list_families():
    """Return the (path, cell, person) of each face by family, in path order."""
    directory, families = datasets.get_data_directory() / "data" / "families", defaultdict(list)
    with (directory / "faces.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            path, cell = directory / row["file"], Box(*(int(row[key]) for key in Box._fields))
            families[path.parent.name].append((path, cell, row["person"]))
    return {name: sorted(faces) for name, faces in sorted(families.items())}


def index_family(gallery, faces):
    """Index one family, and return the true person of each detected face id, in path order."""
    gallery.index_files(faces[0][0].parent)
    sightings = defaultdict(list)
    for sighting in gallery.find_faces():
        sightings[Path(sighting.file).name].append(sighting)
    people = {}
    for path, cell, person in faces:
        best = max(sightings[path.name], key=lambda each: each.box.overlap(cell), default=None)
        if best and best.box.overlap(cell) > 0:
            people[best.face_id] = person
    return people


def evaluate_family(gallery, faces):
    """Label one face of every second person, then of all. Return outcome flags by column."""
    people = index_family(gallery, faces)
    names = sorted(name for name, count in Counter(people.values()).items() if count > 1)
    first_ids = {name: next(i for i in people if people[i] == name) for name in names}
    probes = {i: name for i, name in people.items() if first_ids.get(name, i) != i}
    results = []
    for added in (names[::2], names[1::2]):
        for name in added:
            gallery.label_face(first_ids[name], name)
        found = {sighting.face_id: sighting.name for sighting in gallery.find_faces()}
        results.append([(person, found[face_id]) for face_id, person in probes.items()])
    half, everyone = results
    return (
        [name == person for person, name in half if person in names[::2]],
        [name is not None for person, name in half if person in names[1::2]],
        [name == person for person, name in everyone],
        [name not in (person, None) for person, name in everyone],
    )


def count_answers(gallery, faces, target_fraction=0.9):
    """Count the answers of a user who follows the review queue until most faces are right.

    When the queue is empty, they name the first face that is wrong. The truth is sometimes wrong
    itself, and then the user repeats its error.
    """
    people, answer_count = index_family(gallery, faces), 0
    while True:
        found = {sighting.face_id: sighting.name for sighting in gallery.find_faces()}
        wrong_ids = [key for key, name in people.items() if found[key] != name]
        if len(wrong_ids) <= (1 - target_fraction) * len(people):
            return answer_count
        queue = [row.face_id for row in gallery.find_uncertain_faces() if row.face_id in people]
        face_id = (queue or wrong_ids)[0]
        gallery.label_face(face_id, people[face_id])
        answer_count += 1


def measure_families(engine_reference, families, directory):
    """Return the values of `COLUMNS`. Each family has its own gallery in `directory`."""
    outcomes, answer_count = [], 0
    for name, faces in families.items():
        with Gallery(Path(directory, f"{name}.db"), engine_reference) as gallery:
            outcomes.append(evaluate_family(gallery, faces))
            answer_count += count_answers(gallery, faces)
    return [
        100 * sum(map(sum, column)) / sum(map(len, column))
        for column in zip(*outcomes, strict=True)
    ] + [answer_count]


def main():
    families = [*list_families().items()]
    parts = {"Development": families[::2], "Held out": families[1::2], "All": families}
    rows = []
    for title, part in parts.items():
        with TemporaryDirectory() as directory:
            rows.append(
                [title, *measure_families(datasets.get_engine_reference(), dict(part), directory)]
            )
    print(format_table(["Families", *COLUMNS], rows))


if __name__ == "__main__":
    main()

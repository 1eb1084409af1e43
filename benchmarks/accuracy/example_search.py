"""Search by example, with nobody enrolled: `python -m benchmarks.accuracy.example_search`.

All family albums form one collection, in which every tenth face is an example.
"""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import datasets
from benchmarks.accuracy.families import list_families
from facespan import Gallery


def count_results(gallery, families, step=10):
    """Count the results of each kind, and the searches that return an unrelated face."""
    rows_by_file, people = {}, {}
    for row in gallery.find_faces():
        rows_by_file.setdefault(Path(row.file).parts[-2:], []).append(row)
    for family, faces in families.items():
        for path, cell, person in faces:
            for row in rows_by_file.get(path.parts[-2:], ()):
                if row.box.overlap(cell) > 0.2:
                    people[row.face_id] = family, person
    counts, sizes = Counter(), Counter(people.values())
    for face_id in sorted(people)[::step]:
        found = [people.get(row.face_id) for row in gallery.find_faces(like=face_id)]
        own = people[face_id]
        kinds = Counter(
            "right" if each == own else "relative" if each[0] == own[0] else "unrelated"
            for each in filter(None, found)
        )
        counts.update(kinds, searches=1, expected=sizes[own] - 1, right=-1)  # not the example
        counts["searches with an unrelated face"] += "unrelated" in kinds
        counts["faces of relatives"] += sum(sizes[x] for x in sizes if x[0] == own[0] and x != own)
    return counts


if __name__ == "__main__":
    with (
        TemporaryDirectory() as directory,
        Gallery(Path(directory, "faces.db"), datasets.get_engine_reference()) as family_gallery,
    ):
        family_gallery.index_files(datasets.get_data_directory() / "data" / "families")
        print(dict(count_results(family_gallery, list_families())))

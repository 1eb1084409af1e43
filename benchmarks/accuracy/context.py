"""Names that `find` adds from context: `python -m benchmarks.accuracy.context [DIRECTORY]`.

DIRECTORY caches the indexed galleries between runs.
"""

import shutil
import sys
import zlib
from collections import defaultdict
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery

HEADER = "Task", "TPIR alone", "TPIR, `find`", "FPIR alone", "FPIR, `find`", "Misnamed"
LFW_CENTER = 125


class Task(NamedTuple):
    """A collection, with the photos of each person that may be enrolled and that are scored."""

    collection: str
    people: datasets.People
    references: datasets.People
    mated_probes: datasets.People
    gallery_size: int
    draw_count: int


def is_held_out(name):
    """Return whether a person took no part in choosing the constants of context matching."""
    return zlib.crc32(name.encode()) % 2 == 1


def select_files(people, predicate):
    return {name: [*filter(predicate, files)] for name, files in people.items()}


def write_blurred_copies(people, directory):
    copies = {name: [directory / name / f.name for f in files] for name, files in people.items()}
    for name, files in people.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        for file, copy in zip(files, copies[name], strict=True):
            if not copy.exists():
                cv2.imwrite(str(copy), cv2.GaussianBlur(cv2.imread(str(file)), (0, 0), 3))
    return copies


def list_held_out_people(dataset_name):
    people = datasets.list_dataset(dataset_name)
    return {name: files for name, files in people.items() if is_held_out(name)}


def list_tasks(directory):
    lfw, cfp, yale = (
        list_held_out_people("lfw"),
        list_held_out_people("cfp"),
        datasets.list_yale_b(),
    )
    frequent = dict(sorted(lfw.items(), key=lambda item: -len(item[1]))[:150])
    frontal = select_files(cfp, lambda file: "frontal" in file.name)
    profiles = select_files(cfp, lambda file: "profile" in file.name)
    sharp = dict([*lfw.items()][::4])
    blurred = write_blurred_copies(sharp, directory / "blurred")
    front_lit = select_files(yale, lambda file: datasets.parse_light_angle(file) <= 12)
    side_lit = select_files(yale, lambda file: 35 <= datasets.parse_light_angle(file) <= 95)
    side_lit = {name: files[::2] for name, files in side_lit.items()}
    return {
        "LFW, 1,000 enrolled": Task("lfw", lfw, lfw, lfw, 1000, 2),
        "LFW, 100 with many photos": Task("lfw", lfw, frequent, lfw, 100, 3),
        "CFP profiles, 60 enrolled": Task("cfp", cfp, frontal, profiles, 60, 6),
        "Blurred, 100 enrolled sharp": Task("blurred", blurred, sharp, blurred, 100, 2),
        "Blurred, 100 enrolled blurred": Task("blurred", blurred, blurred, blurred, 100, 2),
        "Side-lit, 19 enrolled front-lit": Task("yale", side_lit, front_lit, side_lit, 19, 4),
        "Side-lit, 19 enrolled side-lit": Task("yale", side_lit, side_lit, side_lit, 19, 4),
    }


def index_collection(path, engine_reference, people):
    with Gallery(path, engine=engine_reference) as gallery:
        gallery.index_files([file for files in people.values() for file in files])


def select_primary_faces(sightings, collection):
    """Return the face of the named person in each photo, by directory and file name."""

    def get_priority(sighting):
        x, y, width, height = sighting.box
        if collection in ("lfw", "blurred"):
            return -np.hypot(x + width / 2 - LFW_CENTER, y + height / 2 - LFW_CENTER)
        return width * height

    return {Path(each.file).parts[-2:]: each for each in sorted(sightings, key=get_priority)}


def measure_draw(indexed_path, task, rng):
    """Enroll one photo per person in a copy of a gallery, and return the outcomes by measure."""
    names = rng.choice([*task.references], task.gallery_size, replace=False).tolist()
    references = {name: rng.choice(task.references[name]) for name in names}
    with TemporaryDirectory() as directory:
        (enrollment_directory := Path(directory, "people")).mkdir()
        for name, file in references.items():
            shutil.copyfile(file, enrollment_directory / (name + file.suffix))
        with Gallery(shutil.copy(indexed_path, directory)) as gallery:
            results = gallery.enroll_folder(enrollment_directory, force=True)
            faces = select_primary_faces(gallery.find_faces(), task.collection)
            files = [file for files in task.people.values() for file in files]
            alone = select_primary_faces(
                filter(attrgetter("box"), gallery.identify(files)), task.collection
            )
    # A photo without a dominant face is refused, and its person is then non-mated.
    references = {result.name: references[result.name] for result in results if result}
    outcomes = defaultdict(list)
    for (name, file_name), face in faces.items():
        name_alone = alone[name, file_name].name
        if name not in references:
            outcomes["FPIR alone"].append(name_alone is not None)
            outcomes["FPIR, `find`"].append(face.name is not None)
        elif file_name != references[name].name and any(
            file.name == file_name for file in task.mated_probes[name]
        ):
            outcomes["TPIR alone"].append(name_alone == name)
            outcomes["TPIR, `find`"].append(face.name == name)
            outcomes["Misnamed"].append(face.name not in (name, None))
    return outcomes


def measure_task(directory, engine_reference, task):
    """Return each measure of `HEADER` in percent, pooled over the draws."""
    path = directory / f"{task.collection}-{Path(engine_reference).stem}.db"
    index_collection(path, engine_reference, task.people)
    rng = np.random.default_rng(0)
    draws = [measure_draw(path, task, rng) for _ in range(task.draw_count)]
    return {
        measure: 100 * np.mean([outcome for draw in draws for outcome in draw[measure]])
        for measure in HEADER[1:]
    }


def main():
    with TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory).resolve()
        print(format_table(HEADER, []))
        for title, task in list_tasks(directory).items():
            values = measure_task(directory, datasets.get_engine_reference(), task).values()
            row = title, *(f"{value:.2f}" for value in values)
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

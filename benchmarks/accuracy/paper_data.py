"""Arrange the public datasets for `facespan evaluate`: python -m benchmarks.accuracy.paper_data.

It creates the directory paper-data, with links to the photos, engine files and groups files.
"""

import math
from pathlib import Path

from PIL import Image

from benchmarks import datasets

OUTPUT_DIRECTORY = Path("paper-data")
MAX_LIGHT_ANGLES = {"To 12°": 12, "To 25°": 25, "To 50°": 50, "To 77°": 77, "Beyond": 180}
SET_NAMES = "enroll", "probe-1", "probe-2", "probe-3"
HEAD_BOX = 100, 40, 290, 250  # a fixed crop makes the Pointing'04 sets independent of a detector
DETECTORS = {
    "": 'kind = "cascade"',
    "yunet-": 'kind = "yunet"\nfile = "models/face_detection_yunet_2023mar.onnx"',
}


def create_set_task(dataset, engine, splits=100, **options):
    """Return the arguments of `facespan.evaluate` for one image set task."""
    return {
        "folder": OUTPUT_DIRECTORY / f"{dataset}-sets",
        "engine": engine if engine == "sface" else OUTPUT_DIRECTORY / f"{engine}.toml",
        "cropped": not dataset.startswith("cfp"),
        "protocols": "sets",
        "enroll": "enroll",
        "splits": splits,
        **options,
    }


SET_TASKS = {
    "Yale B, AST": create_set_task("yaleb", "ast", train_people=12),
    "Yale B, plain": create_set_task("yaleb", "plain", train_people=12),
    "ORL, plain": create_set_task("orl", "plain"),
    "Pointing'04, plain": create_set_task("pointing", "plain"),
    "ORL, AST": create_set_task("orl", "ast"),
    "Pointing'04, AST": create_set_task("pointing", "ast"),
    "Pointing'04, plain, series swapped": create_set_task("pointing-swapped", "plain"),
    "CFP, plain": create_set_task("cfp-frontal", "yunet-plain", 10),
    "CFP, SFace": create_set_task("cfp", "sface", 10),
}


def list_pointing_photos():
    """List both Pointing'04 series up to 60 degrees of pan, with a frontal photo first."""
    first, second = (datasets.list_pointing(series, pan=60) for series in (1, 2))
    return {name: first[name] + second[name] for name in first}


def list_pointing_sets(gallery_series):
    """List nine photos of one series, then the other series at each of three pan angles."""
    others = datasets.list_pointing(3 - gallery_series, tilt=30, pan=30)
    return {
        name: [
            paths,
            *(
                [x for x in others[name] if datasets.parse_pose(x)[2] == pan]
                for pan in (-30, 0, 30)
            ),
        ]
        for name, paths in datasets.list_pointing(gallery_series).items()
    }


def slice_sets(people, *bounds):
    """Divide each person's paths into sets, by (start, stop) indices."""
    return {name: [paths[slice(*pair)] for pair in bounds] for name, paths in people.items()}


def list_sets():
    """Return ``{dataset: {person: [gallery set, three probe sets]}}``."""
    cfp = datasets.list_dataset("cfp")
    return {
        "yaleb": slice_sets(datasets.list_yale_b(), (0, 10), (20, 30), (35, 45), (-10, None)),
        "orl": slice_sets(datasets.list_orl(), (0, 4), (4, 6), (6, 8), (8, 10)),
        "pointing": list_pointing_sets(1),
        "pointing-swapped": list_pointing_sets(2),
        "cfp-frontal": slice_sets(cfp, (0, 4), (4, 6), (6, 8), (8, 10)),
        "cfp": slice_sets(cfp, (0, 8), (8, 10), (10, 12), (12, 14)),
    }


def add_photo(source, destination, box=None):
    """Link `source` at `destination`, or save its region `box` there without compression loss."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if box is None:
        destination.symlink_to(source)
    else:
        with Image.open(source) as image:
            image.crop(box).convert("L").save(destination.with_suffix(".pgm"))


def write_groups_files():
    """Write the light angle of each Yale B photo and the pose of the other datasets' photos."""
    lights = {
        path.name.partition("_")[2]: path
        for paths in datasets.list_yale_b().values()
        for path in paths
    }
    light_rows = ["file,light"]
    for suffix, path in lights.items():
        angle = round(datasets.parse_light_angle(path))
        band = next(name for name, max_angle in MAX_LIGHT_ANGLES.items() if angle <= max_angle)
        light_rows.append(f"*{suffix},{band}")
    pan_rows = ["file,pan", *(f"*{pan:+}.jpg,{pan:+}°" for pan in range(-60, 61, 15))]
    view_rows = ["file,view", "frontal-*,frontal", "profile-*,profile"]
    for name, rows in (("light", light_rows), ("pan", pan_rows), ("view", view_rows)):
        (OUTPUT_DIRECTORY / f"{name}.csv").write_text("\n".join(rows) + "\n", "utf-8")


def write_paper_data(max_people=None, max_photos=None):
    """Create the output directory, which must not exist. Tests limit its size."""
    OUTPUT_DIRECTORY.mkdir()
    for path in map(Path, ("models", "data/lfw", "data/lfw-pairs.txt")):
        (OUTPUT_DIRECTORY / path.name).symlink_to(datasets.get_data_directory() / path)
    for prefix, detector in DETECTORS.items():
        for name, kind in (("plain", "intensity"), ("ast", "ast")):
            (OUTPUT_DIRECTORY / f"{prefix}{name}.toml").write_text(
                f'[detector]\n{detector}\n\n[descriptor]\nkind = "{kind}"\nthreshold = 0.9\n'
            )
    write_groups_files()
    for dataset, people in {
        "yaleb": datasets.list_yale_b(),
        "orl": datasets.list_orl(),
        "cfp": datasets.list_dataset("cfp"),
        "pointing": list_pointing_photos(),
    }.items():
        for name, paths in list(people.items())[:max_people]:
            for path in paths[:: math.ceil(len(paths) / (max_photos or len(paths)))]:
                add_photo(path, OUTPUT_DIRECTORY / dataset / name / path.name)
    for dataset, people in list_sets().items():
        box = HEAD_BOX if dataset.startswith("pointing") else None
        for name, sets in list(people.items())[:max_people]:
            for set_name, paths in zip(SET_NAMES, sets, strict=True):
                directory = OUTPUT_DIRECTORY / f"{dataset}-sets" / name / set_name
                for index, path in enumerate(paths[:max_photos]):
                    add_photo(path, directory / f"{index}-{path.name}", box)


if __name__ == "__main__":
    write_paper_data()

"""Tracking of real footage: people counted, tracks, identity swaps, covered time and CPU time.

`python -m benchmarks.accuracy.footage [NAME...]` measures the named videos, or all of them.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Box, FaceAnalyzer, Gallery
from facespan.media.video.reader import read_video
from facespan.templates import FaceTemplate
from facespan.tracking import TrackerConfig, get_box_at_time, track_faces

_SAMPLE_INTERVAL_SECONDS = 0.1

# Model-labelled. Each entry is a person, then times in seconds and the center x of the face.
POSITIONS = {
    "classroom": [(f"student {x}", (0, 14), (x, x)) for x in (310, 540, 955, 1270)],
    "corridor": [
        ("first man", (0, 15), (400, 400)),
        ("first woman", (15, 20, 24.8, 25.3, 30), (440, 440, 150, 50, 50)),
        ("second man", (15, 24.8, 25.3, 30), (510, 510, 270, 270)),
        ("second woman", (30, 37, 38.8, 41.3, 48), (460, 460, 340, 90, 0)),
        ("third man", (30, 37.6, 40.6, 42.1, 42.7, 48), (485, 485, 360, 425, 570, 570)),
        ("third woman", (30, 37.6, 39.7, 41.6, 42.5), (535, 535, 485, 620, 780)),
        ("fourth woman", (48, 61), (400, 400)),
    ],
    "two-people": [("left", (0, 70), (190, 190)), ("right", (0, 70), (570, 570))],
    "stage": [
        ("singer", (0, 7.74), (350, 350)),
        ("singer", (7.741, 9.175), (50, 50)),
        ("pianist", (7.741, 9.175), (390, 390)),
        ("singer", (9.176, 40.807), (400, 400)),
        ("pianist", (25.3, 31), (50, 50)),
        *((f"listener {x}", (40.808, 42.87), (x, x)) for x in (160, 245, 385, 540)),
        ("singer", (42.871, 44.8), (150, 150)),
        ("pianist", (42.871, 44.8), (400, 400)),
        ("singer", (44.801, 46), (340, 340)),
    ],
}


def get_video_path(name: str) -> Path:
    return datasets.get_data_directory() / "data" / "footage" / f"{name}.mp4"


def find_person(name: str, time: float, box: Box) -> str | None:
    """Return the person of video `name` who is horizontally nearest to `box`."""
    distances = {
        person: abs(np.interp(time, times, xs) - box.x - box.width / 2)
        for person, times, xs in POSITIONS[name]
        if times[0] <= time <= times[-1]
    }
    return min(distances, key=distances.get, default=None)


def score_tracks(name: str, tracks: Iterable[FaceTemplate]) -> Counter:
    """Count the tracks, the changes of person within them, and the seconds that they cover."""
    counts = Counter(tracks=0, swaps=0, seconds=0)
    for track in tracks:
        step = _SAMPLE_INTERVAL_SECONDS
        people = [
            person
            for time in np.arange(track.start + step / 2, track.end, step)
            if (box := get_box_at_time(track.trajectory, time))
            and (person := find_person(name, time, box))
        ]
        swap_count = max(len([*groupby(people)]) - 1, 0)
        counts.update(tracks=1, swaps=swap_count, seconds=step * len(people))
    return counts


def run_identify_command(gallery_path: Path, video_path: Path) -> tuple[int, float]:
    """Return the number of unknown people that the command reports, and its CPU seconds."""
    command = "facespan", "identify", video_path, "--gallery", gallery_path, "--format", "jsonl"
    before = os.times()
    output = subprocess.run([sys.executable, "-m", *command], capture_output=True).stdout
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return len({json.loads(line)["cluster"] for line in output.splitlines()}), seconds


def main(names: Iterable[str]) -> None:
    """Print one row for each video, with five people who do not appear in it enrolled."""
    config, rows = TrackerConfig(record_trajectories=True), []
    with TemporaryDirectory() as directory:
        gallery_path = Path(directory, "faces.db")
        with Gallery(gallery_path, datasets.get_engine_reference()) as gallery:
            gallery.enroll_folder(datasets.get_data_directory() / "inputs" / "known")
            analyzer = FaceAnalyzer(gallery.engine)
        for name in names:
            path = get_video_path(name)
            counted, cpu_seconds = run_identify_command(gallery_path, path)
            counts = score_tracks(name, track_faces(analyzer, read_video(path), config))
            person_count = len({person for person, *_ in POSITIONS[name]})
            rows.append((name, person_count, counted, *counts.values(), cpu_seconds))
    header = ["Video", "People", "Counted", "Tracks", "Swaps", "Covered, s", "CPU, s"]
    print(format_table(header, rows))


if __name__ == "__main__":
    main(sys.argv[1:] or POSITIONS)

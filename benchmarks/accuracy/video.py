"""Tracking accuracy on real and synthetic videos, and the cost of long videos.

`python -m benchmarks.accuracy.video [clips] [scenes] [length]` runs those parts, or all of them.
"""

import csv
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from benchmarks import datasets, scenes
from benchmarks.tables import format_table
from facespan import Gallery, Sighting
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.extraction.extractor import TemplateExtractor
from facespan.media.sources.source import Source
from facespan.tracking import TrackerConfig, get_box_at_time

CUT_TIMES = {"hard_cut.mp4": 1.6, "variable_rate.mp4": 1.2}
_SAMPLE_INTERVAL_SECONDS = 0.1  # sampling interval of the ground-truth comparison

# The child reports its own peak memory, because the value from `wait4` includes the parent's.
_IDENTIFY_SCRIPT = """
import sys, facespan
facespan.Gallery(sys.argv[1]).identify(sys.argv[2:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def evaluate_real_videos(
    directory: Path, engine: str, rotation_count: int = 3
) -> list[tuple[str, str]]:
    """Return (metric, value) rows for the edge-case videos and the real videos.

    Each of the `rotation_count` rotations enrolls a different real video of each person.
    """
    inputs = datasets.get_data_directory() / "inputs"
    with (inputs / "expected.tsv").open() as file:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(file, delimiter="\t")}
    with Gallery(directory / "known.db", engine) as gallery:
        gallery.enroll_folder(inputs / "known")
        paths = [inputs / "cases" / name for name in expected]
        paths = [path for path in paths if path.suffix in (".mp4", ".mov", ".webm", ".avi")]
        rows_by_file = {path.name: gallery.identify([path]) for path in paths}
    exact_count = sum(_join_labels(rows) == expected[name] for name, rows in rows_by_file.items())
    named = sum(
        {row.name or row.status for row in rows} - {"unknown"} == set(expected[name].split("+"))
        for name, rows in rows_by_file.items()
    )
    max_cut_error = max(
        min(
            max(abs(a.end - time), abs(b.start - time))
            for a, b in product(rows_by_file[name], repeat=2)
        )
        for name, time in CUT_TIMES.items()
    )

    people, outcomes = datasets.list_dataset("clips"), Counter()
    for iteration in range(rotation_count):
        enrolled = {name: paths[iteration % len(paths)] for name, paths in people.items()}
        with Gallery(directory / f"clips-{iteration}.db", engine) as gallery:
            for name, path in enrolled.items():
                outcomes["refused"] += len(gallery.enroll(name, [path]).refused)
            for name, paths in people.items():
                for path in set(paths) - {enrolled[name]}:
                    rows = gallery.identify(path)
                    outcomes[_join_labels(rows) == name] += 1
                    outcomes["wrong"] += sum(row.name not in (name, None) for row in rows)
    return [
        ("Awkward clips, right rows", f"{exact_count} of {len(rows_by_file)}"),
        ("The same, in any number of tracks", f"{named} of {len(rows_by_file)}"),
        ("Change of person, worst error", f"{max_cut_error:.2f} s"),
        (
            "Real clips, one track and right",
            f"{outcomes[True]} of {outcomes[True] + outcomes[False]}",
        ),
        ("Real clips, wrong names", str(outcomes["wrong"])),
        (
            "Real clips, enrollments refused",
            f"{outcomes['refused']} of {rotation_count * len(people)}",
        ),
    ]


def _join_labels(rows: Sequence[Sighting]) -> str:
    return "+".join(row.name or row.status for row in rows)


def score_scene(gallery: Gallery, scene: scenes.Scene, video_path: Path) -> Counter:
    """Count the sampled times at which a face has the correct, a swapped or an absent name."""
    rows = gallery.identify(video_path)
    tracks = (
        TemplateExtractor(FaceAnalyzer(gallery.engine), TrackerConfig(record_trajectories=True))
        .extract_one(Source.from_input(video_path))
        .templates
    )
    counts = Counter(tracks=len(tracks))
    present = {appearance.subject.name for appearance in scene.appearances}
    for time in np.arange(_SAMPLE_INTERVAL_SECONDS / 2, scene.seconds, _SAMPLE_INTERVAL_SECONDS):
        predictions = [
            (r.name, get_box_at_time(t.trajectory, time))
            for r, t in zip(rows, tracks, strict=False)
        ]
        predictions = [(name, box) for name, box in predictions if name and box]
        # Use the ground truth at the time of the displayed frame.
        frame_time = int(time * scene.frame_rate) / scene.frame_rate
        faces = [
            (appearance.subject.name, appearance.get_position(frame_time, scene.size))
            for appearance in scene.appearances
        ]
        faces = [(name, scenes.create_face_box(*position)) for name, position in faces if position]
        for name, box in predictions:
            overlapping_names = {subject for subject, face in faces if face.overlap(box) > 0.2}
            if overlapping_names and name not in overlapping_names:
                counts["swapped" if name in present else "mistaken"] += 1
        for subject, face in faces:
            inside = 0 <= face.x <= scene.size[0] - face.width
            if inside and sum(face.overlap(other) > 0 for _, other in faces) == 1:
                counts["clear"] += 1
                counts["named"] += any(
                    n == subject and face.overlap(b) > 0.4 for n, b in predictions
                )
    return counts


def evaluate_scenes(
    directory: Path, engine: str, seeds: Sequence[int], lfw_subject_count: int = 40
) -> list[tuple]:
    """Return one row of tracking errors per scene type, with all subjects enrolled.

    Even seeds draw subjects from Pointing'04, and odd seeds from LFW.
    """
    subject_pools, rows = (
        (scenes.load_pointing_subjects(), scenes.load_lfw_subjects(lfw_subject_count)),
        [],
    )
    with Gallery(directory / "subjects.db", engine) as gallery:
        subject_pools = [
            [a for a in subjects if gallery.enroll(a.name, [a.portrait]).taken]
            for subjects in subject_pools
        ]
        for number, (title, build_scene) in enumerate(scenes.SCENES.items()):
            total = Counter()
            for seed in seeds:
                rng, subjects = np.random.default_rng([number, seed]), subject_pools[seed % 2]
                scene = build_scene([subjects[i] for i in rng.permutation(len(subjects))], rng)
                scene = replace(scene, frame_rate=int(rng.choice([12, 25, 30])))
                counts = score_scene(gallery, scene, scene.write_video(directory / "scene.mp4"))
                total.update(counts, swaps=counts["swapped"] > 0, errors=counts["mistaken"] > 0)
            named, tracks = 100 * total["named"] / total["clear"], total["tracks"] / len(seeds)
            rows.append((title, len(seeds), total["swaps"], total["errors"], named, tracks))
    return rows


def measure_long_videos(
    directory: Path, engine: str, minutes: Sequence[float] = (3, 30)
) -> list[tuple]:
    """Return the CPU time and peak memory of identification for each duration in `minutes`.

    One subject is always visible, and another enters and exits every six seconds.
    """
    subjects = scenes.load_pointing_subjects()
    static = scenes.Appearance(subjects[0], [(0, 0.75, 0.5, 0.35), (6, 0.75, 0.5, 0.35)])
    transient = scenes.Appearance(subjects[1], [(1, 0.2, 0.5, 0.35), (3, 0.3, 0.5, 0.35)])
    segment = scenes.Scene([static, transient], (256, 144), 10).write_video(directory / "piece.mp4")
    gallery = _create_gallery(
        directory / "length.db", engine, {a.name: a.portrait for a in subjects[:2]}
    )
    rows = []
    for count in minutes:
        seconds, peak = _measure_identify_process(
            gallery, [repeat_video(segment, directory / "long.mp4", round(10 * count))]
        )
        rows.append((f"{count:g} min", seconds, seconds / count, peak))
    return rows


def repeat_video(segment: Path, target: Path, repeat_count: int) -> Path:
    """Concatenate `repeat_count` copies of `segment` into `target` without re-encoding."""
    with av.open(segment) as source, av.open(target, "w") as output:
        video = source.streams.video[0]
        stream = output.add_stream_from_template(video)
        packets = [packet for packet in source.demux(video) if packet.size]
        for iteration, packet in product(range(repeat_count), packets):
            copy, shift = av.Packet(bytes(packet)), iteration * video.duration
            copy.pts, copy.dts, copy.duration = (
                packet.pts + shift,
                packet.dts + shift,
                packet.duration,
            )
            copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
            copy.stream = stream
            output.mux(copy)
    return target


def _create_gallery(path: Path, engine: str, people: dict[str, Path]) -> Path:
    with Gallery(path, engine) as gallery:
        for name, source in people.items():
            gallery.enroll(name, [source])
    return path


def _measure_identify_process(gallery: Path, inputs: Sequence[Path]) -> tuple[float, float]:
    """Return the CPU seconds and peak MiB of a process that identifies `inputs`, on Linux."""
    before = os.times()
    peak = subprocess.check_output([sys.executable, "-c", _IDENTIFY_SCRIPT, gallery, *inputs])
    return sum(os.times()[2:4]) - sum(before[2:4]), int(peak) / 1024


def main(parts: Sequence[str]) -> None:
    """Run the named benchmark parts and print their tables."""
    neural = datasets.get_engine_reference()
    if "clips" in parts:
        engines = {
            name: datasets.get_engine_reference(name)
            for name in (*datasets.ENGINE_NAMES, "classic")
        }
        columns = []
        for engine in engines.values():
            with TemporaryDirectory() as name:
                columns.append(dict(evaluate_real_videos(Path(name), engine)))
        rows = [(metric, *(column[metric] for column in columns)) for metric in columns[0]]
        print(format_table(["", *engines], rows), end="\n\n")
    with TemporaryDirectory() as name:
        directory = Path(name)
        if "scenes" in parts:
            header = ["Scene", "Clips", "With a swap", "With a false match", "Named, %", "Tracks"]
            print(
                format_table(header, evaluate_scenes(directory, neural, range(100, 120))),
                end="\n\n",
            )
        if "length" in parts:
            header = ["Length", "CPU s", "CPU s a minute", "Peak MiB"]
            print(format_table(header, measure_long_videos(directory, neural)), end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["clips", "scenes", "length"])

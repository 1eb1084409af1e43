"""Redaction: coverage, exemption, recognition of the output, and speed beside deface.

`python -m benchmarks.accuracy.redaction [PART...] [--deface PYTHON] [--engine FILE]`, where PYTHON
is the interpreter of an environment with deface, onnx and onnxruntime.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import groupby, islice, product
from pathlib import Path

import cv2
import numpy as np

import facespan
from benchmarks import datasets, scenes
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.concurrency import parallel_map
from facespan.media.image.decoding import read_image
from facespan.media.sources.source import Source
from facespan.media.video.frames import Frame
from facespan.media.video.reader import read_video
from facespan.redaction.finding import MaskFinder
from facespan.redaction.following import follow_box
from facespan.redaction.masks import FileMasks, Mask
from facespan.redaction.rendering import MaskTimeline, fill_boxes
from facespan.redaction.scanning import scan_video

LFW_BOX = facespan.Box(85, 80, 80, 100)  # the usual position of the labeled face
MIN_COVERED_FRACTION = 0.9
MIN_VISIBLE_OPACITY = 0.25  # of a face in a dissolve
DAVID_FIRST_FRAME = 299


def rasterize_boxes(boxes, size):
    """Return which pixels of a frame of `size` are masked."""
    return fill_boxes(np.ones(size[::-1], np.uint8), boxes, "solid") == 0


def find_image_mask(finder, image):
    """Return which pixels of an image are masked."""
    masks = finder.find_masks(Source.from_input(image)).entry.masks
    boxes = [keyframe.box for mask in masks if mask.hidden for keyframe in mask.keyframes]
    return rasterize_boxes(boxes, image.shape[1::-1])


def rasterize_video_masks(masks, frames):
    """Yield which pixels of each frame are masked."""
    timeline = MaskTimeline(masks)
    for frame in frames:
        boxes = timeline.list_boxes(frame.time, frame.end_time, frame.size)
        yield rasterize_boxes(boxes, frame.size)


def select_center(box):
    """Return the slices of the central 70% of a box."""
    x, y, width, height = box
    return tuple(
        slice(max(round(start + 0.15 * side), 0), max(round(start + 0.85 * side), 0))
        for start, side in ((y, height), (x, width))
    )


def is_covered(mask, box):
    return bool(mask[select_center(box)].mean() >= MIN_COVERED_FRACTION)


def load_wider_boxes():
    """Return the boxes of the valid faces of at least 24 pixels, by image path."""
    directory = datasets.get_data_directory() / "data"
    boxes = {path: [] for path in sorted((directory / "wider").iterdir())}
    with (directory / "wider-boxes.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            box = [int(row[key]) for key in ("x", "y", "width", "height")]
            if row["invalid"] == "0" and box[3] >= 24:
                boxes[directory / "wider" / row["file"]].append(box)
    return boxes


def measure_coverage(boxes_by_path, compute_mask):
    """Return the covered count, the face count and the masked fraction of each image."""

    def measure_image(path):
        mask, boxes = compute_mask(path), boxes_by_path[path]
        return sum(is_covered(mask, box) for box in boxes), len(boxes), mask.mean()

    return np.array(list(parallel_map(measure_image, boxes_by_path)))


def compute_image_mask(finder, path, quarter_turns=0):
    """Redact a rotated image, and return its mask in the original orientation."""
    image = np.rot90(read_image(path), quarter_turns)
    return np.rot90(find_image_mask(finder, image), -quarter_turns)


def report_photos(arguments, directory):
    finder, boxes = MaskFinder(FaceAnalyzer(arguments.engine)), load_wider_boxes()
    results = {"facespan": measure_coverage(boxes, lambda p: compute_image_mask(finder, p))}
    if arguments.deface:
        mask_directory = arguments.deface_masks or directory
        script = Path(__file__).with_name("deface_masks.py")
        subprocess.run(
            [arguments.deface, script, next(iter(boxes)).parent, mask_directory], check=True
        )
        results["deface"] = measure_coverage(
            boxes, lambda path: read_image(mask_directory / f"{path.stem}.png")[..., 0] > 0
        )
    parts = {"tuning half": np.s_[::2], "other half": np.s_[1::2], "all": np.s_[:]}
    counts = {
        (tool, name): rows[part] for name, part in parts.items() for tool, rows in results.items()
    }
    held_out = dict(list(boxes.items())[1::2])
    turns = {path: index % 3 + 1 for index, path in enumerate(held_out)}
    counts["facespan", "other half, rotated"] = measure_coverage(
        held_out, lambda path: compute_image_mask(finder, path, turns[path])
    )
    rows = [
        (*key, int(faces.sum()), 100 * covered.sum() / faces.sum(), 100 * areas.mean())
        for key, (covered, faces, areas) in ((key, rows.T) for key, rows in counts.items())
    ]
    return format_table(["Tool", "Images", "Faces", "Covered, %", "Area masked, %"], rows)


def report_david(arguments, directory):
    video_directory = datasets.get_data_directory() / "data" / "otb-david"
    source = Source.from_input(video_directory / "david.webm")
    entry = MaskFinder(FaceAnalyzer(arguments.engine)).find_masks(source).entry
    boxes = np.loadtxt(video_directory / "boxes.txt", delimiter=",")
    frames = read_video(source.content, decode_all_frames=True)
    masks = [*rasterize_video_masks(entry.masks, frames)][DAVID_FIRST_FRAME:]
    covered = [is_covered(mask, box) for mask, box in zip(masks, boxes, strict=True)]
    row = len(covered), 100 * np.mean(covered), 100 * np.mean(masks)
    return format_table(["Frames", "Covered, %", "Area masked, %"], [row])


def measure_following(path, boxes, start):
    """Follow the box of frame `start`, and compare with `boxes`, which is by frame index."""
    frames = [(frame.time, frame.end_time) for frame in read_video(path, decode_all_frames=True)]
    start_time = time.process_time()
    keyframes, spans = follow_box(path, frames[start][0], boxes[start], lambda _: None)
    seconds, mask = time.process_time() - start_time, Mask(keyframes=keyframes)
    size, covered, ratios = next(read_video(path)).size, [], []
    for index, box in boxes.items():
        pixels = rasterize_boxes([*filter(None, [mask.get_box(*frames[index])])], size)
        covered.append(is_covered(pixels, box))
        ratios.append(pixels.sum() / (box.width * box.height))
    counts = len(boxes), 100 * np.mean(covered), np.median(ratios), len(keyframes), len(spans)
    return f"{path.stem}, frame {start}", *counts, seconds


def report_following(arguments, directory):
    """Follow David's annotated box, and each detected face that is alone in the corridor."""
    data_directory, engine = (
        datasets.get_data_directory() / "data",
        FaceAnalyzer(arguments.engine).engine,
    )
    path = data_directory / "otb-david" / "david.webm"
    table = np.loadtxt(path.with_name("boxes.txt"), int, delimiter=",").tolist()
    boxes = {index: facespan.Box(*row) for index, row in enumerate(table, DAVID_FIRST_FRAME)}
    rows = [measure_following(path, boxes, start) for start in (300, 535, 769)]
    path = data_directory / "footage" / "corridor.mp4"
    frames = islice(enumerate(read_video(path, decode_all_frames=True)), 0, None, 2)
    faces = {index: engine.detect_faces(frame.pixels) for index, frame in frames}
    for is_alone, run in groupby(faces, lambda index: len(faces[index]) == 1):
        if is_alone and len(indices := [*run]) >= 6:
            boxes = {index: faces[index][0].box for index in indices}
            rows.append(measure_following(path, boxes, indices[len(indices) // 2]))
    columns = ["Start", "Frames", "Covered, %", "Area ratio", "Keyframes", "Losses", "CPU, s"]
    return format_table(columns, rows)


def render_pan(path, seconds=1.0, frame_rate=12, size=(640, 360)):
    """Yield the frames of a diagonal pan across a photo, which moves by a fifth of the frame."""
    image = read_image(path)
    scale = 1.2 * max(size[0] / image.shape[1], size[1] / image.shape[0])
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    center, frame_count = np.divide(image.shape[1::-1], 2), round(seconds * frame_rate)
    for index, offset in enumerate(np.linspace(-0.09, 0.09, frame_count)):
        pixels = cv2.getRectSubPix(image, size, (center + offset * np.array(size)).tolist())
        yield Frame.from_array(pixels, index / frame_rate, (index + 1) / frame_rate)


def measure_masked_area(finder, frames):
    """Return the masked fraction of the pixels of `frames`."""
    scan = scan_video(finder.analyzer, frames, embed=False)
    masks = finder.plan_masks(FileMasks(file="pan", masks=()), [scan]).entry.masks
    return np.mean([mask.mean() for mask in rasterize_video_masks(masks, scan.frames)])


def report_pans(arguments, directory):
    finder = MaskFinder(FaceAnalyzer(arguments.engine))
    paths = sorted((datasets.get_data_directory() / "data" / "no-faces").iterdir())
    areas = [measure_masked_area(finder, render_pan(path)) for path in paths]
    parts = {"tuning half": areas[::2], "other half": areas[1::2], "all": areas}
    rows = [(name, len(part), f"{100 * np.mean(part):.2f}") for name, part in parts.items()]
    return format_table(["Photos", "Pans", "Area masked, %"], rows)


def find_solid_masks(pixels):
    """Return which pixels of a copy in the solid style are masked."""
    return np.asarray(pixels).max(axis=2) < 24


def redact_video(gallery, path, **selection):
    """Redact a video beside itself, and return the masked pixels of each frame of the copy."""
    options = {"style": "solid", "overwrite": True, **selection}
    [result] = gallery.redact_files(path, path.parent / "redacted", **options)
    return [find_solid_masks(f.pixels) for f in read_video(result.output, decode_all_frames=True)]


def count_scene_frames(scene, masks, exempt_name=None):
    """Count the frames of each face, and those in which a stranger leaks or the exempt is clear.

    Pixels behind another head or outside the frame count as covered. The exempt person counts only
    in frames in which nine tenths of the face can be seen.
    """
    counts = Counter()
    y, x = np.ogrid[: scene.size[1], : scene.size[0]]
    for index, mask in enumerate(masks):
        time, is_unmasked = index / scene.frame_rate, ~mask
        transmittance = np.ones(is_unmasked.shape)
        for appearance in reversed(scene.appearances):
            if not (position := appearance.get_position(time, scene.size)):
                continue
            age, fade_seconds = time - appearance.keyframes[0][0], appearance.fade_seconds
            opacity = min(age / fade_seconds, 1) if fade_seconds else 1
            box = scenes.create_face_box(*position)
            center, area = select_center(box), 0.49 * box.width * box.height
            weights = opacity * transmittance[center]
            if appearance.subject.name != exempt_name:
                is_seen = weights > MIN_VISIBLE_OPACITY
                counts["stranger"] += bool(is_seen.any())
                counts["leak"] += (is_seen & is_unmasked[center]).sum() > 0.1 * area
            elif weights.sum() >= MIN_COVERED_FRACTION * area:
                counts["exempt"] += 1
                counts["clear"] += is_unmasked[center].mean() >= MIN_COVERED_FRACTION
            radii = np.hypot((x - position[0]) / 0.75, y - position[1]) / (0.85 * position[2])
            transmittance *= 1 - opacity * (radii < 0.89)  # the half-opaque outline of the head
    return counts


def build_head_turn_scene(subjects, rng):
    """Build a scene in which one subject turns to full profile and back, beside another."""
    subject = subjects[0]
    paths = [
        path
        for path in subject.pose_images[0].parent.iterdir()
        if datasets.parse_pose(path)[:2] == (2, 0)
    ]
    sweep = sorted(paths, key=datasets.parse_pose)[:: rng.choice([-1, 1])][len(paths) // 2 :]
    turning = scenes.Subject(subject.name, subject.portrait, sweep + sweep[-2::-1])
    seconds = 0.4 * len(turning.pose_images)
    return scenes.Scene(
        [
            scenes.create_static_appearance(turning, 0, seconds, 0.3, 0.3),
            scenes.create_static_appearance(subjects[1], 0, seconds, 0.3, 0.75),
        ]
    )


def report_scenes(arguments, directory):
    """Redact each scene without names, and with each of its first two subjects exempt in turn."""
    subjects, rng = scenes.load_pointing_subjects(), np.random.default_rng(arguments.seed)
    rows = []
    for title, build_scene in {**scenes.SCENES, "A head turn": build_head_turn_scene}.items():
        plain, counts = Counter(), Counter()
        for _ in range(arguments.repeats):
            scene_subjects = [subjects[index] for index in rng.permutation(len(subjects))]
            scene = build_scene(scene_subjects, rng)
            path = scene.write_video(directory / "scene.mp4")
            for exempt in scene_subjects[:2]:
                with facespan.Gallery(":memory:", arguments.engine) as gallery:
                    gallery.enroll(exempt.name, exempt.portrait)
                    masks = redact_video(gallery, path, except_people=exempt.name)
                    counts += count_scene_frames(scene, masks, exempt.name)
            with facespan.Gallery(":memory:", arguments.engine) as gallery:
                plain += count_scene_frames(scene, redact_video(gallery, path))
        covered = 100 - 100 * plain["leak"] / plain["stranger"]
        leaks = f"{counts['leak']} of {counts['stranger']}"
        rows.append((title, covered, leaks, 100 * counts["clear"] / counts["exempt"]))
    return format_table(["Scene", "Covered, %", "Stranger visible", "Exempt clear, %"], rows)


def report_recognition(arguments, directory, person_count=60):
    """Identify redacted photos in a gallery that holds the originals."""
    people = [paths for paths in datasets.list_dataset("lfw").values() if len(paths) > 1]
    originals = [paths[0] for paths in people[:person_count]]
    rows = []
    with facespan.Gallery(directory / "recognition.db", arguments.engine) as gallery:
        for path in originals:
            gallery.enroll(path.parent.name, [path])
        analyzer = FaceAnalyzer(gallery.engine)
        faces = [analyzer.engine.detect_faces(read_image(path)) for path in originals]
        for style in "blur", "pixelate", "solid":
            results = gallery.redact_files(originals, directory / style, style=style)
            outputs = [result.output for result in results]
            named_count = sum(row.status == "match" for row in gallery.identify(outputs))
            # A stronger test: embed the masks at the landmarks of the original faces.
            aligned_counts = Counter()
            for original, output, detections in zip(originals, outputs, faces, strict=True):
                observations = analyzer.embed_faces([(read_image(output), d) for d in detections])
                for row in gallery.search([each.embedding for each in observations]):
                    aligned_counts["named"] += row.name == original.parent.name
                    aligned_counts["nearest"] += row.nearest == original.parent.name
            rows.append((style, len(outputs), named_count, *aligned_counts.values()))
    header = ["Style", "Photos", "Named by identify", "Named, aligned", "Rank 1, aligned"]
    return format_table(header, rows)


def report_selection(arguments, directory, person_count=100):
    """Name one or ten people, each enrolled from one photo, and count the hidden central faces."""
    people = [paths for paths in datasets.list_dataset("lfw").values() if len(paths) > 1]
    counts = defaultdict(Counter)
    analyzer = FaceAnalyzer(arguments.engine)
    boxes = {
        paths[1]: max(analyzer.detect_faces(paths[1]), key=lambda f: f.box.overlap(LFW_BOX)).box
        for paths in people[: 2 * person_count]
    }
    batches = [(size, start) for size in (1, 10) for start in range(0, person_count, size)]
    for size, start in batches:
        named, others = people[start : start + size], people[person_count + start :][:size]
        with facespan.Gallery(":memory:", arguments.engine) as gallery:
            enrolled = [paths for paths in named if gallery.enroll(paths[0].parent.name, paths[:1])]
            if not (names := [paths[0].parent.name for paths in enrolled]):
                continue
            for option, (group, group_files) in product(
                ("except", "only"), (("named", enrolled), ("others", others))
            ):
                photos = [paths[1] for paths in group_files]
                options = {"style": "solid", "overwrite": True, f"{option}_people": names}
                results = gallery.redact_files(photos, directory, **options)
                for photo, result in zip(photos, results, strict=True):
                    is_hidden = is_covered(
                        find_solid_masks(read_image(result.output)), boxes[photo]
                    )
                    counts[f"--{option}", size].update(
                        {group: 1, (group, "hidden"): int(is_hidden)}
                    )
    rows = [
        (*key, *(f"{each[group, 'hidden']} of {each[group]}" for group in ("named", "others")))
        for key, each in counts.items()
    ]
    return format_table(["Option", "Names", "Named people hidden", "Others hidden"], rows)


def report_profiles(arguments, directory, person_count=100):
    """Hide CFP people with `--only`, from three frontal photos, and count visible profiles."""
    people, counts = [*datasets.list_dataset("cfp").values()][:person_count], Counter()
    for paths, other_paths in zip(people, [*people[1:], people[0]], strict=True):
        frontals, profiles = paths[:3], [path for path in paths if "profile" in path.name]
        with facespan.Gallery(":memory:", arguments.engine) as gallery:
            gallery.enroll("named", frontals)
            options = {"only_people": "named", "style": "solid", "overwrite": True}
            for result in gallery.redact_files([*profiles, other_paths[5]], directory, **options):
                group = "own profiles" if Path(result.file) in profiles else "others, frontal"
                mask = find_solid_masks(read_image(result.output))
                height, width = mask.shape
                is_visible = mask[select_center((0, 0, width, height))].mean() < 0.5
                counts[group, "count"] += 1
                counts[group, "visible"] += is_visible
                counts[group, "silent"] += is_visible and not result.review_items
    rows = [
        (group, *(int(counts[group, key]) for key in ("count", "visible", "silent")))
        for group in ("own profiles", "others, frontal")
    ]
    return format_table(["Photos", "Count", "Visible", "Visible without a moment"], rows)


def time_command(*command):
    """Return the wall-clock and the CPU seconds of a command."""
    start, before = time.perf_counter(), os.times()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def report_speed(arguments, directory):
    (photos := directory / "photos").mkdir()
    for path in list(load_wider_boxes())[::10]:
        shutil.copy(path, photos)
    scenes.write_1080p(video := directory / "1080p.mp4", seconds=1)
    rows = []
    for title, path in ("20 photos", photos), ("30 frames of 1080p", video):
        options = "--output-directory", directory / "redacted", "--engine", arguments.engine
        times = time_command(sys.executable, "-m", "facespan", "redact", path, *options)
        rows.append((title, "facespan", *times))
        if arguments.deface:
            deface_times = time_command(arguments.deface.with_name("deface"), path)
            ratios = np.divide(deface_times, times).tolist()
            rows += [(title, "deface", *deface_times), (title, "ratio", *ratios)]
    return format_table(["Input", "Tool", "Wall-clock, s", "CPU, s"], rows)


REPORTS = {
    "photos": report_photos,
    "david": report_david,
    "following": report_following,
    "pans": report_pans,
    "scenes": report_scenes,
    "recognition": report_recognition,
    "selection": report_selection,
    "profiles": report_profiles,
    "speed": report_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(REPORTS)}; all by default")
    parser.add_argument("--engine", default=datasets.get_engine_reference())
    parser.add_argument("--deface", type=Path, help="the interpreter that has deface")
    parser.add_argument("--deface-masks", type=Path, help="a directory that caches its masks")
    parser.add_argument("--repeats", type=int, default=1, help="the number of casts per scene")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts or REPORTS:
        with tempfile.TemporaryDirectory() as directory:
            print(REPORTS[part](arguments, Path(directory)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

"""The accuracy and speed of `Gallery.create_tracker`, beside OpenCV's detector with ByteTrack.

`python -m benchmarks.accuracy.frame_tracker [clips] [metrics] [speed]` runs those
parts, or all of them.
`metrics` needs the dependency group `benchmark`.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import datasets, scenes
from benchmarks.speed import peer
from benchmarks.tables import format_table
from facespan import Box, Gallery

Boxes = dict[object, Box]
"""The box of each identity or track in one frame."""
Tracker = Callable[[np.ndarray, float], Boxes]

_MIN_IOU = 0.3  # detectors and ground truth differ in their margins
_DETECTOR_THRESHOLDS = 0.9, 0.6  # OpenCV's default, and one that gives ByteTrack weak detections


def read_bgr_frames(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Yield every frame of a video in BGR order, with its timestamp."""
    with av.open(path) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="bgr24"), frame.time


def compare_clips(engine: str, stride: int = 1) -> list[tuple[str, str]]:
    """Push the real clips that are not enrolled, and compare with the results for their files."""
    people, same_count, delays = datasets.list_dataset("clips"), 0, []
    probes = [(name, path) for name, paths in people.items() for path in paths[1:]][::stride]
    with Gallery(":memory:", engine) as gallery:
        for name, paths in people.items():
            gallery.enroll(name, paths[0])
        for name, path in probes:
            final_rows, named_times = [], []
            tracker = gallery.create_tracker(on_track_end=final_rows.append)
            frames = list(read_bgr_frames(path))
            for pixels, timestamp in frames:
                rows = tracker.update(pixels, timestamp, channel_order="bgr")
                named_times += [row.time - frames[0][1] for row in rows if row.name == name]
            final_names = [row.name for row in final_rows + tracker.flush()]
            same_count += final_names == [row.name for row in gallery.identify(path)]
            delays.append(min(named_times, default=np.inf))
    return [
        ("The same final names as from the file", f"{same_count} of {len(probes)}"),
        ("Longest delay before the right name", f"{max(delays):.2f} s"),
    ]


def create_facespan_tracker(gallery: Gallery) -> Tracker:
    """Wrap `Gallery.create_tracker`."""
    tracker = gallery.create_tracker()
    return lambda pixels, timestamp: {
        row.track: row.box for row in tracker.update(pixels, timestamp, channel_order="bgr")
    }


def create_byte_tracker(threshold: float, frame_rate: int) -> Tracker:
    """Combine OpenCV's YuNet on every full-size frame with supervision's ByteTrack."""
    import supervision

    model = datasets.get_data_directory() / "models" / peer.DETECTOR_FILE
    detector = cv2.FaceDetectorYN.create(str(model), "", (320, 320), threshold)
    tracker = supervision.ByteTrack(frame_rate=frame_rate)

    def update_tracks(pixels: np.ndarray, _: float) -> Boxes:
        detector.setInputSize(pixels.shape[1::-1])
        faces = detector.detect(pixels)[1]
        faces = np.empty((0, 15), np.float32) if faces is None else faces
        corners = np.hstack([faces[:, :2], faces[:, :2] + faces[:, 2:4]])
        tracks = tracker.update_with_detections(
            supervision.Detections(corners, confidence=faces[:, 14])
        )
        return {
            int(number): Box(x, y, right - x, bottom - y)
            for number, (x, y, right, bottom) in zip(tracks.tracker_id, tracks.xyxy, strict=True)
        }

    return update_tracks


def iterate_david_frames() -> Iterator[tuple[np.ndarray, float, Boxes]]:
    """Yield the annotated frames of OTB's David, which begin with the 300th."""
    directory = datasets.get_data_directory() / "data" / "otb-david"
    boxes = np.loadtxt(directory / "boxes.txt", int, delimiter=",").tolist()
    frames = list(read_bgr_frames(directory / "david.webm"))[-len(boxes) :]
    for (pixels, timestamp), box in zip(frames, boxes, strict=True):
        yield pixels, timestamp, {"David": Box(*box)}


def iterate_scene_frames(scene: scenes.Scene) -> Iterator[tuple[np.ndarray, float, Boxes]]:
    """Yield each frame with the faces whose center is in view and not behind another head."""
    for index, pixels in enumerate(scene.render_frames()):
        timestamp, boxes = index / scene.frame_rate, {}
        for appearance in scene.appearances:
            position = appearance.get_position(timestamp, scene.size)
            age = timestamp - appearance.keyframes[0][0]
            if position and 0 < position[0] < scene.size[0] and age >= appearance.fade_seconds / 2:
                box = scenes.create_face_box(*position)
                boxes = {name: other for name, other in boxes.items() if box.overlap(other) < 0.25}
                boxes[appearance.subject.name] = box
        yield cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), timestamp, boxes


def count_errors(tracker: Tracker, frames: Sequence[tuple[np.ndarray, float, Boxes]]) -> Counter:
    """Return py-motmetrics' identity counts for one sequence."""
    import motmetrics

    accumulator, identities = motmetrics.MOTAccumulator(auto_id=True), {}
    for pixels, timestamp, expected in frames:
        tracks = tracker(pixels, timestamp)
        overlaps = np.array([[a.overlap(b) for b in tracks.values()] for a in expected.values()])
        accumulator.update(
            [identities.setdefault(name, len(identities)) for name in expected],
            list(tracks),
            np.where(overlaps >= _MIN_IOU, 1 - overlaps, np.nan),
        )
    names = ["idtp", "idfp", "idfn", "num_switches"]
    return Counter(
        motmetrics.metrics.create().compute(accumulator, metrics=names).iloc[0].to_dict()
    )


def measure_identity_metrics(
    engine: str, seeds: Sequence[int], thresholds: Sequence[float] = _DETECTOR_THRESHOLDS
) -> list[tuple]:
    """Return IDF1 and the identity switches of facespan, then of ByteTrack at each threshold."""
    pools = scenes.load_pointing_subjects(), scenes.load_lfw_subjects(40)

    def iterate_sequences() -> Iterator[tuple[str, int, list]]:
        yield "OTB David", 25, list(iterate_david_frames())
        for number, (title, build_scene) in enumerate(scenes.SCENES.items()):
            for seed in seeds:
                rng, subjects = np.random.default_rng([number, seed]), pools[seed % 2]
                scene = build_scene([subjects[i] for i in rng.permutation(len(subjects))], rng)
                scene = replace(scene, frame_rate=int(rng.choice([12, 25, 30])))
                yield title, scene.frame_rate, list(iterate_scene_frames(scene))

    totals: dict[str, list[Counter]] = {}
    with Gallery(":memory:", engine) as gallery:
        for title, frame_rate, frames in iterate_sequences():
            trackers = [create_facespan_tracker(gallery)]
            trackers += [create_byte_tracker(threshold, frame_rate) for threshold in thresholds]
            for index, tracker in enumerate(trackers):
                counts = count_errors(tracker, frames)
                for key in [title] + ["All scenes"] * (title in scenes.SCENES):
                    totals.setdefault(key, [Counter() for _ in trackers])[index].update(counts)
    totals["All scenes"] = totals.pop("All scenes")
    return [(title, *map(_format_counts, counts)) for title, counts in totals.items()]


def _format_counts(counts: Counter) -> str:
    idf1 = 200 * counts["idtp"] / (2 * counts["idtp"] + counts["idfp"] + counts["idfn"])
    return f"{idf1:.1f} ({counts['num_switches']:.0f})"


def measure_update_speed(engine: str, frame_count: int = 60) -> list[tuple]:
    """Return the CPU milliseconds per 640x480 frame, with the same networks on one thread."""
    cv2.setNumThreads(1)
    models = datasets.get_data_directory() / "models"
    detector = cv2.FaceDetectorYN.create(str(models / peer.DETECTOR_FILE), "", (640, 480))
    recognizer = cv2.FaceRecognizerSF.create(str(models / datasets.SFACE_FILE), "")
    seconds, total_count = np.zeros(2), 0
    with Gallery(":memory:", engine) as gallery:
        for name, paths in datasets.list_dataset("clips").items():
            gallery.enroll(name, paths[0])
            tracker = gallery.create_tracker()
            frames = list(islice(read_bgr_frames(paths[-1]), frame_count))
            start = time.process_time()
            for pixels, _ in frames:
                faces = detector.detect(pixels)[1]
                for face in [] if faces is None else faces:
                    recognizer.feature(recognizer.alignCrop(pixels, face))
            middle = time.process_time()
            for pixels, timestamp in frames:
                tracker.update(pixels, timestamp, channel_order="bgr")
            seconds += middle - start, time.process_time() - middle
            total_count += len(frames)
    return [(total_count, *(1000 * seconds / total_count), seconds[0] / seconds[1])]


def main(parts: Sequence[str]) -> None:
    """Run the named benchmark parts and print their tables."""
    engine = datasets.get_engine_reference()
    if "clips" in parts:
        print(format_table(["", Path(engine).stem], compare_clips(engine)), end="\n\n")
    if "speed" in parts:
        header = ["Frames", "OpenCV, ms", "update, ms", "Ratio"]
        print(format_table(header, measure_update_speed(engine)), end="\n\n")
    if "metrics" in parts:
        header = ["Sequence", "facespan", *(f"ByteTrack, {t}" for t in _DETECTOR_THRESHOLDS)]
        print(format_table(header, measure_identity_metrics(engine, range(200, 204))), end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["clips", "metrics", "speed"])

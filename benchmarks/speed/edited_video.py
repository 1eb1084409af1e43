"""The time to identify edited video, relative to PyAV decoding every frame.

`python -m benchmarks.speed.edited_video [DIRECTORY [NAME...]]` keeps its videos in
DIRECTORY for later
runs, and measures the named entries of `VIDEOS`, or all of them.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from benchmarks import datasets, scenes
from benchmarks.tables import format_table
from facespan import Gallery, Sighting

FRAME_RATE = 30
_NOISE_SIGMA = 3
_SUBJECT_COUNT = 10


@dataclass(frozen=True)
class EditedVideo:
    """Five shots with sensor-like noise: groups, a cutaway and a real close-up.

    Parameters
    ----------
    options : Mapping[str, str]
        The keyword arguments of `scenes.encode_video`.
    size : Size, optional
        The width and height in pixels.
    shot_frame_count : int, default 75
        The length of each shot.
    uses_lfw : bool, default False
        Show people from LFW, other backgrounds and another signer, instead of Pointing'04.
    has_faces : bool, default True
        If false, all shots are cutaways.
    """

    options: Mapping[str, str]
    size: scenes.Size = (1920, 1080)
    shot_frame_count: int = 75
    uses_lfw: bool = False
    has_faces: bool = True

    @property
    def shot_seconds(self) -> float:
        return self.shot_frame_count / FRAME_RATE

    @property
    def signer(self) -> str:
        return "signer-b" if self.uses_lfw else "signer-a"

    def load_subjects(self) -> list[scenes.Subject]:
        """Load the people of the group shots."""
        if self.uses_lfw:
            return scenes.load_lfw_subjects(_SUBJECT_COUNT)
        return scenes.load_pointing_subjects()

    def list_shots(self) -> list[tuple[set[str], Iterator[np.ndarray]]]:
        """Return the names and the frames of each shot."""
        subjects, rng, seconds = self.load_subjects(), np.random.default_rng(0), self.shot_seconds
        directory = datasets.get_data_directory() / "data" / "no-faces"
        backgrounds = sorted(directory.glob("*.jpg"), reverse=self.uses_lfw)
        walks = [[(0, x, 0.5, 0.25), (seconds, 1 - x, 0.45, 0.3)] for x in (0.2, 0.8)]
        outside = [(0, -1, 0.5, 0.2), (seconds, -1, 0.5, 0.2)]
        cutaway = [], scenes.Scene([scenes.Appearance(subjects[0], outside)])
        compositions = [
            (subjects[:5], scenes.build_five_subject_scene(subjects[:5], rng, seconds)),
            (subjects[5:7], scenes.Scene(list(map(scenes.Appearance, subjects[5:7], walks)))),
            cutaway,
            (subjects[7:10], scenes.build_five_subject_scene(subjects[7:10], rng, seconds)),
        ]
        shots = [
            (
                {subject.name for subject in people},
                replace(
                    scene, size=self.size, frame_rate=FRAME_RATE, background=path
                ).render_frames(),
            )
            for (people, scene), path in zip(
                compositions if self.has_faces else 5 * [cutaway], backgrounds, strict=False
            )
        ]
        return [*shots, ({self.signer}, self._read_close_up())] if self.has_faces else shots

    def write_file(self, path: Path) -> Path:
        """Encode all shots, and return `path`."""
        rng = np.random.default_rng(0)
        width, height = self.size
        noise = rng.normal(0, _NOISE_SIGMA, (height + 64, width + 64, 3)).round().astype(np.int8)
        frames = (
            cv2.add(pixels, noise[y : y + height, x : x + width], dtype=cv2.CV_8U)
            for _, shot in self.list_shots()
            for pixels in shot
            for x, y in [rng.integers(64, size=2)]
        )
        return scenes.encode_video(path, frames, self.size, FRAME_RATE, **self.options)

    def _read_close_up(self) -> Iterator[np.ndarray]:
        width, height = self.size
        with av.open(datasets.list_dataset("clips")[self.signer][0]) as container:
            images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        for pixels in islice(cycle(chain(images, reversed(images))), self.shot_frame_count):
            yield cv2.resize(pixels[: pixels.shape[1] * height // width], self.size)


_CAMERA_OPTIONS = {"b": "20M", "g": "30", "bf": "0"}
_HEVC_OPTIONS = {"codec": "libx265", "preset": "ultrafast", "x265-params": "log-level=error"}
VIDEOS = {
    "b-frames": EditedVideo(_CAMERA_OPTIONS | {"bf": "2"}),
    "no-b-frames": EditedVideo(_CAMERA_OPTIONS),
    "fast-cuts": EditedVideo(
        _CAMERA_OPTIONS | {"sc_threshold": "0"}, shot_frame_count=41, uses_lfw=True
    ),
    "long-gop": EditedVideo({"b": "8M"}, shot_frame_count=97, uses_lfw=True),
    "hevc": EditedVideo(_HEVC_OPTIONS | {"b": "12M", "g": "30"}, (1920, 1080), 52, uses_lfw=True),
    "4k": EditedVideo(_CAMERA_OPTIONS | {"b": "50M"}, (3840, 2160), 38, uses_lfw=True),
    "no-faces": EditedVideo(_CAMERA_OPTIONS, shot_frame_count=55, uses_lfw=True, has_faces=False),
}


def decode_all_frames(path: Path) -> None:
    """Decode with frame threads, without converting any pixel."""
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def measure_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """Return the wall-clock and the CPU seconds of one call."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def score_names(
    rows: Sequence[Sighting], expected: Sequence[set[str]], shot_seconds: float
) -> tuple[float, float]:
    """Return the percentage of screen time with the right name, and the wrongly named seconds."""
    right, wrong = 0.0, 0.0
    for index, names in enumerate(expected):
        start, end = index * shot_seconds, (index + 1) * shot_seconds
        for row in rows:
            overlap = max(min(row.end, end) - max(row.start, start), 0) if row.name else 0
            right += overlap * (row.name in names)
            wrong += overlap * (row.name not in names)
    total = shot_seconds * sum(map(len, expected))
    return 100 * right / total if total else 100.0, wrong


def compare_with_decoding(gallery: Gallery, path: Path, repeat_count: int) -> np.ndarray:
    """Return the lowest wall-clock and CPU seconds of decoding and of identification, as rows."""
    functions = lambda: decode_all_frames(path), lambda: gallery.identify(path)
    return np.min([list(map(measure_seconds, functions)) for _ in range(repeat_count)], axis=0)


def measure_edited_video(
    video: EditedVideo, path: Path, engine: str, repeat_count: int = 2
) -> tuple:
    """Return a table row with the lowest times of `repeat_count` alternating runs.

    The video is encoded unless `path` exists.
    """
    if not path.exists():
        video.write_file(path.with_stem("partial")).rename(path)
    with Gallery(":memory:", engine) as gallery:
        for subject in video.load_subjects():
            gallery.enroll(subject.name, subject.portrait)
        gallery.enroll(video.signer, datasets.list_dataset("clips")[video.signer][1])
        sightings = [row for row in gallery.identify(path) if row.track]
        decoding, identification = compare_with_decoding(gallery, path, repeat_count)
    expected = [names for names, _ in video.list_shots()]
    ratios = [f"{ratio:.2f}" for ratio in identification / decoding]
    named, wrong = score_names(sightings, expected, video.shot_seconds)
    track_count = f"{len(sightings)} for {sum(map(len, expected))}"
    return path.stem, decoding[0], identification[0], *ratios, named, wrong, track_count


if __name__ == "__main__":
    header = ["Video", "PyAV s", "facespan s", "Ratio", "CPU ratio"]
    header += ["Named, %", "Wrong name, s", "Tracks for faces"]
    with TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if sys.argv[1:] else temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        engine_path = datasets.get_engine_reference()
        results = [
            measure_edited_video(VIDEOS[name], directory / f"{name}.mp4", engine_path)
            for name in sys.argv[2:] or VIDEOS
        ]
    print(format_table(header, results))

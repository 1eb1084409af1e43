"""Synthetic videos composed from public face images, with ground-truth positions.

`python -m benchmarks.scenes FILE` writes the minute of 1080p that the speed benchmark reads.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks import datasets
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image
from facespan.records import Box

Size = tuple[int, int]
Keyframe = tuple[float, float, float, float]
"""A time in seconds, then the face's center x, center y and height as fractions of the frame."""

_HEAD_CROP_SCALE = 1.7  # side of a head crop, in face heights
_POSE_SECONDS = 0.4  # display duration of each pose image


@dataclass(frozen=True)
class Subject:
    """A person who can appear in a scene.

    Parameters
    ----------
    name : str
        The identity label.
    portrait : Path
        The image to enroll, which no scene shows.
    pose_images : Sequence[Path]
        The images that a scene shows in rotation.
    """

    name: str
    portrait: Path
    pose_images: Sequence[Path]


@dataclass(frozen=True)
class Appearance:
    """The motion of one subject, visible from the first keyframe to the last.

    Parameters
    ----------
    subject : Subject
        The person.
    keyframes : Sequence[Keyframe]
        The positions to interpolate, in time order.
    fade_seconds : float, default 0.0
        The duration of the fade-in.
    """

    subject: Subject
    keyframes: Sequence[Keyframe]
    fade_seconds: float = 0.0

    def get_position(self, time: float, size: Size) -> tuple[float, float, float] | None:
        """Return the face's center x, center y and height in pixels, or None if absent."""
        times, *columns = np.transpose(self.keyframes)
        if not times[0] <= time < times[-1]:
            return None
        x, y, height = (np.interp(time, times, column) for column in columns)
        return x * size[0], y * size[1], height * size[1]


@dataclass(frozen=True)
class Scene:
    """A synthetic video.

    Parameters
    ----------
    appearances : Sequence[Appearance]
        Later appearances occlude earlier ones.
    size : Size, optional
        The width and height in pixels.
    frame_rate : int, default 25
        Frames per second.
    background : Path, optional
        An image without faces, across which the camera pans. By default, a random texture.
    """

    appearances: Sequence[Appearance]
    size: Size = (640, 360)
    frame_rate: int = 25
    background: Path | None = None

    @property
    def seconds(self) -> float:
        return max(appearance.keyframes[-1][0] for appearance in self.appearances)

    def render_frames(self) -> Iterator[np.ndarray]:
        """Yield each frame as an RGB array."""
        # A moving textured background gives the codec a realistic load.
        width, height = self.size
        noise = np.random.default_rng(0).integers(70, 180, (height // 12, width // 12, 3), np.uint8)
        texture = read_image(self.background) if self.background else noise
        background = cv2.resize(texture, (width + 64, height), interpolation=cv2.INTER_CUBIC)
        for index in range(round(self.seconds * self.frame_rate)):
            time = index / self.frame_rate
            shift = round(32 + 32 * np.sin(time * (1 if self.background else 1 / 8)))
            frame = background[:, shift : shift + width].copy()
            for appearance in self.appearances:
                if position := appearance.get_position(time, self.size):
                    pose_images, age = (
                        appearance.subject.pose_images,
                        time - appearance.keyframes[0][0],
                    )
                    opacity = (
                        min(age / appearance.fade_seconds, 1) if appearance.fade_seconds else 1
                    )
                    _blend_head(
                        frame,
                        _crop_head(pose_images[int(time / _POSE_SECONDS) % len(pose_images)]),
                        *position,
                        opacity,
                    )
            yield frame

    def write_video(self, path: Path, **options: str) -> Path:
        """Encode the scene to `path` with the given libx264 options, and return `path`."""
        return encode_video(path, self.render_frames(), self.size, self.frame_rate, **options)


def encode_video(
    path: Path,
    frames: Iterable[np.ndarray],
    size: Size,
    frame_rate: int,
    codec: str = "libx264",
    **options: str,
) -> Path:
    """Encode RGB frames, by default as H.264 with B-frames, and return `path`."""
    with av.open(path, "w") as output:
        options = {"preset": "superfast", "threads": "1", **options}
        stream = output.add_stream(codec, frame_rate, options)
        stream.codec_context.width, stream.codec_context.height = size
        for pixels in frames:
            planes = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        output.mux(stream.encode())
    return path


def load_pointing_subjects() -> list[Subject]:
    """Load the 15 Pointing'04 subjects: yaw up to 30 degrees, enrolled from another session."""
    portraits, subjects = datasets.list_pointing(1), []
    for name, paths in datasets.list_pointing(2, tilt=0, pan=30).items():
        sweep = sorted(paths, key=datasets.parse_pose)
        subjects.append(Subject(name, portraits[name][0], sweep + sweep[-2:0:-1]))
    return subjects


def load_lfw_subjects(count: int) -> list[Subject]:
    """Load the first `count` LFW subjects that have more than three images."""
    people = [
        (name, paths) for name, paths in datasets.list_dataset("lfw").items() if len(paths) > 3
    ]
    return [Subject(name, paths[0], paths[1:2]) for name, paths in people[:count]]


def build_crossing_scene(subjects: Sequence[Subject], rng: np.random.Generator) -> Scene:
    """Build a scene in which two subjects swap sides, one occluding the other."""
    end, height, y_offset = rng.uniform(2, 6), rng.uniform(0.17, 0.3), rng.uniform(-0.06, 0.06)
    behind = [(0, 0.15, 0.5, height), (end, 0.85, 0.5, height)]
    front = [(0, 0.85, 0.5 + y_offset, height * 1.1), (end, 0.15, 0.5 + y_offset, height * 1.1)]
    return Scene([Appearance(subjects[0], behind), Appearance(subjects[1], front)])


def build_reversal_scene(subjects: Sequence[Subject], rng: np.random.Generator) -> Scene:
    """Build a scene in which two subjects meet and reverse, which defeats a velocity model."""
    meeting_time, height = rng.uniform(1, 2.5), rng.uniform(0.17, 0.3)
    return Scene(
        [
            Appearance(
                subject,
                [
                    (0, x, 0.5, height),
                    (meeting_time, 0.5, 0.5, height),
                    (2 * meeting_time, x, 0.5, height),
                ],
            )
            for subject, x in zip(subjects, (0.15, 0.85), strict=False)
        ]
    )


def build_reentry_scene(subjects: Sequence[Subject], rng: np.random.Generator) -> Scene:
    """Build a scene in which one subject exits and re-enters while another is static."""
    return_time, height = 2 + rng.uniform(0.3, 3), rng.uniform(0.17, 0.3)
    times, x_positions = (
        (0, 1, 2, return_time, return_time + 1, return_time + 2),
        (0.3, 0.3, -0.2, -0.2, 0.3, 0.3),
    )
    keyframes = [(time, x, 0.5, height) for time, x in zip(times, x_positions, strict=True)]
    return Scene(
        [
            Appearance(subjects[0], keyframes),
            create_static_appearance(subjects[1], 0, return_time + 2, height, 0.75),
        ]
    )


def build_five_subject_scene(
    subjects: Sequence[Subject], rng: np.random.Generator, seconds: float = 4
) -> Scene:
    """Build a scene of five subjects, each moving randomly around a fixed position."""
    anchors = (0.15, 0.27), (0.5, 0.27), (0.85, 0.27), (0.32, 0.73), (0.68, 0.73)
    times = np.linspace(0, seconds, round(seconds) + 1)
    appearances = []
    for subject, anchor in zip(subjects, anchors, strict=False):
        height = rng.uniform(0.13, 0.2)
        appearances.append(
            Appearance(subject, [(t, *anchor + rng.uniform(-0.06, 0.06, 2), height) for t in times])
        )
    return Scene(appearances)


def build_cut_scene(subjects: Sequence[Subject], rng: np.random.Generator) -> Scene:
    """Build a scene with hard cuts between subjects A, B, A and C at one position."""
    times = np.cumsum([0, rng.uniform(1, 2), rng.uniform(0.55, 0.9), 1.2, 1.2])
    order = subjects[0], subjects[1], subjects[0], subjects[2]
    return Scene(
        [
            create_static_appearance(subject, *times[i : i + 2], 0.3)
            for i, subject in enumerate(order)
        ]
    )


def build_dissolve_scene(subjects: Sequence[Subject], rng: np.random.Generator) -> Scene:
    """Build a scene in which one face dissolves into another at the same position."""
    start, fade_seconds = rng.uniform(1.5, 4), rng.uniform(0.5, 2)
    second = replace(
        create_static_appearance(subjects[1], start, start + fade_seconds + 2, 0.3),
        fade_seconds=fade_seconds,
    )
    return Scene([create_static_appearance(subjects[0], 0, start + fade_seconds, 0.3), second])


SCENES: dict[str, Callable[[Sequence[Subject], np.random.Generator], Scene]] = {
    "Two cross": build_crossing_scene,
    "Two meet and turn back": build_reversal_scene,
    "One leaves and returns": build_reentry_scene,
    "Five at once": build_five_subject_scene,
    "Cuts in one place": build_cut_scene,
    "A dissolve": build_dissolve_scene,
}


def write_1080p(path: Path, seconds: float = 60) -> list[Subject]:
    """Write five moving people at 1920x1080 and 30 frames a second, and return them."""
    subjects = load_pointing_subjects()[:5]
    scene = build_five_subject_scene(subjects, np.random.default_rng(0), seconds)
    replace(scene, size=(1920, 1080), frame_rate=30).write_video(path, b="8M")
    return subjects


def create_face_box(x: float, y: float, height: float) -> Box:
    """Return the box of a face with the given center and height."""
    return Box(
        *(round(value) for value in (x - 0.4 * height, y - height / 2, 0.8 * height, height))
    )


def create_static_appearance(
    subject: Subject, start: float, end: float, height: float, x: float = 0.5
) -> Appearance:
    """Create an appearance at a fixed position from `start` to `end` seconds."""
    return Appearance(subject, [(start, x, 0.5, height), (end, x, 0.5, height)])


@cache
def _load_engine():
    return load_engine(datasets.get_engine_reference())


@cache
def _crop_head(image_path: Path) -> np.ndarray:
    """Return a square crop around the face nearest to the image center."""
    pixels = read_image(image_path)
    image_center = np.array(pixels.shape[1::-1]) / 2
    boxes = np.array([face.box for face in _load_engine().detect_faces(pixels)])
    centers = boxes[:, :2] + boxes[:, 2:] / 2
    nearest = np.linalg.norm(centers - image_center, axis=1).argmin()
    side = round(_HEAD_CROP_SCALE * boxes[nearest, 3])
    return cv2.getRectSubPix(pixels, (side, side), centers[nearest].tolist())


@cache
def _create_elliptical_mask(side: int) -> np.ndarray:
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    return np.clip(8 * (0.95 - np.hypot(x / 0.75, y)), 0, 1).astype(np.float32)


def _blend_head(
    frame: np.ndarray, head: np.ndarray, x: float, y: float, face: float, opacity: float
):
    side = round(_HEAD_CROP_SCALE * face)
    left, top = round(x - side / 2), round(y - side / 2)
    region = frame[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    if region.size:
        visible_slice = np.s_[max(-top, 0) :, max(-left, 0) :]
        clipped_slice = np.s_[: region.shape[0], : region.shape[1]]
        weight = _create_elliptical_mask(side)[visible_slice][clipped_slice] * np.float32(opacity)
        region[:] = cv2.blendLinear(
            cv2.resize(head, (side, side))[visible_slice][clipped_slice], region, weight, 1 - weight
        )


if __name__ == "__main__":
    write_1080p(Path(sys.argv[1]))

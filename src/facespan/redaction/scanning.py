"""Exhaustive detection in images and video frames."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from facespan.analysis import panorama
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import FloatArray, RGBImage
from facespan.concurrency import parallel_map
from facespan.media.image.decoding import list_pages
from facespan.media.image.reduced_image import ReducedImage
from facespan.media.sources.source import Source
from facespan.records import Box, FaceDetection
from facespan.redaction.exposure import brighten_image, detect_in_shadows
from facespan.templates import FaceObservation
from facespan.tracking.geometry import SAME_FACE_IOU, boxes_coincide

if TYPE_CHECKING:
    from facespan.media.video.frames import Frame

_CONFIDENT_SCORE = 0.6  # from which a response is rarely anything but a face
CERTAIN_SCORE = 0.87  # from which one video frame confirms a face, as a detection in shadows does
_SHADOW_RATE = 6  # searches per second of video; masks are interpolated between them
_MIN_EMBEDDING_SCORE, _MIN_EMBEDDING_SIZE = 0.5, 12
_MIN_RELIABLE_QUALITY, _MIN_FRONTAL_EYE_RATIO = 0.5, 0.65


@dataclass(eq=False, slots=True)
class ScannedFace:
    """One detection in one frame, with the state that the later stages add.

    `observation` is None if identities are not needed, or the detection is too small or weak. A
    reliable face is sharp and shows both eyes. `yaw` is the sideways offset of the nose, in eye
    distances. A "verified" face is cleared of held and weak masks; an "unmasked" one only has no
    mask of its own. `wrapped_box` is the other part of a face on the seam of a 360-degree image.
    `possible_names` are those of the labeled tracks that pass over the face but may not be its own.
    """

    frame_index: int
    box: Box
    confidence: float
    observation: FaceObservation | None = None
    is_reliable: bool = False
    yaw: float = 0.0
    name: str | None = None
    score: float = 0.0
    is_labeled: bool = False
    has_label_name: bool = False
    is_contradicted: bool = False
    is_fading: bool = False
    possible_names: tuple[str | None, ...] = ()
    state: Literal["hidden", "verified", "unmasked"] = "hidden"
    wrapped_box: Box | None = None

    @property
    def is_confident(self) -> bool:
        """Whether the detection is almost certainly a face."""
        return self.is_labeled or self.confidence >= _CONFIDENT_SCORE

    @property
    def embedding(self) -> FloatArray | None:
        return self.observation.embedding if self.observation else None

    def compute_similarity(self, embeddings: FloatArray | None) -> float:
        """Return the highest cosine similarity to `embeddings`; -1 if either side has none."""
        if self.observation is None or embeddings is None or not len(embeddings):
            return -1
        return float((embeddings @ self.observation.embedding).max())


@dataclass(frozen=True)
class ScannedFrame:
    """The detections of one frame of `size` (width, height). An image lasts one second."""

    faces: list[ScannedFace]
    size: tuple[int, int]
    time: float = 0.0
    end_time: float = 1.0

    @property
    def span(self) -> tuple[float, float]:
        """The start and the end of the frame, in seconds."""
        return self.time, self.end_time


@dataclass(frozen=True, eq=False)
class Scan:
    """The frames of a video, or the one frame of a page. `shots` are ranges of frame indices."""

    frames: Sequence[ScannedFrame]
    shots: Sequence[range] = (range(1),)
    is_video: bool = False
    page: int | None = None

    @cached_property
    def certain_times(self) -> FloatArray:
        """The times of the frames that have a detection of at least `CERTAIN_SCORE`."""
        frames = (f for f in self.frames if any(x.confidence >= CERTAIN_SCORE for x in f.faces))
        return np.array([frame.time for frame in frames])

    def find_shot(self, face: ScannedFace) -> range:
        return self.shots[bisect_right(self.shots, face.frame_index, key=lambda shot: shot.stop)]


def scan_source(
    analyzer: FaceAnalyzer, source: Source, progress: Callable[[float], None], *, embed: bool
) -> list[Scan]:
    """Scan a video, or each page of an image. `progress` receives the fraction of a video."""
    assert not isinstance(source.content, str)
    if source.detect_kind() == "video":
        from facespan.media.video.reader import get_video_duration, read_video

        assert isinstance(source.content, Path | bytes)
        duration = get_video_duration(source.content) or math.inf
        with closing(read_video(source.content, decode_all_frames=True)) as frames:
            return [
                scan_video(analyzer, frames, lambda t: progress(min(t / duration, 1)), embed=embed)
            ]
    pages, scans = list_pages(source.content), []
    for number, decode_page in enumerate(pages, 1):
        image = decode_page()
        frame = ScannedFrame(_scan_image(analyzer, image, 0, embed), image.shape[1::-1])
        scans.append(Scan([frame], page=number if len(pages) > 1 else None))
    return scans


def scan_video(
    analyzer: FaceAnalyzer,
    decoded_frames: Iterable["Frame"],
    progress: Callable[[float], None] = lambda _: None,
    *,
    embed: bool,
) -> Scan:
    """Scan every frame, and split the frames into shots. `progress` receives seconds."""
    from facespan.media.video.cuts import find_cuts, measure_differences

    def scan_frame(item: tuple[int, tuple["Frame", float]]) -> tuple[ScannedFrame, float]:
        index, (frame, difference) = item
        start, end = (math.ceil(_SHADOW_RATE * time) for time in (frame.time, frame.end_time))
        faces = _scan_image(analyzer, frame.pixels, index, embed, search_shadows=start < end)
        size = frame.pixels.shape[1::-1]
        return ScannedFrame(faces, size, frame.time, frame.end_time), difference

    frames, differences, items = [], [], enumerate(measure_differences(decoded_frames))
    for frame, difference in parallel_map(scan_frame, items):
        frames.append(frame)
        differences.append(difference)
        progress(frame.time)
    resizes = (i for i in range(1, len(frames)) if frames[i].size != frames[i - 1].size)
    # A false cut would end the masks that are held across it.
    bounds = sorted({0, *find_cuts(differences, strict=True), *resizes, len(frames)})
    return Scan(frames, [range(*pair) for pair in pairwise(bounds)], is_video=True)


def _scan_image(
    analyzer: FaceAnalyzer, image: RGBImage, index: int, embed: bool, search_shadows: bool = True
) -> list[ScannedFace]:
    """Detect all possible faces of the frame `index`. `embed` needs reliable landmarks."""
    image, options = brighten_image(image), (index, embed, search_shadows)
    faces = _scan_pixels(analyzer, image, *options)
    if not panorama.has_seam(image):
        return faces
    page, width = ReducedImage.from_pixels(image), image.shape[1]
    wrapped_faces = {
        box: face
        for face in _scan_pixels(analyzer, panorama.center_seam(page).pixels, *options)
        if (box := panorama.wrap_box(page, face.box))
    }
    boxes = [box for box, face in wrapped_faces.items() if face.is_confident]
    for box, face in wrapped_faces.items():
        face.box, face.wrapped_box = panorama.split_box(box, width)
    faces = [face for face in faces if not panorama.is_partial_face(face.box, boxes, width)]
    return [*faces, *wrapped_faces.values()]


def _scan_pixels(
    analyzer: FaceAnalyzer, image: RGBImage, frame_index: int, embed: bool, search_shadows: bool
) -> list[ScannedFace]:
    detector = analyzer.engine.detector
    faces = [
        ScannedFace(frame_index, detection.box, detection.confidence)
        for detection in detector.detect_all_faces(image)
    ]
    if search_shadows:
        for box in detect_in_shadows(detector, image):
            if not any(f.is_confident and boxes_coincide(f.box, box) for f in faces):
                faces = [face for face in faces if face.box.overlap(box) < SAME_FACE_IOU]
                faces.append(ScannedFace(frame_index, box, CERTAIN_SCORE))
    refined = {
        face: detection
        for face in faces
        if embed
        and face.confidence >= _MIN_EMBEDDING_SCORE
        and min(face.box[2:]) >= _MIN_EMBEDDING_SIZE
        for detection in detector.detect_faces(image, face.box)
        if detection.box.overlap(face.box) >= SAME_FACE_IOU
    }
    observations = analyzer.embed_faces([(image, detection) for detection in refined.values()])
    for (face, detection), observation in zip(refined.items(), observations, strict=True):
        face.observation = observation
        eye_ratio, face.yaw = _measure_pose(detection)
        is_sharp = observation.quality.overall >= _MIN_RELIABLE_QUALITY
        face.is_reliable = is_sharp and eye_ratio > _MIN_FRONTAL_EYE_RATIO
    return faces


def _measure_pose(face: FaceDetection) -> tuple[float, float]:
    """Return the eye distance over the eye-to-mouth distance, and the `yaw` of `ScannedFace`."""
    left_eye, right_eye, nose, left_corner, right_corner = (complex(*p) for p in face.landmarks)
    eyes, mouth = (left_eye + right_eye) / 2, (left_corner + right_corner) / 2
    axis = mouth - eyes or 1
    eye_ratio = abs((right_eye - left_eye) / axis)
    return eye_ratio, abs(((nose - eyes) / axis).imag) / max(eye_ratio, 1e-6)

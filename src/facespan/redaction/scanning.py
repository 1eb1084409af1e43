"""Exhaustive detection in images and video frames."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from facespan.analysis import panorama
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import FloatArray, RGBImage
from facespan.media.image.reduced_image import ReducedImage
from facespan.records import Box, FaceDetection
from facespan.templates import FaceObservation
from facespan.tracking.geometry import SAME_FACE_IOU

CONFIDENT_SCORE = 0.6
"""The detection score from which a response is rarely anything but a face."""

_MIN_EMBEDDING_SCORE, _MIN_EMBEDDING_SIZE = 0.5, 12
_MIN_RELIABLE_QUALITY, _MIN_FRONTAL_EYE_RATIO = 0.5, 0.65


@dataclass(eq=False, slots=True)
class ScannedFace:
    """One detection in one frame, with the state that the later stages add.

    `observation` is None if identities are not needed, or the detection is too small or weak. A
    reliable face is sharp and frontal enough for a low score to exclude a person. A "verified" face
    is also cleared of uncertain masks; an "unmasked" one only has no mask of its own. `wrapped_box`
    is the other part of a face on the seam of a 360-degree image.
    """

    frame_index: int
    box: Box
    confidence: float
    observation: FaceObservation | None = None
    is_reliable: bool = False
    name: str | None = None
    score: float = 0.0
    is_labeled: bool = False
    state: Literal["hidden", "verified", "unmasked"] = "hidden"
    wrapped_box: Box | None = None

    @property
    def is_confident(self) -> bool:
        """Whether the detection is almost certainly a face."""
        return self.confidence >= CONFIDENT_SCORE

    @property
    def embedding(self) -> FloatArray | None:
        """The embedding of `observation`, if any."""
        return self.observation.embedding if self.observation else None


@dataclass(frozen=True)
class ScannedFrame:
    """The detections of one frame of `size` (width, height). An image lasts one second."""

    faces: list[ScannedFace]
    size: tuple[int, int]
    time: float = 0.0
    end_time: float = 1.0


def scan_image(
    analyzer: FaceAnalyzer, image: RGBImage, frame_index: int, *, embed: bool
) -> list[ScannedFace]:
    """Detect everything that may be a face. `embed` applies to those with reliable landmarks."""
    faces = _scan_pixels(analyzer, image, frame_index, embed)
    if not panorama.has_seam(image):
        return faces
    page, width = ReducedImage.from_pixels(image), image.shape[1]
    wrapped_faces = {
        box: face
        for face in _scan_pixels(analyzer, panorama.center_seam(page).pixels, frame_index, embed)
        if (box := panorama.wrap_box(page, face.box))
    }
    boxes = [box for box, face in wrapped_faces.items() if face.is_confident]
    for box, face in wrapped_faces.items():
        face.box, face.wrapped_box = panorama.split_box(box, width)
    faces = [face for face in faces if not panorama.is_partial_face(face.box, boxes, width)]
    return [*faces, *wrapped_faces.values()]


def _scan_pixels(
    analyzer: FaceAnalyzer, image: RGBImage, frame_index: int, embed: bool
) -> list[ScannedFace]:
    detector = analyzer.engine.detector
    faces = [
        ScannedFace(frame_index, detection.box, detection.confidence)
        for detection in detector.detect_all_faces(image)
    ]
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
        face.is_reliable = (
            _is_frontal(detection) and observation.quality.overall >= _MIN_RELIABLE_QUALITY
        )
    return faces


def _is_frontal(face: FaceDetection) -> bool:
    left_eye, right_eye, _, left_corner, right_corner = face.landmarks
    eyes_to_mouth = np.linalg.norm(left_corner + right_corner - left_eye - right_eye) / 2
    return bool(np.linalg.norm(right_eye - left_eye) > _MIN_FRONTAL_EYE_RATIO * eyes_to_mouth)

"""Detect near-frontal faces and their eyes with OpenCV's Viola-Jones cascades."""

from __future__ import annotations

import math
import sys
import threading
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facespan.alignment import CROP_LAYOUT, estimate_similarity_transform, warp_image
from facespan.array_types import FloatArray, RGBImage
from facespan.detection.rotation import count_quarter_turns, rotate_box, rotate_image
from facespan.errors import EngineError
from facespan.records import Box, FaceDetection

_PRIOR_LANDMARKS = np.array(
    [[0.31, 0.385], [0.69, 0.385], [0.5, 0.61], [0.335, 0.78], [0.665, 0.78]]
)
"""Prior landmark positions, as fractions of the side of a detected square."""

_WINDOW_SIZE = 20  # the side of the face cascade's window
_PADDING_FRACTION = 0.1  # of the shorter side, for faces that fill or cross the border

_EYE_SEARCH_FACE_SIZE = 120  # pixels
_EYE_REGION = np.s_[20:72, 10:64]
_EYE_OFFSET = np.array([10 - 1.4, 20 + 4.1])  # region origin plus the bias toward the brow

_MIN_FACE_SIZE, _MAX_SEARCH_PIXELS = 28, 3_000_000
_MIN_VOTES = 7  # the total of raw face and eye detections that confirms a face
_MAX_IOU, _MAX_EXHAUSTIVE_IOU = 0.1, 0.4
# Without an upright face, the other quarter turns are searched for large, certain faces.
_MIN_ROTATED_FACE_FRACTION, _MIN_ROTATED_VOTES = 0.25, 14


class _ThreadLocalCascades(threading.local):
    """Per-thread classifiers, because `cv2.CascadeClassifier` is not thread-safe."""

    @cached_property
    def face(self) -> cv2.CascadeClassifier:
        return _load_cascade("frontalface_alt2")

    @cached_property
    def eye(self) -> cv2.CascadeClassifier:
        return _load_cascade("righteye_2splits")


class HaarCascadeDetector:
    """Proposes faces with a face cascade, then confirms and aligns them with an eye cascade."""

    def __init__(self) -> None:
        self._cascades = _ThreadLocalCascades()

    def detect_faces(
        self,
        image: RGBImage,
        region: Box | None = None,
        roll: float | None = None,
        *,
        min_face_size: float = 0,
        reduction: int = 1,
    ) -> list[FaceDetection]:
        """Implement `Detector.detect_faces`. Without `roll`, the face in `region` is upright."""
        if region is not None:
            quarter_turns = 0 if roll is None else count_quarter_turns(roll)
            upright = rotate_image(image, quarter_turns)
            squares = self._search_region(upright, rotate_box(region, image.shape, quarter_turns))
            return self._confirm_faces(upright, squares, _MIN_VOTES, quarter_turns)
        squares = self._search_image(image, _MIN_FACE_SIZE / reduction)
        faces = self._confirm_faces(image, squares, _MIN_VOTES, 0)
        return faces or self._search_quarter_turns(image)

    def detect_all_faces(self, image: RGBImage) -> list[FaceDetection]:
        """Detect everything that may be a face, at any roll, accepting false positives."""
        faces: list[FaceDetection] = []
        for quarter_turns in range(4):
            squares = self._search_image(image, _WINDOW_SIZE, quarter_turns)
            upright = rotate_image(image, quarter_turns)
            faces += self._confirm_faces(upright, squares, 1, quarter_turns)
        retained: list[FaceDetection] = []
        for face in sorted(faces, key=lambda face: -face.confidence):
            if all(face.box.overlap(other.box) < _MAX_EXHAUSTIVE_IOU for other in retained):
                retained.append(face)
        return retained

    def estimate_landmarks(self, image: RGBImage) -> FaceDetection:
        """Return the default landmarks of a cropped face."""
        # The cascade misses tight and dark crops, and consistent framing matches better.
        height, width = image.shape[:2]
        landmarks = (CROP_LAYOUT * (width, height) - 0.5).astype(np.float32)
        return FaceDetection(Box(0, 0, width, height), landmarks, 0.0)

    def _search_quarter_turns(self, image: RGBImage) -> list[FaceDetection]:
        """Return the large faces of the rotation that has the most confident one."""
        min_size = _MIN_ROTATED_FACE_FRACTION * min(image.shape[:2])
        results = []
        for quarter_turns in (1, 2, 3):
            squares = self._search_image(image, max(min_size, _MIN_FACE_SIZE), quarter_turns)
            if len(squares):
                upright = rotate_image(image, quarter_turns)
                faces = self._confirm_faces(upright, squares, _MIN_ROTATED_VOTES, quarter_turns)
                results.append(faces)
        return max(results, key=lambda faces: [face.confidence for face in faces], default=[])

    def _confirm_faces(
        self, image: RGBImage, squares: FloatArray, min_votes: int, quarter_turns: int
    ) -> list[FaceDetection]:
        """Confirm the squares of a rotated image, and map the faces back to the original."""
        faces: list[FaceDetection] = []
        for left, top, side, votes in squares[np.argsort(-squares[:, 3], kind="stable")]:
            box = _clip_box(left, top, side, image)
            is_outside = min(box.width, box.height) < side / 2
            if is_outside or any(box.overlap(face.box) > _MAX_IOU for face in faces):
                continue
            prior_landmarks = _PRIOR_LANDMARKS * side + (left, top)
            landmarks, eye_votes = self._refine_landmarks(image, prior_landmarks)
            total_votes = votes + sum(eye_votes)
            if total_votes >= min_votes:
                faces.append(FaceDetection(box, landmarks, float(total_votes / (total_votes + 3))))
        return [_rotate_face(face, image.shape, -quarter_turns % 4) for face in faces]

    def _search_image(
        self, image: RGBImage, min_face_size: float, quarter_turns: int = 0
    ) -> FloatArray:
        height, width = image.shape[:2]
        scale = min(_WINDOW_SIZE / min_face_size, math.sqrt(_MAX_SEARCH_PIXELS / (height * width)))
        if min(height, width) * scale < _WINDOW_SIZE:
            return np.empty((0, 4))
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        gray = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        gray = rotate_image(np.asarray(gray, np.uint8), quarter_turns)
        margin = round(_PADDING_FRACTION * min(gray.shape))
        gray = cv2.copyMakeBorder(gray, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        detections = self._cascades.face.detectMultiScale2(gray, 1.15, 1)
        return _to_image_squares(detections, scale, np.full(2, -margin / scale))

    def _search_region(self, image: RGBImage, region: Box) -> FloatArray:
        x, y, width, height = region
        side = max(width, height, 1)
        # OpenCV uses a stride of 1 only for faces of at least twice the window size.
        scale, origin = 54 / side, np.array([x + width / 2, y + height / 2]) - side
        patch = _warp_to_gray(image, np.column_stack([np.eye(2), -origin]) * scale, (108, 108))
        detections = self._cascades.face.detectMultiScale2(patch, 1.1, 1, 0, (41, 41), (72, 72))
        return _to_image_squares(detections, scale, origin)

    def _refine_landmarks(
        self, image: RGBImage, prior_landmarks: FloatArray
    ) -> tuple[FloatArray, list[int]]:
        """Fit the prior landmarks to the detected eyes; also return the vote count of each eye."""
        canonical = _PRIOR_LANDMARKS * _EYE_SEARCH_FACE_SIZE
        to_patch = estimate_similarity_transform(prior_landmarks, canonical)
        patch = _warp_to_gray(image, to_patch, (_EYE_SEARCH_FACE_SIZE, _EYE_SEARCH_FACE_SIZE))
        eyes, votes = [], []
        for half in (patch, patch[:, ::-1]):  # mirroring treats both eyes identically
            detections = self._cascades.eye.detectMultiScale(
                half[_EYE_REGION], 1.1, 0, 0, (20, 20), (42, 42)
            )
            boxes = np.reshape(detections, (-1, 4))
            centers = boxes[:, :2] + boxes[:, 2:] / 2 + _EYE_OFFSET
            # The prior position counts as one vote, which stabilizes an eye with few detections.
            eyes.append(np.vstack([centers, canonical[0]]).mean(axis=0))
            votes.append(len(boxes))
        eyes[1][0] = _EYE_SEARCH_FACE_SIZE - eyes[1][0]
        to_eyes = estimate_similarity_transform(canonical[:2], np.array(eyes))
        to_image = estimate_similarity_transform(canonical, prior_landmarks)
        landmarks = _transform_points(_transform_points(canonical, to_eyes), to_image)
        return landmarks.astype(np.float32), votes


def _load_cascade(name: str) -> cv2.CascadeClassifier:
    file_name = f"haarcascade_{name}.xml"
    candidates = [
        Path(cv2.__file__).parent / "data" / file_name,  # wheels
        *Path(sys.base_prefix).glob(f"share/opencv*/haarcascades/{file_name}"),  # system builds
    ]
    path = next(filter(Path.is_file, candidates), None)
    if path is None or not hasattr(cv2, "CascadeClassifier"):
        raise EngineError(
            f"the cascade detector requires Haar cascades, which this build of OpenCV"
            f" {cv2.__version__} lacks; replace it with opencv-contrib-python-headless or"
            " opencv-contrib-python, or use another engine"
        )
    return cv2.CascadeClassifier(str(path))


def _warp_to_gray(image: RGBImage, matrix: FloatArray, size: tuple[int, int]) -> RGBImage:
    return np.asarray(cv2.cvtColor(warp_image(image, matrix, size), cv2.COLOR_RGB2GRAY), np.uint8)


def _to_image_squares(
    detections: tuple[ArrayLike, ArrayLike], scale: float, origin: FloatArray
) -> FloatArray:
    """Convert cascade output to rows of (left, top, side, votes) in image coordinates."""
    boxes = np.reshape(detections[0], (-1, 4)) / scale
    return np.column_stack([boxes[:, :2] + origin, boxes[:, 2], np.ravel(detections[1])])


def _transform_points(points: FloatArray, matrix: FloatArray) -> FloatArray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def _rotate_face(
    face: FaceDetection, image_shape: tuple[int, ...], quarter_turns: int
) -> FaceDetection:
    # A landmark is a one-pixel box, so `rotate_box` applies to it.
    pixels = (rotate_box(Box(x, y, 1, 1), image_shape, quarter_turns) for x, y in face.landmarks)
    landmarks = np.array([pixel[:2] for pixel in pixels], np.float32)
    box = rotate_box(face.box, image_shape, quarter_turns)
    return FaceDetection(box, landmarks, face.confidence)


def _clip_box(left: float, top: float, side: float, image: RGBImage) -> Box:
    x, y = max(round(left), 0), max(round(top), 0)
    right, bottom = min(round(left + side), image.shape[1]), min(round(top + side), image.shape[0])
    return Box(x, y, right - x, bottom - y)

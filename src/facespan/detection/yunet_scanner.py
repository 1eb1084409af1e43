"""Single YuNet passes: over a pyramid level, or over rotated windows around faces."""

import cmath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import cv2
import numpy as np

from facespan.alignment import build_similarity_matrix, warp_image
from facespan.array_types import RGBImage
from facespan.batching import split_batches
from facespan.detection.rotation import rotate_image
from facespan.detection.yunet_candidates import CandidateDetection, compute_angle_distance
from facespan.detection.yunet_config import YuNetConfig
from facespan.detection.yunet_decoding import predict_candidates
from facespan.inference.session import Network

MIN_PYRAMID_SIDE = 80


class Window(NamedTuple):
    """A square network input.

    Attributes
    ----------
    side : int
        The side in pixels, a multiple of 32.
    face_size : int
        The size that the face is scaled to, in pixels.
    """

    side: int
    face_size: int


class WindowRequest(NamedTuple):
    """The expected position of a face, and the window in which to detect it.

    Attributes
    ----------
    center : complex
        Expected center of the face.
    size : float
        Expected size of the face, in pixels.
    window : Window
        The network input.
    roll : float
        Expected roll of the face, in radians.
    mirrored : bool, default False
        Whether to flip the window horizontally.
    """

    center: complex
    size: float
    window: Window
    roll: float
    mirrored: bool = False


_REFINEMENT_WINDOW = Window(128, 96)
_SMALL_FACE_WINDOW = Window(96, 72)
_MAX_SMALL_FACE_SIZE = 48  # enlarging such a face further does not improve its landmarks
_MAX_BATCH_SIZE = 16
_ROLL_WINDOW = Window(160, 180)
"""Enlarges the face, because YuNet predicts nearly upright landmarks for smaller faces."""


@dataclass(frozen=True)
class YuNetScanner:
    """Runs YuNet on parts of an image and maps its output to image coordinates.

    Parameters
    ----------
    network : Network
        The optimized YuNet graph.
    config : YuNetConfig
        Detection parameters.
    """

    network: Network
    config: YuNetConfig

    def scan_level(
        self, level: RGBImage, scale: float, quarter_turns: int, corner: complex = 0
    ) -> list[CandidateDetection]:
        """Propose the candidates and the strongest hints of a pyramid level.

        Parameters
        ----------
        level : ndarray of shape (height, width, 3)
            The resized image.
        scale : float
            Image pixels per pixel of `level`.
        quarter_turns : int
            Expected clockwise roll of the faces, from 0 to 3.
        corner : complex, default 0
            Position of the top-left corner of `level` in the image.

        Returns
        -------
        list of CandidateDetection
            The proposals in image coordinates.
        """
        image_center = corner + complex(*level.shape[1::-1]) * scale / 2 - (0.5 + 0.5j)
        level = rotate_image(level, quarter_turns)
        height, width = level.shape[:2]
        rows, columns = -height % 32, -width % 32
        top, left = rows // 2, columns // 2
        padded = cast(RGBImage, cv2.copyMakeBorder(level, top, rows - top, left, columns - left, 0))
        step = scale * 1j**quarter_turns
        origin = image_center - step * complex(left + (width - 1) / 2, top + (height - 1) / 2)
        min_score = (
            self.config.rotated_hint_threshold if quarter_turns else self.config.hint_threshold
        )
        [candidates] = predict_candidates(self.network, padded[None], min_score, self.config)
        return [candidate.map_to_image(origin, step) for candidate in candidates]

    def refine_detection(
        self, image: RGBImage, center: complex, size: float, roll: float
    ) -> CandidateDetection | None:
        """Detect a face near `center` again; average with a flipped pass if it is uncertain.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.
        center : complex
            Expected center of the face.
        size : float
            Expected size of the face, in pixels.
        roll : float
            Expected roll of the face, in radians.

        Returns
        -------
        CandidateDetection or None
            The candidate in image coordinates, or None if there is none.
        """
        return self.refine_detections(image, [(center, size)], roll)[0]

    def refine_detections(
        self, image: RGBImage, priors: Sequence[tuple[complex, float]], roll: float
    ) -> list[CandidateDetection | None]:
        """Apply `refine_detection` to several faces, with each pass as a batch of the network.

        Parameters
        ----------
        image, roll
            As in `refine_detection`.
        priors : sequence of (complex, float)
            The expected center and size of each face.

        Returns
        -------
        list of CandidateDetection or None
            One result per prior.
        """
        requests = [WindowRequest(*prior, _select_window(prior[1]), roll) for prior in priors]
        faces = self.detect_in_windows(image, requests)

        def detect_again(
            is_needed: Callable[[CandidateDetection, WindowRequest], bool], mirrored: bool
        ) -> Mapping[int, CandidateDetection]:
            repeated = {
                index: WindowRequest(face.center, face.size, request.window, roll, mirrored)
                for index, (face, request) in enumerate(zip(faces, requests, strict=True))
                if face and is_needed(face, request)
            }
            results = self.detect_in_windows(image, [*repeated.values()])
            return {index: face for index, face in zip(repeated, results, strict=True) if face}

        centered = detect_again(_is_off_center, mirrored=False)
        faces = [centered.get(index, face) for index, face in enumerate(faces)]
        flipped = detect_again(lambda face, _: not face.is_confident(self.config), mirrored=True)
        return [
            _average_passes(face, flipped[index]) if face and index in flipped else face
            for index, face in enumerate(faces)
        ]

    def correct_roll(self, image: RGBImage, candidate: CandidateDetection) -> CandidateDetection:
        """Correct the landmarks of a tilted face by rotating a window until it is upright.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.
        candidate : CandidateDetection
            A face within about 45 degrees of its `input_roll`.

        Returns
        -------
        CandidateDetection
            The candidate with corrected landmarks.
        """
        roll = candidate.input_roll
        for _ in range(self.config.max_roll_iterations if candidate.is_tilted(self.config) else 0):
            request = WindowRequest(candidate.center, candidate.size, _ROLL_WINDOW, roll)
            [rotated] = self.detect_in_windows(image, [request])
            if not rotated:
                break
            candidate = replace(candidate, landmarks=rotated.landmarks)
            if compute_angle_distance(rotated.roll, roll) < self.config.roll_tolerance_radians:
                break
            roll = rotated.roll
        return candidate

    def detect_in_windows(
        self, image: RGBImage, requests: Sequence[WindowRequest]
    ) -> list[CandidateDetection | None]:
        """Find the best candidate of about the expected size in each window.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.
        requests : sequence of WindowRequest
            The windows. Those of one size form batches of the network.

        Returns
        -------
        list of CandidateDetection or None
            For each request, the candidate in image coordinates, or None if there is none.
        """
        faces: dict[int, CandidateDetection | None] = {}
        for window in {request.window for request in requests}:
            indices = [index for index, request in enumerate(requests) if request.window == window]
            for batch in split_batches(indices, _MAX_BATCH_SIZE):
                results = self._detect_batch(image, [requests[index] for index in batch])
                faces.update(zip(batch, results, strict=True))
        return [faces[index] for index in range(len(requests))]

    def _detect_batch(
        self, image: RGBImage, requests: Sequence[WindowRequest]
    ) -> list[CandidateDetection | None]:
        side, transforms = requests[0].window.side, []
        patches = np.empty((len(requests), side, side, 3), np.uint8)
        for index, (center, size, window, roll, mirrored) in enumerate(requests):
            step = cmath.rect(size / window.face_size, roll)
            origin = center - step * complex(side, side) / 2
            matrix = build_similarity_matrix(1 / step, -origin / step)
            patch = warp_image(image, matrix, (side, side), max_supersampling=2)
            patches[index] = cv2.flip(patch, 1) if mirrored else patch
            transforms.append((origin + step * (side - 1) * mirrored, step, mirrored))
        predictions = predict_candidates(
            self.network, patches, self.config.candidate_threshold, self.config
        )
        return [
            _select_nearby([face.map_to_image(*transform) for face in faces], *request[:2])
            for faces, transform, request in zip(predictions, transforms, requests, strict=True)
        ]


def _select_window(face_size: float) -> Window:
    return _SMALL_FACE_WINDOW if face_size < _MAX_SMALL_FACE_SIZE else _REFINEMENT_WINDOW


def _is_off_center(face: CandidateDetection, request: WindowRequest) -> bool:
    """Test whether the position or size of `face` is too far from that of its window."""
    offset, size_ratio = abs(face.center - request.center), face.size / request.size
    return offset > 0.25 * request.size or not 0.75 < size_ratio < 1.33


def _average_passes(face: CandidateDetection, flipped: CandidateDetection) -> CandidateDetection:
    landmarks = [(a + b) / 2 for a, b in zip(face.landmarks, flipped.landmarks, strict=True)]
    return replace(face, score=max(face.score, flipped.score), landmarks=landmarks)


def _select_nearby(
    candidates: list[CandidateDetection], center: complex, size: float
) -> CandidateDetection | None:
    """Return the best of the `candidates` that are near `center`."""
    nearby = [f for f in candidates if abs(f.center - center) < 0.7 * size]
    return max(nearby, key=lambda f: f.score - abs(f.center - center) / size, default=None)

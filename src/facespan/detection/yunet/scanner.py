"""Passes of the YuNet network: over a pyramid level, or over rotated windows around faces."""

import cmath
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from facespan.alignment import build_similarity_matrix, warp_image
from facespan.array_types import FloatArray, RGBImage
from facespan.batching import split_batches
from facespan.detection.rotation import rotate_image
from facespan.detection.yunet.candidates import CANDIDATE_SCORE, Candidate
from facespan.inference.session import Network


class InputScale(NamedTuple):
    """The side of a square network input, a multiple of 32, and the size of the face in it."""

    side: int
    face_size: int


class FacePrior(NamedTuple):
    """The expected center, size and roll of a face, which define a window around it."""

    center: complex
    size: float
    roll: float


class Threshold(NamedTuple):
    """The lowest score in a level, and how many results may be below `CANDIDATE_SCORE`."""

    min_score: float
    max_hint_count: float


CANDIDATES_ONLY = Threshold(CANDIDATE_SCORE, 0)

_REFINEMENT_SCALE, _SMALL_FACE_SCALE = InputScale(128, 96), InputScale(96, 72)
_MAX_SMALL_FACE_SIZE = 48  # enlarging such a face further does not improve its landmarks
_MAX_BATCH_SIZE = 16
_HAS_OFFSET = np.array([1, 0, 1, 1, 1, 1, 1], complex)  # the center, the extent and the landmarks


@dataclass(frozen=True)
class Scanner:
    """Runs the optimized graph on parts of an image, and maps its output to image coordinates."""

    network: Network

    def scan_level(
        self,
        level: RGBImage,
        scale: float,
        quarter_turns: int,
        threshold: Threshold,
        corner: complex = 0,
        min_padding: int = 0,
    ) -> list[Candidate]:
        """Find faces with a clockwise roll of `quarter_turns` in a resized part of the image.

        `level` has `scale` image pixels per pixel, and its top-left corner is at `corner`.
        """
        image_center = corner + complex(*level.shape[1::-1]) * scale / 2 - (0.5 + 0.5j)
        level = rotate_image(level, quarter_turns)
        height, width = level.shape[:2]
        rows, columns = (min_padding + -(side + min_padding) % 32 for side in (height, width))
        top, left = rows // 2, columns // 2
        padded = cast(RGBImage, cv2.copyMakeBorder(level, top, rows - top, left, columns - left, 0))
        step = scale * 1j**quarter_turns
        origin = image_center - step * complex(left + (width - 1) / 2, top + (height - 1) / 2)
        [candidates] = self._predict_candidates(padded[None], threshold)
        return [candidate.map_to_image(origin, step) for candidate in candidates]

    def refine_face(self, image: RGBImage, prior: FacePrior) -> Candidate | None:
        return self._refine_at_scale(image, [prior], _select_scale(prior))[0]

    def refine_faces(self, image: RGBImage, priors: Sequence[FacePrior]) -> list[Candidate]:
        """Detect the face of each prior, if there is one, at the scale that suits YuNet."""
        faces = []
        for scale in (_SMALL_FACE_SCALE, _REFINEMENT_SCALE):
            selected = [prior for prior in priors if _select_scale(prior) == scale]
            faces += self._refine_at_scale(image, selected, scale)
        return [face for face in faces if face]

    def detect_in_windows(
        self,
        image: RGBImage,
        priors: Sequence[FacePrior],
        scale: InputScale,
        *,
        mirrored: bool = False,
    ) -> list[Candidate | None]:
        """Return the best candidate near each prior, from one pass over its window."""
        side, faces = scale.side, []
        for batch in split_batches(priors, _MAX_BATCH_SIZE):
            patches, transforms = np.empty((len(batch), side, side, 3), np.uint8), []
            for index, (center, size, roll) in enumerate(batch):
                step = cmath.rect(size / scale.face_size, roll)
                origin = center - step * complex(side, side) / 2
                matrix = build_similarity_matrix(1 / step, -origin / step)
                patch = warp_image(image, matrix, (side, side), max_supersampling=2)
                patches[index] = cv2.flip(patch, 1) if mirrored else patch
                transforms.append((origin + step * (side - 1) * mirrored, step, mirrored))
            predictions = self._predict_candidates(patches, CANDIDATES_ONLY)
            faces += [
                _select_nearby([each.map_to_image(*transform) for each in candidates], prior)
                for candidates, transform, prior in zip(predictions, transforms, batch, strict=True)
            ]
        return faces

    def _refine_at_scale(
        self, image: RGBImage, priors: Sequence[FacePrior], scale: InputScale
    ) -> list[Candidate | None]:
        """Recenter the windows that are off, then average uncertain faces with a mirrored pass."""
        faces = self.detect_in_windows(image, priors, scale)

        def detect_again(
            is_needed: Callable[[Candidate, FacePrior], bool], mirrored: bool
        ) -> Mapping[int, Candidate]:
            repeated = {
                index: FacePrior(face.center, face.size, prior.roll)
                for index, (face, prior) in enumerate(zip(faces, priors, strict=True))
                if face and is_needed(face, prior)
            }
            results = self.detect_in_windows(image, [*repeated.values()], scale, mirrored=mirrored)
            return {index: face for index, face in zip(repeated, results, strict=True) if face}

        centered = detect_again(_is_off_center, mirrored=False)
        faces = [centered.get(index, face) for index, face in enumerate(faces)]
        flipped = detect_again(lambda face, _: not face.is_confident, mirrored=True)
        return [
            _average_passes(face, flipped[index]) if face and index in flipped else face
            for index, face in enumerate(faces)
        ]

    def _predict_candidates(self, images: RGBImage, threshold: Threshold) -> list[list[Candidate]]:
        """Return the candidates of each image of a batch, in its own coordinates."""
        cells = self.network(images)
        (indices,) = (cells[:, 0] > threshold.min_score).nonzero()
        if not indices.size:
            return [[] for _ in images]
        corners, strides = _build_anchor_grid(*images.shape[1:3])
        bounds = indices.searchsorted(range(0, len(cells) + 1, len(corners))).tolist()
        cells = cells.take(indices, 0)
        corners, strides = (each.take(indices, 0, mode="wrap") for each in (corners, strides))
        scores, rows = cells[:, 0].copy(), cells.view(np.complex64)[:, 1:] * strides
        rows += corners * _HAS_OFFSET
        return [
            _merge_cells(rows[start:end], scores[start:end], threshold) if end > start else []
            for start, end in pairwise(bounds)
        ]


def _merge_cells(
    rows: NDArray[np.inexact[Any]], scores: FloatArray, threshold: Threshold
) -> list[Candidate]:
    """Merge the cells of one image into candidates, setting `scores` to zero."""
    centers, candidates, hint_count = rows[:, 0], [], 0
    while (score := scores.item(best := scores.argmax())) > 0:
        if (hint_count := hint_count + (score <= CANDIDATE_SCORE)) > threshold.max_hint_count:
            break
        # A weighted mean over the cells of one face is more stable than the best cell alone.
        center, extent = rows[best, :2].tolist()
        is_same_face = abs(centers - center) < 0.4 * min(extent.real, extent.imag)
        weights = np.maximum(scores * is_same_face - 0.8 * score, 0)
        center, extent, *landmarks = (weights.dot(rows) / weights.sum()).tolist()
        size = max(extent.real, extent.imag)
        candidates.append(Candidate(score, center, extent.real, extent.imag, landmarks, size, size))
        scores[is_same_face] = scores[best] = 0
    return candidates


@functools.lru_cache(maxsize=16)
def _build_anchor_grid(height: int, width: int) -> tuple[FloatArray, FloatArray]:
    """Return the top-left corner and the stride of each output cell, as column vectors."""
    grids = {
        stride: np.add.outer(np.arange(0, height, stride) * 1j, np.arange(0, width, stride)).ravel()
        for stride in (8, 16, 32)
    }
    strides = np.repeat(list(grids), [grid.size for grid in grids.values()])
    return np.concatenate(list(grids.values()))[:, None], strides[:, None].astype(complex)


def _select_scale(prior: FacePrior) -> InputScale:
    return _SMALL_FACE_SCALE if prior.size < _MAX_SMALL_FACE_SIZE else _REFINEMENT_SCALE


def _is_off_center(face: Candidate, prior: FacePrior) -> bool:
    offset, size_ratio = abs(face.center - prior.center), face.size / prior.size
    return offset > 0.25 * prior.size or not 0.75 < size_ratio < 1.33


def _average_passes(face: Candidate, flipped: Candidate) -> Candidate:
    landmarks = [(a + b) / 2 for a, b in zip(face.landmarks, flipped.landmarks, strict=True)]
    return replace(face, score=max(face.score, flipped.score), landmarks=landmarks)


def _select_nearby(candidates: list[Candidate], prior: FacePrior) -> Candidate | None:
    def compute_offset(face: Candidate) -> float:
        return abs(face.center - prior.center) / prior.size

    nearby = [face for face in candidates if compute_offset(face) < 0.7]
    return max(nearby, key=lambda face: face.score - compute_offset(face), default=None)

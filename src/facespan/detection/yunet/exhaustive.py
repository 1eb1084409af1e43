"""The exhaustive YuNet scan for redaction, where a missed face costs more than a false positive.

Every octave of the image is scanned from full resolution down, at four rolls.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product
from typing import cast

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.detection.yunet.candidates import Candidate, find_majority_turns
from facespan.detection.yunet.pyramid import MIN_LEVEL_SIDE
from facespan.detection.yunet.scanner import FacePrior, Scanner, Threshold

_TILE_SIDE, _TILE_OVERLAP = 2048, 128  # tiles bound the memory; a larger face fits the next octave
_CONFIDENT_SCORE = 0.6
# A weak response is usually a face if it is small, and usually texture if it is large.
_MIN_SCORES_BY_OCTAVE = 0.1, 0.3, _CONFIDENT_SCORE
_RELATIVE_SIZES, _MIN_SCORES_BY_SIZE = (1 / 16, 3 / 16), (0.1, 0.5)
_MIN_ROTATED_SCORE, _MIN_REFINED_SCORE = 0.5, 0.8  # for a face at another roll than the image's
_MIN_REFERENCE_SIDE = 1024
_MAX_IOU, _MAX_CONTAINED_FRACTION = 0.4, 0.7


def scan_exhaustively(scanner: Scanner, image: RGBImage) -> list[Candidate]:
    """Propose everything that may be a face, by descending score, with unrefined landmarks."""
    levels = list(_build_octaves(image))
    octaves, reference_side = range(len(levels)), max(*image.shape[:2], _MIN_REFERENCE_SIDE)

    def scan_octaves(selected: range, quarter_turns: int) -> list[Candidate]:
        return [
            face
            for octave in selected
            for face in _scan_tiles(scanner, image, levels[octave], octave, quarter_turns)
            if face.score
            >= np.interp(face.size / reference_side, _RELATIVE_SIZES, _MIN_SCORES_BY_SIZE)
        ]

    def is_confirmed(face: Candidate) -> bool:
        refined = scanner.refine_face(image, FacePrior(face.center, face.size, face.input_roll))
        return refined is not None and refined.score >= _MIN_REFINED_SCORE

    upright = scan_octaves(octaves, 0)
    rotated = {turns: scan_octaves(octaves[1:] or octaves, turns) for turns in (1, 2, 3)}
    competitors = [face for face in chain(*rotated.values()) if face.score >= _MIN_ROTATED_SCORE]
    competitors = [face for face in _suppress_duplicates(upright + competitors) if face.input_roll]
    faces = _suppress_duplicates([*upright, *filter(is_confirmed, competitors)])
    rolls = (face.input_roll for face in faces if face.score >= _CONFIDENT_SCORE)
    if turns := find_majority_turns(rolls):  # the whole image is rotated
        faces = _suppress_duplicates(faces + rotated[turns] + scan_octaves(octaves[:1], turns))
    return faces


def _build_octaves(image: RGBImage) -> Iterator[RGBImage]:
    """Yield the image and its halvings, down to a level in which any face is small enough."""
    yield image
    while (side := max(image.shape[:2])) > MIN_LEVEL_SIDE:
        scale = max(0.5, MIN_LEVEL_SIDE / side)
        size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
        yield (image := cast(RGBImage, cv2.resize(image, size)))


def _scan_tiles(
    scanner: Scanner, image: RGBImage, level: RGBImage, octave: int, quarter_turns: int
) -> Iterator[Candidate]:
    """Yield the candidates of one level, in the coordinates of `image`."""
    min_score = _MIN_SCORES_BY_OCTAVE[min(octave, len(_MIN_SCORES_BY_OCTAVE) - 1)]
    threshold = Threshold(min_score, math.inf)
    padding = 32 if max(level.shape[:2]) <= MIN_LEVEL_SIDE else 0  # for a face that fills it
    # The axes are rounded separately, so each has its own scale.
    y_scale, x_scale = np.divide(image.shape[:2], level.shape[:2]).tolist()
    offsets = (
        range(0, max(side - _TILE_OVERLAP, 1), _TILE_SIDE - _TILE_OVERLAP)
        for side in level.shape[:2]
    )
    scale = max(image.shape[:2]) / max(level.shape[:2])
    for top, left in product(*offsets):
        tile = level[top : top + _TILE_SIDE, left : left + _TILE_SIDE]
        for face in scanner.scan_level(tile, scale, quarter_turns, threshold, min_padding=padding):
            center = face.center + scale * complex(left, top)
            center = complex(center.real * x_scale, center.imag * y_scale) / scale
            landmarks = [point + center - face.center for point in face.landmarks]
            yield replace(face, center=center, landmarks=landmarks)


def _suppress_duplicates(faces: list[Candidate]) -> list[Candidate]:
    """Apply non-maximum suppression that retains a confident face in front of a larger one."""
    faces = sorted(faces, key=lambda face: -face.score)
    rows = np.array([(f.center.real, f.center.imag, f.width, f.height, f.score) for f in faces])
    centers, sizes, scores = np.split(rows.reshape(-1, 5), [2, 4], axis=1)
    starts, ends, areas = centers - sizes / 2, centers + sizes / 2, sizes.prod(axis=1)
    is_weak, is_pending = scores[:, 0] < _CONFIDENT_SCORE, np.ones(len(faces), bool)
    retained = []
    for index, face in enumerate(faces):
        if is_pending[index]:
            retained.append(face)
            extents = np.minimum(ends, ends[index]) - np.maximum(starts, starts[index])
            overlaps = extents.clip(0).prod(axis=1)
            is_pending &= overlaps < _MAX_IOU * (areas + areas[index] - overlaps)
            is_pending &= ~(is_weak & (overlaps > _MAX_CONTAINED_FRACTION * areas))
    return retained

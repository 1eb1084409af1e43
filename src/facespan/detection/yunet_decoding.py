"""Conversion of YuNet's output cells to candidates."""

import functools
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespan.array_types import FloatArray, RGBImage
from facespan.detection.yunet_candidates import CandidateDetection
from facespan.detection.yunet_config import YuNetConfig
from facespan.inference.session import Network

_HAS_OFFSET = np.array([1, 0, 1, 1, 1, 1, 1], complex)  # the center, the extent and the landmarks


def predict_candidates(
    network: Network, images: RGBImage, min_score: float, config: YuNetConfig
) -> list[list[CandidateDetection]]:
    """Run the network on a batch of images, and merge the cells of each face.

    Parameters
    ----------
    network : Network
        The optimized YuNet graph.
    images : ndarray of shape (batch, height, width, 3)
        RGB images whose sides are multiples of 32.
    min_score : float
        The score above which a cell is used.
    config : YuNetConfig
        Detection parameters.

    Returns
    -------
    list of list of CandidateDetection
        The candidates and the strongest hints of each image, in its coordinates.
    """
    cells = network(images)
    (indices,) = (cells[:, 0] > min_score).nonzero()
    if not indices.size:
        return [[] for _ in images]
    corners, strides = _build_anchor_grid(*images.shape[1:3])
    bounds = indices.searchsorted(range(0, len(cells) + 1, len(corners))).tolist()
    cells = cells.take(indices, 0)
    corners, strides = corners.take(indices, 0, mode="wrap"), strides.take(indices, 0, mode="wrap")
    scores, rows = cells[:, 0].copy(), cells.view(np.complex64)[:, 1:] * strides
    rows += corners * _HAS_OFFSET
    return [
        _merge_cells(rows[start:end], scores[start:end], min_score, config) if end > start else []
        for start, end in pairwise(bounds)
    ]


def _merge_cells(
    rows: NDArray[np.inexact[Any]], scores: FloatArray, min_score: float, config: YuNetConfig
) -> list[CandidateDetection]:
    """Merge the cells of one image into candidates, setting `scores` to zero."""
    centers, threshold = rows[:, 0], config.candidate_threshold
    candidates: list[CandidateDetection] = []
    hint_count = 0
    while (score := scores.item(best := scores.argmax())) > 0:
        if (hint_count := hint_count + (score <= threshold)) > config.max_hints:
            break
        # A weighted mean over the cells of one face is more stable than the best cell alone.
        center, extent = rows[best, :2].tolist()
        is_same_face = abs(centers - center) < 0.4 * min(extent.real, extent.imag)
        weights = np.maximum(scores * is_same_face - 0.8 * score, 0)
        center, extent, *landmarks = (weights.dot(rows) / weights.sum()).tolist()
        size = max(extent.real, extent.imag)
        candidates.append(
            CandidateDetection(score, center, extent.real, extent.imag, landmarks, size, size)
        )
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

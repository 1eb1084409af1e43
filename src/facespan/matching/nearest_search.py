"""Nearest-neighbor search among many vectors, at a bounded cost for each query."""

from collections.abc import Iterator

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.methods.linalg import iterate_blocks, normalize_rows

MAX_COMPARISONS = 8192  # for each query; among more vectors, the search is approximate
_CELL_SIZE = 256
_TRAINING_ROWS_PER_CELL, _TRAINING_ROUNDS = 32, 4
_TILE_ELEMENTS = 1 << 20


class CellIndex:
    """An inverted file: vectors are compared only within the k-means cells nearest to a query.

    Up to `MAX_COMPARISONS` vectors form one cell, so that the search is exact.
    """

    def __init__(self, vectors: FloatArray) -> None:
        cell_count = len(vectors) // _CELL_SIZE if len(vectors) > MAX_COMPARISONS else 1
        self._centroids = vectors[:0] if cell_count == 1 else _train_centroids(vectors, cell_count)

    def find_cells(self, vectors: FloatArray) -> IntArray:
        """Return the cell in which each vector is filed."""
        if not len(self._centroids):
            return np.zeros(len(vectors), int)
        return _find_nearest_centroids(vectors, self._centroids, 1)[:, 0]

    def iterate_tiles(
        self, queries: FloatArray, cells: IntArray, query_cells: IntArray | None = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the indices of some queries, and of the filed vectors to compare them with.

        `cells` has the cell of each filed vector. Both index arrays ascend. With `query_cells`,
        each query visits only that cell.
        """
        groups: list[tuple[IntArray, IntArray]] = [(np.arange(len(queries)), np.arange(len(cells)))]
        if len(cells) > MAX_COMPARISONS:
            cell_count, probe_count, probed = len(self._centroids), 1, query_cells
            if probed is None:
                probe_count = max(MAX_COMPARISONS * cell_count // len(cells), 1)
                probed = _find_nearest_centroids(queries, self._centroids, probe_count).ravel()
            rows = (each // probe_count for each in _group_indices(probed, cell_count))
            groups = [*zip(rows, _group_indices(cells, cell_count), strict=True)]
        for rows_of_cell, columns in groups:
            if len(columns):
                for block in iterate_blocks(len(rows_of_cell), len(columns), _TILE_ELEMENTS):
                    yield rows_of_cell[block], columns


def _train_centroids(vectors: FloatArray, cell_count: int) -> FloatArray:
    rng = np.random.default_rng(0)
    row_count = min(len(vectors), _TRAINING_ROWS_PER_CELL * cell_count)
    rows = vectors[rng.choice(len(vectors), row_count, replace=False)]
    centroids = normalize_rows(rows[:cell_count])
    for _ in range(_TRAINING_ROUNDS):
        sums = 1e-3 * centroids  # an empty cell keeps its direction
        np.add.at(sums, _find_nearest_centroids(rows, centroids, 1)[:, 0], rows)
        centroids = normalize_rows(sums)
    return centroids


def _find_nearest_centroids(vectors: FloatArray, centroids: FloatArray, count: int) -> IntArray:
    nearest = np.empty((len(vectors), count), np.int32)
    for block in iterate_blocks(len(vectors), len(centroids), _TILE_ELEMENTS):
        similarities = vectors[block] @ centroids.T
        if count == 1:
            nearest[block, 0] = similarities.argmax(axis=1)
        else:
            nearest[block] = np.argpartition(similarities, -count, axis=1)[:, -count:]
    return nearest


def _group_indices(values: IntArray, count: int) -> list[IntArray]:
    """Return the ascending indices of each of the `values` 0 to `count` - 1."""
    ends = np.cumsum(np.bincount(values, minlength=count))
    return np.split(np.argsort(values, kind="stable").astype(np.int32), ends[:-1])

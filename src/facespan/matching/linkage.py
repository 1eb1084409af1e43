"""Constrained average-linkage clustering, in linear memory and nearly linear time.

The mean similarity of two clusters is the dot product of their means, so no distance matrix is
needed. All reciprocal nearest neighbors merge in one step, because average linkage is reducible:
a merged cluster is never more similar to a third than both of its parts were.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from facespan.array_types import FloatArray, IntArray
from facespan.concurrency import parallel_map
from facespan.matching.nearest_search import MAX_COMPARISONS, CellIndex

_MIN_PARALLEL_PAIRS = 1 << 22  # a smaller search starts no threads


def cluster_average_linkage(
    vectors: FloatArray,
    threshold: float,
    cannot_link: IntArray | None = None,
    penalties: FloatArray | None = None,
    progress: Callable[[float], None] | None = None,
) -> IntArray:
    """Merge clusters while their mean similarity reaches `threshold`, and number them from 0.

    The similarity of rows i and j is ``vectors[i] @ vectors[j] - penalties[i] * penalties[j]``.
    `cannot_link` has (row, group) pairs, and no two rows of a group are merged.
    `progress` receives the fraction of rows that are settled.
    """
    linkage = _Linkage(vectors, cannot_link, penalties)
    # Among many rows, most merges happen within one cell, where they cost far less to find.
    phases = (True, False) if len(vectors) > MAX_COMPARISONS else (False,)
    for phase, within_cell in enumerate(phases):
        for fraction in linkage.merge_clusters(threshold, within_cell):
            if progress:
                progress((phase + fraction) / len(phases))
    return np.unique(linkage.labels, return_inverse=True)[1]


class _Linkage:
    """The clusters so far. Each has the index of one of its rows, which `labels` maps to it."""

    def __init__(
        self, vectors: FloatArray, cannot_link: IntArray | None, penalties: FloatArray | None
    ) -> None:
        count = len(vectors)
        self.labels, self._sizes = np.arange(count), np.ones(count, np.float32)
        self._means = np.zeros((count, vectors.shape[1] + 1), np.float32)
        self._means[:, :-1], self._means[:, -1] = vectors, 0 if penalties is None else penalties
        pairs = np.empty((0, 2), int) if cannot_link is None else cannot_link
        self._members, self._groups = pairs[:, 0], pairs[:, 1]
        self._index = CellIndex(self._means[:, :-1])
        self._cells = self._index.find_cells(self._means[:, :-1])

    def merge_clusters(self, threshold: float, within_cell: bool) -> Iterator[float]:
        """Merge until no pair reaches `threshold`, yielding the settled fraction of each round."""
        count, means, sizes = len(self.labels), self._means, self._sizes
        nearest, best_similarity = np.arange(count), np.zeros(count, np.float32)
        active = stale = np.unique(self.labels)
        initial_count = len(active)
        while len(active) > 1:
            yield 1 - len(active) / initial_count
            nearest[stale], best_similarity[stale] = self._find_allowed_neighbors(
                stale, active, within_cell
            )
            is_active = np.zeros(count, bool)
            is_active[active] = best_similarity[active] >= threshold
            targets, sources = _select_merges(np.flatnonzero(is_active), nearest, best_similarity)
            sizes[targets] += sizes[sources]
            fractions = sizes[sources] / sizes[targets]
            means[targets] += (means[sources] - means[targets]) * fractions[:, None]
            self._cells[targets] = self._index.find_cells(means[targets, :-1])
            relabeling = np.arange(count)
            relabeling[sources] = targets
            self.labels = relabeling[self.labels]
            is_active[targets], is_active[sources] = True, False
            active, is_unchanged = np.flatnonzero(is_active), is_active.copy()
            is_unchanged[targets] = False
            stale = active[~(is_unchanged[active] & is_unchanged[nearest[active]])]

    def _find_allowed_neighbors(
        self, rows: IntArray, candidates: IntArray, within_cell: bool
    ) -> tuple[IntArray, FloatArray]:
        """Return the index and similarity of each row's nearest candidate that shares no group."""
        nearest, best = self._find_neighbors(rows, candidates, within_cell, None)
        if len(self._members):  # constraints cost more than the search, and rarely change it
            memberships = sparse.csr_array(
                (np.ones(len(self._members), bool), (self.labels[self._members], self._groups)),
                (len(self.labels), self._groups.max() + 1),
            )
            denied = np.unique((memberships[rows] * memberships[nearest]).nonzero()[0])
            excluded = memberships[rows[denied]] @ memberships[candidates].T
            nearest[denied], best[denied] = self._find_neighbors(
                rows[denied], candidates, within_cell, excluded
            )
        return nearest, best

    def _find_neighbors(
        self,
        rows: IntArray,
        candidates: IntArray,
        within_cell: bool,
        excluded: sparse.csr_array | None,
    ) -> tuple[IntArray, FloatArray]:
        """`excluded` has shape (len(rows), len(candidates)). A row never finds itself."""
        queries, references = self._means[rows], self._means[candidates]
        references[:, -1] *= -1  # the penalty
        own_columns = candidates.searchsorted(rows)

        def search_tile(tile: tuple[IntArray, IntArray]) -> tuple[IntArray, IntArray, FloatArray]:
            block, columns = tile
            is_whole = len(columns) == len(references)
            similarities = queries[block] @ (references if is_whole else references[columns]).T
            i, j = np.arange(len(block)), own_columns[block]
            if excluded is not None:
                i, j = np.hstack([(i, j), excluded[block].nonzero()])
            positions = columns.searchsorted(j).clip(max=len(columns) - 1)
            is_in_tile = columns[positions] == j
            similarities[i[is_in_tile], positions[is_in_tile]] = -np.inf
            winners = similarities.argmax(axis=1)
            return block, columns[winners], similarities[np.arange(len(block)), winners]

        nearest, best = rows.copy(), np.full(len(rows), -np.inf, np.float32)
        query_cells = self._cells[rows] if within_cell else None
        tiles = self._index.iterate_tiles(queries[:, :-1], self._cells[candidates], query_cells)
        is_large = not within_cell and len(rows) * len(candidates) > _MIN_PARALLEL_PAIRS
        for block, columns, values in (parallel_map if is_large else map)(search_tile, tiles):
            is_nearer = values > best[block]
            nearest[block[is_nearer]] = candidates[columns[is_nearer]]
            best[block[is_nearer]] = values[is_nearer]
        return nearest, best


def _select_merges(
    rows: IntArray, nearest: IntArray, similarities: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return the ends of each edge to a nearest neighbor that is the best edge at both its ends.

    In an exact search these are the reciprocal nearest neighbors. Unlike those, they always exist.
    """
    rows = rows[np.argsort(-similarities[rows], kind="stable")]
    ends = np.column_stack([rows, nearest[rows]])
    is_first = np.zeros(ends.size, bool)
    is_first[np.unique(ends, return_index=True)[1]] = True
    ends = ends[is_first.reshape(-1, 2).all(axis=1)]
    return ends.min(axis=1), ends.max(axis=1)

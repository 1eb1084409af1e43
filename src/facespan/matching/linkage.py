"""Average-linkage clustering in linear memory.

The mean similarity of two clusters is the dot product of their means, so no distance matrix is
needed. All reciprocal nearest neighbors merge in one step, because average linkage is reducible:
a merged cluster is never more similar to a third than both of its parts were.
"""

import numpy as np
from scipy import sparse

from facespan.array_types import FloatArray, IntArray
from facespan.concurrency import parallel_map

_TILE_ROWS, _TILE_COLUMNS = 256, 2048  # of the similarities that one thread has in memory


def cluster_average_linkage(
    vectors: FloatArray,
    threshold: float,
    cannot_link: IntArray | None = None,
    penalties: FloatArray | None = None,
) -> IntArray:
    """Cluster vectors agglomeratively by their mean similarity.

        similarity(i, j) = vectors[i] @ vectors[j] - penalties[i] * penalties[j]

    Parameters
    ----------
    vectors : FloatArray
        Shape (n, d).
    threshold : float
        The minimum mean similarity for a merge.
    cannot_link : IntArray | None
        Pairs of a row index and a group number, shape (k, 2). The rows of one group end in
        different clusters. A row may be in several groups.
    penalties : FloatArray | None
        Shape (n,); zeros by default.

    Returns
    -------
    IntArray
        Consecutive labels from 0, shape (n,).
    """
    count = len(vectors)
    means = np.zeros((count, vectors.shape[1] + 1), np.float32)
    means[:, :-1], means[:, -1] = vectors, 0 if penalties is None else penalties
    sizes, labels = np.ones(count, np.float32), np.arange(count)
    members, groups = np.empty((2, 0), int) if cannot_link is None else cannot_link.T
    nearest, best_similarity = labels.copy(), np.zeros(count, np.float32)
    active = stale = labels.copy()
    while len(active) > 1:
        memberships = sparse.csr_array(
            (np.ones(len(members), bool), (labels[members], groups)),
            (count, groups.max(initial=0) + 1),
        )
        nearest[stale], best_similarity[stale] = _find_nearest_clusters(
            means, stale, active, memberships
        )
        active = active[best_similarity[active] >= threshold]
        if not len(active):
            break
        targets = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if not len(targets):  # ties and rounding can form a cycle with no reciprocal pair
            targets = active[[best_similarity[active].argmax()]]
        sources = nearest[targets]
        sizes[targets] += sizes[sources]
        weights = sizes[sources] / sizes[targets]
        means[targets] += (means[sources] - means[targets]) * weights[:, None]
        relabeling = np.arange(count)
        relabeling[sources] = targets
        labels = relabeling[labels]
        active = np.setdiff1d(active, sources)
        unchanged = np.setdiff1d(active, targets)
        stale = active[np.isin(active, targets) | ~np.isin(nearest[active], unchanged)]
    return np.unique(labels, return_inverse=True)[1]


def _find_nearest_clusters(
    means: FloatArray, rows: IntArray, candidates: IntArray, memberships: sparse.csr_array
) -> tuple[IntArray, FloatArray]:
    """Return the index and similarity of each row's nearest candidate that shares no group."""
    candidate_means, candidate_groups = means[candidates], memberships[candidates].T.tocsr()
    candidate_means[:, -1] *= -1  # the penalty

    def search_block(block: IntArray) -> tuple[IntArray, FloatArray]:
        block_means, positions = means[block], np.arange(len(block))
        excluded_rows, excluded_columns = np.hstack(
            [
                (memberships[block] @ candidate_groups).nonzero(),
                (positions, candidates.searchsorted(block)),
            ]
        )
        indices, values = np.zeros(len(block), int), np.full(len(block), -np.inf, np.float32)
        for start in range(0, len(candidates), _TILE_COLUMNS):
            similarities = block_means @ candidate_means[start : start + _TILE_COLUMNS].T
            is_in_tile = excluded_columns // _TILE_COLUMNS == start // _TILE_COLUMNS
            similarities[excluded_rows[is_in_tile], excluded_columns[is_in_tile] - start] = -np.inf
            columns = similarities.argmax(axis=1)
            is_nearer = similarities[positions, columns] > values
            indices[is_nearer] = start + columns[is_nearer]
            values[is_nearer] = similarities[positions, columns][is_nearer]
        return candidates[indices], values

    # A block has at least a full tile of work, so that a small search starts no threads.
    block_size = _TILE_ROWS * max(_TILE_COLUMNS // len(candidates), 1)
    blocks = np.split(rows, range(block_size, len(rows), block_size))
    indices, values = zip(*parallel_map(search_block, blocks), strict=True)
    return np.concatenate(indices), np.concatenate(values)

"""Clusters face templates by identity."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching import ScoringModel
from facespan.matching.cooccurrence import find_distinct_groups
from facespan.matching.linkage import cluster_average_linkage
from facespan.matching.matcher import compute_target_fmr
from facespan.matching.nearest_search import CellIndex
from facespan.matching.shared_condition import MAX_SHARED_CONDITION
from facespan.matching.thresholds import IdentityThresholds
from facespan.matching.unknown_numbering import compute_linkage_vectors
from facespan.methods.linalg import normalize_rows
from facespan.templates import FaceTemplate

_BATCH_FILES = 1024  # whose templates are in memory at once
_LINKAGE_ERROR_RATE = 0.01  # the chance that a face of a new person joins some other face


def cluster_templates(
    scoring_model: ScoringModel,
    files: Iterable[Sequence[FaceTemplate]],
    threshold: float | None = None,
    progress: Callable[[float], None] | None = None,
) -> IntArray:
    """Return a cluster number for each template of each file.

    `threshold` is the minimum average linkage, by default `IdentityThresholds.clustering`, and it
    rises for faces that share a condition. Simultaneous faces end in different clusters.
    """
    strict_threshold = IdentityThresholds.from_calibration(scoring_model.calibration).clustering
    threshold = strict_threshold if threshold is None else threshold
    batches, groups, offset = [], [], 0
    remaining = filter(None, files)
    while batch := [*islice(remaining, _BATCH_FILES)]:
        if progress:
            progress(0)
        batches.append(compute_linkage_vectors(scoring_model, [*chain.from_iterable(batch)]))
        ends = np.cumsum([*map(len, batch)])
        for templates, rows in zip(batch, np.split(batches[-1][0], ends[:-1]), strict=True):
            local_groups = find_distinct_groups(scoring_model, templates, rows)
            groups += [offset + indices for indices in local_groups]
            offset += len(templates)
    if not batches:
        return np.empty(0, int)
    vectors, defects = map(np.concatenate, zip(*batches, strict=True))
    del batches
    members = np.concatenate([np.empty(0, int), *groups])
    group_numbers = np.arange(len(groups)).repeat([*map(len, groups)])

    def link_rows(
        vectors: FloatArray, defects: FloatArray, members: IntArray, threshold: float
    ) -> IntArray:
        # This is the threshold of `raise_threshold`, which is bilinear in the defects.
        penalties = defects * np.sqrt(MAX_SHARED_CONDITION * (1 - threshold))
        cannot_link = np.column_stack([members, group_numbers])
        return cluster_average_linkage(vectors, threshold, cannot_link, penalties, progress)

    labels = link_rows(vectors, defects, members, threshold)
    # Centroids are less noisy than single faces, so a second pass merges the harder cases.
    centroids = _compute_centroids(vectors, defects, labels)
    progress = None
    return link_rows(*centroids, labels[members], max(threshold, strict_threshold))[labels]


def compute_linkage_threshold(scoring_model: ScoringModel, face_count: int) -> float:
    """Return the threshold for clustering a collection of `face_count` faces.

    It rises each time that the count doubles, until it reaches `IdentityThresholds.clustering`.
    """
    calibration = scoring_model.calibration
    fmr = compute_target_fmr(_LINKAGE_ERROR_RATE, 1 << max(face_count, 32).bit_length() - 1)
    strict_threshold = IdentityThresholds.from_calibration(calibration).clustering
    return min(calibration.compute_image_threshold(fmr), strict_threshold)


def find_similar_clusters(
    scoring_model: ScoringModel, members: FloatArray, cluster_ids: IntArray, new_vectors: FloatArray
) -> IntArray:
    """Return the clusters that a new face could join, from the mean embeddings of their members."""
    if not members.size or not new_vectors.size:
        return np.empty(0, int)
    unique_ids, centroids = _compute_directions(members, cluster_ids)
    queries = normalize_rows(new_vectors)
    # The centroid of several new faces is closer than each of them, hence the lower threshold.
    threshold = compute_linkage_threshold(scoring_model, len(members))
    threshold = (threshold + scoring_model.calibration.threshold) / 2
    index, is_similar = CellIndex(centroids), np.zeros(len(centroids), bool)
    for block, columns in index.iterate_tiles(queries, index.find_cells(centroids)):
        is_similar[columns] |= (queries[block] @ centroids[columns].T).max(axis=0) >= threshold
    return unique_ids[is_similar]


def find_larger_neighbors(
    scoring_model: ScoringModel, members: FloatArray, labels: IntArray, sizes: IntArray
) -> IntArray:
    """Return the most similar larger cluster of each cluster in `sizes`, or -1 if none is similar.

    Only the clusters in `labels`, which has one element for each of `members`, take part.
    """
    neighbors = np.full(len(sizes), -1)
    if not members.size:
        return neighbors
    clusters, centroids = _compute_directions(members, labels)
    best = np.full(len(clusters), scoring_model.calibration.threshold, np.float32)
    targets = np.flatnonzero(sizes[clusters] > 1)
    index = CellIndex(centroids[targets])
    for block, columns in index.iterate_tiles(centroids, index.find_cells(centroids[targets])):
        candidates = clusters[targets[columns]]
        similarities = centroids[block] @ centroids[targets[columns]].T
        similarities *= sizes[candidates] > sizes[clusters[block], None]
        rows = np.flatnonzero((values := similarities.max(axis=1)) > best[block])
        best[block[rows]] = values[rows]
        neighbors[clusters[block[rows]]] = candidates[similarities[rows].argmax(axis=1)]
    return neighbors


def _compute_directions(vectors: FloatArray, labels: IntArray) -> tuple[IntArray, FloatArray]:
    """Return the distinct labels, and the unit-length mean of each."""
    unique_labels, rows = np.unique(labels, return_inverse=True)
    sums = np.zeros((len(unique_labels), vectors.shape[1]), np.float32)
    np.add.at(sums, rows, vectors)
    return unique_labels, normalize_rows(sums)


def _compute_centroids(
    vectors: FloatArray, defects: FloatArray, labels: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each cluster's mean vector and defect, rescaled to unit length."""
    _, directions = _compute_directions(vectors, labels)
    # The faces are unit vectors, so the length of their sum is their total cosine with it.
    lengths = np.bincount(labels, np.vecdot(vectors, directions[labels]))
    return directions, np.bincount(labels, defects) / np.maximum(lengths, 1e-6)

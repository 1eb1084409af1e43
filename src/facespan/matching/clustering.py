"""Clusters face templates by identity."""

from collections.abc import Sequence

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching import ScoringModel
from facespan.matching.cooccurrence import find_distinct_groups
from facespan.matching.linkage import cluster_average_linkage
from facespan.matching.shared_condition import MAX_SHARED_CONDITION
from facespan.matching.thresholds import IdentityThresholds
from facespan.matching.unknown_numbering import compute_linkage_vectors
from facespan.templates import FaceTemplate


def cluster_templates(
    scoring_model: ScoringModel,
    files: Sequence[Sequence[FaceTemplate]],
    threshold: float | None = None,
) -> IntArray:
    """Cluster templates, with a threshold that rises for faces that share a condition.

    Faces that are visible at the same time end in different clusters, unless they are similar
    enough to be one person in a mirror or a collage.
    """
    templates = [template for file_templates in files for template in file_templates]
    if not templates:
        return np.empty(0, int)
    thresholds = IdentityThresholds.from_calibration(scoring_model.calibration)
    if threshold is None:
        threshold = thresholds.clustering
    vectors, defects = compute_linkage_vectors(scoring_model, templates)
    cannot_link = _find_cannot_link_groups(scoring_model, files)
    labels = _link_faces(vectors, defects, threshold, cannot_link)
    # Centroids are less noisy than single faces, so a second pass merges the harder cases.
    cannot_link[:, 0] = labels[cannot_link[:, 0]]
    centroids, centroid_defects = _compute_centroids(vectors, defects, labels)
    return _link_faces(centroids, centroid_defects, threshold, cannot_link)[labels]


def _link_faces(
    vectors: FloatArray, defects: FloatArray, threshold: float, cannot_link: IntArray | None = None
) -> IntArray:
    """Cluster with the threshold of `raise_threshold`, which is bilinear in the defects."""
    penalties = defects * np.sqrt(MAX_SHARED_CONDITION * (1 - threshold))
    return cluster_average_linkage(vectors, threshold, cannot_link, penalties)


def _compute_centroids(
    vectors: FloatArray, defects: FloatArray, labels: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each cluster's mean vector and defect, rescaled to the mean norm of its members."""
    sums = np.zeros((labels.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors)
    mean_norms = np.bincount(labels, np.linalg.norm(vectors, axis=1)) / np.bincount(labels)
    factors = mean_norms / np.maximum(np.linalg.norm(sums, axis=1), 1e-6)
    return sums * factors[:, None], np.bincount(labels, defects) * factors


def _find_cannot_link_groups(
    scoring_model: ScoringModel, files: Sequence[Sequence[FaceTemplate]]
) -> IntArray:
    """Return (row, group) pairs, where the rows of a group are different people."""
    pairs: list[tuple[int, int]] = []
    offset = 0
    for templates in files:
        for group in find_distinct_groups(scoring_model, templates):
            pairs += [(offset + index, len(pairs)) for index in group.tolist()]
        offset += len(templates)
    return np.array(pairs, int).reshape(-1, 2)

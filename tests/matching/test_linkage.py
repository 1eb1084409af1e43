import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from benchmarks import datasets
from benchmarks.accuracy import clustering
from facespan import Box
from facespan.matching import ScoringModel
from facespan.matching.clustering import cluster_templates
from facespan.matching.linkage import cluster_average_linkage
from facespan.matching.nearest_search import MAX_COMPARISONS, CellIndex
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate


def is_same_partition(a, b):
    return ((a[:, None] == a) == (b[:, None] == b)).all()


@pytest.mark.parametrize("seed", range(10))
def test_average_linkage_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(20, 12))[rng.integers(20, size=150)] + rng.normal(size=(150, 12))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    threshold = rng.uniform(0.1, 0.7)
    expected = fcluster(linkage(rows, "average", "cosine"), 1 - threshold, "distance")
    assert is_same_partition(cluster_average_linkage(rows, threshold), expected)


@pytest.mark.parametrize("seed", range(5))
def test_average_linkage_respects_cannot_link_transitively(seed):
    rng = np.random.default_rng(seed)
    rows = 0.5 + rng.normal(scale=0.01, size=(40, 4))
    members = rng.permutation(40)[:21]
    labels = cluster_average_linkage(rows, 0.5, np.column_stack([members, np.arange(21) // 3]))
    assert all(len(set(group)) == 3 for group in labels[members].reshape(-1, 3))
    assert labels.max() < 10


@pytest.mark.parametrize("count", [0, 1, 300])
def test_average_linkage_merges_identical_rows(count):
    assert cluster_average_linkage(np.full((count, 4), 0.5), 0.5).tolist() == [0] * count


def test_approximate_search_recovers_clusters_and_respects_cannot_link():
    rng = np.random.default_rng(0)
    people = np.arange(2 * MAX_COMPARISONS) // 4
    rows = rng.normal(size=(people.max() + 1, 48))[people] + rng.normal(0, 0.4, (len(people), 48))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    cannot_link = np.array([[0, 0], [1, 0]])
    labels = cluster_average_linkage(rows, 0.7, cannot_link).reshape(-1, 4)
    assert labels[0, 0] != labels[0, 1]
    assert np.mean(np.ptp(labels, axis=1) == 0) >= 0.99
    assert len(np.unique(labels[:, 0])) >= 0.999 * len(labels)


def test_comparisons_for_each_query_are_bounded():
    vectors = np.random.default_rng(0).normal(size=(8 * MAX_COMPARISONS, 8)).astype(np.float32)
    index = CellIndex(vectors)
    tiles = index.iterate_tiles(vectors[:100], index.find_cells(vectors))
    assert sum(len(rows) * len(columns) for rows, columns in tiles) <= 150 * MAX_COMPARISONS


def count_clusters(*files, similarity=0.55, quality=1.0):
    """Cluster one template for each (start, end) span; every pair has the given cosine."""
    rows = iter(np.hstack([np.full((8, 1), similarity), np.eye(8) * (1 - similarity)]) ** 0.5)
    face_quality = FaceQuality(80, 1, 1, 1, quality)
    templates = [
        [
            FaceTemplate((FaceObservation(Box(0, 0, 9, 9), next(rows), face_quality),), 1, *span)
            for span in spans
        ]
        for spans in files
    ]
    return len(set(cluster_templates(ScoringModel.create_default(0.3), templates)))


def test_cluster_templates_separates_simultaneous_faces():
    assert count_clusters([(), ()]) == 2
    assert count_clusters([(0, 2), (1, 3)]) == 2
    assert count_clusters([(0, 2), (2, 3)], [], [()]) == 1


def test_cluster_templates_joins_repetitions_within_one_image():
    assert count_clusters([(), (), ()], similarity=0.8) == 1


def test_cluster_templates_raises_threshold_for_low_quality_faces():
    assert count_clusters([()], [()], [()], similarity=0.8, quality=0.1) == 3
    assert count_clusters([()], [()], [()], similarity=1.0, quality=0.0) == 1


def test_cluster_templates_reaches_precision_and_recall_on_lfw(data_directory):
    people = [paths for paths in datasets.list_dataset("lfw").values() if len(paths) > 2][:40]
    model, templates, y_true = clustering.extract_labeled_templates(people)
    precision, recall = clustering.compute_pairwise_precision_recall(
        cluster_templates(model, [[template] for template in templates]), y_true
    )
    assert precision >= 0.99
    assert recall >= 0.85

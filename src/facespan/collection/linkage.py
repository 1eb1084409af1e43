"""Maintenance of the linkage clusters: the collection's faces, grouped without their labels."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import groupby
from threading import Event

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.batching import split_batches
from facespan.extraction.extractor import ProgressCallback
from facespan.matching import ScoringModel
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.linkage_store import REPRESENTATIVE_COUNT, LinkageTable
from facespan.templates import FaceTemplate

_BATCH_FACES = 4096
_HASH_MULTIPLIER = 0x9E3779B1


def update_linkage(
    store: GalleryStore,
    scoring_model: ScoringModel,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> None:
    """Cluster the new faces together with the representatives of the clusters that resemble them.

    The work runs outside any transaction, and its result is stored atomically, so the next call
    repeats an interrupted one.
    """
    table = store.linkage.load_table()
    new_count = int(np.sum(table.cluster_ids < 0))

    def report_progress(fraction: float) -> None:
        if stop and stop.is_set():
            raise CancelledError
        if progress and new_count > _BATCH_FACES:  # a shorter run would only reset a finished bar
            progress(fraction * new_count, new_count)

    with suppress(CancelledError):
        linked = _link_faces(store, scoring_model, table, report_progress) if new_count else table
        is_representative = _select_representatives(linked.file_ids, linked.cluster_ids)
        store.linkage.save_changes(table, linked._replace(is_representative=is_representative))


def _link_faces(
    store: GalleryStore,
    scoring_model: ScoringModel,
    table: LinkageTable,
    progress: Callable[[float], None],
) -> LinkageTable:
    from facespan.matching import clustering

    face_ids, old_ids = table.face_ids, table.cluster_ids
    is_new, is_representative = old_ids < 0, table.is_representative > 0
    threshold = clustering.compute_linkage_threshold(scoring_model, len(face_ids))
    if is_new.all() or threshold != clustering.compute_linkage_threshold(
        scoring_model, int(np.sum(~is_new))
    ):
        is_selected = np.ones(len(face_ids), bool)  # the collection has outgrown its clusters
    else:
        similar_ids = clustering.find_similar_clusters(
            scoring_model,
            _load_vectors(store, scoring_model, face_ids[is_representative]),
            old_ids[is_representative],
            _load_vectors(store, scoring_model, face_ids[is_new]),
        )
        is_selected = is_new | (is_representative & np.isin(old_ids, similar_ids))

    loaded_ids: list[int] = []
    files = _iterate_files(store, face_ids[is_selected], loaded_ids)
    labels = clustering.cluster_templates(scoring_model, files, threshold, progress)
    order = np.argsort(face_ids)
    rows = order[face_ids.searchsorted(loaded_ids, sorter=order)]
    cluster_ids = _assign_cluster_ids(old_ids, rows, labels)

    unique_ids, indices, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    vectors = _load_vectors(store, scoring_model, face_ids[rows])
    parents = clustering.find_larger_neighbors(scoring_model, vectors, indices[rows], sizes)
    parent_ids = np.where(parents < 0, 0, unique_ids[parents])[indices]
    is_changed = np.isin(indices, indices[rows])
    return table._replace(
        cluster_ids=cluster_ids, parent_ids=np.where(is_changed, parent_ids, table.parent_ids)
    )


def _assign_cluster_ids(old_ids: IntArray, rows: IntArray, labels: IntArray) -> IntArray:
    """Give `rows` an ID for each label. Each other face follows most of its cluster's `rows`."""
    votes = Counter(zip(old_ids[rows].tolist(), labels.tolist(), strict=True))
    successors = {old_id: label for (old_id, label), _ in reversed(votes.most_common())}
    unique_ids, indices, sizes = np.unique(old_ids, return_inverse=True, return_counts=True)
    successor_labels = np.array([successors.get(key, -1) for key in unique_ids.tolist()])
    has_successor = successor_labels >= 0

    # The largest predecessor passes on its ID, so that few rows change.
    ids_by_label = np.arange(len(labels)) + max(old_ids.max(), 0) + 1
    donors = np.flatnonzero(has_successor & (unique_ids > 0))
    donors = donors[np.argsort(sizes[donors], kind="stable")]
    ids_by_label[successor_labels[donors]] = unique_ids[donors]
    unique_ids[has_successor] = ids_by_label[successor_labels[has_successor]]
    cluster_ids: IntArray = unique_ids[indices]
    cluster_ids[rows] = ids_by_label[labels]
    return cluster_ids


def _select_representatives(file_ids: IntArray, cluster_ids: IntArray) -> IntArray:
    """Mark the faces of each cluster whose file IDs have the lowest hashes.

    Two clusters that often share a file then also do so in their representatives.
    """
    order = np.lexsort((file_ids * _HASH_MULTIPLIER % (1 << 32), cluster_ids))
    ranks = np.arange(len(order)) - cluster_ids[order].searchsorted(cluster_ids[order])
    is_representative = np.zeros(len(order), int)
    is_representative[order] = ranks < REPRESENTATIVE_COUNT
    return is_representative


def _iterate_files(
    store: GalleryStore, face_ids: IntArray, loaded_ids: list[int]
) -> Iterator[list[FaceTemplate]]:
    """Yield the templates of `face_ids` by file, and append the IDs of those that still exist."""
    faces = (
        face
        for batch in split_batches(face_ids.tolist(), _BATCH_FACES)
        for face in sorted(store.collection.find_faces(batch), key=lambda face: face.file_id)
    )
    for _, group in groupby(faces, lambda face: face.file_id):
        file_faces = list(group)
        loaded_ids += [face.id for face in file_faces]
        yield [face.template for face in file_faces]


def _load_vectors(
    store: GalleryStore, scoring_model: ScoringModel, face_ids: IntArray
) -> FloatArray:
    """Return the mean embedding of each face; zeros for a face that was deleted meanwhile."""
    vectors = np.zeros((len(face_ids), 0), np.float32)
    for start in range(0, len(face_ids), _BATCH_FACES):
        batch = face_ids[start : start + _BATCH_FACES].tolist()
        if probes := store.collection.load_probes(batch):
            means = scoring_model.compute_means([each for each, _ in probes.values()]).vectors
            if not vectors.size:
                vectors = np.zeros((len(face_ids), means.shape[1]), np.float32)
            rows = {face_id: row for row, face_id in enumerate(batch, start)}
            vectors[[rows[face_id] for face_id in probes]] = means
    return vectors

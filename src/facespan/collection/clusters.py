"""Incremental clustering of the indexed faces that have no name."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from facespan.collection.search import CollectionSearch
from facespan.matching import ScoringModel
from facespan.matching.thresholds import IdentityThresholds
from facespan.methods.linalg import iterate_blocks, normalize_rows
from facespan.records import Cluster, IndexedFace
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore

_OMITTED_COUNT_BOUND = 1 << 20


class ClusterRevision(NamedTuple):
    """The two parts of `Cluster.revision`, which together determine the faces that were listed.

    A listing has the faces that joined up to the clustering run `last_run`, less `omitted_count`
    that were not unknown. Matches are not stored, so they cannot be looked up later.
    """

    last_run: int
    omitted_count: int

    def pack(self) -> int:
        """Return the public integer, which increases with `last_run`."""
        return self.last_run * _OMITTED_COUNT_BOUND + self.omitted_count % _OMITTED_COUNT_BOUND

    @classmethod
    def unpack(cls, revision: int) -> Self:
        """Invert `pack`."""
        return cls(*divmod(revision, _OMITTED_COUNT_BOUND))


def update_clusters(search: CollectionSearch, file_ids: Collection[int] | None) -> set[int]:
    """Add the unknown faces that have no cluster to existing or new clusters.

    Only the clusters that resemble a new face are computed again.

    Parameters
    ----------
    search : CollectionSearch
        Supplies the faces and their current results.
    file_ids : collection of int or None
        The files whose faces to add; None selects all.

    Returns
    -------
    set of int
        The IDs of the clusters that have an unknown face in these files.
    """
    from facespan.matching.clustering import cluster_templates

    store = search.store
    all_ids = store.collection.list_file_ids(include_temporary=True)
    requested_ids = set(all_ids if file_ids is None else file_ids)
    unknown: list[IndexedFaceRecord] = []
    assignments: dict[int, int | None] = {}
    clustered_ids = store.clusters.list_file_ids()
    for file in search.match_files(requested_ids | clustered_ids):
        for face in file:
            if face.is_unknown:
                unknown.append(face.record)
            elif face.record.cluster and not (
                face.record.labeled_face_id and face.sighting.source == "label"
            ):
                assignments[face.record.id] = None  # it matches a person now
    new_faces = [face for face in unknown if not face.cluster and face.file_id in requested_ids]
    affected_ids = _find_similar_clusters(search.scoring_model, unknown, new_faces)
    new_ids = {face.id for face in new_faces}
    faces = [face for face in unknown if face.id in new_ids or face.cluster in affected_ids]
    labels = cluster_templates(
        search.scoring_model,
        [[face.template for face in file] for _, file in groupby(faces, lambda face: face.file_id)],
    )
    groups: dict[int, list[IndexedFaceRecord]] = {}
    for record, label in zip(faces, labels.tolist(), strict=True):
        groups.setdefault(label, []).append(record)
    if groups or assignments:
        with store.write_transaction():
            assignments |= _assign_cluster_ids(
                store, sorted(groups.values(), key=len, reverse=True)
            )
            store.clusters.assign_faces(assignments)
    return {
        cluster_id
        for face in unknown
        if face.file_id in requested_ids and (cluster_id := assignments.get(face.id, face.cluster))
    }


def load_cluster_faces(
    search: CollectionSearch, cluster_ids: Collection[int]
) -> dict[int, tuple[list[IndexedFaceRecord], int]]:
    """Load the faces of clusters that are still unknown.

    Parameters
    ----------
    search : CollectionSearch
        Supplies the faces and their current results.
    cluster_ids : collection of int
        The clusters.

    Returns
    -------
    dict of int to (list of IndexedFaceRecord, int)
        For each cluster that has any, its faces by descending quality, and its revision.
    """
    store = search.store
    with store.read_transaction():
        members = store.clusters.list_members(cluster_ids)
        records = store.collection.find_faces(members)
    unknown = [face.record for face in search.match_faces(records) if face.is_unknown]
    faces: dict[int, list[IndexedFaceRecord]] = {}
    for face in sort_by_quality(unknown):
        faces.setdefault(members[face.id].cluster_id, []).append(face)
    runs: dict[int, list[int]] = {}
    for member in (members[face.id] for face in records):
        runs.setdefault(member.cluster_id, []).append(member.revision)
    return {
        key: (listed, ClusterRevision(max(runs[key]), len(runs[key]) - len(listed)).pack())
        for key, listed in faces.items()
    }


def build_cluster(
    cluster_id: int, faces: Iterable[IndexedFaceRecord], revision: int, suggestion: str | None
) -> Cluster:
    """Build the public record of a cluster.

    Parameters
    ----------
    faces : Iterable[IndexedFaceRecord]
        The members, best first.
    cluster_id, revision, suggestion
        The corresponding fields of `Cluster`.

    Returns
    -------
    Cluster
        A record in which faces with the same pixels count once.
    """
    members: dict[tuple[object, ...], IndexedFace] = {}
    for face in faces:
        template, best = face.template, face.template.observations[0]
        member = IndexedFace(
            face.id, face.file, best.box, template.start, template.end, best.seek_time
        )
        members.setdefault(get_copy_key(face), member)
    return Cluster(cluster_id, tuple(members.values()), revision, suggestion)


def get_copy_key(face: IndexedFaceRecord) -> tuple[object, ...]:
    """Return a key that `face` shares with the same face in every file with the same pixels."""
    best = face.template.observations[0]
    return best.box, best.quality


def sort_by_quality(faces: Iterable[IndexedFaceRecord]) -> list[IndexedFaceRecord]:
    """Return `faces` by descending selection score of their best observation, then by ID."""
    return sorted(
        faces, key=lambda face: (-face.template.observations[0].quality.selection_score, face.id)
    )


def _find_similar_clusters(
    scoring_model: ScoringModel,
    unknown: Sequence[IndexedFaceRecord],
    new_faces: Sequence[IndexedFaceRecord],
) -> set[int]:
    """Return the clusters whose centroid is close enough to a new face to be linked with it."""
    members = [face for face in unknown if face.cluster]
    if not members or not new_faces:
        return set()
    member_vectors, new_vectors = (
        scoring_model.compute_means([face.template.embeddings for face in faces]).vectors
        for faces in (members, new_faces)
    )
    cluster_ids, rows = np.unique([face.cluster or 0 for face in members], return_inverse=True)
    centroids = np.zeros((len(cluster_ids), member_vectors.shape[1]), np.float32)
    np.add.at(centroids, rows, member_vectors)
    centroids, new_vectors = normalize_rows(centroids), normalize_rows(new_vectors)
    calibration = scoring_model.calibration
    # The centroid of several new faces is closer than each of them, hence the lower threshold.
    thresholds = IdentityThresholds.from_calibration(calibration)
    threshold = (thresholds.verification + thresholds.clustering) / 2
    is_similar = np.zeros(len(cluster_ids), bool)
    for block in iterate_blocks(len(new_vectors), len(centroids), 1 << 22):
        is_similar |= (new_vectors[block] @ centroids.T).max(axis=0) >= threshold
    return set(cluster_ids[is_similar].tolist())


def _assign_cluster_ids(
    store: GalleryStore, groups: Sequence[Sequence[IndexedFaceRecord]]
) -> dict[int, int | None]:
    """Return the changed assignments. An ID passes only to the majority of its former members."""
    previous_sizes = Counter(face.cluster for group in groups for face in group)
    # A concurrent run may have emptied and deleted a cluster.
    existing_ids = store.clusters.filter_existing_clusters({*filter(None, previous_sizes)})
    inherited_ids = [
        next(
            (
                cluster_id
                for cluster_id, count in Counter(face.cluster for face in group).most_common()
                if cluster_id in existing_ids and 2 * count > previous_sizes[cluster_id]
            ),
            None,
        )
        for group in groups
    ]
    new_ids = iter(store.clusters.create_clusters(inherited_ids.count(None)))
    assignments: dict[int, int | None] = {}
    for group, inherited_id in zip(groups, inherited_ids, strict=True):
        cluster_id = inherited_id or next(new_ids)
        assignments |= {face.id: cluster_id for face in group if face.cluster != cluster_id}
    return assignments

"""Incremental clustering of the indexed faces that have no name."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain, groupby

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.capture_dates import update_capture_dates
from facespan.collection.cluster_listing import list_clusters
from facespan.collection.linkage import update_linkage
from facespan.collection.queries import create_search
from facespan.collection.search import CollectionSearch
from facespan.collection.template_cache import TemplateCache
from facespan.errors import prefix_error
from facespan.extraction.extractor import TemplateExtractor
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.matching import ScoringModel
from facespan.media.sources.discovery import SourceList
from facespan.records import Cluster, EnrollmentFailure
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.xmp.sidecar_files import SidecarFinder


def cluster_sources(
    resources: GalleryResources,
    source_list: SourceList | None,
    options: IdentifyOptions,
    on_skipped: Callable[[EnrollmentFailure], None],
) -> list[Cluster]:
    """Implement `Gallery.cluster`: index `source_list`, and cluster its unknown faces."""
    store, progress = resources.store, options.progress
    search, file_ids = create_search(resources, options.stranger_rate), None
    if source_list is not None:
        sources, digests = source_list.sources, set()
        extractor = TemplateExtractor(FaceAnalyzer(search.identifier.engine, options.cropped))
        batches = TemplateCache(resources).iterate_batches(extractor, sources, True, progress)
        for result in chain.from_iterable(batches):
            digests.add(result.digest)
            if result.error and source_list.is_single_input:
                raise prefix_error(result.error, result.source.file)
            if result.error:
                source = result.source
                on_skipped(EnrollmentFailure.from_error(source.file, result.error, source.index))
        update_capture_dates(store, sources, SidecarFinder())
        file_ids = [file.id for file in store.collection.find_files(digests, options.cropped)]
    update_linkage(store, search.scoring_model, progress)
    return list_clusters(resources, search, update_clusters(search, file_ids))


def update_clusters(search: CollectionSearch, file_ids: Collection[int] | None) -> set[int]:
    """Add the unknown faces that have no cluster to existing or new clusters.

    Only the clusters that resemble a new face are computed again.
    `file_ids` selects the files whose faces to add, and None selects all. Returns the clusters that
    have an unknown face in them.
    """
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
    groups = sorted(_group_faces(search.scoring_model, faces), key=len, reverse=True)
    if groups or assignments:
        with store.write_transaction():
            assignments |= _assign_cluster_ids(store, groups)
            store.clusters.assign_faces(assignments)
    return {
        cluster_id
        for face in unknown
        if face.file_id in requested_ids and (cluster_id := assignments.get(face.id, face.cluster))
    }


def has_new_unknown_faces(search: CollectionSearch) -> bool:
    """Return whether a file that is newer than all clustered ones has an unknown face.

    `update_clusters` matches every face, and this check usually matches few.
    """
    last_id = max(search.store.clusters.list_file_ids(), default=0)
    file_ids = search.store.collection.list_file_ids(include_temporary=True)
    new_files = search.match_files([key for key in file_ids if key > last_id])
    return any(face.is_unknown for faces in new_files for face in faces)


def cluster_file_faces(search: CollectionSearch, file_id: int) -> list[list[int]]:
    """Partition the face IDs of one indexed file by person. Nothing is stored."""
    faces = search.store.collection.list_faces([file_id])
    return [[face.id for face in group] for group in _group_faces(search.scoring_model, faces)]


def _group_faces(
    scoring_model: ScoringModel, faces: Sequence[IndexedFaceRecord]
) -> list[list[IndexedFaceRecord]]:
    """Cluster `faces`, in which those of each file must be adjacent."""
    from facespan.matching.clustering import cluster_templates

    files = groupby(faces, lambda face: face.file_id)
    labels = cluster_templates(
        scoring_model, [[face.template for face in file] for _, file in files]
    )
    groups: dict[int, list[IndexedFaceRecord]] = {}
    for face, label in zip(faces, labels.tolist(), strict=True):
        groups.setdefault(label, []).append(face)
    return [*groups.values()]


def _find_similar_clusters(
    scoring_model: ScoringModel,
    unknown: Sequence[IndexedFaceRecord],
    new_faces: Sequence[IndexedFaceRecord],
) -> set[int]:
    """Return the clusters whose centroid is close enough to a new face to be linked with it."""
    from facespan.matching.clustering import find_similar_clusters

    members = [face for face in unknown if face.cluster]
    if not members or not new_faces:
        return set()
    member_vectors, new_vectors = (
        scoring_model.compute_means([face.template.embeddings for face in faces]).vectors
        for faces in (members, new_faces)
    )
    cluster_ids = np.array([face.cluster for face in members])
    similar_ids = find_similar_clusters(scoring_model, member_vectors, cluster_ids, new_vectors)
    return set(similar_ids.tolist())


def _assign_cluster_ids(
    store: GalleryStore, groups: Sequence[Sequence[IndexedFaceRecord]]
) -> dict[int, int | None]:
    """Return the changed assignments. An ID passes only to the majority of its former members."""
    previous_sizes = Counter(face.cluster for group in groups for face in group)
    # A concurrent run may have emptied and deleted a cluster.
    existing_ids = store.clusters.filter_existing_clusters({*filter(None, previous_sizes)})

    def find_inherited_id(group: Sequence[IndexedFaceRecord]) -> int | None:
        for cluster_id, count in Counter(face.cluster for face in group).most_common():
            if cluster_id in existing_ids and 2 * count > previous_sizes[cluster_id]:
                return cluster_id
        return None

    inherited_ids = [*map(find_inherited_id, groups)]
    new_ids = iter(store.clusters.create_clusters(inherited_ids.count(None)))
    assignments: dict[int, int | None] = {}
    for group, inherited_id in zip(groups, inherited_ids, strict=True):
        cluster_id = inherited_id or next(new_ids)
        assignments |= {face.id: cluster_id for face in group if face.cluster != cluster_id}
    return assignments

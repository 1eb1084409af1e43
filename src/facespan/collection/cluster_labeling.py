"""Labels for whole clusters, limited to the faces that the user was shown."""

from collections.abc import Collection
from dataclasses import replace

from facespan.collection.clusters import get_copy_key
from facespan.collection.labeling import LabelUpdate, read_labels, remove_labels, update_labels
from facespan.collection.queries import create_search
from facespan.collection.records import FaceLabels, LabelChange
from facespan.collection.search import MatchedFace
from facespan.errors import NotFoundError, UsageError
from facespan.identification.resources import GalleryResources


def update_cluster_labels(
    resources: GalleryResources,
    cluster_id: int,
    update: LabelUpdate,
    *,
    revision: int | None = None,
    without: Collection[int] = (),
    force: bool = False,
    include_crops: bool = True,
    check_identity: bool = False,
) -> LabelChange:
    """Change the labels of the faces of a cluster in one transaction.

    Parameters
    ----------
    resources : GalleryResources
        The gallery to modify.
    cluster_id : int
        The cluster.
    update : callable
        Returns the new labels of a face from its current ones.
    revision : int, optional
        Faces that joined the cluster after this `Cluster.revision` are left unchanged.
    without : collection of int, optional
        Faces to remove from the cluster, with their copies. If the others get a name, these are
        rejected for it.
    force, include_crops, check_identity
        As in `update_labels`.

    Returns
    -------
    LabelChange
        The previous labels and the enrollment results.

    Raises
    ------
    NotFoundError
        If the cluster does not exist.
    UsageError
        If `without` excludes every face, or has a face outside the cluster and `revision` is None.
    """
    store, search = resources.store, create_search(resources)
    name = update(FaceLabels(0)).name
    with store.write_transaction():
        members = store.clusters.list_members([cluster_id] if 0 < cluster_id < 1 << 63 else [])
        listed_ids = [
            key
            for key, member in members.items()
            if revision is None or member.revision <= revision
        ]
        if not (faces := search.match_faces(store.collection.find_faces(listed_ids))):
            raise NotFoundError(
                f"there is no cluster {cluster_id}; run cluster for the current IDs"
            )
        selected_ids = _select_faces(faces, name, prefer_unknown=update is not remove_labels)
        # With a revision, the caller saw the face in the cluster, and it may have left since.
        if revision is None and (outside_ids := set(without) - members.keys()):
            raise NotFoundError(f"face {min(outside_ids)} is not in cluster {cluster_id}")
        excluded_ids = _add_copies(faces, set(without))
        if name:
            labels = read_labels(resources, selected_ids)
            selected_ids -= {each.face_id for each in labels if name in each.rejected}
        if not (selected_ids := selected_ids - excluded_ids):
            raise UsageError(f"every face of cluster {cluster_id} is excluded")
        rejected_ids = {face.id for face in store.collection.find_faces(excluded_ids)}

        def update_or_reject(labels: FaceLabels) -> FaceLabels:
            if labels.face_id in selected_ids:
                return update(labels)
            other_name = None if labels.name == name else labels.name
            return replace(labels, name=other_name, rejected=(*labels.rejected, name or ""))

        change = update_labels(
            resources,
            selected_ids | rejected_ids if name else selected_ids,
            update_or_reject,
            force=force,
            include_crops=include_crops,
            check_identity=check_identity,
        )
        # The ID must keep its meaning, so each face that was excluded gets a cluster of its own.
        if change.previous and (other_ids := {face.record.id for face in faces} - selected_ids):
            new_ids = store.clusters.create_clusters(len(other_ids))
            store.clusters.assign_faces(dict(zip(sorted(other_ids), new_ids, strict=True)))
    return change


def _add_copies(faces: list[MatchedFace], face_ids: set[int]) -> set[int]:
    """Return `face_ids` with their copies among `faces`, which a cluster does not list."""
    keys = {face.record.id: get_copy_key(face.record) for face in faces}
    selected_keys = {keys[face_id] for face_id in face_ids & keys.keys()}
    return face_ids | {face_id for face_id, key in keys.items() if key in selected_keys}


def _select_faces(faces: list[MatchedFace], name: str | None, prefer_unknown: bool) -> set[int]:
    """Return the unknown faces, or else those that were labeled together, and those of `name`."""
    groups: dict[tuple[str | None, bool], set[int]] = {}
    for face in faces:
        groups.setdefault((face.sighting.name, face.is_ignored), set()).add(face.record.id)
    unknown_ids = groups.pop((None, False), set())
    largest = max(groups.values(), key=len, default=unknown_ids)
    selected_ids = unknown_ids if prefer_unknown and unknown_ids else largest
    return selected_ids | groups.get((name, False), set())

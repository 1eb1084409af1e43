"""Labels for whole clusters, limited to the faces that the user was shown."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from facespan.collection.cluster_listing import ClusterRevision, get_copy_key
from facespan.collection.labeling import (
    LabelUpdate,
    StaleViewError,
    clear_labels,
    describe_labels,
    read_labels,
    update_labels,
)
from facespan.collection.queries import create_search
from facespan.collection.records import FaceLabels, LabelChange
from facespan.errors import NotFoundError, UsageError
from facespan.identification.resources import GalleryResources
from facespan.storage.collection_store import IndexedFaceRecord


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
    """Implement `Gallery.label_cluster`, in one transaction."""
    store, name = resources.store, update(FaceLabels(0)).name
    seen = None if revision is None else ClusterRevision.from_integer(revision)
    with store.write_transaction():
        members = store.clusters.list_members([cluster_id] if 0 < cluster_id < 1 << 63 else [])
        faces = store.collection.find_faces(
            [key for key, member in members.items() if not seen or member.revision <= seen.last_run]
        )
        if not faces:
            raise NotFoundError(
                f"there is no cluster {cluster_id}; run cluster for the current IDs"
            )
        # With a revision, the caller saw the face in the cluster, and it may have left since.
        if not seen and (outside_ids := set(without) - members.keys()):
            raise NotFoundError(f"face {min(outside_ids)} is not in cluster {cluster_id}")
        labels = read_labels(resources, [face.id for face in faces])
        if update is clear_labels:
            selected_ids = _select_labeled_together(labels) or _select_open(labels, None)
        elif not seen:
            shown = [
                each
                for each in labels
                if each.name or each.ignored or not members[each.face_id].is_unlisted
            ]
            if not shown:
                raise StaleViewError(
                    f"the last listing omitted every face of cluster {cluster_id}, because each"
                    " matched a person; label the faces by their IDs"
                )
            selected_ids = _select_open(shown, name)
            if all(each.name or each.ignored for each in labels):  # a correction
                selected_ids |= _select_labeled_together(labels)
                selected_ids -= {each.face_id for each in labels if name in each.rejected}
        elif selected_ids := _select_open(labels, name):
            selected_ids -= _find_unlisted_ids(resources, cluster_id, faces, seen)
        else:
            raise StaleViewError(f"cluster {cluster_id} is now {describe_labels(labels[0])}")
        excluded_ids = _add_copies(faces, set(without))
        if not (selected_ids := selected_ids - excluded_ids):
            raise UsageError(f"every face of cluster {cluster_id} is excluded")

        def update_or_reject(labels: FaceLabels) -> FaceLabels:
            if labels.face_id in selected_ids:
                return update(labels)
            assert name is not None
            is_newer = seen is not None and labels.name == name
            other_name = labels.name if is_newer or labels.name != name else None
            return replace(labels, name=other_name, rejected=(*labels.rejected, name))

        rejected = store.collection.find_faces(excluded_ids if name else ())
        change = update_labels(
            resources,
            selected_ids | {face.id for face in rejected},
            update_or_reject if name else update,
            force=force,
            include_crops=include_crops,
            check_identity=check_identity,
        )
        # The ID must keep its meaning, so each face that was excluded gets a cluster of its own.
        other_ids = {face.id for face in faces} - selected_ids
        if change.previous and other_ids and update is not clear_labels:
            new_ids = store.clusters.create_clusters(len(other_ids))
            store.clusters.restore_members(
                {
                    key: members[key]._replace(cluster_id=new_id, former_cluster_id=cluster_id)
                    for key, new_id in zip(sorted(other_ids), new_ids, strict=True)
                }
            )
    return change


def _select_open(labels: Sequence[FaceLabels], name: str | None) -> set[int]:
    """Return the faces whose labels do not contradict `name`, whatever their scores."""
    return {
        each.face_id
        for each in labels
        if each.name in (None, name) and not each.ignored and name not in each.rejected
    }


def _select_labeled_together(labels: Sequence[FaceLabels]) -> set[int]:
    """Return the largest group of faces that have the same name or are ignored."""
    groups: dict[str | None, set[int]] = {}
    for each in labels:
        if each.name or each.ignored:
            groups.setdefault(each.name, set()).add(each.face_id)
    return max(groups.values(), key=len, default=set())


def _find_unlisted_ids(
    resources: GalleryResources,
    cluster_id: int,
    faces: Sequence[IndexedFaceRecord],
    seen: ClusterRevision,
) -> set[int]:
    """Return the `faces` that the listing omitted, because they were not unknown then."""
    if not seen.omitted_count:
        return set()
    matched = create_search(resources).match_faces(faces)
    omitted_ids = {face.record.id for face in matched if not face.is_unknown}
    if ClusterRevision(seen.last_run, len(omitted_ids)).to_integer() != seen.to_integer():
        raise StaleViewError(f"the faces of cluster {cluster_id} have changed since it was listed")
    return omitted_ids


def _add_copies(faces: Sequence[IndexedFaceRecord], face_ids: set[int]) -> set[int]:
    """Return `face_ids` with their copies among `faces`, which a cluster does not list."""
    keys = {face.id: get_copy_key(face) for face in faces}
    selected_keys = {keys[face_id] for face_id in face_ids & keys.keys()}
    return face_ids | {face_id for face_id, key in keys.items() if key in selected_keys}

"""Erasure of a person with the indexed faces that are assigned to them, and no others."""

from facespan.collection.labeling import find_sample_label, relabel_sample
from facespan.collection.queries import create_search
from facespan.collection.records import RemovalCounts
from facespan.collection.search import CollectionSearch, FaceQuery
from facespan.identification.resources import GalleryResources
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore

_ONE_SAMPLE = RemovalCounts(samples=1, labels=0, faces=0, files=0)


def count_person_data(
    resources: GalleryResources, name: str, sample_id: int | None
) -> RemovalCounts:
    """Count what `erase_person_or_sample` would erase.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    name, sample_id
        As the corresponding arguments of `Gallery.count_removal`.

    Returns
    -------
    RemovalCounts
        The numbers of samples, labels, faces and files.

    Raises
    ------
    NotFoundError
        If `name` is not enrolled or has no sample `sample_id`.
    """
    if sample_id is not None and _has_other_references(resources.store, name, sample_id):
        return _ONE_SAMPLE
    store, search = resources.store, _create_search_if_needed(resources)
    person_id = store.get_person_id(name)
    return _count_data(store, person_id, _find_assigned_faces(search, person_id))


def erase_person_or_sample(
    resources: GalleryResources, name: str, sample_id: int | None
) -> RemovalCounts:
    """Erase one sample of `name`, or the person if `sample_id` is None.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    name, sample_id
        As the corresponding arguments of `Gallery.remove`.

    Returns
    -------
    RemovalCounts
        What was erased.

    Raises
    ------
    NotFoundError
        If `name` is not enrolled or has no sample `sample_id`.
    """
    store, search = resources.store, _create_search_if_needed(resources)
    with store.erase_transaction():
        person_id = store.get_person_id(name)
        if sample_id is not None and _has_other_references(store, name, sample_id):
            relabel_sample(resources, name, sample_id, None)
            store.reassign_samples({sample_id: None})
            return _ONE_SAMPLE
        faces = _find_assigned_faces(search, person_id)
        counts = _count_data(store, person_id, faces)
        store.collection.delete_expired()
        store.collection.erase_faces([face.id for face in faces])
        tombstone_ids = store.labels.erase_labels(person_id)
        store.labels.delete_labeled_faces(
            {face.labeled_face_id or 0 for face in faces} - tombstone_ids
        )
        store.delete_person(name)
    return counts


def _has_other_references(store: GalleryStore, name: str, sample_id: int) -> bool:
    """Return whether `name` has a sample or a named face besides that of `sample_id`."""
    if store.has_other_samples(name, sample_id):
        return True
    person_id = store.get_person_id(name)
    own_label_count = 1 if find_sample_label(store, person_id, sample_id) else 0
    return store.labels.count_labels(person_id)[0] > own_label_count


def _create_search_if_needed(resources: GalleryResources) -> CollectionSearch | None:
    """Return None for an empty collection, so that erasure then needs no engine."""
    return create_search(resources) if resources.store.collection else None


def _find_assigned_faces(
    search: CollectionSearch | None, person_id: int
) -> list[IndexedFaceRecord]:
    query = FaceQuery(frozenset([person_id]), include_uploads=True)
    return [face.record for file in search.iterate_files(query) for face in file] if search else []


def _count_data(
    store: GalleryStore, person_id: int, faces: list[IndexedFaceRecord]
) -> RemovalCounts:
    return RemovalCounts(
        samples=len(store.samples.list_samples(person_id)),
        labels=sum(store.labels.count_labels(person_id)),
        faces=len(faces),
        files=len({face.file_id for face in faces}),
    )

"""Removal of a sample, or of a person with the indexed faces that certainly show them."""

from facespan.collection.labeling import find_sample_label, read_labels, relabel_sample
from facespan.collection.queries import create_search
from facespan.collection.records import RemovalCounts
from facespan.collection.search import FaceQuery
from facespan.collection.xmp_erasure import erase_tagged_person
from facespan.identification.resources import GalleryResources
from facespan.records import Sighting
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore

_ONE_SAMPLE = RemovalCounts(samples=1, labels=0, faces=0, files=0)


def count_removal(
    resources: GalleryResources, name: str, sample_id: int | None, keep_faces: bool
) -> RemovalCounts:
    """Implement `Gallery.count_removal`."""
    if sample_id is not None and _has_other_references(resources.store, name, sample_id):
        return _ONE_SAMPLE
    return _plan_removal(resources, name, keep_faces or sample_id is not None)[0]


def remove_person_or_sample(
    resources: GalleryResources, name: str, sample_id: int | None, keep_faces: bool
) -> RemovalCounts:
    """Implement `Gallery.remove`."""
    store, keep_faces = resources.store, keep_faces or sample_id is not None
    if store.collection and not keep_faces:
        resources.engine_resolver.resolve_engine()  # it can download, so it precedes the lock
    with store.erase_transaction():
        if sample_id is not None and _has_other_references(store, name, sample_id):
            relabel_sample(resources, name, sample_id, None)
            store.reassign_samples({sample_id: None})
            return _ONE_SAMPLE
        counts, faces = _plan_removal(resources, name, keep_faces)
        store.collection.delete_expired()
        if sample_id is None:
            tombstone_ids = erase_tagged_person(store, name, faces, keep_faces)
            store.collection.erase_faces([face.id for face in faces])
            labeled_face_ids = {face.labeled_face_id for face in faces if face.labeled_face_id}
            store.labels.delete_labeled_faces(labeled_face_ids - tombstone_ids)
        else:  # only the sample was wrong, so tags with the name stay valid
            relabel_sample(resources, name, sample_id, None)
        store.delete_person(name)
    return counts


def _has_other_references(store: GalleryStore, name: str, sample_id: int) -> bool:
    """Return whether `name` has a sample or a named face besides that of `sample_id`."""
    if store.has_other_samples(name, sample_id):
        return True
    person_id = store.get_person_id(name)
    own_label_count = 1 if find_sample_label(store, person_id, sample_id) else 0
    return store.labels.count_labels(person_id)[0] > own_label_count


def _plan_removal(
    resources: GalleryResources, name: str, keep_faces: bool
) -> tuple[RemovalCounts, list[IndexedFaceRecord]]:
    """Return the counts and the faces to erase. Without indexed faces, it needs no engine."""
    store = resources.store
    person_id = store.get_person_id(name)
    faces, uncertain = (
        _split_matches(resources, person_id) if store.collection and not keep_faces else ([], [])
    )
    counts = RemovalCounts(
        samples=len(store.samples.list_samples(person_id)),
        labels=sum(store.labels.count_labels(person_id)),
        faces=len(faces),
        files=len({face.file_id for face in faces}),
        uncertain=tuple(uncertain),
    )
    return counts, faces


def _split_matches(
    resources: GalleryResources, person_id: int
) -> tuple[list[IndexedFaceRecord], list[Sighting]]:
    """Return the faces that certainly show the person, and the rows of the other matches."""
    search = create_search(resources)
    query = FaceQuery(frozenset([person_id]), include_uploads=True)
    matches = {face.record.id: face for file in search.iterate_files(query) for face in file}
    # A live sighting is stored without consent and would expire anyway, so any match erases it.
    sighting_ids = resources.store.sightings.list_file_ids()
    near_ids = [
        key
        for key, face in matches.items()
        if search.is_uncertain(face.sighting) and face.record.file_id not in sighting_ids
    ]
    # A face that was enrolled is certain, although it can score low against the other samples.
    uncertain_ids = {each.face_id for each in read_labels(resources, near_ids) if not each.name}
    return (
        [face.record for key, face in matches.items() if key not in uncertain_ids],
        [search.expand_paths([matches[key]])[0] for key in sorted(uncertain_ids)],
    )

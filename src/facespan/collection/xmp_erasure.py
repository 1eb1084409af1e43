"""The records that keep XMP tags from naming the faces of a removed person again."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from facespan.collection.xmp_names import find_tagged_person
from facespan.collection.xmp_recognition_check import is_on_first_page
from facespan.errors import MediaError
from facespan.person_names import compute_name_key
from facespan.records import Box
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.label_store import LabelState
from facespan.storage.xmp_store import hash_name
from facespan.xmp.reader import read_image_regions
from facespan.xmp.sidecar_files import SidecarFinder
from facespan.xmp.stale_regions import iterate_possible_tags


def erase_tagged_person(
    store: GalleryStore, name: str, faces: Sequence[IndexedFaceRecord], keep_faces: bool
) -> set[int]:
    """Suppress the names of a person and the tags on their `faces`; return the tombstone IDs.

    The name of someone who stays in the gallery is suppressed only for the face that it is on,
    by a tombstone. Call it before `faces` are erased.
    """
    person_id, names_by_face = store.get_person_id(name), _read_tag_names(store, faces)
    people = {
        each: find_tagged_person(store, each) for each in set().union(*names_by_face.values())
    }
    other_names = {each for each, person in people.items() if person.id not in (None, person_id)}
    store.xmp.erase_names(person_id, store.resolve_name(name), people.keys() - other_names)
    blocked_hashes = {}
    for face in faces:
        if names := names_by_face[face.id] & other_names:
            if (key := face.labeled_face_id) is None:
                key = store.labels.create_labeled_face(None)
                store.labels.link_face(key, face.id, face.digest, None, face.template)
            store.labels.save_states({key: LabelState(person_id, was_imported=True)})
            blocked_hashes[key] = {hash_name(compute_name_key(each)) for each in names}
    if keep_faces:
        store.labels.detach_rejected_faces(person_id)
    tombstone_ids = store.labels.erase_labels(person_id)
    store.xmp.save_name_hashes({key: blocked_hashes.get(key, ()) for key in tombstone_ids})
    return tombstone_ids


def _read_tag_names(store: GalleryStore, faces: Sequence[IndexedFaceRecord]) -> dict[int, set[str]]:
    """Return by face ID the names that the files have now, and those that awaited review."""
    names, finder = defaultdict[int, set[str]](set), SidecarFinder()
    for face_id, name in store.xmp.find_suggestions([face.id for face in faces]).items():
        names[face_id].add(name)
    erased_ids, boxes_by_file = {face.id for face in faces}, defaultdict[int, dict[int, Box]](dict)
    for face in store.collection.list_faces({face.file_id for face in faces}):
        if is_on_first_page(face):
            boxes_by_file[face.file_id][face.id] = face.template.observations[0].box
    for file_id, paths in store.paths.list_file_paths([*boxes_by_file]).items():
        face_ids, boxes = [*boxes_by_file[file_id]], [*boxes_by_file[file_id].values()]
        for path in paths:
            with suppress(MediaError):  # a missing file must not prevent an erasure
                regions = read_image_regions(Path(path), finder)
                for index, name in iterate_possible_tags(regions, boxes):
                    if face_ids[index] in erased_ids:
                        names[face_ids[index]].add(name)
    return names

"""Import of the names in XMP face regions as labels."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from threading import Event

from facespan.batching import split_batches
from facespan.collection.labeling import update_labels
from facespan.collection.records import FaceLabels
from facespan.errors import MediaError
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source, detect_media_kind
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus
from facespan.storage.xmp_store import hash_name
from facespan.xmp.region_assignment import assign_region_names
from facespan.xmp.regions import list_sidecars, read_face_regions

_BATCH_FILES = 2_000  # each batch enrolls up to `MAX_ENROLLED_FACES` faces per name


def import_xmp_labels(
    resources: GalleryResources, sources: Sequence[Source], *, rescan: bool, stop: Event | None
) -> tuple[int, list[str]]:
    """Label indexed faces from the XMP that has changed since it was last imported.

    Parameters
    ----------
    resources : GalleryResources
        The gallery to modify.
    sources : sequence of Source
        The files. Those that are not indexed images are ignored.
    rescan : bool
        Whether to read unchanged XMP too.
    stop : threading.Event or None
        Ends the call after the current batch when set.

    Returns
    -------
    label_count : int
        The number of faces that got a name.
    errors : list of str
        A message for each packet that could not be read.
    """
    store = resources.store
    pending = _list_changed_paths(store, sources, rescan)
    label_count, errors = 0, list[str]()
    for batch in split_batches(pending, _BATCH_FILES):
        if stop and stop.is_set():
            break
        signatures = dict(batch)
        names_by_face = _read_names(store, signatures, errors)
        label_count += _apply_names(resources, names_by_face)
        with store.write_transaction():
            store.xmp.save_name_hashes(
                {
                    face.labeled_face_id: {*map(hash_name, names_by_face[face.id])}
                    for face in store.collection.find_faces(names_by_face.keys())
                    if face.labeled_face_id
                }
            )
            store.xmp.save_signatures(signatures)
    return label_count, errors


def is_on_first_page(face: IndexedFaceRecord) -> bool:
    """Return whether XMP can describe `face`, which excludes tracks and later pages."""
    return face.template.start is None and face.template.page in (None, 1)


def _list_changed_paths(
    store: GalleryStore, sources: Sequence[Source], rescan: bool
) -> list[tuple[str, bytes]]:
    """List the paths whose content or sidecars differ from the last import, with signatures."""
    has_sidecars = cache(_has_sidecars)
    records = store.xmp.load_signatures(filter(None, resolve_source_paths(sources)))
    changed = []
    for path, (digest, imported_signature) in sorted(records.items()):
        sidecars = list_sidecars(path) if has_sidecars(path.rpartition(os.sep)[0]) else []
        versions = [status[:3] for status in map(FileStatus.from_path, sidecars) if status]
        signature = hashlib.blake2b(digest + repr(versions).encode(), digest_size=8).digest()
        if rescan or signature != imported_signature:
            changed.append((path, signature))
    return changed


def _has_sidecars(directory: str) -> bool:
    try:
        return any(name[-4:].lower() == ".xmp" for name in os.listdir(directory + os.sep))  # noqa: PTH208
    except OSError:
        return True  # the files of a directory that cannot be listed may still be readable


def _read_names(
    store: GalleryStore, signatures: dict[str, bytes], errors: list[str]
) -> dict[int, list[str]]:
    """Return the names for each face ID by precedence; drop unread paths from `signatures`."""
    records = store.paths.find_paths(signatures)
    faces_by_file = defaultdict(list)
    for face in store.collection.list_faces({record.file_id for record in records.values()}):
        faces_by_file[face.file_id].append(face)
    names_by_face: dict[int, list[str]] = {}
    for path, record in sorted(records.items()):
        if not record.status.is_same_version(FileStatus.from_path(path)):
            del signatures[path]  # the stored boxes are those of other content
            continue
        try:
            if detect_media_kind(Path(path)) != "image":
                continue
            regions = read_face_regions(Path(path))
        except MediaError as error:
            errors.append(f"{path}: {error}")
            continue
        errors += regions.errors
        faces = [*filter(is_on_first_page, faces_by_file[record.file_id])]
        boxes = [face.template.observations[0].box for face in faces]
        for index, name in assign_region_names(regions, boxes):
            names_by_face.setdefault(faces[index].id, []).append(name)
    return names_by_face


def _apply_names(resources: GalleryResources, names_by_face: Mapping[int, Sequence[str]]) -> int:
    """Label the faces whose XMP has changed, and return the number whose name changed."""
    store = resources.store
    faces = store.collection.find_faces(names_by_face.keys())
    labeled_face_ids = {face.labeled_face_id for face in faces if face.labeled_face_id}
    states = store.labels.load_states(labeled_face_ids)
    current_names = store.get_names({state.person_id or 0 for state in states.values()})
    known_hashes = store.xmp.load_name_hashes(labeled_face_ids)
    targets = {}
    for face in faces:
        names, key = names_by_face[face.id], face.labeled_face_id
        if key is None:
            targets[face.id] = names[0]
        elif key in known_hashes:  # a label from a backup has no record, and stays
            current_name = current_names.get(states[key].person_id or 0, "")
            if name := _select_changed_name(names, known_hashes[key], current_name):
                targets[face.id] = name
    if not targets:
        return 0
    change = update_labels(
        resources,
        targets.keys(),
        lambda labels: FaceLabels(labels.face_id, targets[labels.face_id], labels.rejected),
        origin="xmp",
    )
    return sum(labels.name != targets[labels.face_id] for labels in change.previous)


def _select_changed_name(names: Sequence[str], known_hashes: set[int], current: str) -> str | None:
    """Return the name that an edit gave a face. An unedited name must not undo a `rename`."""
    if new_names := [name for name in names if hash_name(name) not in known_hashes]:
        return new_names[0]
    is_withdrawn = hash_name(current) in known_hashes and current not in names
    return names[0] if is_withdrawn else None

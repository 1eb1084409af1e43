"""Import of the trusted names in XMP as labels, and of the doubtful ones as suggestions."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event

from facespan.batching import split_batches
from facespan.collection.labeling import update_labels
from facespan.collection.records import FaceLabels, IndexResult
from facespan.collection.xmp_names import find_tagged_person
from facespan.collection.xmp_verification import TaggedFace, verify_tags
from facespan.errors import MediaError
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source, detect_media_kind
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus
from facespan.storage.xmp_store import hash_name
from facespan.xmp.reader import ImageRegions, read_image_regions
from facespan.xmp.sidecar_files import SidecarFinder
from facespan.xmp.tag_placement import list_person_names

_BATCH_FILES = 2_000  # each batch enrolls up to `MAX_ENROLLED_FACES` faces per name


class XmpImport:
    """One run of the import."""

    def __init__(self, resources: GalleryResources) -> None:
        self._resources, self._store, self._finder = resources, resources.store, SidecarFinder()
        self._label_count = 0
        self._doubtful_faces: dict[int, int] = {}  # file IDs by face ID
        self._suppressed_face_ids: set[int] = set()
        self._errors: dict[str, None] = {}  # an ordered set

    def import_changes(
        self, sources: Sequence[Source], result: IndexResult, *, rescan: bool, stop: Event | None
    ) -> IndexResult:
        """Import the XMP that has changed since the last run, and add the counts to `result`."""
        store = self._store
        changed = _list_changed_paths(store, self._finder, sources, rescan)
        for batch in split_batches(changed, _BATCH_FILES):
            if stop and stop.is_set():
                break
            signatures = dict(batch)
            paths = self._import_paths(signatures, requires_match=False)
            with store.write_transaction():
                store.xmp.save_signatures({path: signatures[path] for path in paths})
        # The new samples can confirm doubtful tags.
        if self._label_count and not (stop and stop.is_set()):
            for file_ids in split_batches(sorted({*self._doubtful_faces.values()}), _BATCH_FILES):
                path_lists = store.paths.list_file_paths(file_ids).values()
                self._import_paths([p for paths in path_lists for p in paths], requires_match=True)
        return replace(
            result,
            xmp_labels=self._label_count,
            xmp_errors=tuple(self._errors),
            xmp_doubtful=len(self._doubtful_faces),
            xmp_suppressed=len(self._suppressed_face_ids),
        )

    def _import_paths(self, paths: Iterable[str], requires_match: bool) -> list[str]:
        """Return those of `paths` that were read. The others have changed since their indexing."""
        store = self._store
        records = {
            path: record
            for path, record in sorted(store.paths.find_paths(paths).items())
            if record.status.is_same_version(FileStatus.from_path(path))
        }
        images = {
            path: (record, regions)
            for path, record in records.items()
            if (regions := self._read_regions(path))
        }
        faces = []
        if images:
            faces = verify_tags(self._resources, images, requires_match=requires_match)
        undecided = [face for face in faces if not face.is_decided_by_user]
        self._apply_labels([face for face in undecided if face.trusted_names])
        suggestions = {}
        for face in undecided:
            self._doubtful_faces.pop(face_id := face.record.id, None)
            if name := face.doubtful_name:
                suggestions[face_id], self._doubtful_faces[face_id] = name, face.record.file_id
            elif not face.tags:
                self._suppressed_face_ids.add(face_id)
        names = {face.record.id: face.trusted_names for face in faces if not face.is_tombstone}
        with store.write_transaction():
            store.xmp.save_suggestions({each.file_id for each in records.values()}, suggestions)
            store.xmp.save_name_hashes(
                {
                    face.labeled_face_id: {*map(hash_name, names[face.id])}
                    for face in store.collection.find_faces(names.keys())
                    if face.labeled_face_id and names[face.id]
                }
            )
        return [*records]

    def _read_regions(self, path: str) -> ImageRegions | None:
        """Return None unless `path` is an image with a named region."""
        try:
            if detect_media_kind(Path(path)) != "image":
                return None
            regions = read_image_regions(Path(path), self._finder)
        except MediaError as error:
            self._errors[f"{path}: {error}"] = None
            return None
        self._errors |= dict.fromkeys(regions.errors)
        return regions if list_person_names(regions) else None

    def _apply_labels(self, faces: Sequence[TaggedFace]) -> None:
        keys = {face.record.labeled_face_id: face.record.id for face in faces}
        hashes = self._store.xmp.load_name_hashes([*filter(None, keys)])
        known_hashes = {keys[key]: values for key, values in hashes.items()}
        targets = {
            face.record.id: target
            for face in faces
            if (name := _select_changed_name(face, known_hashes.get(face.record.id, set())))
            and (target := find_tagged_person(self._store, name).name) != face.label
        }
        if targets:
            change = update_labels(
                self._resources,
                targets.keys(),
                lambda labels: FaceLabels(labels.face_id, targets[labels.face_id], labels.rejected),
                origin="xmp",
            )
            self._label_count += len(change.previous)


def _list_changed_paths(
    store: GalleryStore, finder: SidecarFinder, sources: Sequence[Source], rescan: bool
) -> list[tuple[str, bytes]]:
    """List the paths whose content or sidecars differ from the last import, with signatures."""
    records = store.xmp.load_signatures(filter(None, resolve_source_paths(sources)))
    changed = []
    for path, (digest, imported_signature) in sorted(records.items()):
        statuses = map(FileStatus.from_path, finder.list_metadata_files(path))
        versions = [status[:3] for status in statuses if status]
        signature = hashlib.blake2b(digest + repr(versions).encode(), digest_size=8).digest()
        if rescan or signature != imported_signature:
            changed.append((path, signature))
    return changed


def _select_changed_name(face: TaggedFace, known_hashes: set[int]) -> str | None:
    """Return the name that an edit gave `face`, in whichever packet it was made."""
    names = face.trusted_names
    if new_names := [name for name in names if hash_name(name) not in known_hashes]:
        return new_names[0]
    is_withdrawn = face.label and hash_name(face.label) in known_hashes and face.label not in names
    return names[0] if is_withdrawn else None

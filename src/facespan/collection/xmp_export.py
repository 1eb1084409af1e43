"""Export of the names in the collection to XMP sidecars."""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

from facespan.collection.labeling import read_labels
from facespan.collection.queries import Paths, create_search, list_paths
from facespan.collection.records import XmpExportResult
from facespan.collection.search import FaceQuery, MatchedFace
from facespan.collection.xmp_names import TaggedPerson, find_tagged_person
from facespan.collection.xmp_recognition_check import compute_face_fingerprint, is_on_first_page
from facespan.errors import DataError, FacespanError
from facespan.extraction.extractor import ProgressCallback
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import is_under, resolve_root
from facespan.media.sources.source import detect_media_kind
from facespan.records import EnrollmentFailure
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus
from facespan.storage.xmp_store import hash_name, hash_occurrence
from facespan.xmp.regions import RegionRecord
from facespan.xmp.sidecar_files import SidecarFinder
from facespan.xmp.sidecar_writer import ExportedFace, write_sidecar

_BATCH_FILES = 256
_MAX_EXPORT_ID = 2**53  # the largest integer that JSON readers keep exactly
# Format 1 stored file names as they were given, without the working directory.
_UNKNOWN_PATH_ERROR = DataError(
    "the file's absolute path is unknown; run index first", reason_code="outdated_index"
)


def export_sidecars(
    resources: GalleryResources,
    paths: Paths | None,
    *,
    labels_only: bool,
    stranger_rate: float,
    progress: ProgressCallback | None,
    is_allowed: Callable[[str], bool] | None = None,
) -> XmpExportResult:
    """Implement `Gallery.export_xmp`. With `is_allowed`, no other path is read or written."""
    store, search = resources.store, create_search(resources, stranger_rate)
    roots = None if paths is None else frozenset(map(resolve_root, list_paths(paths)))
    for root in sorted(roots or ()):
        if not store.paths.list_file_ids_under(root):
            raise DataError(f"no file at or below {root} is indexed; run index first")
    file_ids = FaceQuery(roots=roots).list_file_ids(store)
    create_exporter = partial(
        _FileExporter,
        resources,
        SidecarFinder(is_allowed),
        store.xmp.list_export_ids(),
        cache(partial(_register_export, store)),
        cache(partial(find_tagged_person, store)),
        labels_only,
    )
    counts: Counter[bool | None] = Counter()
    failures = []
    for start in range(0, len(file_ids), _BATCH_FILES):
        batch = file_ids[start : start + _BATCH_FILES]
        faces_by_file = {
            faces[0].record.file_id: [face for face in faces if is_on_first_page(face.record)]
            for faces in search.match_files(batch)
        }
        _record_labels(store, [*chain.from_iterable(faces_by_file.values())])
        paths_by_file = store.paths.list_file_paths(batch)
        failures += [
            EnrollmentFailure.from_error(faces[0].record.file, _UNKNOWN_PATH_ERROR)
            for file_id, faces in faces_by_file.items()
            if file_id not in paths_by_file
            and any(face.record.file and _get_exported_name(face, labels_only) for face in faces)
        ]
        records = store.paths.find_paths(chain.from_iterable(paths_by_file.values()))
        for path, record in sorted(records.items()):
            if roots is None or is_under(path, roots):
                exporter = create_exporter(faces_by_file.get(record.file_id, []))
                try:
                    counts[exporter.export_file(Path(path), record.status)] += 1
                except FacespanError as error:
                    failures.append(EnrollmentFailure.from_error(path, error))
        if progress:
            progress(start + len(batch), len(file_ids))
    return XmpExportResult(counts[True], counts[False], tuple(failures))


@dataclass
class _FileExporter:
    """The `xmp.sidecar_writer.Exporter` for the `faces` of one file."""

    resources: GalleryResources
    finder: SidecarFinder
    earlier_export_ids: set[int]
    register_export: Callable[[], int]
    find_person: Callable[[str], TaggedPerson]
    labels_only: bool
    faces: Sequence[MatchedFace]

    def export_file(self, path: Path, status: FileStatus) -> bool | None:
        """Return the result of `write_sidecar`."""
        names = [_get_exported_name(face, self.labels_only) for face in self.faces]
        if not self.finder.can_export(path):
            raise DataError(
                "the file or its sidecar links outside the roots", reason_code="forbidden"
            )
        if not any(names) and not (
            self.finder.list_metadata_files(str(path)) and detect_media_kind(path) == "image"
        ):
            return None
        if not status.is_same_version(FileStatus.from_path(path)):
            raise DataError(
                "the file is missing or has changed since it was indexed; run index first",
                reason_code="outdated_index",
            )
        faces = [
            ExportedFace(
                face.record.template.observations[0].box,
                name,
                _is_label(face),
                compute_face_fingerprint(self.resources.store, face.record) if name else "",
            )
            for face, name in zip(self.faces, names, strict=True)
        ]
        return write_sidecar(path, faces, self, self.finder)

    def get_export_id(self) -> int:
        return self.register_export()

    def is_erased(self, name: str) -> bool:
        return self.find_person(name).is_erased

    def may_overrule(self, name: str, face_index: int, is_correction: bool) -> bool:
        store, key = self.resources.store, self.faces[face_index].record.labeled_face_id
        assert key is not None
        known_hashes = store.xmp.load_name_hashes([key]).get(key, set())
        if not known_hashes.isdisjoint((hash_name(name), hash_occurrence(name))):
            return True
        # An import has not applied the tag, so only a later decision of the user overrules it.
        is_noticed = hash_occurrence(name, 0) in known_hashes
        state = store.labels.load_states([key])[key]
        return state.origin == "user" and (is_noticed or not is_correction)

    def may_remove(self, record: RegionRecord, face_index: int | None) -> bool:
        person = self.find_person(record.name)
        if record.export_id in self.earlier_export_ids or person.is_erased:
            return True
        face = None if face_index is None else self.faces[face_index]
        key = face.record.labeled_face_id if face else None
        if face and key:
            if person.name in read_labels(self.resources, [face.record.id])[0].rejected:
                return True
            if (face.sighting.name, "label") == (record.name, record.source):
                return False
        if record.export_id is not None:
            return False
        # Version 0.2.0 did not record the writer, so only a decision in this gallery removes it.
        if record.source == "match":
            return person.id is not None and (bool(key) or person.name != record.name)
        known_hashes = self.resources.store.xmp.load_name_hashes([key] if key else [])
        return any(hash_name(record.name) in hashes for hashes in known_hashes.values())


def _register_export(store: GalleryStore) -> int:
    with store.write_transaction():
        store.xmp.add_export_id(export_id := 1 + secrets.randbelow(_MAX_EXPORT_ID))
    return export_id


def _get_exported_name(face: MatchedFace, labels_only: bool) -> str | None:
    return face.sighting.name if face.sighting.source == "label" or not labels_only else None


def _is_label(face: MatchedFace) -> bool:
    # An enrolled face has no label row, so nothing could stop its name from returning.
    return face.sighting.source == "label" and face.record.labeled_face_id is not None


def _record_labels(store: GalleryStore, faces: Sequence[MatchedFace]) -> None:
    """Record the exported labels as known, so that importing them undoes no later decision."""
    hashes = {
        key: hash_name(name)
        for face in faces
        if _is_label(face) and (key := face.record.labeled_face_id) and (name := face.sighting.name)
    }
    known = store.xmp.load_name_hashes(hashes.keys())
    if changed := {
        key: {value, *known.get(key, ())}
        for key, value in hashes.items()
        if value not in known.get(key, ())
    }:
        with store.write_transaction():
            store.xmp.save_name_hashes(changed)

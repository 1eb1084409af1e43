"""Export of the names in the collection to XMP sidecars."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from facespan.collection.queries import Paths, create_search, list_paths
from facespan.collection.records import XmpExportResult
from facespan.collection.search import FaceQuery, MatchedFace
from facespan.collection.xmp_import import is_on_first_page
from facespan.errors import DataError, FacespanError
from facespan.extraction.extractor import ProgressCallback
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import is_under, resolve_root
from facespan.media.sources.source import detect_media_kind
from facespan.records import EnrollmentFailure
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus
from facespan.storage.xmp_store import hash_name
from facespan.xmp.sidecar import NamedFace, get_sidecar_path, write_sidecar

_BATCH_FILES = 256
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
) -> XmpExportResult:
    """Write the sidecars of the indexed images under `paths`.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    paths, labels_only, stranger_rate, progress
        As the corresponding arguments of `Gallery.export_xmp`.

    Returns
    -------
    XmpExportResult
        The numbers of written and unchanged sidecars, and the failures.

    Raises
    ------
    DataError
        If no file at or below one of `paths` is indexed.
    """
    store, search = resources.store, create_search(resources, stranger_rate)
    query = FaceQuery(roots=None if paths is None else [*map(resolve_root, list_paths(paths))])
    for root in query.roots or ():
        if not store.paths.list_file_ids_under(root):
            raise DataError(f"no file at or below {root} is indexed; run index first")
    file_ids = search.list_file_ids(query)
    counts: Counter[bool] = Counter()
    failures = []
    for start in range(0, len(file_ids), _BATCH_FILES):
        batch = file_ids[start : start + _BATCH_FILES]
        faces_by_file = {
            faces[0].record.file_id: [
                face
                for face in faces
                if face.sighting.name
                and is_on_first_page(face.record)
                and (face.sighting.source == "label" or not labels_only)
            ]
            for faces in search.match_files(batch)
        }
        _record_labels(store, [face for faces in faces_by_file.values() for face in faces])
        paths_by_file = store.paths.list_file_paths(batch)
        failures += [
            EnrollmentFailure.from_error(faces[0].record.file, _UNKNOWN_PATH_ERROR)
            for file_id, faces in faces_by_file.items()
            if faces and faces[0].record.file and file_id not in paths_by_file
        ]
        records = store.paths.find_paths(chain.from_iterable(paths_by_file.values()))
        for path, record in sorted(records.items()):
            if query.roots is None or is_under(path, query.roots):
                faces = faces_by_file.get(record.file_id, [])
                try:
                    if (is_written := _export_file(Path(path), record.status, faces)) is not None:
                        counts[is_written] += 1
                except FacespanError as error:
                    failures.append(EnrollmentFailure.from_error(path, error))
        if progress:
            progress(start + len(batch), len(file_ids))
    return XmpExportResult(counts[True], counts[False], tuple(failures))


def _export_file(path: Path, status: FileStatus, faces: Sequence[MatchedFace]) -> bool | None:
    """Return whether the sidecar was written, or None if the file needs no sidecar."""
    if not faces and not (get_sidecar_path(path).exists() and detect_media_kind(path) == "image"):
        return None
    if not status.is_same_version(FileStatus.from_path(path)):
        raise DataError(
            "the file is missing or has changed since it was indexed; run index first",
            reason_code="outdated_index",
        )
    named_faces = (
        NamedFace(
            face.sighting.name or "", face.record.template.observations[0].box, _is_label(face)
        )
        for face in faces
    )
    return write_sidecar(path, named_faces)


def _is_label(face: MatchedFace) -> bool:
    # An enrolled face has no label row, so nothing could stop its name from returning.
    return face.sighting.source == "label" and face.record.labeled_face_id is not None


def _record_labels(store: GalleryStore, faces: Sequence[MatchedFace]) -> None:
    """Record the exported labels as known, so that importing them undoes no later decision."""
    hashes = {
        face.record.labeled_face_id or 0: hash_name(face.sighting.name or "")
        for face in faces
        if _is_label(face)
    }
    known = store.xmp.load_name_hashes(hashes.keys())
    if changed := {
        key: {value, *known.get(key, ())}
        for key, value in hashes.items()
        if value not in known.get(key, ())
    }:
        with store.write_transaction():
            store.xmp.save_name_hashes(changed)

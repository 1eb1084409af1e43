"""Writes extraction results to the collection, and keeps paths, face IDs and labels with them."""

import time
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from facespan.engines import Engine
from facespan.identification.correspondence import (
    FileVersion,
    MissingFaces,
    find_labeled_faces,
    pair_edited_faces,
)
from facespan.matching.thresholds import IdentityThresholds
from facespan.storage.collection_store import FileRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus, PathRecord
from facespan.templates import FaceTemplate

# Content that lost its last path may reappear later in the run. It expires if the run is killed.
_ORPHAN_TTL_SECONDS = 3600


class FileEntry(NamedTuple):
    """A file to store, under the name `file` that the caller used.

    `path` is canonical, and None for an upload. `status` dates from before the content was hashed.
    Without `templates`, the entry only records another path of indexed content.
    """

    file: str | None
    digest: bytes
    path: str | None
    status: FileStatus | None
    templates: Sequence[FaceTemplate] | None = None


class FileWriter:
    """Stores the files of one run. Every method requires the caller's write transaction.

    With `rescan`, new templates replace those of content that is already indexed. The caller
    finally deletes `orphan_ids`, the files that lost their last path, unless they got another.
    """

    def __init__(
        self, store: GalleryStore, engine: Engine, cropped: bool, rescan: bool = False
    ) -> None:
        self._store, self._engine = store, engine
        self._thresholds = IdentityThresholds.from_engine(engine)
        self._cropped, self._rescan = cropped, rescan
        self.orphan_ids: set[int] = set()

    def save_files(self, entries: Sequence[FileEntry], expires: float | None) -> None:
        """Store `entries` until the Unix time `expires`, or permanently with their paths."""
        store, collection = self._store, self._store.collection
        collection.delete_expired()
        if expires is not None:
            entries = [entry._replace(path=None) for entry in entries]
        known_paths = store.paths.find_paths(entry.path for entry in entries if entry.path)
        records = collection.find_files({entry.digest for entry in entries}, self._cropped)
        files = {record.digest: record for record in records}
        reserved_ids, written_digests = {record.id for record in records}, set()
        for entry in entries:
            previous, record = known_paths.get(entry.path or ""), files.get(entry.digest)
            if entry.templates is None or entry.digest in written_digests:
                continue
            if record is None:
                file_id = self._find_edited_file(previous, reserved_ids)
            elif self._rescan:
                file_id = record.id
            else:
                continue
            file_id = self._write_faces(entry, entry.templates, file_id, previous, expires)
            files[entry.digest] = FileRecord(file_id, entry.digest, has_erased_faces=False)
            written_digests.add(entry.digest)
        # An entry without templates can refer to content that was deleted since its lookup.
        entries = [entry for entry in entries if entry.digest in files]
        collection.renew_files({files[each.digest].id: each.file for each in entries}, expires)
        store.paths.save_paths(
            (each.path, files[each.digest].id, each.status)
            for each in entries
            if each.path and each.status
        )
        store.labels.update_paths({each.digest: each.path for each in entries if each.path})
        self.orphan_ids |= _release_files(
            store,
            {record.file_id for record in known_paths.values()}
            - {files[each.digest].id for each in entries},
        )

    @cached_property
    def _missing_faces(self) -> MissingFaces:
        return MissingFaces(self._store.labels)

    def _find_edited_file(self, previous: PathRecord | None, reserved_ids: set[int]) -> int | None:
        """Return the file that new content replaces, unless another path has or gets it."""
        if previous is None or previous.file_id in reserved_ids:
            return None
        paths = self._store.paths.list_file_paths([previous.file_id])[previous.file_id]
        reserved_ids.add(previous.file_id)
        return previous.file_id if len(paths) == 1 else None

    def _write_faces(
        self,
        entry: FileEntry,
        templates: Sequence[FaceTemplate],
        file_id: int | None,
        previous: PathRecord | None,
        expires: float | None,
    ) -> int:
        store, collection = self._store, self._store.collection
        version = FileVersion(entry.digest, templates, entry.path, previous and previous.digest)
        links: dict[int, int] = {}
        if store.labels:
            from facespan.identification.drawn_faces import restore_drawn_faces

            missing = self._missing_faces if entry.path else None
            links = find_labeled_faces(store.labels, self._thresholds, version, missing)
            if not self._cropped:
                templates, drawn_links = restore_drawn_faces(store.labels, self._engine, version)
                links |= drawn_links
        if file_id is None:
            file_id = collection.insert_file(entry.file, entry.digest, self._cropped, expires)
            face_ids = collection.insert_faces(file_id, templates)
        else:
            face_ids = self._replace_faces(file_id, entry.digest, templates)
        if links:
            # A concurrent change can have deleted one of the missing faces.
            existing_ids = store.labels.load_states(links.values()).keys()
            for index, key in ((index, key) for index, key in links.items() if key in existing_ids):
                store.labels.link_face(
                    key, face_ids[index], entry.digest, entry.path, templates[index]
                )
        return file_id

    def _replace_faces(
        self, file_id: int, digest: bytes, templates: Sequence[FaceTemplate]
    ) -> list[int]:
        """Replace the faces of a file. Those that are still there keep their ID and cluster."""
        collection, clusters = self._store.collection, self._store.clusters
        old_faces = collection.list_faces([file_id])
        members = clusters.list_members({face.cluster for face in old_faces if face.cluster})
        pairs = pair_edited_faces(self._thresholds, templates, [old.template for old in old_faces])
        collection.reset_file(file_id, digest, self._cropped)
        face_ids = collection.insert_faces(
            file_id, templates, {new: old_faces[old].id for new, old in pairs.items()}
        )
        clusters.restore_members({key: members[key] for key in face_ids if key in members})
        return face_ids


def delete_paths(store: GalleryStore, paths: Collection[str]) -> None:
    """Delete `paths` and the files that have no other, in the caller's write transaction."""
    file_ids = {record.file_id for record in store.paths.find_paths(paths).values()}
    store.paths.delete_paths(paths)
    store.collection.delete_temporary_files(_release_files(store, file_ids))


def _release_files(store: GalleryStore, file_ids: set[int]) -> set[int]:
    """Update files that lost a path: report another one, or let them expire and return them."""
    remaining = store.paths.list_file_paths(file_ids)
    store.collection.renew_files({file_id: paths[0] for file_id, paths in remaining.items()}, None)
    orphan_ids = file_ids - remaining.keys()
    store.collection.expire_files(orphan_ids, time.time() + _ORPHAN_TTL_SECONDS)
    return orphan_ids

"""Access to the indexed files and faces, exposed as `Gallery.kept`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from facespan.engines.settings import PathLike
from facespan.errors import MediaError, NotFoundError
from facespan.media.sources.source import Source
from facespan.records import IndexedFile, IndexedPath, Sighting
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus, PathRecord


class FaceCollection:
    """The files that `Gallery.index_files`, `cluster` and `identify(keep=...)` have indexed."""

    def __init__(self, store: GalleryStore) -> None:
        self._store = store

    def files(self) -> list[IndexedFile]:
        """List the unexpired files in the order of indexing. Copies are listed once."""
        return self._store.collection.list_files()

    def list_indexed_paths(self) -> list[IndexedPath]:
        """List the stored arguments of `Gallery.index_files`, each before the paths below it."""
        return [*self._store.paths.load_indexed_paths().values()]

    def remove_paths(self, paths: PathLike | Iterable[PathLike]) -> int:
        """Stop updating paths, and drop their files from the collection. Labels and samples stay.

        Parameters
        ----------
        paths : path or iterable of paths
            Indexed files or directories. The files that another indexed path covers stay.

        Returns
        -------
        int
            The number of files that were dropped. Nothing on the disk is changed.

        Raises
        ------
        NotFoundError
            If nothing at or below one of `paths` is indexed.
        UsageError
            If `paths` are only parts of an indexed directory.
        """
        from facespan.collection.indexed_paths import remove_paths

        return remove_paths(self._store, paths)

    def get_paths(self, file_id: int) -> list[str]:
        """List the paths at which the content of an indexed file was found.

        Parameters
        ----------
        file_id : int
            An `IndexedFile.id` or a `Sighting.file_id`.

        Returns
        -------
        list of str
            The sorted absolute paths; empty for an upload or an in-memory input.

        Raises
        ------
        NotFoundError
            If the file does not exist or has expired.
        """
        with self._store.read_transaction():
            if not self._store.collection.list_files([file_id]):
                raise NotFoundError(f"there is no indexed file {file_id}")
            return self._store.paths.list_file_paths([file_id]).get(file_id, [])

    def locate_file(self, file_id: int) -> Path | None:
        """Return a path at which an indexed file still has the content that was indexed.

        It is None for an upload, and if each copy is missing or has changed. `file_id` and
        `NotFoundError` are as in `get_paths`.
        """
        records = self._store.paths.find_paths(self.get_paths(file_id))
        return next((Path(x) for x in records if has_indexed_content(x, records[x])), None)

    def get_frame(self, file_id: int) -> bytes | None:
        """Return the best frame of a stored live track as a JPEG file, with other faces masked.

        It is None unless `file_id`, which is as in `get_paths`, is an unexpired live track.
        """
        is_current = self._store.collection.list_files([file_id])
        return self._store.sightings.find_frame(file_id) if is_current else None

    def locate_videos(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        """Prepare search results for `write_reel` or `format_timeline`, which open the videos.

        Parameters
        ----------
        sightings : iterable of Sighting
            Results of `Gallery.find_faces`. Those of photos and live sources are omitted.

        Returns
        -------
        list of Sighting
            One for each track, whose `file` is a path that still has the indexed content.

        Raises
        ------
        NotFoundError
            If each copy of a video is missing or has changed.
        """
        rows = {
            row.face_id: row for row in sightings if row.start is not None and not row.timestamp
        }
        paths: dict[int | None, str] = {}
        for row in rows.values():
            if row.file_id not in paths:
                if not (row.file_id and (path := self.locate_file(row.file_id))):
                    raise NotFoundError(
                        f"{row.file} is missing, or has changed since it was indexed; to update"
                        " the collection, run: facespan index"
                    )
                paths[row.file_id] = str(path)
        return [replace(row, file=paths[row.file_id]) for row in rows.values()]

    def crop(self, face: int) -> bytes:
        """Return the best crop of the `Sighting.face_id` or `IndexedFace.id` `face`, as JPEG.

        It raises `NotFoundError` if the face does not exist or has expired.
        """
        return self._store.collection.get_crops(face)[0].jpeg

    def count_unindexed_labels(self) -> int:
        """Count the labels that have outlived their files. ``clear(labels=True)`` erases them."""
        return self._store.labels.count_unindexed()

    def clear(self, *, labels: bool = False) -> None:
        """Erase all indexed paths, files, faces and clusters.

        Parameters
        ----------
        labels : bool, default False
            Whether to erase all labels too. Otherwise they apply again when their files return,
            and those of files with a path keep the crop and the embedding of their face.
        """
        with self._store.erase_transaction():
            self._store.collection.delete_all()
            self._store.paths.delete_indexed_paths(self._store.paths.load_indexed_paths())
            if labels:
                self._store.labels.delete_labeled_faces(None)
                self._store.delete_unused_people()
                self._store.xmp.delete_former_names()

    def clear_temporary_files(self) -> None:
        """Erase the indexed files that have an expiry time, except the stored live tracks.

        Samples stay. A label keeps only the hash of the file and the position of the face.
        """
        with self._store.erase_transaction():
            self._store.collection.delete_temporary_files()

    def delete_expired(self) -> None:
        """Delete the expired files, which queries already exclude."""
        self._store.erase_expired()


def has_indexed_content(path: str, record: PathRecord) -> bool:
    """Test whether `path` still has the content of `record`. Only a touched file is hashed."""
    with suppress(MediaError):
        is_untouched = record.status.is_same_version(FileStatus.from_path(path))
        return is_untouched or Source(Path(path)).compute_digest() == record.digest
    return False

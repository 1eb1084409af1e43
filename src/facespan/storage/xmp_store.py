"""Storage of what has been exchanged through XMP, by which an import applies only changes."""

import os
import struct
import zlib
from collections.abc import Collection, Iterable, Mapping

from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import execute_in_batches


def hash_name(name: str) -> int:
    """Return the checksum under which `name` is recorded, so that no erased name is stored."""
    return zlib.crc32(name.encode())


class XmpStore:
    """Access to the XMP state of paths and labels. Writes require a write transaction.

    Parameters
    ----------
    database : Database
        The gallery's connection.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def load_signatures(self, paths: Iterable[str]) -> dict[str, tuple[bytes, bytes | None]]:
        """Return the digest and the last imported signature of each of `paths` that is indexed."""
        query = (
            "SELECT path, digest, xmp_signature FROM kept_paths"
            " JOIN kept_files ON kept_files.id = kept_file WHERE path IN ({})"
        )
        rows = execute_in_batches(self._database, query, {*map(os.fsencode, paths)})
        return {os.fsdecode(path): (digest, signature) for path, digest, signature in rows}

    def save_signatures(self, signatures: Mapping[str, bytes]) -> None:
        """Record by path the `signatures` of the imported content and sidecars."""
        self._database.execute_many(
            "UPDATE kept_paths SET xmp_signature = ? WHERE path = ?",
            ((signature, os.fsencode(path)) for path, signature in signatures.items()),
        )

    def load_name_hashes(self, labeled_face_ids: Collection[int]) -> dict[int, set[int]]:
        """Return the names that XMP last had for those of `labeled_face_ids` that have a record."""
        query = "SELECT id, xmp_names FROM labeled_faces WHERE xmp_names IS NOT NULL AND id IN ({})"
        return {
            key: {value for (value,) in struct.iter_unpack("<I", packed)}
            for key, packed in execute_in_batches(self._database, query, labeled_face_ids)
        }

    def save_name_hashes(self, hashes: Mapping[int, Collection[int]]) -> None:
        """Record name `hashes` by labeled face ID. Clearing such a label leaves a tombstone."""
        self._database.execute_many(
            "UPDATE labeled_faces SET xmp_names = ?, imported = TRUE WHERE id = ?",
            ((struct.pack(f"<{len(values)}I", *values), key) for key, values in hashes.items()),
        )

"""Storage of what a gallery knows about the XMP that it has read and written."""

import os
import struct
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from facespan.array_types import FloatArray
from facespan.person_names import compute_name_key
from facespan.storage.sql_batching import Store, unpack_embeddings

SignatureColumn = Literal["xmp_signature", "date_signature"]

# A suggestion is hidden, and not deleted, by the user's decision, so that an undo restores it.
_SELECT_OPEN_SUGGESTIONS = (
    "SELECT face, xmp_suggestions.name FROM xmp_suggestions"
    " JOIN kept_faces ON kept_faces.id = face WHERE NOT EXISTS (SELECT 1 FROM labeled_faces"
    " WHERE labeled_faces.id = labeled_face AND origin <> 'xmp') ORDER BY face"
)


def hash_name(name: str) -> int:
    """Return the 32-bit checksum under which `name` is recorded in place of its text."""
    return zlib.crc32(name.encode())


def hash_occurrence(name: str, number: int = 1) -> int:
    """Return a checksum which records that a face had the tag `name`, and not that it was applied.

    `number` counts the tags of the face with that name. 0 marks a correction that was noticed.
    """
    return hash_name(f"{name}\n{number}")


def pack_hashes(hashes: Collection[int] | None) -> bytes | None:
    """Return the value of the column `xmp_names`."""
    return None if hashes is None else struct.pack(f"<{len(hashes)}I", *sorted(hashes))


def unpack_hashes(packed: bytes) -> list[int]:
    return [value for (value,) in struct.iter_unpack("<I", packed)]


class XmpStore(Store):
    """Access to the XMP state of paths, labels and names. Writes require a write transaction."""

    def load_signatures(
        self, paths: Iterable[str], column: SignatureColumn
    ) -> dict[str, tuple[bytes, bytes | None]]:
        """Return the digest and the signature in `column` of each of `paths` that is indexed."""
        query = (
            f"SELECT path, digest, {column} FROM kept_paths"
            " JOIN kept_files ON kept_files.id = kept_file WHERE path IN ({})"
        )
        rows = self._execute_in_batches(query, {*map(os.fsencode, paths)})
        return {os.fsdecode(path): (digest, signature) for path, digest, signature in rows}

    def save_signatures(self, signatures: Mapping[str, bytes], column: SignatureColumn) -> None:
        """Record by path the `signatures` of the imported content and sidecars."""
        self._execute_many(
            f"UPDATE kept_paths SET {column} = ? WHERE path = ?",
            ((signature, os.fsencode(path)) for path, signature in signatures.items()),
        )

    def load_name_hashes(self, labeled_face_ids: Collection[int]) -> dict[int, set[int]]:
        """Return the names that XMP last had for those of `labeled_face_ids` that have a record."""
        query = "SELECT id, xmp_names FROM labeled_faces WHERE xmp_names IS NOT NULL AND id IN ({})"
        rows = self._execute_in_batches(query, labeled_face_ids)
        return {key: {*unpack_hashes(packed)} for key, packed in rows}

    def save_name_hashes(self, hashes: Mapping[int, Collection[int]]) -> None:
        """Record name `hashes` by labeled face ID. Clearing such a label leaves a tombstone."""
        self._execute_many(
            "UPDATE labeled_faces SET xmp_names = ?, imported = TRUE WHERE id = ?",
            ((pack_hashes(values), key) for key, values in hashes.items()),
        )

    def load_label_embeddings(self, person_ids: Collection[int]) -> list[tuple[int, FloatArray]]:
        """Return the person ID and the embedding of each label of `person_ids`."""
        query = (
            "SELECT person, descriptor FROM labeled_faces WHERE descriptor IS NOT NULL AND NOT"
            " EXISTS (SELECT 1 FROM kept_faces WHERE labeled_face = labeled_faces.id AND drawn)"
            " AND person IN ({})"
        )
        rows = self._execute_in_batches(query, person_ids)
        return [(person_id, unpack_embeddings(packed)[0]) for person_id, packed in rows]

    def find_former_names(self, names: Iterable[str]) -> dict[str, int | None]:
        """Return the person who had each of `names` before a rename; None for an erased one."""
        hashes = {name: (hash_name(name), hash_name(compute_name_key(name))) for name in names}
        query = "SELECT name_hash, person FROM former_names WHERE name_hash IN ({})"
        keys = {value for pair in hashes.values() for value in pair}
        people = dict(self._execute_in_batches(query, keys))
        return {name: people[key] for name, pair in hashes.items() for key in pair if key in people}

    def is_on_erased_face(self, name: str) -> bool:
        """Return whether `name` was in a tag on a face of a person who was removed."""
        hashes = map(hash_occurrence, (name, compute_name_key(name)))
        return bool(self._execute("SELECT 1 FROM former_names WHERE name_hash IN (?, ?)", *hashes))

    def erase_names(self, person_id: int, name: str, tag_names: Iterable[str]) -> None:
        """Keep tags from creating a person again, under their names or their faces' `tag_names`.

        Call it before the person's labels are erased.
        """
        self.save_former_name(name, None)
        self._execute("UPDATE former_names SET person = NULL WHERE person = ?", person_id)
        rows = self._execute(
            "SELECT DISTINCT xmp_names FROM labeled_faces"
            " WHERE person = ? AND xmp_names IS NOT NULL",
            person_id,
        )
        hashes = {value for (packed,) in rows for value in unpack_hashes(packed)}
        hashes |= {hash_occurrence(compute_name_key(each)) for each in tag_names}
        statement = "INSERT INTO former_names VALUES (?, NULL) ON CONFLICT DO NOTHING"
        self._execute_many(statement, zip(hashes))
        # The spelling of another person stays, because that name is not erased.
        rows = self._execute(
            "SELECT DISTINCT name FROM xmp_suggestions"
            " WHERE name NOT IN (SELECT name FROM people WHERE id <> ?)",
            person_id,
        )
        former = self.find_former_names(names := [suggested for (suggested,) in rows])
        erased = [
            each
            for each in names
            if (former[each] is None if each in former else self.is_on_erased_face(each))
        ]
        self._execute_in_batches("DELETE FROM xmp_suggestions WHERE name IN ({})", erased)

    def delete_former_names(self) -> None:
        self._execute("DELETE FROM former_names")

    def list_export_ids(self) -> set[int]:
        """Return the random IDs of the exports that this gallery has run."""
        return {key for (key,) in self._execute("SELECT id FROM xmp_exports")}

    def add_export_id(self, export_id: int) -> None:
        """Record an export, before it writes its first sidecar."""
        self._execute("INSERT INTO xmp_exports VALUES (?)", export_id)

    def load_suggestions(self) -> dict[int, str]:
        """Return the name in a doubtful tag by face ID, for the faces that await a decision."""
        return dict(self._execute(_SELECT_OPEN_SUGGESTIONS))

    def find_suggestions(self, face_ids: Collection[int]) -> dict[int, str]:
        """Return the name in the doubtful tag of each of `face_ids` that has one, open or not."""
        query = "SELECT face, name FROM xmp_suggestions WHERE face IN ({})"
        return dict(self._execute_in_batches(query, face_ids))

    def save_suggestions(self, file_ids: Collection[int], names: Mapping[int, str]) -> None:
        """Replace the suggestions for the faces of `file_ids` with `names`, by face ID."""
        statement = (
            "DELETE FROM xmp_suggestions"
            " WHERE face IN (SELECT id FROM kept_faces WHERE kept_file IN ({}))"
        )
        self._execute_in_batches(statement, file_ids)
        self._execute_many(
            "INSERT INTO xmp_suggestions SELECT id, ? FROM kept_faces WHERE id = ?",
            ((name, face_id) for face_id, name in names.items()),
        )

    def save_former_name(self, name: str, person_id: int | None) -> None:
        """Record that `name` now means `person_id`, or an erased person for None."""
        self._execute(
            "INSERT INTO former_names VALUES (?, ?)"
            " ON CONFLICT (name_hash) DO UPDATE SET person = excluded.person",
            *(hash_name(compute_name_key(name)), person_id),
        )

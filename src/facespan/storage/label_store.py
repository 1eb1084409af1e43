"""Storage of labels, which are user data and outlive the indexed files that they refer to.

A labeled face holds the decisions, and an embedding and a crop by which an edited copy of the face
is recognized. It has one region for each version of its file.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from facespan.array_types import FloatArray
from facespan.batching import group_values
from facespan.records import Box
from facespan.storage.sighting_store import SightingStore
from facespan.storage.sql_batching import (
    Store,
    insert_row,
    pack_embeddings,
    pack_path,
    unpack_embeddings,
)
from facespan.templates import FaceCrop, FaceTemplate

LabelOrigin = Literal["user", "xmp", "erasure"]
"""Who decided. A decision of the user replaces one from XMP, and never the reverse.

"erasure" marks the tombstone of an erased label. It has only regions, and keeps XMP from naming
the face again.
"""

_SELECT_REGIONS = (
    "SELECT labeled_face, digest, x, y, width, height, page, start, finish, descriptor"
    " FROM label_regions JOIN labeled_faces ON id = labeled_face WHERE "
)
_UNINDEXED = "NOT EXISTS (SELECT 1 FROM kept_faces WHERE labeled_face = labeled_faces.id)"


class LabelState(NamedTuple):
    """The decisions about one face. `origin` is who decided last.

    A face that XMP ever labeled (`was_imported`) is retained without labels, as a tombstone. Empty
    labels from the user exempt a face from the rejections of its copies. `was_enrolled` means that
    naming it created samples, which clearing the name deletes.
    """

    person_id: int | None = None
    ignored: bool = False
    rejected_ids: frozenset[int] = frozenset()
    origin: LabelOrigin = "user"
    was_imported: bool = False
    was_enrolled: bool = False


class LabelRegion(NamedTuple):
    """The position of a labeled face in one version of its file.

    A track has the `box` of its best frame, and `start` and `end` in seconds. `embedding` is None
    if it was erased, or if the current engine could not compute it.
    """

    labeled_face_id: int
    digest: bytes
    box: Box
    page: int | None
    start: float | None
    end: float | None
    embedding: FloatArray | None


class LabelStore(Store):
    """Access to labels. It is truthy if there is any. Writes require a write transaction."""

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM labeled_faces LIMIT 1"))

    def load_states(self, labeled_face_ids: Collection[int]) -> dict[int, LabelState]:
        query = "SELECT labeled_face, person FROM rejections WHERE labeled_face IN ({})"
        rejected = group_values(self._execute_in_batches(query, labeled_face_ids))
        query = "SELECT id, person, ignored, origin, imported, enrolled FROM labeled_faces"
        rows = self._execute_in_batches(query + " WHERE id IN ({})", labeled_face_ids)
        return {
            key: LabelState(
                person_id,
                bool(ignored),
                frozenset(rejected.get(key, ())),
                origin,
                *map(bool, flags),
            )
            for key, person_id, ignored, origin, *flags in rows
        }

    def load_rejected_embeddings(
        self, person_ids: Collection[int] | None
    ) -> dict[int, list[FloatArray]]:
        """Return the embeddings of the faces that were rejected for `person_ids`, or for anyone."""
        query = (
            "SELECT rejections.person, descriptor FROM rejections JOIN labeled_faces"
            " ON id = labeled_face WHERE descriptor IS NOT NULL"
            " AND (labeled_faces.person IS NULL OR labeled_faces.person <> rejections.person)"
        )
        rows = self._execute_for_keys(query, "rejections.person", person_ids)
        return group_values((key, unpack_embeddings(packed)[0]) for key, packed in rows)

    def find_regions(self, digests: Collection[bytes]) -> list[LabelRegion]:
        query = _SELECT_REGIONS + "digest IN ({})"
        return _parse_regions(self._execute_in_batches(query, digests))

    def find_regions_at_path(self, path: str) -> list[LabelRegion]:
        """Return the regions of the contents that were last seen at `path`."""
        return _parse_regions(self._execute(_SELECT_REGIONS + "file = ?", pack_path(path)))

    def list_paths(self) -> list[str]:
        """Return the paths at which labeled contents were last seen."""
        query = "SELECT DISTINCT file FROM label_regions WHERE file IS NOT NULL"
        return [os.fsdecode(path) for (path,) in self._execute(query)]

    def find_regions_with_box(self, box: Box) -> list[LabelRegion]:
        """Return the regions of any content that have exactly the position and size of `box`."""
        query = _SELECT_REGIONS + "x = ? AND y = ? AND width = ? AND height = ?"
        return _parse_regions(self._execute(query, *box))

    def list_digests(self, labeled_face_ids: Collection[int]) -> dict[int, set[bytes]]:
        """Return the content digests of all versions of each of `labeled_face_ids`."""
        query = "SELECT labeled_face, digest FROM label_regions WHERE labeled_face IN ({})"
        digests = group_values(self._execute_in_batches(query, labeled_face_ids))
        return {key: set(values) for key, values in digests.items()}

    def list_file_ids(self, person_id: int) -> set[int]:
        """Return the indexed files in which a face is labeled or enrolled as `person_id`."""
        sample_digests = "SELECT digest FROM samples WHERE person = ? AND digest IS NOT NULL"
        queries = (
            f"SELECT id FROM kept_files WHERE digest IN ({sample_digests})",
            "SELECT kept_file FROM kept_faces"
            " WHERE labeled_face IN (SELECT id FROM labeled_faces WHERE person = ?)",
            "SELECT kept_file FROM kept_faces WHERE labeled_face IN"
            f" (SELECT labeled_face FROM label_regions WHERE digest IN ({sample_digests}))",
        )
        return {key for query in queries for (key,) in self._execute(query, person_id)}

    def list_ignored_file_ids(self) -> set[int]:
        rows = self._execute(
            "SELECT kept_file FROM kept_faces"
            " WHERE labeled_face IN (SELECT id FROM labeled_faces WHERE ignored)"
        )
        return {key for (key,) in rows}

    def count_labels(self, person_id: int) -> tuple[int, int]:
        """Return the numbers of faces that are named as and rejected for `person_id`."""
        [(named_count, rejected_count)] = self._execute(
            "SELECT (SELECT count(*) FROM labeled_faces WHERE person = ?),"
            " (SELECT count(*) FROM rejections WHERE person = ?)",
            *(person_id, person_id),
        )
        return named_count, rejected_count

    def count_unindexed(self) -> int:
        """Return the number of labeled faces whose file is not in the collection."""
        return int(self._execute(f"SELECT count(*) FROM labeled_faces WHERE {_UNINDEXED}")[0][0])

    def get_dimensions(self) -> int | None:
        """Return the embedding dimension, or None if no labeled face has an embedding."""
        query = "SELECT descriptor FROM labeled_faces WHERE descriptor IS NOT NULL LIMIT 1"
        rows = self._execute(query)
        return unpack_embeddings(rows[0][0]).size if rows else None

    def list_ids_with_crops(self) -> list[int]:
        return [key for (key,) in self._execute("SELECT labeled_face FROM label_crops")]

    def find_crop(self, labeled_face_id: int) -> tuple[FaceCrop, bool] | None:
        """Return the crop of `labeled_face_id`, and whether its whole image was the face."""
        rows = self._execute(
            "SELECT jpeg, cropped, x, y, width, height FROM label_crops WHERE labeled_face = ?",
            labeled_face_id,
        )
        return next(((FaceCrop(jpeg, Box(*box)), bool(flag)) for jpeg, flag, *box in rows), None)

    def create_labeled_face(self, crop_face_id: int | None) -> int:
        """Add a labeled face with the best crop of `crop_face_id`, if any; return its ID."""
        key = insert_row(self._database, "labeled_faces", origin="user")
        self._execute(
            "INSERT INTO label_crops SELECT ?, cropped, x, y, width, height, jpeg FROM kept_crops"
            " JOIN kept_faces ON kept_faces.id = face JOIN kept_files ON kept_files.id = kept_file"
            " WHERE face = ? AND look = 0",
            *(key, crop_face_id),
        )
        return key

    def link_face(
        self,
        labeled_face_id: int,
        face_id: int,
        digest: bytes,
        path: str | None,
        template: FaceTemplate,
    ) -> None:
        """Attach labels to the indexed face `face_id`, and record its region and embedding."""
        best = template.observations[0]
        self._execute(
            "UPDATE kept_faces SET labeled_face = ? WHERE id = ?", labeled_face_id, face_id
        )
        if not self._execute(
            "UPDATE labeled_faces SET descriptor = ? WHERE id = ? AND origin <> 'erasure'"
            " RETURNING id",
            *(pack_embeddings(best.embedding), labeled_face_id),
        ):
            path = None  # a tombstone stores neither an embedding nor a path
        self._execute(
            "INSERT INTO label_regions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (labeled_face, digest) DO NOTHING",
            *(labeled_face_id, digest, pack_path(path), *best.box),
            *(template.page, template.start, template.end),
        )

    def update_paths(self, paths: Mapping[bytes, str]) -> None:
        """Record the `paths`, by content digest, at which the contents were last seen."""
        self._execute_many(
            "UPDATE label_regions SET file = ? WHERE digest = ? AND EXISTS"
            " (SELECT 1 FROM labeled_faces WHERE id = labeled_face AND origin <> 'erasure')",
            ((pack_path(path), digest) for digest, path in paths.items()),
        )

    def save_states(self, states: Mapping[int, LabelState]) -> None:
        """Write `states` by labeled face ID, and delete the faces that have no label left."""
        self._execute_in_batches("DELETE FROM rejections WHERE labeled_face IN ({})", states)
        self._execute_many(
            "INSERT INTO rejections VALUES (?, ?)",
            ((key, person_id) for key, state in states.items() for person_id in state.rejected_ids),
        )
        self._execute_many(
            "UPDATE labeled_faces SET person = ?, ignored = ?, origin = ?, imported = ?,"
            " enrolled = ? WHERE id = ?",
            ((*state[:2], *state[3:], key) for key, state in states.items()),
        )
        SightingStore(self._database).update_expiry(states.keys())
        self._delete_if_unused(states.keys())

    def replace_embeddings(self, embeddings: Mapping[int, FloatArray]) -> None:
        """Set the embeddings of another engine by labeled face ID, and discard all others."""
        self._execute("UPDATE labeled_faces SET descriptor = NULL")
        self._execute_many(
            "UPDATE labeled_faces SET descriptor = ? WHERE id = ?",
            ((pack_embeddings(embedding), key) for key, embedding in embeddings.items()),
        )

    def merge_people(self, person_id: int, target_id: int) -> None:
        """Transfer the labels of `person_id` to `target_id`. A name outranks a rejection."""
        self._execute("UPDATE labeled_faces SET person = ? WHERE person = ?", target_id, person_id)
        self._execute(
            "INSERT INTO rejections SELECT labeled_face, ? FROM rejections WHERE person = ?"
            " ON CONFLICT DO NOTHING",
            *(target_id, person_id),
        )
        self._execute(
            "DELETE FROM rejections WHERE person = ?"
            " AND labeled_face IN (SELECT id FROM labeled_faces WHERE person = ?)",
            *(target_id, target_id),
        )

    def delete_rejections(self, person_id: int) -> None:
        """Delete the rejections of `person_id`, and the labeled faces that had no other label."""
        statement = "DELETE FROM rejections WHERE person = ? RETURNING labeled_face"
        self._delete_if_unused([key for (key,) in self._execute(statement, person_id)])

    def detach_rejected_faces(self, person_id: int) -> None:
        """Unname the faces of `person_id` whose rejections of others must outlive the person."""
        self._execute(
            "UPDATE labeled_faces SET person = NULL, enrolled = FALSE, origin = 'user',"
            " xmp_names = NULL WHERE person = ? AND EXISTS (SELECT 1 FROM rejections"
            " WHERE labeled_face = labeled_faces.id AND rejections.person <> ?)",
            *(person_id, person_id),
        )

    def erase_labels(self, person_id: int) -> set[int]:
        """Replace the labels of `person_id` that XMP also has by tombstones; return their IDs."""
        rows = self._execute(
            "UPDATE labeled_faces SET person = NULL, origin = 'erasure', enrolled = FALSE,"
            " descriptor = NULL, xmp_names = NULL WHERE person = ? AND imported RETURNING id",
            person_id,
        )
        labeled_face_ids = {key for (key,) in rows}
        for statement in (
            "DELETE FROM label_crops WHERE labeled_face IN ({})",
            "DELETE FROM rejections WHERE labeled_face IN ({})",
            "UPDATE label_regions SET file = NULL WHERE labeled_face IN ({})",
        ):
            self._execute_in_batches(statement, labeled_face_ids)
        return labeled_face_ids

    def erase_pathless_faces(self) -> None:
        """Erase the crop and embedding of each label that has neither an indexed face nor a path.

        Such a label is that of an erased upload. Its regions still apply it to the same content.
        """
        selection = (
            "SELECT id FROM labeled_faces"
            " WHERE id IN (SELECT labeled_face FROM label_regions WHERE file IS NULL)"
            f" AND {_UNINDEXED} AND NOT EXISTS (SELECT 1 FROM label_regions"
            " WHERE labeled_face = labeled_faces.id AND file IS NOT NULL)"
        )
        self._execute(f"DELETE FROM label_crops WHERE labeled_face IN ({selection})")
        self._execute(
            "UPDATE labeled_faces SET descriptor = NULL"
            f" WHERE descriptor IS NOT NULL AND id IN ({selection})"
        )

    def delete_labeled_faces(self, labeled_face_ids: Collection[int] | None) -> None:
        """Delete `labeled_face_ids`, or all labeled faces, with their regions and crops."""
        self._execute_for_keys("DELETE FROM labeled_faces WHERE TRUE", "id", labeled_face_ids)

    def _delete_if_unused(self, labeled_face_ids: Collection[int]) -> None:
        statement = (
            "DELETE FROM labeled_faces WHERE person IS NULL AND NOT ignored AND NOT imported"
            " AND NOT EXISTS (SELECT 1 FROM rejections WHERE labeled_face = id) AND id IN ({})"
        )
        self._execute_in_batches(statement, labeled_face_ids)


def _parse_regions(rows: Iterable[Any]) -> list[LabelRegion]:
    return [
        LabelRegion(
            *(key, digest, Box(*box), page, start, end),
            None if packed is None else unpack_embeddings(packed)[0],
        )
        for key, digest, *box, page, start, end, packed in rows
    ]

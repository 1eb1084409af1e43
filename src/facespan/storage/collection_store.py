"""Storage of the collection's contents: files keyed by digest, and their faces."""

import struct
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from facespan.array_types import FloatArray
from facespan.batching import group_values
from facespan.errors import NotFoundError
from facespan.records import Box, IndexedFile
from facespan.storage.label_store import LabelStore
from facespan.storage.sighting_store import IS_SIGHTING, SightingStore
from facespan.storage.sql_batching import (
    Store,
    insert_row,
    pack_embeddings,
    pack_path,
    reserve_ids,
    unpack_embeddings,
    unpack_path,
)
from facespan.templates import (
    FaceCrop,
    FaceObservation,
    FaceQuality,
    FaceTemplate,
    average_quality_values,
)

_OBSERVATION_STRUCT = struct.Struct("<4id i3d")  # box, timestamp and four quality measures
NOT_EXPIRED = "(expires IS NULL OR expires > ?)"
FROM_FACES = (
    "FROM kept_faces JOIN kept_files ON kept_files.id = kept_file"
    f" LEFT JOIN labeled_faces ON labeled_faces.id = labeled_face WHERE {NOT_EXPIRED}"
)
_SELECT_FACES = (
    "SELECT kept_faces.id, kept_file, file, digest, kept_files.cropped, cluster, labeled_face,"
    " ignored, prominence, start, finish, track, page, looks, descriptors, qualities, captured_at,"
    f" drawn {FROM_FACES}"
)
# A drawn face that lost its name is retained for an undo, and only its ID finds it.
_IS_LISTED = (
    "(NOT drawn OR EXISTS (SELECT 1 FROM labeled_faces AS label"
    " WHERE label.id = labeled_face AND label.person IS NOT NULL))"
)
_SELECT_EMBEDDINGS = "SELECT id, kept_file, descriptors FROM kept_faces"

EmbeddingRow = tuple[int, int, bytes]
"""The ID of a face, the ID of its file, and its embeddings as little-endian float32 values."""


class IndexedFaceRecord(NamedTuple):
    """An indexed face or track, without its crops. `file` is the name that was last stored."""

    id: int
    file_id: int
    file: str | None
    digest: bytes
    cropped: bool
    cluster: int | None
    labeled_face_id: int | None
    ignored: bool
    template: FaceTemplate
    captured_at: str | None = None


class FileRecord(NamedTuple):
    """The state of indexed content. With `has_erased_faces`, its stored faces are incomplete."""

    id: int
    digest: bytes
    has_erased_faces: bool


class DateRange(NamedTuple):
    """Inclusive bounds on capture dates, of any precision. Without any, it selects no date."""

    since: str | None
    until: str | None


class CollectionStore(Store):
    """Access to indexed files and faces.

    Queries exclude expired files even before `delete_expired` removes them. The store is truthy
    if it contains any file, expired or not. Writes require the caller's write transaction.
    """

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM kept_files LIMIT 1"))

    def list_files(self, file_ids: Collection[int] | None = None) -> list[IndexedFile]:
        """Return the unexpired files among `file_ids`, or all, in ID order."""
        query = (
            "SELECT id, file, (SELECT count(*) FROM kept_faces WHERE kept_file = kept_files.id"
            f" AND {_IS_LISTED}), expires, captured_at FROM kept_files WHERE {NOT_EXPIRED}"
        )
        rows = self._select_rows(query, "id", file_ids, "id")
        return [IndexedFile(file_id, unpack_path(path), *fields) for file_id, path, *fields in rows]

    def count_files(self) -> int:
        """Return the number of files, expired or not."""
        return int(self._execute("SELECT count(*) FROM kept_files")[0][0])

    def list_file_ids(self, *, include_temporary: bool) -> list[int]:
        """Return the sorted IDs of unexpired files; of uploads only with `include_temporary`."""
        query = "SELECT id FROM kept_files WHERE expires IS NULL"
        rows = self._execute(query)
        query = "SELECT id FROM kept_files WHERE expires > ?"
        rows += self._execute(
            query if include_temporary else f"{query} AND {IS_SIGHTING}", time.time()
        )
        return sorted(file_id for (file_id,) in rows)

    def list_file_ids_between(self, dates: DateRange, *, include_temporary: bool) -> list[int]:
        """Return those of `list_file_ids` whose date overlaps `dates`, as 1987 does 1987-06."""
        condition, bounds = "captured_at IS NULL", []
        if any(dates):
            since, until = dates.since or "0000", dates.until or ""
            condition = "(captured_at BETWEEN ? AND ? OR captured_at IN (?, ?))"
            bounds = [since, until + "9999-99-99T99:99:99"[len(until) :], since[:4], since[:7]]
        query = (  # CASE keeps SQLite from choosing the index of `expires`
            f"SELECT id FROM kept_files WHERE {condition} AND CASE WHEN expires IS NULL THEN TRUE"
            f" ELSE expires > ? AND {'TRUE' if include_temporary else IS_SIGHTING} END"
        )
        return sorted(key for (key,) in self._execute(query, *bounds, time.time()))

    def find_files(
        self, digests: Collection[bytes], cropped: bool | None = None
    ) -> list[FileRecord]:
        """Return the unexpired files with one of `digests`, and the flag `cropped` if given."""
        query = f"SELECT id, digest, erased, cropped FROM kept_files WHERE {NOT_EXPIRED}"
        rows = self._select_rows(query, "digest", digests, "digest")
        return [
            FileRecord(file_id, digest, bool(erased))
            for file_id, digest, erased, flag in rows
            if cropped in (None, bool(flag))
        ]

    def list_face_ids(self, file_ids: Collection[int]) -> dict[int, set[int]]:
        """Return the face IDs of each of `file_ids` that exists and is unexpired."""
        query = (
            "SELECT kept_files.id, kept_faces.id FROM kept_files"
            f" LEFT JOIN kept_faces ON kept_file = kept_files.id WHERE {NOT_EXPIRED}"
        )
        face_ids = group_values(self._select_rows(query, "kept_files.id", file_ids, "1"))
        return {file_id: {*filter(None, ids)} for file_id, ids in face_ids.items()}

    def list_faces(self, file_ids: Collection[int] | None = None) -> list[IndexedFaceRecord]:
        """Return the faces of `file_ids`, or all, by file ID and then in extraction order."""
        order = "kept_file, drawn, ordinal, kept_faces.id"
        rows = self._select_rows(f"{_SELECT_FACES} AND {_IS_LISTED}", "kept_file", file_ids, order)
        return [_parse_face_row(*row) for row in rows]

    def find_faces(self, face_ids: Collection[int]) -> list[IndexedFaceRecord]:
        """Return those of the faces `face_ids` that exist, in ID order."""
        rows = self._select_rows(_SELECT_FACES, "kept_faces.id", set(face_ids), "kept_faces.id")
        return [_parse_face_row(*row) for row in rows]

    def get_faces(self, face_ids: Collection[int]) -> list[IndexedFaceRecord]:
        """Return the faces `face_ids` in ID order, or raise `NotFoundError` if one is missing."""
        faces = self.find_faces([face_id for face_id in face_ids if 0 < face_id < 1 << 63])
        if missing_ids := set(face_ids) - {face.id for face in faces}:
            raise NotFoundError(f"there is no indexed face {min(missing_ids)}")
        return faces

    def load_embeddings(self, file_ids: Sequence[int]) -> list[EmbeddingRow]:
        """Return only the embeddings of the faces of `file_ids`, which must be ascending."""
        query = f"{_SELECT_EMBEDDINGS} WHERE kept_file "
        if file_ids and file_ids[-1] - file_ids[0] + 1 == len(file_ids):
            return self._execute(query + "BETWEEN ? AND ?", file_ids[0], file_ids[-1])
        return self._execute_in_batches(query + "IN ({})", file_ids)

    def load_embeddings_after(self, face_id: int, limit: int) -> list[EmbeddingRow]:
        """Return the embeddings of up to `limit` faces that follow `face_id`, in ID order."""
        query = f"{_SELECT_EMBEDDINGS} WHERE id > ? ORDER BY id LIMIT ?"
        return self._execute(query, face_id, limit)

    def get_last_reserved_id(self) -> int:
        """Return the highest face ID that was ever reserved, or 0."""
        return self._get_last_id("kept_faces")

    def are_ids_used(self, after_id: int, last_id: int) -> bool:
        """Return whether each ID above `after_id` and up to `last_id` belongs to a face."""
        query = "SELECT count(*) FROM kept_faces WHERE id > ? AND id <= ?"
        return bool(self._execute(query, after_id, last_id)[0][0] == last_id - after_id)

    def load_probes(self, face_ids: Collection[int]) -> dict[int, tuple[FloatArray, float]]:
        """Return the embeddings and the template quality of the existing `face_ids`, by ID."""
        query = f"SELECT kept_faces.id, length(looks), descriptors, qualities {FROM_FACES}"
        rows, probes = self._select_rows(query, "kept_faces.id", face_ids, "kept_faces.id"), {}
        for face_id, size, packed_embeddings, packed_qualities in rows:
            count = size // _OBSERVATION_STRUCT.size
            quality = average_quality_values(_unpack_qualities(packed_qualities, count))
            probes[face_id] = unpack_embeddings(packed_embeddings, count), quality
        return probes

    def list_unmeasured_ids(self) -> list[int]:
        """Return the faces from format 1, whose quality counts as 0 until it is saved."""
        query = "SELECT id FROM kept_faces WHERE qualities IS NULL ORDER BY id"
        return [face_id for (face_id,) in self._execute(query)]

    def save_qualities(self, qualities: Mapping[int, Sequence[float]]) -> None:
        """Set the `qualities` of the observations by face ID, unless the face has them."""
        self._execute_many(
            "UPDATE kept_faces SET qualities = ? WHERE id = ? AND qualities IS NULL",
            ((_pack_qualities(values), face_id) for face_id, values in qualities.items()),
        )

    def replace_observations(self, faces: Mapping[int, Sequence[FaceObservation]]) -> None:
        """Set the embeddings and qualities of all observations of `faces`, by face ID."""
        self._execute_many(
            "UPDATE kept_faces SET descriptors = ?, qualities = ? WHERE id = ?",
            ((*_pack_template(FaceTemplate((*each,), 0))[-2:], key) for key, each in faces.items()),
        )

    def get_crops(self, face_id: int) -> list[FaceCrop]:
        """Return the crops of the face `face_id`, the best first, or raise `NotFoundError`."""
        rows = self._execute(
            "SELECT jpeg, x, y, width, height FROM kept_crops"
            " JOIN kept_faces ON kept_faces.id = face"
            f" JOIN kept_files ON kept_files.id = kept_file WHERE {NOT_EXPIRED} AND face = ?"
            " ORDER BY look",
            *(time.time(), face_id),
        )
        if not rows:
            raise NotFoundError(f"there is no indexed face {face_id}")
        return [FaceCrop(jpeg, Box(*box)) for jpeg, *box in rows]

    def load_template_with_crops(self, record: IndexedFaceRecord) -> FaceTemplate:
        """Return a copy of `record.template` in which every observation has its crop."""
        pairs = zip(record.template.observations, self.get_crops(record.id), strict=True)
        observations = tuple(replace(observation, crop=crop) for observation, crop in pairs)
        return replace(record.template, observations=observations)

    def insert_file(
        self, file: str | None, digest: bytes, cropped: bool, expires: float | None
    ) -> int:
        """Add a file without faces and return its ID. `expires` is a Unix time, or None."""
        row = {"digest": digest, "cropped": cropped, "file": pack_path(file), "expires": expires}
        return insert_row(self._database, "kept_files", **row)

    def renew_files(self, names: Mapping[int, str | None], expires: float | None) -> None:
        """Set `names`, by file ID, and `expires`. An upload never changes a permanent file."""
        condition = "" if expires is None else " AND expires IS NOT NULL"
        self._execute_many(
            f"UPDATE kept_files SET file = coalesce(?, file), expires = ? WHERE id = ?{condition}",
            ((pack_path(name), expires, file_id) for file_id, name in names.items()),
        )

    def save_capture_dates(self, dates: Mapping[int, str | None]) -> None:
        """Set `dates`, in the form of `Sighting.captured_at`, by file ID."""
        statement = "UPDATE kept_files SET captured_at = ? WHERE id = ?"
        self._execute_many(statement, ((date, file_id) for file_id, date in dates.items()))

    def expire_files(self, file_ids: Collection[int], expires: float) -> None:
        """Make the files `file_ids` temporary, with the Unix time `expires`."""
        statement = "UPDATE kept_files SET expires = ? WHERE id IN ({})"
        self._execute_in_batches(statement, file_ids, expires)

    def reset_file(self, file_id: int, digest: bytes, cropped: bool) -> None:
        """Delete the faces of the file `file_id`, and set its `digest` and `cropped` flag."""
        self._execute("DELETE FROM kept_faces WHERE kept_file = ?", file_id)
        statement = "UPDATE kept_files SET digest = ?, cropped = ?, erased = FALSE WHERE id = ?"
        self._execute(statement, digest, cropped, file_id)

    def insert_faces(
        self,
        file_id: int,
        templates: Sequence[FaceTemplate],
        reused_ids: Mapping[int, int] | None = None,
    ) -> list[int]:
        """Add the faces of a file and return their IDs. `reused_ids` is by index in `templates`."""
        # A replaced face leaves its new ID unused, from which `FaceScreener` detects the change.
        new_ids = reserve_ids(self._database, "kept_faces", len(templates))
        face_ids = [(reused_ids or {}).get(index, new_id) for index, new_id in enumerate(new_ids)]
        self._execute_many(
            "INSERT INTO kept_faces (id, kept_file, ordinal, drawn, prominence, start, finish,"
            " track, page, looks, descriptors, qualities)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (face_ids[index], file_id, index, template.is_drawn, *_pack_template(template))
                for index, template in enumerate(templates)
            ),
        )
        self._execute_many(
            "INSERT INTO kept_crops VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                (face_id, index, *crop.box, crop.jpeg)
                for face_id, template in zip(face_ids, templates, strict=True)
                for index, observation in enumerate(template.observations)
                if (crop := observation.crop)
            ),
        )
        return face_ids

    def erase_faces(self, face_ids: Collection[int]) -> None:
        """Delete the faces `face_ids`. Their files stay, so that indexing does not restore them."""
        for statement in (
            "UPDATE kept_files SET erased = TRUE"
            " WHERE id IN (SELECT kept_file FROM kept_faces WHERE id IN ({}))",
            "DELETE FROM kept_faces WHERE id IN ({})",
        ):
            self._execute_in_batches(statement, face_ids)
        self._execute(  # an upload or a sighting is never indexed again, so it can go
            f"DELETE FROM kept_files WHERE erased AND (expires IS NOT NULL OR {IS_SIGHTING})"
            " AND NOT EXISTS (SELECT 1 FROM kept_faces WHERE kept_file = kept_files.id)"
        )

    def has_expired(self) -> bool:
        query = "SELECT 1 FROM kept_files WHERE expires <= ? LIMIT 1"
        return bool(self._execute(query, time.time()))

    def delete_expired(self) -> None:
        """Delete the expired files with their faces and crops, in a transaction of its own."""
        with self._database.write_transaction():
            SightingStore(self._database).delete_expired(now := time.time())
            statement = "DELETE FROM kept_files WHERE expires <= ? RETURNING id"
            if self._execute(statement, now):
                LabelStore(self._database).erase_pathless_faces()

    def delete_temporary_files(self, file_ids: Collection[int] | None = None) -> None:
        """Delete those of `file_ids`, or of all files, that expire and are not sightings."""
        statement = f"DELETE FROM kept_files WHERE expires IS NOT NULL AND NOT {IS_SIGHTING}"
        self._execute_for_keys(statement, "id", file_ids)
        LabelStore(self._database).erase_pathless_faces()

    def delete_all(self, *, except_sightings: bool = False) -> None:
        """Delete all files, paths, faces and clusters. Labels stay."""
        condition = f" WHERE NOT {IS_SIGHTING}" if except_sightings else ""
        self._execute("DELETE FROM kept_files" + condition)
        self._execute("DELETE FROM clusters")
        LabelStore(self._database).erase_pathless_faces()

    def _select_rows(
        self, query: str, column: str, keys: Collection[Any] | None, order: str
    ) -> list[Any]:
        """Run a query whose only parameter is the time, for some values of `column` or for all."""
        if keys is None:
            return self._execute(f"{query} ORDER BY {order}", time.time())
        query += f" AND {column} IN ({{}}) ORDER BY {order}"
        return self._execute_in_batches(query, keys, time.time())


def unpack_face_embeddings(packed: Sequence[bytes], dimensions: int) -> FloatArray:
    """Return the `packed` embeddings of `EmbeddingRow` values as an (n, `dimensions`) array."""
    return unpack_embeddings(b"".join(packed)).reshape(-1, dimensions)


def _pack_template(template: FaceTemplate) -> tuple[object, ...]:
    qualities = [observation.quality.overall for observation in template.observations]
    return (
        *(template.salience, template.start, template.end, template.track, template.page),
        b"".join(map(_pack_observation, template.observations)),
        pack_embeddings(template.embeddings),
        _pack_qualities(qualities),
    )


def _pack_observation(observation: FaceObservation) -> bytes:
    quality = observation.quality
    measures = quality.size, quality.sharpness, quality.pose_illumination_score, quality.confidence
    return _OBSERVATION_STRUCT.pack(*observation.box, observation.time or 0, *measures)


def _pack_qualities(qualities: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(qualities)}d", *qualities)


def _unpack_qualities(packed: bytes | None, count: int) -> tuple[float, ...]:
    return struct.unpack(f"<{count}d", packed) if packed else (0.0,) * count


def _parse_face_row(
    face_id: int, file_id: int, path: bytes | None, digest: bytes, cropped: bool, *row: Any
) -> IndexedFaceRecord:
    cluster_id, labeled_face_id, ignored, salience, start, end, track, page = row[:8]
    packed_observations, packed_embeddings, packed_qualities, captured_at, drawn = row[8:]
    count = len(packed_observations) // _OBSERVATION_STRUCT.size
    embeddings = unpack_embeddings(packed_embeddings, count)
    qualities = _unpack_qualities(packed_qualities, count)
    observations = tuple(
        FaceObservation(
            Box(*fields[:4]),
            embeddings[index],
            FaceQuality(fields[5], fields[6], fields[7], fields[8], qualities[index]),
            None if track is None else fields[4],
        )
        for index, fields in enumerate(_OBSERVATION_STRUCT.iter_unpack(packed_observations))
    )
    return IndexedFaceRecord(
        *(face_id, file_id, unpack_path(path), digest, bool(cropped)),
        *(cluster_id, labeled_face_id, bool(ignored)),
        FaceTemplate(observations, salience, start, end, track, page=page, is_drawn=bool(drawn)),
        captured_at,
    )

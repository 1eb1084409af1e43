"""Storage of the enrolled samples, with their embeddings, qualities and crops."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from facespan.array_types import FloatArray
from facespan.batching import group_values
from facespan.errors import NotFoundError
from facespan.records import Box, Sample
from facespan.storage.backends.base import Database
from facespan.storage.change_log import ChangeLog
from facespan.storage.embeddings import (
    EmbeddingsByPerson,
    group_embeddings,
    iterate_embeddings,
    iterate_samples,
    load_embeddings,
    select_samples,
)
from facespan.storage.people import find_or_create_people
from facespan.storage.sql_batching import (
    Store,
    insert_row,
    pack_path,
    reserve_ids,
    to_vector_value,
    unpack_embeddings,
    unpack_path,
)
from facespan.templates import DEFAULT_QUALITY, FaceCrop

_UNMEASURED = "quality IS NULL AND digest IS NOT NULL"  # the condition of a partial index


@dataclass(frozen=True, eq=False)
class SampleRecord:
    """The stored fields of a sample, without its crop.

    `time` is in seconds. An unmeasured `quality` is None, and an unknown pose score is 0.
    """

    embedding: FloatArray
    digest: bytes | None = None
    file: str | None = None
    time: float | None = None
    cropped: bool = False
    pose_illumination_score: float = 0.0
    quality: float | None = None


class SampleReference(NamedTuple):
    """A sample, as far as it identifies the face that it was taken from."""

    id: int
    person_id: int
    digest: bytes
    embedding: FloatArray


class SampleStore(Store):
    """Access to samples. A NULL quality counts as `DEFAULT_QUALITY`."""

    def __init__(self, database: Database, change_log: ChangeLog) -> None:
        super().__init__(database)
        self._change_log = change_log
        # Measurements by sample ID that a read-only gallery could not store.
        self.unsaved_qualities: dict[int, float] = {}

    def list_samples(self, person_id: int) -> list[Sample]:
        rows = self._execute(
            "SELECT id, file, time, cropped, sample, quality FROM samples"
            " LEFT JOIN crops ON sample = id WHERE person = ? ORDER BY id",
            person_id,
        )
        unsaved = self.unsaved_qualities
        return [
            Sample(key, unpack_path(file), time, bool(cropped), bool(crop), unsaved.get(key, value))
            for key, file, time, cropped, crop, value in rows
        ]

    def list_sample_records(self, person_id: int) -> list[SampleRecord]:
        rows = self._execute(
            "SELECT descriptor, digest, file, time, cropped, poise, quality FROM samples"
            " WHERE person = ? ORDER BY id",
            person_id,
        )
        return [
            SampleRecord(
                unpack_embeddings(packed)[0],
                digest,
                unpack_path(file),
                time,
                bool(cropped),
                *scores,
            )
            for packed, digest, file, time, cropped, *scores in rows
        ]

    def find_samples(self, digests: Collection[bytes]) -> dict[bytes, list[SampleReference]]:
        """Return the samples that were enrolled from each of the contents `digests`."""
        samples = self._select_references("digest", digests)
        return group_values((sample.digest, sample) for sample in samples)

    def find_sample(self, sample_id: int) -> SampleReference | None:
        """Return the sample `sample_id`, or None if it does not exist or has no source."""
        return next(iter(self._select_references("id", [sample_id])), None)

    def load_embeddings(self, person_ids: Collection[int] | None = None) -> EmbeddingsByPerson:
        """Load the embeddings of `person_ids`, or of all people."""
        if person_ids is not None:
            return load_embeddings(self._database, person_ids)
        with self._database.read_transaction():
            return {
                person_id: embeddings
                for batch in iterate_embeddings(self._database)
                for person_id, embeddings in batch.items()
            }

    def get_dimensions(self) -> int | None:
        """Return the embedding dimension, or None if there are no samples."""
        rows = self._execute("SELECT descriptor FROM samples LIMIT 1")
        return unpack_embeddings(rows[0][0]).size if rows else None

    def get_crop(self, sample_id: int) -> FaceCrop:
        rows = self._execute(
            "SELECT jpeg, x, y, width, height FROM crops WHERE sample = ?", sample_id
        )
        if not rows:
            raise NotFoundError(f"there is no crop of sample {sample_id}")
        return FaceCrop(rows[0][0], Box(*rows[0][1:]))

    def add_samples(
        self, name: str, samples: Sequence[tuple[SampleRecord, FaceCrop | None]]
    ) -> list[Sample]:
        """Add samples to a person, who is created unless `samples` is empty."""
        if not samples:
            return []
        with self._database.write_transaction():
            person_id = find_or_create_people(self._database, [name])[name]
            added_samples = [self._insert_sample(person_id, *sample) for sample in samples]
            self._change_log.record_changes([person_id])
        return added_samples

    def add_embeddings(
        self, batches: Iterable[tuple[Sequence[str], FloatArray, Sequence[float | None]]]
    ) -> int:
        """Add batches of names, embeddings and qualities; return the number that were new."""
        person_ids: list[int] = []
        with self._database.write_transaction():
            for batch in batches:
                person_ids += self._insert_embeddings(*batch)
            if person_ids:
                self._change_log.record_changes(set(person_ids))
        return len(person_ids)

    def list_unmeasured(self) -> list[tuple[int, int, bool]]:
        """Return the sample ID, person ID and `cropped` flag of the samples from format 1."""
        return self._execute(
            f"SELECT id, person, cropped FROM samples WHERE {_UNMEASURED} ORDER BY id"
        )

    def save_qualities(self, qualities: Mapping[int, float]) -> None:
        """Set `qualities` by sample ID, inside the caller's write transaction."""
        self._execute_many(
            "UPDATE samples SET quality = ? WHERE id = ?",
            ((quality, sample_id) for sample_id, quality in qualities.items()),
        )

    def load_references(
        self, person_ids: Collection[int] | None = None
    ) -> tuple[EmbeddingsByPerson, dict[int, float]]:
        """Load the embeddings and the mean quality of `person_ids`, or of all people, by ID.

        Loading all people takes several statements, and requires a transaction.
        """
        embeddings: EmbeddingsByPerson = {}
        qualities: dict[int, float] = {}
        for rows in (
            iterate_samples(self._database)
            if person_ids is None
            else [select_samples(self._database, person_ids)]
        ):
            embeddings |= group_embeddings(rows)
            for person_id, _, sample_id, quality in rows:
                if quality is None:
                    quality = self.unsaved_qualities.get(sample_id, DEFAULT_QUALITY)
                share = quality / len(embeddings[person_id])
                qualities[person_id] = qualities.get(person_id, 0) + share
        return embeddings, qualities

    def _insert_embeddings(
        self, names: Sequence[str], embeddings: FloatArray, qualities: Sequence[float | None]
    ) -> list[int]:
        """Return the person ID of each sample that was inserted."""
        [(last_person_id,)] = self._execute("SELECT coalesce(max(id), 0) FROM people")
        ids_by_name = find_or_create_people(self._database, names)
        existing_ids = {key for key in ids_by_name.values() if key <= last_person_id}
        query = "SELECT person, descriptor FROM samples WHERE person IN ({})"
        existing_keys = set(self._execute_in_batches(query, existing_ids))
        unique_rows = {
            (ids_by_name[name], row.tobytes()): (row, quality)
            for name, row, quality in zip(
                names, to_vector_value(embeddings), qualities, strict=True
            )
        }
        new_rows = [(key[0], *row) for key, row in unique_rows.items() if key not in existing_keys]
        ids = reserve_ids(self._database, "samples", len(new_rows))
        rows = ((key, *row, False, 0.0) for key, row in zip(ids, new_rows, strict=True))
        self._database.bulk_insert(
            "samples", "id, person, descriptor, quality, cropped, poise", rows
        )
        return [person_id for person_id, _, _ in new_rows]

    def _select_references(self, column: str, keys: Collection[object]) -> list[SampleReference]:
        query = (
            "SELECT id, person, digest, descriptor FROM samples"
            f" WHERE digest IS NOT NULL AND {column} IN ({{}})"
        )
        return [
            SampleReference(sample_id, person_id, digest, unpack_embeddings(packed)[0])
            for sample_id, person_id, digest, packed in self._execute_in_batches(query, keys)
        ]

    def _insert_sample(self, person_id: int, record: SampleRecord, crop: FaceCrop | None) -> Sample:
        sample_id = insert_row(
            self._database,
            "samples",
            person=person_id,
            descriptor=to_vector_value(record.embedding),
            digest=record.digest,
            file=pack_path(record.file),
            time=record.time,
            cropped=record.cropped,
            poise=record.pose_illumination_score,
            quality=record.quality,
        )
        if crop:
            self._execute(
                "INSERT INTO crops VALUES (?, ?, ?, ?, ?, ?)", sample_id, *crop.box, crop.jpeg
            )
        return Sample(
            sample_id, record.file, record.time, record.cropped, crop is not None, record.quality
        )

"""Bulk transfer of embeddings between arrays and the `samples` table."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from facespan.array_types import FloatArray
from facespan.storage.backends.base import Database
from facespan.storage.people import find_or_create_people
from facespan.storage.sql_batching import (
    execute_in_batches,
    reserve_ids,
    to_vector_value,
    unpack_embeddings,
)

EmbeddingsByPerson = dict[int, FloatArray]
"""Embeddings of shape (sample_count, d), keyed by person ID."""

_SELECT_EMBEDDINGS = "SELECT person, descriptor FROM samples WHERE person {} ORDER BY person, id"


def load_embeddings(database: Database, person_ids: Collection[int]) -> EmbeddingsByPerson:
    """Load the embeddings of the given people.

    Parameters
    ----------
    database : Database
        The gallery's connection.
    person_ids : collection of int
        The people to load. Unknown IDs are skipped.

    Returns
    -------
    EmbeddingsByPerson
        Each person's embeddings, in sample ID order.
    """
    query = _SELECT_EMBEDDINGS.format("IN ({})")
    return _group_by_person(execute_in_batches(database, query, person_ids))


def iterate_embeddings(
    database: Database, ids_per_batch: int = 4096
) -> Iterator[EmbeddingsByPerson]:
    """Load all embeddings, one range of person IDs at a time.

    Parameters
    ----------
    database : Database
        The gallery's connection.
    ids_per_batch : int
        The length of a range. Each range starts at a multiple of it.

    Yields
    ------
    EmbeddingsByPerson
        The embeddings of one non-empty range.
    """
    query, end_id = _SELECT_EMBEDDINGS.format("BETWEEN ? AND ?"), 0
    next_id_query = "SELECT min(person) FROM samples WHERE person >= ?"
    while first_id := database.execute(next_id_query, end_id)[0][0]:
        end_id = (first_id // ids_per_batch + 1) * ids_per_batch
        yield _group_by_person(database.execute(query, first_id, end_id - 1))


def insert_embeddings(
    database: Database,
    names: Sequence[str],
    embeddings: FloatArray,
    qualities: Sequence[float | None],
) -> list[int]:
    """Insert embeddings as samples, creating people as needed and skipping duplicates.

    Parameters
    ----------
    database : Database
        The gallery's connection.
    names : sequence of str
        The normalized person name of each row.
    embeddings : ndarray of shape (n, d)
        Unit-length embeddings.
    qualities : sequence of float or None
        The quality of each row; None if it is unknown.

    Returns
    -------
    list of int
        The person ID of each inserted sample.
    """
    [(last_person_id,)] = database.execute("SELECT coalesce(max(id), 0) FROM people")
    ids_by_name = find_or_create_people(database, names)
    existing_ids = {person_id for person_id in ids_by_name.values() if person_id <= last_person_id}
    query = "SELECT person, descriptor FROM samples WHERE person IN ({})"
    existing_keys = set(execute_in_batches(database, query, existing_ids))

    unique_rows = {
        (ids_by_name[name], row.tobytes()): (row, quality)
        for name, row, quality in zip(names, to_vector_value(embeddings), qualities, strict=True)
    }
    new_rows = [(key[0], *row) for key, row in unique_rows.items() if key not in existing_keys]
    samples = zip(reserve_ids(database, "samples", len(new_rows)), new_rows, strict=True)
    database.bulk_insert(
        "samples",
        "id, person, descriptor, quality, cropped, poise",
        ((sample_id, *row, False, 0.0) for sample_id, row in samples),
    )
    return [person_id for person_id, _, _ in new_rows]


def _group_by_person(rows: list[Any]) -> EmbeddingsByPerson:
    """Split (person ID, packed embedding) rows, sorted by person, into views of one array."""
    if not rows:
        return {}
    person_ids, packed = zip(*rows, strict=True)
    embeddings = unpack_embeddings(b"".join(packed), len(packed))
    end_indices = {person_id: index for index, person_id in enumerate(person_ids, 1)}
    ranges = zip(end_indices.items(), [0, *end_indices.values()], strict=False)
    return {person_id: embeddings[start:end] for (person_id, end), start in ranges}

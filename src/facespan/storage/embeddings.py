"""Bulk reading of the embeddings of samples, for the sample store and the ANN index."""

from collections.abc import Collection, Iterator
from typing import Any

from facespan.array_types import FloatArray
from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import execute_in_batches, unpack_embeddings

EmbeddingsByPerson = dict[int, FloatArray]
"""Embeddings of shape (sample_count, d), keyed by person ID."""

_SELECT_SAMPLES = (
    "SELECT person, descriptor, id, quality FROM samples WHERE person {} ORDER BY person, id"
)


def select_samples(database: Database, person_ids: Collection[int]) -> list[Any]:
    """Return the rows (person ID, packed embedding, sample ID, quality), in order of the IDs."""
    return execute_in_batches(database, _SELECT_SAMPLES.format("IN ({})"), person_ids)


def iterate_samples(database: Database, ids_per_batch: int = 4096) -> Iterator[list[Any]]:
    """Yield all such rows by ranges of person IDs, which start at multiples of `ids_per_batch`."""
    query, end_id = _SELECT_SAMPLES.format("BETWEEN ? AND ?"), 0
    next_id_query = "SELECT min(person) FROM samples WHERE person >= ?"
    while first_id := database.execute(next_id_query, end_id)[0][0]:
        end_id = (first_id // ids_per_batch + 1) * ids_per_batch
        yield database.execute(query, first_id, end_id - 1)


def load_embeddings(database: Database, person_ids: Collection[int]) -> EmbeddingsByPerson:
    """Load the embeddings of those of `person_ids` that have any, in sample ID order."""
    return group_embeddings(select_samples(database, person_ids))


def iterate_embeddings(
    database: Database, ids_per_batch: int = 4096
) -> Iterator[EmbeddingsByPerson]:
    """Yield all embeddings, in the batches of `iterate_samples`."""
    return map(group_embeddings, iterate_samples(database, ids_per_batch))


def group_embeddings(rows: list[Any]) -> EmbeddingsByPerson:
    """Split the embeddings of the rows of `select_samples` into views of one array."""
    if not rows:
        return {}
    person_ids, packed, _, _ = zip(*rows, strict=True)
    embeddings = unpack_embeddings(b"".join(packed), len(packed))
    end_indices = {person_id: index for index, person_id in enumerate(person_ids, 1)}
    ranges = zip(end_indices.items(), [0, *end_indices.values()], strict=False)
    return {person_id: embeddings[start:end] for (person_id, end), start in ranges}

"""ID allocation, batched statements and column value encoding, shared by all stores."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from facespan.array_types import FloatArray
from facespan.batching import split_batches
from facespan.storage.backends.base import Database

_STORED_DTYPE = np.dtype("<f4")
_MAX_KEYS_PER_STATEMENT = 10_000  # both backends limit the number of bound parameters


class Store:
    """The base class of the stores, each of which holds the SQL of some tables."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._execute, self._execute_many = database.execute, database.execute_many

    def _execute_in_batches(
        self, statement: str, keys: Collection[Any], *parameters: object
    ) -> list[Any]:
        return execute_in_batches(self._database, statement, keys, *parameters)

    def _execute_for_keys(
        self, statement: str, column: str, keys: Collection[Any] | None
    ) -> list[Any]:
        """Limit the final WHERE clause of `statement` to `keys` in `column`, unless it is None."""
        if keys is None:
            return self._execute(statement)
        return self._execute_in_batches(f"{statement} AND {column} IN ({{}})", keys)

    def _get_last_id(self, table: str) -> int:
        return int(self._execute("SELECT last FROM counters WHERE name = ?", table)[0][0])


def insert_row(database: Database, table: str, **row: object) -> int:
    """Insert `row` under a new ID, and return that ID."""
    [row_id] = reserve_ids(database, table, 1)
    statement = f"INSERT INTO {table} (id, {', '.join(row)}) VALUES (?, {_build_placeholders(row)})"
    database.execute(statement, row_id, *row.values())
    return row_id


def reserve_ids(database: Database, table: str, count: int) -> range:
    """Allocate consecutive IDs that `table`, which has a row in `counters`, has never used."""
    [(last_id,)] = database.execute(
        "UPDATE counters SET last = last + ? WHERE name = ? RETURNING last", count, table
    )
    return range(last_id - count + 1, last_id + 1)


def execute_in_batches(
    database: Database, statement: str, keys: Collection[Any], *parameters: object
) -> list[Any]:
    """Execute `statement` for any number of `keys`, in ascending order, and return all rows.

    Its last placeholder is `IN ({})`, and `parameters` fill the earlier ones.
    """
    rows = []
    for batch in split_batches(sorted(keys), _MAX_KEYS_PER_STATEMENT):
        rows += database.execute(statement.format(_build_placeholders(batch)), *parameters, *batch)
    return rows


def to_vector_value(embedding: FloatArray) -> FloatArray:
    """Return `embedding` as the contiguous float32 array that a vector column accepts."""
    return np.ascontiguousarray(embedding, _STORED_DTYPE)


def pack_embeddings(embeddings: FloatArray) -> bytes:
    """Return `embeddings`, of shape (n, d), as row-major little-endian float32 bytes."""
    return embeddings.astype(_STORED_DTYPE).tobytes()


def unpack_embeddings(packed: bytes, row_count: int = 1) -> FloatArray:
    """Return a read-only view of `packed` as a float32 array of shape (row_count, d)."""
    return np.frombuffer(packed, _STORED_DTYPE).reshape(row_count, -1)


def pack_path(path: str | None) -> bytes | None:
    """Return `path` as bytes, because a file name need not be valid UTF-8. None is preserved."""
    return None if path is None else os.fsencode(path)


def unpack_path(packed: bytes | None) -> str | None:
    return None if packed is None else os.fsdecode(packed)


def _build_placeholders(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))

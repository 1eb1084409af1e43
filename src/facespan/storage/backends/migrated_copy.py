"""Read access to a gallery that has an older format and cannot be migrated in place."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any

from facespan.storage.backends.base import Database, ReadOnlyError, VersionedDatabase
from facespan.storage.backends.sqlite import SQLiteConnection
from facespan.storage.migration import get_supported_version, migrate_database
from facespan.storage.schema import FORMAT_VERSION, list_table_names

_IDS_PER_BATCH = 2048
# The revision follows the people and labels, and the other values follow the collection.
_STATE_QUERY = (
    "SELECT revision, (SELECT sum(last) FROM counters), (SELECT max(id) FROM kept_files)"
    " FROM gallery"
)


class MigratedCopy:
    """A `Database` that reads a private, migrated copy of a read-only gallery.

    The copy is renewed when the source changes, and is dropped in favor of the source
    once another process has migrated it.
    """

    def __init__(self, source: VersionedDatabase, cause: ReadOnlyError) -> None:
        self._source, self._cause = source, str(cause)
        self._copy: SQLiteConnection | None = None
        self._copied_state: object = None
        self._lock, self._transaction_depth = RLock(), 0

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        with self._select_database() as database, database.read_transaction():
            yield

    @contextmanager
    def write_transaction(self) -> Iterator[None]:
        with self._select_database() as database:
            if database is not self._source:
                raise ReadOnlyError(
                    f"{self._cause}; it is read-only until its owner opens it with write access,"
                    f" which migrates it to format {FORMAT_VERSION}"
                )
            with database.write_transaction():
                yield

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._select_database() as database:
            return database.execute(statement, *parameters)

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.write_transaction():
            self._source.execute_many(statement, rows)

    def bulk_insert(self, table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        with self.write_transaction():
            self._source.bulk_insert(table, columns, rows)

    def reclaim_space(self) -> None:
        self._source.reclaim_space()

    def close(self) -> None:
        with self._lock:
            self._close_copy()
            self._source.close()

    @contextmanager
    def _select_database(self) -> Iterator[Database]:
        with self._lock:
            if not self._transaction_depth:
                self._refresh_copy()
            self._transaction_depth += 1
            try:
                yield self._copy or self._source
            finally:
                self._transaction_depth -= 1

    def _refresh_copy(self) -> None:
        with self._source.read_transaction():
            version = get_supported_version(self._source)
            state = version, self._source.execute(_STATE_QUERY)
            if state != self._copied_state:
                self._close_copy()
                if version < FORMAT_VERSION:
                    self._copy = _create_migrated_copy(self._source, version)
                self._copied_state = state

    def _close_copy(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = self._copied_state = None


def _create_migrated_copy(source: VersionedDatabase, version: int) -> SQLiteConnection:
    copy = SQLiteConnection("", source.display_name)
    try:
        with copy.write_transaction():
            migrate_database(copy, version)
            copy.execute("PRAGMA defer_foreign_keys = ON")  # a table can reference a later one
            for table in list_table_names(version):
                _copy_table(source, copy, table)
            migrate_database(copy)
        copy.execute("PRAGMA query_only = ON")
    except BaseException:
        copy.close()
        raise
    return copy


def _copy_table(source: Database, target: SQLiteConnection, table: str) -> None:
    """Replace the rows of `table` in `target`, in batches if it has an integer primary key."""
    column_rows = target.execute("SELECT name, type, pk FROM pragma_table_info(?)", table)
    columns = ", ".join(name for name, _, _ in column_rows)
    query = f"SELECT {columns} FROM {table}"
    target.execute(f"DELETE FROM {table}")
    key, key_type, key_position = column_rows[0]
    if not (key_position and key_type.endswith(("INTEGER", "INT"))):
        target.bulk_insert(table, columns, source.execute(query))
        return
    next_key_query, end = f"SELECT min({key}) FROM {table} WHERE {key} >= ?", 0
    while (start := source.execute(next_key_query, end)[0][0]) is not None:
        end = start + _IDS_PER_BATCH
        rows = source.execute(f"{query} WHERE {key} >= ? AND {key} < ?", start, end)
        target.bulk_insert(table, columns, rows)

"""The SQLite backend, which stores a gallery in one file."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePath
from threading import RLock
from typing import Any
from urllib.parse import quote

import numpy as np

from facespan.errors import GalleryError
from facespan.storage.backends.base import LOCK_TIMEOUT_SECONDS, GalleryNotFoundError, ReadOnlyError
from facespan.storage.migration import migrate_database

_APPLICATION_ID = int.from_bytes(b"FcSp")
_PRAGMAS = (
    "foreign_keys = ON",
    "secure_delete = ON",
    "synchronous = EXTRA",  # syncs the journal deletion, so a commit survives power loss
    "cache_size = -32768",  # KiB
)


def build_sqlite_uri(path: PurePath) -> str:
    """Return the URI that opens the existing database at the absolute `path`."""
    # `Path.as_uri` makes the server of a UNC path the URI's authority, which SQLite rejects.
    uri_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{'' if uri_path.startswith('/') else '/'}{uri_path}?mode=rw"


def _convert_integers(parameters: Sequence[object]) -> list[object]:
    """Convert NumPy integers, which `sqlite3` would bind as blobs that equal no ID."""
    return [int(value) if isinstance(value, np.integer) else value for value in parameters]


class SQLiteConnection:
    """A `VersionedDatabase` on an SQLite URI. An empty one opens a temporary database."""

    column_types: Mapping[str, str] = {
        "key": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "vector": "BLOB",
    }

    def __init__(self, uri: str, display_name: str) -> None:
        self.display_name = display_name
        self._lock, self._error_translator = RLock(), _ErrorTranslator(display_name)
        with self._error_translator:
            self._connection = sqlite3.connect(
                uri,
                uri=True,
                timeout=LOCK_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            for pragma in _PRAGMAS:
                self.execute(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise

    def read_transaction(self) -> AbstractContextManager[None]:
        return self._open_transaction("BEGIN")

    def write_transaction(self) -> AbstractContextManager[None]:
        return self._open_transaction("BEGIN IMMEDIATE")

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock, self._error_translator:
            return self._connection.execute(statement, _convert_integers(parameters)).fetchall()

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._lock, self._error_translator:
            self._connection.executemany(statement, map(_convert_integers, rows))

    def bulk_insert(self, table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        placeholders = ", ".join("?" for _ in columns.split(","))
        statement = f"INSERT INTO {table} ({columns}) VALUES ({placeholders})"
        with self._lock, self._error_translator:
            self._connection.executemany(statement, rows)

    def reclaim_space(self) -> None:
        """Rewrite the file, because `secure_delete` misses the stale copies of a deleted row.

        Page rebalancing and rolled-back transactions leave such copies in unallocated space.
        """
        self.execute("VACUUM")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # another program may have enabled WAL

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def get_format_version(self) -> int:
        return int(self.execute("PRAGMA user_version")[0][0])

    def set_format_version(self, version: int) -> None:
        self.execute(f"PRAGMA user_version = {version}")

    @contextmanager
    def _open_transaction(self, begin_statement: str) -> Iterator[None]:
        with self._lock:
            with self._error_translator:
                is_nested = self._connection.in_transaction
            if is_nested:
                yield
                return
            try:
                self.execute(begin_statement)
                yield
                self.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")


class SQLiteDatabase(SQLiteConnection):
    """A gallery in an SQLite file.

    It uses the rollback journal, so an idle gallery is one self-contained file that can be read
    from a read-only directory.
    """

    def __init__(self, path: Path, *, create: bool) -> None:
        self._path = path
        with _ErrorTranslator(str(path)):
            if not path.exists():
                if not create:
                    raise GalleryNotFoundError(
                        f"there is no gallery at {path}; enroll or index creates it"
                    )
                path.touch(0o600)
            super().__init__(build_sqlite_uri(path.resolve()), str(path))
        try:
            self._initialize_schema(create)
        except BaseException:
            self.close()
            raise

    def _initialize_schema(self, create: bool) -> None:
        if self._is_empty_file():
            if not create:
                raise GalleryNotFoundError(
                    f"there is no gallery at {self._path} yet: the file is empty"
                )
            with self.write_transaction():
                if self._is_empty_file():  # a concurrent process may have created the schema
                    self._create_schema()
        if self.execute("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise GalleryError(f"{self._path} is not a facespan gallery")

    def _is_empty_file(self) -> bool:
        # The query first rolls back an interrupted schema creation.
        return (
            not self.execute("SELECT 1 FROM sqlite_master LIMIT 1")
            and not self._path.stat().st_size
        )

    def _create_schema(self) -> None:
        with self._error_translator:
            self._path.chmod(0o600)
        migrate_database(self)
        self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


class _ErrorTranslator:
    """A context that raises `GalleryError`. A generator would cost as much as a short query."""

    def __init__(self, display_name: str) -> None:
        self._display_name = display_name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, (sqlite3.Error, OSError, OverflowError)):
            return
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code == sqlite3.SQLITE_NOTADB:
            raise GalleryError(f"{self._display_name} is not a facespan gallery") from None
        error_type = ReadOnlyError if primary_code == sqlite3.SQLITE_READONLY else GalleryError
        cause = getattr(error, "strerror", None) or error
        raise error_type(f"gallery {self._display_name}: {cause}") from error

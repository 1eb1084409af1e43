"""The PostgreSQL backend: one schema per gallery, with embeddings in a pgvector column."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import RLock
from typing import Any

import numpy as np
import psycopg
from pgvector.psycopg import register_vector
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction
from psycopg.pq import Format, TransactionStatus

from facespan.errors import GalleryError
from facespan.storage.backends.base import LOCK_TIMEOUT_SECONDS, GalleryNotFoundError, ReadOnlyError
from facespan.storage.migration import migrate_database
from facespan.storage.schema import TABLE_NAMES

_SCHEMA_CREATION_LOCK_ID = int.from_bytes(b"FcSp")
# Without these, a call to an unreachable server blocks for 15 minutes or indefinitely.
_DEFAULT_CONNECTION_OPTIONS = {
    "application_name": "facespan",
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
# With stale statistics after a bulk insert, the planner would choose sequential scans. Like SET
# LOCAL, these end with the transaction, so a connection pooler cannot pass them to other clients.
_LOCAL_SETTINGS_QUERY = f"""
SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
    set_config('lock_timeout', '{LOCK_TIMEOUT_SECONDS}s', true),
    CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""
# Relations owned by an extension are excluded, because they are not user data.
_LIST_TABLES_QUERY = """
SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = current_schema() AND relkind IN ('r', 'p', 'v', 'm', 'f')
AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = pg_class.oid AND deptype = 'e')
"""
_LIST_PERSONAL_DATA_COLUMNS_QUERY = """
SELECT table_name::text, column_name::text FROM information_schema.columns
WHERE table_schema = current_schema() AND udt_name IN ('text', 'bytea', 'vector')
AND table_name = ANY(?)
"""


class _VectorLoader(Loader):
    """Load a pgvector value as little-endian float32 bytes, as SQLite returns it."""

    format = Format.BINARY

    def load(self, data: Buffer) -> bytes:
        """Skip the 4-byte header of `data` and convert its byte order."""
        return np.frombuffer(data, ">f4", offset=4).astype("<f4").tobytes()


class PostgresDatabase:
    """A `VersionedDatabase` on a PostgreSQL server.

    A lost connection is reopened automatically, except inside a transaction.
    """

    column_types: Mapping[str, str] = {
        "key": "BIGINT PRIMARY KEY",
        "bytes": "BYTEA",
        "vector": "vector",
    }

    def __init__(self, url: str, *, create: bool) -> None:
        self._options: dict[str, Any] = (
            _DEFAULT_CONNECTION_OPTIONS | _parse_url(url) | {"client_encoding": "utf8"}
        )
        host, port, name = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.display_name = f"postgresql://{host}{port and ':'}{port}/{name}"
        self._lock = RLock()
        self._in_transaction = self._closed = self._initialized = False
        with self._lock_and_translate_errors():
            self._open_connection()
        try:
            self._initialize_schema(create)
        except BaseException:
            self.close()
            raise

    def read_transaction(self) -> AbstractContextManager[None]:
        return self._open_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def write_transaction(self) -> AbstractContextManager[None]:
        # An EXCLUSIVE lock blocks other writers but not readers.
        return self._open_transaction(
            "BEGIN ISOLATION LEVEL READ COMMITTED", "LOCK TABLE facespan IN EXCLUSIVE MODE"
        )

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock_and_translate_errors():
            try:
                return self._fetch_rows(statement, parameters)
            except psycopg.Error:
                if self._in_transaction or self._closed or not self._connection.closed:
                    raise
            # Every write is inside a transaction, so this statement is safe to retry.
            self._open_connection()
            return self._fetch_rows(statement, parameters)

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._lock_and_translate_errors():
            self._connection.cursor().executemany(_convert_placeholders(statement), rows)

    def bulk_insert(self, table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        with self._lock_and_translate_errors():
            cursor = self._connection.execute(f"SELECT {columns} FROM {table} LIMIT 0")
            column_types = [column.type_code for column in cursor.description or ()]
            with cursor.copy(f"COPY {table} ({columns}) FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(column_types)
                for row in rows:
                    copy.write_row(row)

    def reclaim_space(self) -> None:
        self.execute(f"VACUUM {', '.join(TABLE_NAMES)}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._connection.close()

    def get_format_version(self) -> int:
        return int(self.execute("SELECT coalesce(max(format), 0) FROM facespan")[0][0])

    def set_format_version(self, version: int) -> None:
        """Store `version`, and disable planner statistics on the columns with personal data."""
        # The statistics would retain names and embeddings after their deletion.
        for table, column in self.execute(_LIST_PERSONAL_DATA_COLUMNS_QUERY, TABLE_NAMES):
            self.execute(f"ALTER TABLE {table} ALTER {column} SET STATISTICS 0")
        self.execute("UPDATE facespan SET format = ?", version)

    def _fetch_rows(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        connection, statement = self._connection, _convert_placeholders(statement)
        if self._in_transaction or statement.startswith("VACUUM"):  # it cannot share a transaction
            cursor = connection.execute(statement, parameters, binary=True)
        elif statement.startswith("BEGIN"):
            connection.execute(f"{statement}; {_LOCAL_SETTINGS_QUERY}")
            return []
        else:
            with connection.pipeline():  # one implicit transaction
                connection.execute(_LOCAL_SETTINGS_QUERY)
                cursor = connection.execute(statement, parameters, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def _open_connection(self) -> None:
        # Prepared statements are disabled: a plan for an empty table would outlive its growth.
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        try:
            if self._initialized:
                _register_vector_adapters(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection

    def _initialize_schema(self, create: bool) -> None:
        # PostgreSQL skips a missing schema in search_path, which could open a different gallery.
        [(search_path, current_schema)] = self.execute(
            "SELECT current_setting('search_path'), current_schema()::text"
        )
        requested_schema = search_path.split(",")[0].strip(' "')
        if requested_schema.lower() not in ("$user", (current_schema or "").lower()):
            raise GalleryError(
                f"{self.display_name} has no schema {requested_schema} for this role;"
                " run CREATE SCHEMA first"
            )
        if not self.execute(_LIST_TABLES_QUERY):
            if not create:
                raise GalleryNotFoundError(
                    f"there is no gallery in {self.display_name}; enroll or index creates it"
                )
            lock_statement = f"SELECT 1 FROM pg_advisory_xact_lock({_SCHEMA_CREATION_LOCK_ID})"
            with self._open_transaction("BEGIN ISOLATION LEVEL READ COMMITTED", lock_statement):
                if not self.execute(_LIST_TABLES_QUERY):  # a concurrent process may have won
                    self._create_schema()
        if ("facespan",) not in self.execute(_LIST_TABLES_QUERY):
            raise GalleryError(
                f"{self.display_name} contains other tables and is not a facespan gallery"
            )
        with self._lock_and_translate_errors():
            _register_vector_adapters(self._connection)
        self._initialized = True

    def _create_schema(self) -> None:
        try:
            self.execute("CREATE EXTENSION IF NOT EXISTS vector")
        except GalleryError as error:
            raise GalleryError(
                f"{error}; install pgvector, and as a superuser run: CREATE EXTENSION vector"
            ) from error
        self.execute("CREATE TABLE facespan (format INTEGER NOT NULL)")
        self.execute("INSERT INTO facespan VALUES (0)")
        migrate_database(self)

    @contextmanager
    def _open_transaction(
        self, begin_statement: str, lock_statement: str | None = None
    ) -> Iterator[None]:
        with self._lock:
            if self._in_transaction:
                yield
                return
            try:
                self.execute(begin_statement)
                self._in_transaction = True
                if lock_statement:
                    self.execute(lock_statement)
                yield
                # After a suppressed error, COMMIT would roll back silently.
                if self._connection.info.transaction_status != TransactionStatus.INTRANS:
                    raise GalleryError(f"gallery {self.display_name}: the transaction failed")
                self.execute("COMMIT")
            finally:
                self._in_transaction = False
                self._roll_back()

    def _roll_back(self) -> None:
        if self._connection.info.transaction_status != TransactionStatus.IDLE:
            try:
                self._connection.execute("ROLLBACK")
            except psycopg.Error:
                self._connection.close()

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (psycopg.Error, UnicodeError) as error:
            cause = " ".join(str(error).partition("\n")[0].split())  # the rest may quote a row
            is_read_only = isinstance(error, InsufficientPrivilege | ReadOnlySqlTransaction)
            error_type = ReadOnlyError if is_read_only else GalleryError
            raise error_type(f"gallery {self.display_name}: {cause}") from None


def _convert_placeholders(statement: str) -> str:
    return statement.replace("%", "%%").replace("?", "%s")


def _register_vector_adapters(connection: psycopg.Connection[Any]) -> None:
    register_vector(connection)
    connection.adapters.register_loader("vector", _VectorLoader)


def _parse_url(url: str) -> dict[str, Any]:
    """Parse `url`, rejecting unescaped delimiters that would leak a password into the host name."""
    try:
        options = conninfo_to_dict(url)
        has_unescaped_delimiter = url.count("@") > 1 or re.match(r"[^/]*//[^/]*/.*@", url)
        if not has_unescaped_delimiter and re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
    except (psycopg.Error, UnicodeError):
        pass  # the driver's message would expose the password
    raise GalleryError(
        "the gallery's URL is malformed: write postgresql://user:password@host:port/database,"
        " with %40 for @, %2F for /, %25 for % and %20 for a space"
    )

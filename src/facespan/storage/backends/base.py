"""The interface that the stores require of a database backend."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from facespan.errors import GalleryError

LOCK_TIMEOUT_SECONDS = 120
"""The maximum wait for another process's transaction."""


class GalleryNotFoundError(GalleryError):
    """No gallery has been created at the location."""


class ReadOnlyError(GalleryError):
    """The connection lacks the permission that a statement requires."""


class Database(Protocol):
    """A thread-safe database connection.

    Statements use `?` placeholders, and every write runs inside `write_transaction`. A vector
    column is written as an array and read as little-endian float32 bytes. Every method reports
    driver errors as `GalleryError`.
    """

    def read_transaction(self) -> AbstractContextManager[None]:
        """Return a context that reads one consistent state, or joins the enclosing transaction."""

    def write_transaction(self) -> AbstractContextManager[None]:
        """Return a context whose writes are atomic, serialized and durable on exit."""

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Execute one statement and return all result rows."""

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Execute one statement repeatedly."""

    def bulk_insert(self, table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        """Insert `rows` into the comma-separated `columns` with the backend's fastest mechanism."""

    def reclaim_space(self) -> None:
        """Remove residual data of deleted rows, as far as the backend supports it."""

    def close(self) -> None:
        """Close the connection."""


class VersionedDatabase(Database, Protocol):
    """A `Database` of any format, with the operations that a migration requires.

    `display_name` is the location without credentials, and `column_types` has the dialect's types
    for `key`, `bytes` and `vector`.
    """

    display_name: str
    column_types: Mapping[str, str]

    def get_format_version(self) -> int:
        """Return the stored format version, which is 0 before the schema is created."""

    def set_format_version(self, version: int) -> None:
        """Record that the tables now have format `version`, inside the migration's transaction."""

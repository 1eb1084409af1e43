"""Backend selection for a gallery location: a file path or a PostgreSQL URL."""

import os
import re
from pathlib import Path

from facespan.errors import GalleryError, create_missing_extra_error
from facespan.storage.backends.base import (
    Database,
    GalleryNotFoundError,
    ReadOnlyError,
    VersionedDatabase,
)
from facespan.storage.backends.migrated_copy import MigratedCopy
from facespan.storage.backends.sqlite import SQLiteConnection, SQLiteDatabase
from facespan.storage.migration import migrate_database

Location = str | os.PathLike[str]

MEMORY_LOCATION = ":memory:"
"""The location of a private, empty gallery that is discarded when it is closed."""

_POSTGRES_SCHEMES = "postgresql://", "postgres://"
_CONNECTION_STRING_PATTERN = re.compile(r"^\s*['\"]?[a-z][\w+.:-]+:/|\bpassword\s*=", re.IGNORECASE)


def connect_database(location: Location, *, create: bool) -> Database:
    """Open the database of a gallery, migrating an older format."""
    database = _connect_backend(location, create=create)
    try:
        migrate_database(database)
    except ReadOnlyError as error:
        return MigratedCopy(database, error)
    except BaseException:
        database.close()
        raise
    return database


def _connect_backend(location: Location, *, create: bool) -> VersionedDatabase:
    if location == MEMORY_LOCATION:
        return SQLiteConnection(MEMORY_LOCATION, MEMORY_LOCATION)
    path_or_url = os.fspath(location)
    if path_or_url.startswith(_POSTGRES_SCHEMES):
        try:
            from facespan.storage.backends.postgres import PostgresDatabase
        except ImportError as error:
            raise create_missing_extra_error("postgres") from error
        return PostgresDatabase(path_or_url, create=create)
    if _CONNECTION_STRING_PATTERN.search(path_or_url):
        # The message omits the location, which may contain a password.
        raise GalleryError("gallery must be a file path or a URL that starts with postgresql://")
    return SQLiteDatabase(Path(path_or_url), create=create)


def gallery_exists(location: Location) -> bool:
    """Check for a gallery without creating or migrating it."""
    try:
        _connect_backend(location, create=False).close()
    except GalleryNotFoundError:
        return False
    return True

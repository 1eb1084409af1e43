"""Atomic migration of a gallery's database to the current format."""

from facespan.errors import GalleryError
from facespan.storage.backends.base import VersionedDatabase
from facespan.storage.schema import FORMAT_VERSION, MIGRATIONS


def get_supported_version(database: VersionedDatabase) -> int:
    """Read the format version, rejecting a gallery that a later release wrote."""
    if (version := database.get_format_version()) > FORMAT_VERSION:
        raise GalleryError(
            f"{database.display_name} has format {version} and this facespan reads up to"
            f" {FORMAT_VERSION}; upgrade facespan"
        )
    return version


def migrate_database(database: VersionedDatabase, target_version: int = FORMAT_VERSION) -> None:
    """Apply the missing migrations in one transaction, or raise `ReadOnlyError`."""
    if get_supported_version(database) >= target_version:
        return
    with database.write_transaction():
        # The version is read again under the lock: a concurrent process may have migrated.
        for version in range(get_supported_version(database) + 1, target_version + 1):
            for step in MIGRATIONS[version]:
                if isinstance(step, str):
                    for statement in step.format_map(database.column_types).split(";"):
                        database.execute(statement)
                else:
                    step(database)
            database.set_format_version(version)

"""Portable gallery backups: a ZIP file of JSON tables and binary members.

Importing this package imports pydantic, so callers import it only when they need it.
"""

from facespan.storage.backup.reader import BackupReader
from facespan.storage.backup.restore import import_backup, restore_backup
from facespan.storage.backup.writer import write_backup

__all__ = ["BackupReader", "import_backup", "restore_backup", "write_backup"]

"""Storage of the paths that `index` was given, and of those at which it found content."""

import json
import os
import struct
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

from facespan.batching import group_values
from facespan.media.sources.paths import find_device
from facespan.records import IndexedPath
from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import Store

_STATUS_STRUCT = struct.Struct("<3qQ")
_SELECT_PATHS = (
    "SELECT path, kept_file, digest, cropped, status FROM kept_paths"
    " JOIN kept_files ON kept_files.id = kept_file WHERE "
)


class FileStatus(NamedTuple):
    """The file system metadata that shows whether a file has changed.

    Editors can restore `modified_ns`, but not `changed_ns`. `device` can change at each mount.
    """

    size: int
    modified_ns: int
    changed_ns: int
    device: int

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self | None:
        """Return the status of `path` without opening it, or None if that fails."""
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path would double the cost
        except (OSError, ValueError):
            return None
        times = (value % (1 << 63) for value in (status.st_mtime_ns, status.st_ctime_ns))
        return cls(status.st_size, next(times), next(times), status.st_dev % (1 << 64))

    def is_same_version(self, other: "FileStatus | None") -> bool:
        """Return whether `other` has the same size and times."""
        return other is not None and self[:3] == other[:3]


class PathRecord(NamedTuple):
    """The content that a path had when it was indexed, and its status before it was read."""

    file_id: int
    digest: bytes
    cropped: bool
    status: FileStatus


class PathStore(Store):
    """Access to the absolute paths of indexed files. Writes require a write transaction."""

    def find_paths(self, paths: Iterable[str]) -> dict[str, PathRecord]:
        keys = {*map(os.fsencode, paths)}
        return _parse_rows(self._execute_in_batches(_SELECT_PATHS + "path IN ({})", keys))

    def list_paths_under(self, root: str) -> dict[str, PathRecord]:
        """Return the records of the path `root` and of all paths below it."""
        return _parse_rows(self._select_under(_SELECT_PATHS, root))

    def list_file_ids_under(self, root: str) -> set[int]:
        """Return the IDs of the files that have the path `root` or a path below it."""
        rows = self._select_under("SELECT kept_file FROM kept_paths WHERE ", root)
        return {file_id for (file_id,) in rows}

    def list_file_paths(self, file_ids: Collection[int]) -> dict[int, list[str]]:
        """Return the sorted paths of each of `file_ids` that has any."""
        query = "SELECT kept_file, path FROM kept_paths WHERE kept_file IN ({})"
        rows = sorted(self._execute_in_batches(query, file_ids))
        return group_values((file_id, os.fsdecode(path)) for file_id, path in rows)

    def save_paths(self, rows: Iterable[tuple[str, int, FileStatus]]) -> None:
        """Add or replace `rows` of a path, its file ID and its status."""
        self._execute_many(
            "INSERT INTO kept_paths (path, kept_file, status) VALUES (?, ?, ?) ON CONFLICT (path)"
            " DO UPDATE SET kept_file = excluded.kept_file, status = excluded.status",
            (
                (os.fsencode(path), file_id, _STATUS_STRUCT.pack(*status))
                for path, file_id, status in rows
            ),
        )

    def delete_paths(self, paths: Iterable[str]) -> None:
        """Delete `paths`, and leave their files."""
        statement = "DELETE FROM kept_paths WHERE path IN ({})"
        self._execute_in_batches(statement, {*map(os.fsencode, paths)})

    def load_indexed_paths(self, roots: Iterable[str] | None = None) -> dict[str, IndexedPath]:
        """Return the arguments of `index` among the canonical `roots`, or all, in their order."""
        query = "SELECT root, path, exclusions, cropped, xmp FROM kept_arguments WHERE TRUE"
        keys = None if roots is None else {*map(os.fsencode, roots)}
        rows = self._execute_for_keys(query, "root", keys)
        return {
            os.fsdecode(root): IndexedPath(
                os.fsdecode(path), tuple(json.loads(exclusions)), bool(cropped), bool(xmp)
            )
            for root, path, exclusions, cropped, xmp in sorted(rows)
        }

    def save_indexed_paths(self, paths: Mapping[str, IndexedPath]) -> None:
        """Add or replace arguments of `index`, by their canonical path."""
        self.delete_indexed_paths(paths)
        self._execute_many(
            "INSERT INTO kept_arguments VALUES (?, ?, ?, ?, ?)",
            (
                (os.fsencode(root), os.fsencode(x.path), json.dumps(x.exclude), x.cropped, x.xmp)
                for root, x in paths.items()
            ),
        )

    def delete_indexed_paths(self, roots: Iterable[str]) -> None:
        """Delete the arguments of `index` with the canonical `roots`, and leave their files."""
        statement = "DELETE FROM kept_arguments WHERE root IN ({})"
        self._execute_in_batches(statement, {*map(os.fsencode, roots)})

    def _select_under(self, query: str, root: str) -> list[Any]:
        prefix = os.fsencode(root.rstrip(os.sep) + os.sep)
        end = prefix[:-1] + bytes([prefix[-1] + 1])
        return [
            *self._execute(query + "path = ?", os.fsencode(root)),
            *self._execute(query + "path >= ? AND path < ?", prefix, end),
        ]


def migrate_absolute_paths(database: Database) -> None:
    """Record the absolute format 1 file names of `database` as paths, to be hashed again."""
    rows = database.execute(
        "SELECT file, id FROM kept_files WHERE expires IS NULL AND file IS NOT NULL ORDER BY id"
    )
    PathStore(database).save_paths(
        (path, file_id, FileStatus(-1, 0, 0, find_device(path) or 0))
        for packed, file_id in rows
        if os.path.isabs(path := os.fsdecode(packed))  # noqa: PTH117
    )


def _parse_rows(rows: list[Any]) -> dict[str, PathRecord]:
    return {
        os.fsdecode(path): PathRecord(
            file_id, digest, bool(cropped), FileStatus(*_STATUS_STRUCT.unpack(status))
        )
        for path, file_id, digest, cropped, status in rows
    }

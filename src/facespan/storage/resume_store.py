"""The SQLite file beside a results file that records which inputs it covers."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from facespan.errors import ConflictError, FacespanError

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS run (working_directory BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS inputs (path TEXT PRIMARY KEY, version TEXT, device TEXT);
COMMIT;
"""


class InputState(NamedTuple):
    """The version and the file system ID of an input file; None if the file was missing."""

    version: str | None = None
    device: int | None = None


@contextmanager
def open_resume_store(output: Path) -> Iterator["ResumeStore"]:
    """Lock the resolved `output` until the context exits, and open `.NAME.resume` beside it."""
    store_path = output.with_name(f".{output.name}.resume")
    try:
        with closing(sqlite3.connect(store_path, timeout=0.2)) as connection:
            connection.executescript(_SCHEMA)
            yield ResumeStore(connection)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise ConflictError(
                f"another process is writing {output}; wait for it, or use another --output"
            ) from None
        raise FacespanError(f"cannot write {output} and {store_path.name}: {error}") from error


class ResumeStore:
    """The working directory of the last run, and the version of each input file."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_working_directory(self) -> str | None:
        """Return the working directory of the last run, or None before the first run."""
        row = self._connection.execute("SELECT working_directory FROM run").fetchone()
        return os.fsdecode(row[0]) if row else None

    def read_inputs(self) -> dict[str, InputState]:
        return {
            path: InputState(version, int(device) if device else None)
            for path, version, device in self._connection.execute("SELECT * FROM inputs")
        }

    def clear_version(self, path: str) -> None:
        """Mark the rows of `path` as outdated."""
        with self._connection as connection:
            connection.execute("UPDATE inputs SET version = NULL WHERE path = ?", [path])

    def write_run(self, working_directory: str, inputs: Iterable[tuple[str, InputState]]) -> None:
        """Store `working_directory` and the state of each path in `inputs` atomically."""
        # A device ID is text, because it can exceed SQLite's signed integers.
        rows = ((path, version, device and str(device)) for path, (version, device) in inputs)
        with self._connection as connection:
            connection.execute("DELETE FROM run")
            connection.execute("INSERT INTO run VALUES (?)", [os.fsencode(working_directory)])
            connection.executemany("INSERT OR REPLACE INTO inputs VALUES (?, ?, ?)", rows)

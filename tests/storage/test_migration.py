"""Migration of format 1 galleries on both backends: concurrent, interrupted and read-only."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import pytest

from facespan import Gallery, GalleryError
from facespan.storage import migration
from facespan.storage.backends import postgres, sqlite
from facespan.storage.connection import _connect_backend, connect_database, gallery_exists
from facespan.storage.schema import FORMAT_VERSION, list_table_names
from facespan.storage.sql_batching import unpack_embeddings
from tests.storage.test_released import (
    PEOPLE,
    RELEASED_DIRECTORY,
    assert_released_contents,
    generate_image,
)

KILL_DURING_MIGRATION = """
import os, signal, sys
from facespan.storage import schema
from facespan.storage.connection import connect_database
schema.MIGRATIONS[2] += (lambda database: os.kill(os.getpid(), signal.SIGKILL),)
connect_database(sys.argv[1], create=False)
"""


@pytest.fixture
def format_1_location(location, tmp_path, monkeypatch):
    """Return a gallery of each backend that holds the rows of the released format 1 file."""
    path = Path(shutil.copy(RELEASED_DIRECTORY / "format-1.sqlite", tmp_path))
    if isinstance(location, Path):
        return path
    with monkeypatch.context() as patch:
        patch.setattr(postgres, "migrate_database", lambda db: migration.migrate_database(db, 1))
        target = _connect_backend(location, create=True)
    source = _connect_backend(path, create=False)
    converters = {"descriptor": lambda value: unpack_embeddings(value)[0]}
    converters |= {"cropped": bool, "named": bool}
    with closing(source), closing(target), target.write_transaction():
        for table in list_table_names(1):
            columns = [row[1] for row in source.execute(f"PRAGMA table_info({table})")]
            rows = [
                [
                    converters[column](value) if column in converters else value
                    for column, value in zip(columns, row, strict=True)
                ]
                for row in source.execute(f"SELECT * FROM {table}")
            ]
            target.execute(f"DELETE FROM {table}")
            target.bulk_insert(table, ", ".join(columns), rows)
    return location


def open_read_only(location, monkeypatch):
    """Open a gallery on a connection that rejects writes; root would ignore file permissions."""
    if not isinstance(location, Path):
        return Gallery(location + "%20-cdefault_transaction_read_only%3Don")
    with monkeypatch.context() as patch:
        connect = sqlite.sqlite3.connect
        patch.setattr(
            sqlite.sqlite3,
            "connect",
            lambda uri, /, **options: connect(uri.replace("mode=rw", "mode=ro"), **options),
        )
        return Gallery(location)


def read_format_version(location):
    with closing(_connect_backend(location, create=False)) as database:
        return database.get_format_version()


def test_concurrent_opens_migrate_once(format_1_location):
    barrier = Barrier(4)

    def open_database(_):
        barrier.wait()
        connect_database(format_1_location, create=False).close()

    assert gallery_exists(format_1_location) and read_format_version(format_1_location) == 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_database, range(4)))
    assert read_format_version(format_1_location) == FORMAT_VERSION
    with Gallery(format_1_location) as gallery:
        assert_released_contents(gallery)


def test_migration_computes_name_keys(format_1_location):
    database = _connect_backend(format_1_location, create=False)
    with closing(database), database.write_transaction():
        database.execute("UPDATE people SET name = 'One' WHERE name = 'one'")
    with Gallery(format_1_location) as gallery:
        assert [sample.id for sample in gallery.samples("ONE")] == [3, 4]


def test_killed_migration_leaves_format_1_and_is_repeated(format_1_location):
    process = subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, format_1_location])
    assert process.returncode == -signal.SIGKILL
    assert read_format_version(format_1_location) == 1
    with Gallery(format_1_location) as gallery:
        assert_released_contents(gallery)


def test_read_only_gallery_is_unchanged_and_follows_later_migration(format_1_location, monkeypatch):
    with open_read_only(format_1_location, monkeypatch) as reader:
        probes = [generate_image(person, 3) for person in PEOPLE.values()]
        assert [row.name for row in reader.identify(probes, cropped=True)] == [*PEOPLE]
        with pytest.raises(GalleryError, match="read-only until its owner"):
            reader.rename("one", "two")
        assert read_format_version(format_1_location) == 1
        with Gallery(format_1_location) as writer:
            writer.rename("one", "two")
        assert reader.identify(probes[0], cropped=True)[0].name == "two"

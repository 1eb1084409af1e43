"""Migration of released formats on both backends: concurrent, interrupted and read-only."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Barrier

import pytest

from facespan import Gallery, GalleryError
from facespan.storage.backends import postgres, sqlite
from facespan.storage.connection import connect_database, gallery_exists
from facespan.storage.migration import migrate_database
from facespan.storage.schema import FORMAT_VERSION, list_table_names
from facespan.storage.sql_batching import unpack_embeddings
from tests.storage.test_released import (
    PEOPLE,
    RELEASED_DIRECTORY,
    RELEASED_VERSIONS,
    assert_released_contents,
    generate_image,
)

KILL_DURING_MIGRATION = """
import os, signal, sys
from facespan.storage import schema
from facespan.storage.connection import connect_database
schema.MIGRATIONS[schema.FORMAT_VERSION] += (lambda database: os.kill(os.getpid(), signal.SIGKILL),)
connect_database(sys.argv[1], create=False)
"""


@pytest.fixture(params=[version for version in RELEASED_VERSIONS if version < FORMAT_VERSION])
def version(request):
    return request.param


def connect_unmigrated(location, *, create=False):
    if isinstance(location, Path):
        return sqlite.SQLiteDatabase(location, create=create)
    return postgres.PostgresDatabase(location, create=create)


@pytest.fixture
def old_location(location, version, tmp_path, monkeypatch):
    """Return a gallery of each backend that holds the rows of a released file."""
    path = Path(shutil.copy(RELEASED_DIRECTORY / f"format-{version}.sqlite", tmp_path))
    if isinstance(location, Path):
        return path
    with monkeypatch.context() as patch:
        patch.setattr(
            postgres, "migrate_database", partial(migrate_database, target_version=version)
        )
        target = connect_unmigrated(location, create=True)
    source = connect_unmigrated(path)
    converters = {"descriptor": lambda value: unpack_embeddings(value)[0]}
    converters |= dict.fromkeys(["cropped", "named", "erased"], bool)
    with closing(source), closing(target), target.write_transaction():
        for table in list_table_names(version):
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
    with closing(connect_unmigrated(location)) as database:
        return database.get_format_version()


def test_concurrent_opens_migrate_once(old_location, version):
    barrier = Barrier(4)

    def open_database(_):
        barrier.wait()
        connect_database(old_location, create=False).close()

    assert gallery_exists(old_location) and read_format_version(old_location) == version
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_database, range(4)))
    assert read_format_version(old_location) == FORMAT_VERSION
    with Gallery(old_location) as gallery:
        assert_released_contents(gallery)


@pytest.mark.parametrize("version", [1])
def test_migration_computes_name_keys(old_location):
    database = connect_unmigrated(old_location)
    with closing(database), database.write_transaction():
        database.execute("UPDATE people SET name = 'One' WHERE name = 'one'")
    with Gallery(old_location) as gallery:
        assert [sample.id for sample in gallery.samples("ONE")] == [3, 4]


def test_killed_migration_changes_nothing_and_is_repeated(old_location, version):
    process = subprocess.run([sys.executable, "-c", KILL_DURING_MIGRATION, old_location])
    assert process.returncode == -signal.SIGKILL
    assert read_format_version(old_location) == version
    with Gallery(old_location) as gallery:
        assert_released_contents(gallery)


def test_read_only_gallery_is_unchanged_and_follows_later_migration(
    old_location, version, monkeypatch
):
    with open_read_only(old_location, monkeypatch) as reader:
        probes = [generate_image(person, 3) for person in PEOPLE.values()]
        assert [row.name for row in reader.identify(probes, cropped=True)] == [*PEOPLE]
        with pytest.raises(GalleryError, match="read-only until its owner"):
            reader.rename("one", "two")
        assert read_format_version(old_location) == version
        with Gallery(old_location) as writer:
            writer.rename("one", "two")
        assert reader.identify(probes[0], cropped=True)[0].name == "two"


@pytest.mark.parametrize("version", [2])
def test_read_only_gallery_has_its_labels_and_follows_the_collection(old_location, monkeypatch):
    with closing(connect_unmigrated(old_location)) as database:
        with database.write_transaction():
            database.execute("INSERT INTO labeled_faces (id, person, origin) VALUES (1, 2, 'user')")
            database.execute("UPDATE kept_faces SET labeled_face = 1 WHERE id = 1")
        with open_read_only(old_location, monkeypatch) as reader:
            assert reader.get_labels(1)[0].name == "one"
            with database.write_transaction():
                database.execute("DELETE FROM kept_files")
            assert reader.kept.files() == []

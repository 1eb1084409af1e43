"""Erasure in an SQLite file. The tests search the file's bytes."""

import random
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from facespan import Gallery, GalleryError
from facespan.storage import ann_index_store
from facespan.storage.backends.sqlite import SQLiteDatabase
from facespan.storage.gallery_store import GalleryStore
from tests.storage.contents import generate_embeddings, read_stored_bytes

MARKER_PATTERN = re.compile(rb"<[0-9a-f]{8}>")


@pytest.fixture
def path(tmp_path, engine_file):
    """A gallery with the people `a` and `b`."""
    with Gallery(tmp_path / "faces.db", engine_file) as gallery:
        gallery.enroll_descriptors(["a", "b"], generate_embeddings(2))
    return tmp_path / "faces.db"


@pytest.fixture
def database(path):
    """A connection to the gallery, after writes that rebalance the pages of a table of markers."""
    generator = random.Random(0)
    with closing(SQLiteDatabase(path, create=False)) as database:
        with database.write_transaction():
            database.execute("CREATE TABLE markers (id INTEGER PRIMARY KEY, name UNIQUE, data)")
            for _ in range(3000):
                key, name = generator.randrange(1500), f"<{generator.getrandbits(32):08x}>"
                data = name.encode() * generator.choice([1, 5, 20, 50, 50, 200, 900])
                database.execute("REPLACE INTO markers VALUES (?, ?, ?)", key, name, data)
            database.execute("DELETE FROM markers WHERE id % 4 = 0")
        yield database


def find_deleted_markers(database, path):
    live = {name.encode() for (name,) in database.execute("SELECT name FROM markers")}
    return set(MARKER_PATTERN.findall(read_stored_bytes(path))) - live


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
@pytest.mark.parametrize(
    "erase",
    [
        lambda gallery: gallery.remove("a"),
        lambda gallery: gallery.remove("a", sample=1),
        lambda gallery: gallery.kept.clear(),
        lambda gallery: gallery.kept.clear_temporary_files(),
    ],
)
def test_erasure_removes_what_secure_delete_leaves(database, path, erase, journal_mode):
    database.execute(f"PRAGMA journal_mode = {journal_mode}")
    expected_rows = database.execute("SELECT * FROM markers")
    assert find_deleted_markers(database, path)
    with Gallery(path) as gallery:
        erase(gallery)
        assert database.execute("SELECT * FROM markers") == expected_rows
        # A connection that had cached the earlier pages does not write them back.
        database.execute("UPDATE markers SET data = zeroblob(length(data))")
        assert not find_deleted_markers(database, path)


def test_erasure_removes_rolled_back_rows_from_free_pages(database, path):
    database.execute("PRAGMA cache_size = 5")  # uncommitted pages spill to the file
    database.execute("BEGIN")
    database.execute("INSERT INTO markers VALUES (0, '', ?)", b"<00000000>" * 20_000)
    database.execute("ROLLBACK")
    assert b"<00000000>" in find_deleted_markers(database, path)
    with Gallery(path) as gallery:
        gallery.remove("a")
    assert not find_deleted_markers(database, path)


def test_open_completes_an_interrupted_erasure(database, path, monkeypatch):
    def raise_disk_full(_):
        raise GalleryError("database or disk is full")

    with monkeypatch.context() as patch, Gallery(path) as gallery:
        patch.setattr(SQLiteDatabase, "reclaim_space", raise_disk_full)
        with pytest.raises(GalleryError, match="deleted, but traces may remain"):
            gallery.remove("a")
    assert find_deleted_markers(database, path)
    with Gallery(path) as gallery:
        assert [person.name for person in gallery.people()] == ["b"]
    assert not find_deleted_markers(database, path)


def test_expiry_zeroes_an_upload_without_rewriting_the_file(path, input_cases_directory):
    with Gallery(path) as gallery:
        [row] = gallery.identify(input_cases_directory / "clean.jpg", keep=timedelta(hours=1))
        trace = gallery.kept.crop(row.face_id)[700:764]
        gallery.identify(input_cases_directory / "clean.jpg", keep=timedelta(seconds=-1))
        content = path.read_bytes()
        gallery.kept.delete_expired()
    Gallery(path).close()
    assert trace in content and trace not in path.read_bytes()
    assert path.stat().st_size == len(content)  # a rewrite would drop the free pages


def test_command_reports_a_slow_erasure(path, run_cli, monkeypatch):
    monkeypatch.setattr("facespan.cli.console.SLOW_ERASURE_SECONDS", 0)
    monkeypatch.setattr(SQLiteDatabase, "reclaim_space", lambda _: time.sleep(0.3))
    assert "rewritten" in run_cli("remove", "b").err


def test_remove_leaves_no_name_embedding_or_index_code(tmp_path, engine_file, monkeypatch):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", 500)
    path, generator = tmp_path / "faces.db", np.random.default_rng(0)
    names = [f"<{number:08x}>" for number in generator.integers(2**32, size=900)]
    with Gallery(path, engine_file) as gallery, closing(GalleryStore(path, create=False)) as store:
        gallery.enroll_descriptors(names, generator.standard_normal((len(names), 128)))
        with store.write_transaction():
            for name in generator.permutation(names):  # rows that grow split their pages
                metadata = {"note": "x" * generator.integers(900)}
                store.set_metadata(str(name), metadata)
        content = path.read_bytes()
        removed_names = [name for name in names if content.count(name.encode()) > 2][:5]
        assert removed_names, "a name has a stale copy besides its row and its index entry"
        [(_, block)] = store.ann_index.read_blocks([0])
        fine_codes = store.ann_index.load_quantizer().split_block(block)[1]
        traces = [name.encode() for name in removed_names]
        for person_id in map(store.get_person_id, removed_names):
            traces += [
                fine_codes[person_id].tobytes(),
                store.samples.load_embeddings([person_id])[person_id].tobytes(),
            ]
        assert sum(trace in content for trace in traces) >= len(traces) - 1
        for name in removed_names:
            gallery.remove(name)
        assert len(gallery.people()) == len(names) - len(removed_names)
    content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not [trace for trace in traces if trace in content]


def test_remove_leaves_no_bytes_in_a_migrated_gallery(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("released") / "format-1.sqlite", tmp_path))
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT descriptor, jpeg FROM samples JOIN crops ON sample = id WHERE person = 3"
        traces = [value[-40:-8] for row in connection.execute(query) for value in row]
    traces.append("zwölf".encode())
    assert all(trace in path.read_bytes() for trace in traces)
    with Gallery(path) as gallery:
        gallery.remove("zwölf")
    assert not [trace for trace in traces if trace in path.read_bytes()]

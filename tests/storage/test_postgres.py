"""Behavior specific to the PostgreSQL backend."""

import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from threading import Event

import pytest

from facespan import FacespanError, Gallery, GalleryError
from facespan.storage.connection import connect_database
from tests.storage.contents import generate_embeddings, generate_names
from tests.storage.servers import PASSWORD, execute_sql


def test_embeddings_are_pgvector_values_and_names_have_no_planner_statistics(postgres, engine_file):
    url = postgres.new_database().replace("postgresql:", "postgres:")
    with Gallery(url, engine_file) as gallery:
        gallery.enroll_descriptors(generate_names(50), generate_embeddings(50))
    assert execute_sql(
        url,
        "SELECT name FROM samples JOIN people ON people.id = person"
        f" ORDER BY descriptor <=> '{generate_embeddings(50)[7].tolist()}' LIMIT 1",
    ) == [("p7",)]
    execute_sql(url, "ANALYZE people")
    assert execute_sql(url, "SELECT attname FROM pg_stats WHERE tablename = 'people'") == [("id",)]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_server_restart_loses_no_acknowledged_writes(postgres, engine_file, mode):
    url, done = postgres.new_schema(), Event()
    acknowledged, failures = ([], []), ([], [])

    def write_until_stopped(worker_index):
        with Gallery(url, engine_file) as gallery:
            for step in count():
                if done.wait(0.01):
                    return
                name, row = f"{worker_index}-{step}", generate_embeddings(1, [worker_index, step])
                try:
                    gallery.enroll_descriptors([name], row)
                    acknowledged[worker_index].append(name)
                    assert gallery.search(row)[0].name == name
                except GalleryError as error:
                    failures[worker_index].append(str(error))

    def wait_until_lists_grow(lists):
        expected_lengths, deadline = [len(each) + 3 for each in lists], time.monotonic() + 60
        while any(len(each) < length for each, length in zip(lists, expected_lengths, strict=True)):
            assert time.monotonic() < deadline and not any(future.done() for future in futures)
            time.sleep(0.02)

    with ThreadPoolExecutor(2) as pool, Gallery(url, engine_file) as idle_gallery:
        futures = [pool.submit(write_until_stopped, worker_index) for worker_index in range(2)]
        try:
            wait_until_lists_grow(acknowledged)
            postgres.stop(mode)
            try:
                wait_until_lists_grow(failures)
            finally:
                postgres.start()
            wait_until_lists_grow(acknowledged)
        finally:
            done.set()
            for future in futures:
                future.result()
        assert {person.name for person in idle_gallery.people()} >= {
            *acknowledged[0],
            *acknowledged[1],
        }
    for message in failures[0] + failures[1]:
        assert message.startswith("gallery postgresql://127.0.0.1:") and PASSWORD not in message


def test_write_transaction_fails_after_suppressed_error(postgres):
    url = postgres.new_schema()
    terminate_statement = "SELECT pg_terminate_backend(pg_backend_pid())"
    with closing(connect_database(url, create=True)) as database:
        for failing_statement in (terminate_statement, "SELECT 1 / 0"):
            with pytest.raises(GalleryError), database.write_transaction():
                database.execute("INSERT INTO people VALUES (8, 'a')")
                for statement in (failing_statement, "INSERT INTO people VALUES (9, 'b')"):
                    with suppress(GalleryError):
                        database.execute(statement)
            assert database.execute("SELECT * FROM people") == []


def test_connection_overrides_disabled_synchronous_commit(postgres):
    url = postgres.new_schema() + "%20-csynchronous_commit%3Doff"
    with closing(connect_database(url, create=True)) as database:
        assert database.execute("SHOW synchronous_commit") == [("on",)]


def test_open_rejects_foreign_tables_and_newer_format_without_writing(postgres, engine_file):
    url = postgres.new_database()
    execute_sql(url, "CREATE TABLE people (name TEXT)")
    with pytest.raises(GalleryError, match="not a facespan gallery"):
        Gallery(url, engine_file)
    assert execute_sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [
        ("people",)
    ]
    assert execute_sql(url, "SELECT 1 FROM pg_extension WHERE extname = 'vector'") == []

    execute_sql(url, "CREATE SCHEMA faces")
    schema_url = url + "?options=-csearch_path%3Dfaces,public"
    Gallery(schema_url, engine_file).close()
    execute_sql(schema_url, "UPDATE facespan SET format = 99; UPDATE gallery SET unscrubbed = 1")
    with pytest.raises(GalleryError, match=r"format 99.*upgrade"):
        Gallery(schema_url)
    assert execute_sql(schema_url, "SELECT unscrubbed FROM gallery") == [(1,)]


def test_open_explains_missing_pgvector_to_unprivileged_role(postgres, engine_file):
    url = postgres.new_database()
    execute_sql(
        url, f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO clerk"
    )
    with pytest.raises(GalleryError, match="CREATE EXTENSION vector"):
        Gallery(url.replace("keeper", "clerk"), engine_file)
    execute_sql(url, "CREATE EXTENSION vector")
    with Gallery(url.replace("keeper", "clerk"), engine_file) as gallery:
        gallery.enroll_descriptors(["a"], generate_embeddings(1))
        gallery.remove("a")


# Even if parsed literally, each URL can only reach the test server.
@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("postgresql://keeper:hush@{}/postgres", "password authentication failed"),
        ("postgresql://keeper@{}/postgres?password=hush", "password authentication failed"),
        ("postgresql://keeper:a@{}/hush@postgres", "%40"),
        ("postgresql://{}/hush@postgres", "%2F"),
        ("postgresql://keeper:hush%zz@{}/postgres", "malformed"),
        ("postgresql://127.0.0.1:hush/postgres", "malformed"),
        ("postgresql+psycopg://keeper:hush@{}/postgres", "starts with postgresql://"),
        ("postgresql:/keeper:hush@{}/postgres", "starts with postgresql://"),
        ("user=keeper password=hush", "starts with postgresql://"),
    ],
)
def test_connection_errors_never_include_password(postgres, url, expected_message):
    with pytest.raises(GalleryError, match=expected_message) as exc_info:
        Gallery(url.format(f"127.0.0.1:{postgres.port}"))
    assert "hush" not in "".join(traceback.format_exception(exc_info.value))


def test_open_names_postgres_extra_when_psycopg_is_missing(postgres, monkeypatch):
    monkeypatch.delitem(sys.modules, "facespan.storage.backends.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(FacespanError, match='"postgres" extra'):
        Gallery(postgres.url())


def test_open_rejects_missing_schema_instead_of_using_next_in_search_path(postgres, engine_file):
    url = postgres.new_database()
    Gallery(url, engine_file).close()
    with pytest.raises(GalleryError, match="no schema club"):
        Gallery(f"{url}?options=-csearch_path%3Dclub,public", engine_file)

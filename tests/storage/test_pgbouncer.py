"""A gallery behind a real PgBouncer in transaction pooling mode."""

import os
import socket
import subprocess
import time
from contextlib import closing

import psycopg
import pytest

from facespan import Gallery
from facespan.storage.connection import connect_database
from tests.storage.servers import PASSWORD, execute_sql

SETTINGS_QUERY = (
    "SELECT current_setting('enable_seqscan'), current_setting('jit'),"
    " current_setting('lock_timeout'), pg_backend_pid()"
)


@pytest.fixture
def pooled_url(postgres, find_program, tmp_path, monkeypatch):
    """The URL of a new database, whose clients all share one server connection."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (tmp_path / "users").write_text(f'"keeper" "{PASSWORD}"\n')
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {tmp_path / 'users'}\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    user_option = ["--user", "nobody"] if os.geteuid() == 0 else []
    url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
    command = [find_program("pgbouncer"), "--quiet", *user_option, tmp_path / "pgbouncer.ini"]
    with subprocess.Popen(command) as process:
        try:
            for _ in range(200):
                try:
                    execute_sql(url, "SELECT 1")
                    break
                except psycopg.OperationalError:
                    time.sleep(0.05)
            yield url
        finally:
            process.kill()


def test_settings_apply_to_facespan_and_do_not_leak_to_other_clients(
    pooled_url, engine_file, known_people_directory, input_cases_directory
):
    [default_settings] = execute_sql(pooled_url, SETTINGS_QUERY)
    with Gallery(pooled_url, engine_file) as gallery:
        gallery.enroll_folder(known_people_directory)
        gallery.remove("person07")
        assert gallery.identify(input_cases_directory / "clean.jpg")[0].name == "person03"
    with closing(connect_database(pooled_url, create=False)) as database:
        [settings] = database.execute(SETTINGS_QUERY)
        assert settings[:2] == ("off", "off")
        assert settings[2] != default_settings[2]
        for open_transaction in database.read_transaction, database.write_transaction:
            with open_transaction():
                assert database.execute(SETTINGS_QUERY) == [settings]
        assert execute_sql(pooled_url, SETTINGS_QUERY) == [default_settings]

"""A temporary PostgreSQL server on the loopback interface."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

PASSWORD = "swordfish-7"


class Server:
    def __init__(self, bin_directory):
        self._bin_directory, self._counter = Path(bin_directory), count()
        self._user = "nobody" if os.geteuid() == 0 else None  # postgres refuses to run as root
        self._directory = Path(tempfile.mkdtemp(prefix="facespan-postgres-"))
        (password_file := self._directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._directory, self._user)
            shutil.chown(password_file, self._user)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self._run_program(
            "initdb",
            "-NU",
            "keeper",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--pwfile",
            password_file,
        )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run_program("pg_ctl", "start", "-w", "-l", self._directory / "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run_program("pg_ctl", "stop", "-w", "-m", mode)

    def close(self):
        self.stop()
        shutil.rmtree(self._directory)

    def url(self, database="postgres"):
        return f"postgresql://keeper:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"gallery{next(self._counter)}"
        execute_sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """Create a schema, which is much faster than a database, and return its URL."""
        name = f"gallery{next(self._counter)}"
        execute_sql(self.url(), f"CREATE SCHEMA {name}; CREATE EXTENSION IF NOT EXISTS vector")
        return f"{self.url()}?options=-csearch_path%3D{name},public"

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", self._directory / "data", *arguments]
        result = subprocess.run(command, user=self._user, cwd=self._directory, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None

import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from benchmarks.robustness import faults
from facespan import Gallery, GalleryError


@pytest.mark.real_data("FACESPAN_DATA in its subprocesses")
def test_operations_are_atomic_when_process_is_killed(data_directory):
    outcomes = faults.run_kill_trials(10).values()
    assert [(counts["kills"], counts["faults"]) for counts in outcomes] == [(2, 0)] * 5


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_concurrent_readers_and_writers_lose_no_writes(data_directory, kind):
    writes, reads, lost = faults.run_concurrent_workers(kind, seconds=1.5)
    assert (writes > 4, reads >= 4, lost) == (True, True, 0)


@pytest.mark.parametrize("command", ["enroll", "export"])
def test_command_leaves_gallery_unchanged_when_disk_is_full(
    enrolled_gallery_path, datasets_directory, command
):
    original_bytes = enrolled_gallery_path.read_bytes()
    image_paths = sorted((datasets_directory / "cfp").glob("*/frontal-*"))[:10]
    arguments = (
        ["new", *image_paths]
        if command == "enroll"
        else [enrolled_gallery_path.with_name("out.zip")]
    )
    file_size_limit = len(original_bytes) if command == "enroll" else 20_000
    result = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "facespan",
            command,
            *arguments,
            "--gallery",
            enrolled_gallery_path,
        ],
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit)
        ),
        env={name: value for name, value in os.environ.items() if "COVERAGE" not in name},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    assert list(enrolled_gallery_path.parent.iterdir()) == [enrolled_gallery_path]
    assert enrolled_gallery_path.read_bytes() == original_bytes


def test_read_only_gallery_identifies_and_rejects_writes(
    enrolled_gallery_path, input_cases_directory
):
    script = """
import os, sys, facespan
import facespan.gallery.removal  # loaded on first use, which would be after chroot
image_bytes = open(sys.argv[1], "rb").read()
facespan.Gallery("faces.db").identify(image_bytes)  # loads the engine
gallery = facespan.Gallery("faces.db") if os.geteuid() else None
if not gallery:  # root ignores file permissions
    engine = facespan.Gallery("faces.db").engine
    facespan.engines.settings.load_engine = lambda *_, **__: engine
    os.chroot(".")
    os.setuid(65534)
    gallery = facespan.Gallery("/faces.db")
print(gallery.identify(image_bytes)[0].name)
try:
    gallery.remove("person03")
except facespan.GalleryError as error:
    print(error)
"""
    original_bytes = enrolled_gallery_path.read_bytes()
    enrolled_gallery_path.chmod(0o444)
    enrolled_gallery_path.parent.chmod(0o555)
    command = [sys.executable, "-c", script, input_cases_directory / "clean.jpg"]
    environment = {name: value for name, value in os.environ.items() if "COVERAGE" not in name}
    name, error = subprocess.check_output(
        command, cwd=enrolled_gallery_path.parent, env=environment
    ).splitlines()
    enrolled_gallery_path.parent.chmod(0o755)
    assert (name, b"readonly" in error) == (b"person03", True)
    assert enrolled_gallery_path.read_bytes() == original_bytes


def replace_with_foreign_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE people (name)")


def set_newer_format_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("modify_file", "expected_message"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a facespan gallery"),
        (lambda path: path.write_text("x"), "not a facespan gallery"),
        (lambda path: path.write_bytes(path.read_bytes()[:30_000]), "malformed"),
        (replace_with_foreign_database, "not a facespan gallery"),
        (set_newer_format_version, "upgrade facespan"),
    ],
)
def test_open_rejects_unsupported_file_without_modifying_it(
    enrolled_gallery_path, input_cases_directory, modify_file, expected_message
):
    modify_file(enrolled_gallery_path)
    original_bytes = enrolled_gallery_path.read_bytes()
    with (
        pytest.raises(GalleryError, match=expected_message),
        Gallery(enrolled_gallery_path) as gallery,
    ):
        gallery.enroll("new", input_cases_directory / "stranger.jpg")
    assert enrolled_gallery_path.read_bytes() == original_bytes
    assert list(enrolled_gallery_path.parent.iterdir()) == [enrolled_gallery_path]

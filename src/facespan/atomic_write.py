"""Atomic file replacement through a temporary file and a rename."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from facespan.errors import FacespanError


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Convert an `OSError` in the context into an error that names the output file."""
    try:
        yield
    except OSError as error:
        raise FacespanError(f"cannot write {target}: {error.strerror or error}") from error


def create_parent_directory(target: Path) -> None:
    with translate_write_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def stage_file(target: Path) -> Iterator[Path]:
    """Provide a temporary path that replaces `target` if the context exits without an error.

    The directory of `target` must exist.
    """
    from shutil import rmtree  # slow to import, and most commands write no file

    # On Windows, a file from `mkdtemp` would keep that directory's owner-only access list.
    directory = target.parent / f".facespan-{os.urandom(8).hex()}"
    directory.mkdir()
    try:
        yield (temporary_path := directory / "staged")
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())  # network file systems can report a full disk only here
        temporary_path.replace(target)
    finally:
        rmtree(directory, ignore_errors=True)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Combine `stage_file` with `translate_write_errors`."""
    with translate_write_errors(target), stage_file(target) as temporary_path:
        yield temporary_path

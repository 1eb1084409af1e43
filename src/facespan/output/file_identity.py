"""File identity, by which a writer avoids replacing an input or an earlier output."""

import unicodedata
from contextlib import suppress
from pathlib import Path


def get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode numbers of a file, or None if it does not exist."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def compute_path_key(path: str) -> str:
    """Return `path` without its case and Unicode normalization, which some file systems ignore."""
    return unicodedata.normalize("NFC", path).casefold()

"""The disk cache of downloads, optimized graphs and network profiles."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from facespan.atomic_write import stage_file


def get_cache_directory() -> Path:
    """Return the cache directory, without creating it."""
    if directory := os.environ.get("FACESPAN_CACHE"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "facespan"


def load_or_build(section: str, key: str, build_entry: Callable[[], bytes]) -> bytes:
    """Read a cache entry, or build it if it is missing or fails its SHA-256 prefix.

    `key` must contain every value that determines the entry.
    """
    path = get_cache_directory() / section / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, content = file.read(32), file.read()
        if hashlib.sha256(content).digest() == digest:
            return content
    content = build_entry()
    with contextlib.suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_file(path) as staged_path:
            staged_path.write_bytes(hashlib.sha256(content).digest() + content)
    return content

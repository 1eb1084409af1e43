"""The disk cache of downloads, optimized graphs and estimates of `impostor_mean`."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from threading import Timer

from facespan.atomic_write import stage_file

_MESSAGE_DELAY_SECONDS = 0.5
_logger = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    """Return the cache directory, without creating it."""
    if directory := os.environ.get("FACESPAN_CACHE"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "facespan"


def load_or_build(
    section: str, key: str, build_entry: Callable[[], bytes], description: str
) -> bytes:
    """Read a cache entry, or build it if it is missing or fails its SHA-256 prefix.

    `key` must contain every value that determines the entry. `description` is logged if the
    build is slow.
    """
    path = get_cache_directory() / section / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, content = file.read(32), file.read()
        if hashlib.sha256(content).digest() == digest:
            return content
    # A warning, because Python prints no lower level unless the application configures logging.
    message = f"{description}. Later runs use the cached result."
    timer = Timer(_MESSAGE_DELAY_SECONDS, _logger.warning, [message])
    timer.start()
    try:
        content = build_entry()
    finally:
        timer.cancel()
    with contextlib.suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_file(path) as staged_path:
            staged_path.write_bytes(hashlib.sha256(content).digest() + content)
    return content

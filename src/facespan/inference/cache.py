"""The disk cache of downloads, optimized graphs, file digests and estimates of `impostor_mean`."""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from threading import Timer

from facespan.atomic_write import stage_file

_MESSAGE_DELAY_SECONDS = 0.5
_MIN_CACHED_DIGEST_BYTES = 1 << 20  # a smaller file is hashed in about a millisecond
_TIMESTAMP_RESOLUTION_SECONDS = 2  # of the coarsest file system
_logger = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    """Return the cache directory, without creating it."""
    if directory := os.environ.get("FACESPAN_CACHE"):
        return Path(directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "facespan"


def load_or_build(
    section: str,
    key: str,
    build_entry: Callable[[], bytes],
    description: str,
    is_valid: Callable[[bytes], bool] = lambda _: True,
) -> bytes:
    """Read a cache entry, or build it if it is missing or fails its SHA-256 prefix or `is_valid`.

    `key` must contain every value that determines the entry. `description` is logged if the
    build is slow.
    """
    path = get_cache_directory() / section / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError), path.open("rb") as file:
        digest, content = file.read(32), file.read()
        if hashlib.sha256(content).digest() == digest and is_valid(content):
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


def compute_sha256(path: Path) -> str:
    """Hash a file. The digest of a large one is cached until its inode, size or times change."""

    def hash_file() -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    status = path.stat()
    # A second write within the resolution of the timestamps would leave them unchanged.
    age = time.time() - max(status.st_mtime, status.st_ctime)
    if status.st_size < _MIN_CACHED_DIGEST_BYTES or age < _TIMESTAMP_RESOLUTION_SECONDS:
        return hash_file().hex()
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    key = ascii((str(path.absolute()), version))
    return load_or_build("digests", key, hash_file, f"Verifying {path.name}").hex()

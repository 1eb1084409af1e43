"""The private temporary directory for large uploads and previews."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from fastapi import UploadFile

from facespan.media.sources.discovery import SourceList
from facespan.media.sources.source import Source

MAX_IN_MEMORY_BYTES = 32 << 20  # per request
_DIRECTORY_PREFIX = "facespan-serve-"
_STALE_AFTER_SECONDS = 600


class TemporaryStorage:
    """A temporary directory that only the server's user can access."""

    def __init__(self) -> None:
        self._root = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root))

    @contextmanager
    def open_sources(
        self, uploads: Sequence[UploadFile], max_seconds: float
    ) -> Iterator[SourceList]:
        """Expose uploads as sources, on disk if together they exceed MAX_IN_MEMORY_BYTES.

        Their names are never used as paths. `max_seconds` limits the duration of a video.
        """
        is_large = sum(upload.size or 0 for upload in uploads) > MAX_IN_MEMORY_BYTES
        with tempfile.TemporaryDirectory(dir=self._root) if is_large else nullcontext() as root:
            sources = []
            for index, each in enumerate(uploads):
                content = save_upload(each, Path(root, str(index))) if root else each.file.read()
                sources.append(Source(content, each.filename, index, max_seconds))
            yield SourceList(sources, is_single_input=len(sources) == 1)

    def remove_stale_directories(self) -> None:
        """Refresh this directory's modification time, and remove those of killed servers."""
        self._root.mkdir(0o700, exist_ok=True)  # it may have been removed during a system suspend
        self._root.touch()
        for directory in self._root.parent.glob(f"{_DIRECTORY_PREFIX}*"):
            with suppress(OSError):  # it may belong to another user
                if directory.stat().st_mtime < time.time() - _STALE_AFTER_SECONDS:
                    shutil.rmtree(directory)

    def close(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)


def save_upload(upload: UploadFile, path: Path) -> Path:
    """Copy the content of `upload` to `path`, and return `path`."""
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path

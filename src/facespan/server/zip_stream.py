"""A ZIP of original files, produced chunk by chunk."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from io import RawIOBase
from typing import Any
from zipfile import ZipFile, ZipInfo

from facespan.collection.file_copies import NamedFile
from facespan.output.row_formats import escape_control_characters
from facespan.server.roots import OUTSIDE_ROOTS_MESSAGE, Roots

OMISSIONS_NAME = "facespan-omitted.txt"
_CHUNK_BYTES = 1 << 20
_MIN_TIME, _MAX_TIME = 315_619_200, 4_354_732_800  # ZIP stores the years from 1980 to 2107


class _ChunkBuffer(RawIOBase):
    """An unseekable file, so that `ZipFile` never returns to a header that was sent."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(data)
        return len(data)

    def take_bytes(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def iterate_zip_chunks(files: Iterable[NamedFile], roots: Roots) -> Iterator[bytes]:
    """Yield an uncompressed ZIP of `files`. A last member lists those that could not be read."""
    omissions = []
    with ZipFile(buffer := _ChunkBuffer(), "w") as archive:
        for path, name, error in files:
            member_count = len(archive.filelist)
            try:
                if error:
                    raise OSError(error if roots.contains_path(path) else OUTSIDE_ROOTS_MESSAGE)
                for _ in _write_member(archive, roots, path, name):
                    yield buffer.take_bytes()
            except OSError as cause:
                del archive.filelist[member_count:]  # an incomplete member must not be extracted
                omissions.append(escape_control_characters(f"{path}: {cause.strerror or cause}"))
        if omissions:
            text = "".join(f"{line}\n" for line in omissions)
            archive.writestr(OMISSIONS_NAME, text.encode(errors="backslashreplace"))
    yield buffer.take_bytes()


def _write_member(archive: ZipFile, roots: Roots, path: str, name: str) -> Iterator[None]:
    """Add the file `path` under `name`, and yield after each chunk."""
    with roots.open_file(path) as file:
        status = os.fstat(file.fileno())
        # A name that is not UTF-8 keeps its bytes as %XX, so that distinct names stay distinct.
        name = re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)
        info = ZipInfo(name, time.localtime(min(max(status.st_mtime, _MIN_TIME), _MAX_TIME))[:6])
        info.file_size = status.st_size  # selects ZIP64
        info.external_attr = 0o100644 << 16
        with archive.open(info, "w") as member:
            while chunk := file.read(min(_CHUNK_BYTES, status.st_size - file.tell())):
                member.write(chunk)
                yield
        current = os.fstat(file.fileno())
        if (current.st_size, current.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
            raise OSError("the file changed during the download")

"""The top-level boxes of QuickTime, MP4 and JPEG XL containers."""

from collections.abc import Container
from typing import BinaryIO

_MAX_BOX_COUNT = 1_000


def read_box(file: BinaryIO, box_types: Container[bytes], max_bytes: int) -> bytes:
    """Read the payload of the first top-level box of a given type.

    Parameters
    ----------
    file : BinaryIO
        A seekable file, positioned at a box.
    box_types : Container[bytes]
        The accepted four-character types.
    max_bytes : int
        The maximum number of bytes to read.

    Returns
    -------
    bytes
        The start of the payload; empty if there is no such box.
    """
    for _ in range(_MAX_BOX_COUNT):
        start = file.tell()
        header = file.read(8)
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(file.read(8))
        if header[4:] in box_types:  # size 0 extends to the end of the file
            payload_size = start + size - file.tell() if size else max_bytes
            return file.read(min(max(payload_size, 0), max_bytes))
        if not 8 <= size < 2**48:
            break
        file.seek(start + size)
    return b""

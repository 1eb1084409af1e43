"""The boxes of QuickTime, MP4, HEIF and JPEG XL containers."""

import io
import sys
from collections.abc import Container, Iterator
from typing import BinaryIO

_MAX_BOX_COUNT = 1_000


def iterate_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the type and payload size of consecutive boxes, with `file` at each payload."""
    for _ in range(_MAX_BOX_COUNT):
        start = file.tell()
        header = file.read(8)
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(file.read(8))
        # A size of 0 extends to the end of the file.
        yield header[4:], max(start + size - file.tell(), 0) if size else sys.maxsize
        if not 8 <= size < 2**48:
            break
        file.seek(start + size)


def read_box(file: BinaryIO | bytes, box_types: Container[bytes], max_bytes: int) -> bytes:
    """Return at most `max_bytes` of the payload of the first box in `box_types`, or `b""`."""
    file = io.BytesIO(file) if isinstance(file, bytes) else file
    for box_type, size in iterate_boxes(file):
        if box_type in box_types:
            return file.read(min(size, max_bytes))
    return b""

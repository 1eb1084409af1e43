"""Decoding of a stream or a photo on standard input."""

import io
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO, cast

from facespan.errors import MediaError
from facespan.media.image.animation import is_animation
from facespan.media.image.decoding import check_file_size, read_image
from facespan.media.image.formats import IMAGE_SIGNATURE
from facespan.media.video.container import open_video
from facespan.media.video.frames import Frame, translate_decoder_errors
from facespan.media.video.reader import decode_frames

_HEADER_BYTES, _CHUNK_BYTES = 1024, 1 << 16
_JPEG_BOUNDARY = b"\xff\xd9\xff\xd8"
_MAX_PHOTO_BOUNDARIES = 3  # a photo can end with a depth map and a gain map; Motion JPEG has more


class _Pipe(io.RawIOBase):
    """A pipe of which `header` was already read.

    It is unbuffered, because a thread that blocks in `sys.stdin` makes the exit of Python fail.
    """

    def __init__(self, descriptor: int, header: bytes) -> None:
        self._descriptor, self._header = descriptor, io.BytesIO(header)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._header.read(size) or os.read(self._descriptor, size)


def read_standard_input() -> Iterator[Frame]:
    """Decode standard input to its end, or raise `MediaError`. A photo is a frame of one second."""
    if not sys.stdin or sys.stdin.isatty():
        raise MediaError("standard input is not a pipe or a file; pipe a video stream into it")
    file = io.FileIO(sys.stdin.fileno(), closefd=False)
    header, is_complete = _read_header(file)
    if not header:
        raise MediaError("standard input is empty")
    if IMAGE_SIGNATURE.match(header) and is_complete:
        if not is_animation(io.BytesIO(header), header):
            yield Frame.from_array(read_image(header), 0, 1)
            return
    elif header[4:8] == b"ftyp" and b"mdat" in header.split(b"moov")[0] and not file.seekable():
        raise MediaError(
            "this MP4 has its index at the end, so it cannot be read from a pipe; pass its path,"
            " or convert it with `ffmpeg -i FILE -c copy -f matroska -`"
        )
    stream = file if file.seekable() else _Pipe(file.fileno(), header)
    with open_video(cast(BinaryIO, stream)) as container, translate_decoder_errors():
        yield from decode_frames(container)


def _read_header(file: io.FileIO) -> tuple[bytes, bool]:
    """Read the start of a video or all of a photo, and return whether the input has ended."""
    header, boundary_count = bytearray(), 0
    while len(header) < _HEADER_BYTES or (
        IMAGE_SIGNATURE.match(header) and boundary_count <= _MAX_PHOTO_BOUNDARIES
    ):
        if not (chunk := file.read(_CHUNK_BYTES)):
            return bytes(header), True
        boundary_count += (header[1 - len(_JPEG_BOUNDARY) :] + chunk).count(_JPEG_BOUNDARY)
        header += chunk
        check_file_size(len(header))
    return bytes(header), False

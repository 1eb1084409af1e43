"""Detection of videos that start with the signature of an image format."""

import re
from typing import BinaryIO

from PIL import Image

from facespan.media.image.formats.jpeg import APP1_MARKER, FRAME_MARKERS, iterate_segments
from facespan.memory_errors import check_memory_error

_ANIMATABLE_SIGNATURE = re.compile(rb"GIF8|RIFF....WEBP|\x89PNG.*acTL", re.DOTALL)
_MAX_SCAN_BYTES = 8 << 20
_APP2_MARKER = 0xE2
_MAX_IMAGES_PER_STILL = 3  # portrait modes append the unprocessed images at full size


def is_animation(file: BinaryIO, header: bytes) -> bool:
    """Return whether an image file is an animated GIF, WebP or PNG, or a Motion JPEG stream.

    `file` is at its start. FFmpeg is not used, so that reading images does not import it.
    """
    if header.startswith(b"\xff\xd8"):
        return _is_motion_jpeg(file.read(_MAX_SCAN_BYTES))
    if not _ANIMATABLE_SIGNATURE.match(header):
        return False
    try:
        with Image.open(file, formats=("GIF", "WEBP", "PNG")) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception as error:  # the image reader reports the cause
        check_memory_error(error)
        return False


def _is_motion_jpeg(content: bytes) -> bool:
    """Return whether the frame header repeats. That of a preview or gain map has another size."""
    max_image_count = 1
    for marker, offset, payload in iterate_segments(content):
        if marker in FRAME_MARKERS:
            frame_header = content[offset - 4 : offset] + payload
            return content.count(frame_header, offset - 4) > max_image_count
        if marker == _APP2_MARKER and payload.startswith(b"MPF\0"):
            break  # Multi-Picture Format holds views of one photo
        if marker == APP1_MARKER:
            max_image_count = _MAX_IMAGES_PER_STILL
    return False

"""Detection of videos that start with the signature of an image format."""

import re
from typing import BinaryIO

from PIL import Image

_ANIMATABLE_SIGNATURE = re.compile(rb"GIF8|RIFF....WEBP|\x89PNG.*acTL", re.DOTALL)
_MAX_SCAN_BYTES = 8 << 20
_START_OF_FRAME_MARKERS = b"\xc0", b"\xc1", b"\xc2", b"\xc3"
_APP1_MARKER, _APP2_MARKER = b"\xe1", b"\xe2"
_MAX_HEADER_SEGMENTS = 256
_MAX_IMAGES_PER_STILL = 3  # portrait modes append the unprocessed images at full size


def is_animation(file: BinaryIO, header: bytes) -> bool:
    """Test whether an image file is an animated GIF, WebP or PNG, or a Motion JPEG stream.

    FFmpeg is not used, so that reading images does not import it.

    Parameters
    ----------
    file : BinaryIO
        A seekable file, positioned at its start.
    header : bytes
        The first bytes of `file`.

    Returns
    -------
    bool
        True if the file has several frames.
    """
    if header.startswith(b"\xff\xd8"):
        return _is_motion_jpeg(file.read(_MAX_SCAN_BYTES))
    if not _ANIMATABLE_SIGNATURE.match(header):
        return False
    try:
        with Image.open(file, formats=("GIF", "WEBP", "PNG")) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception:  # the image reader reports the cause
        return False


def _is_motion_jpeg(content: bytes) -> bool:
    """Return whether the frame header repeats. That of a preview or gain map has another size."""
    offset, max_image_count = 2, 1
    for _ in range(_MAX_HEADER_SEGMENTS):
        marker = content[offset + 1 : offset + 2]
        end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        if marker in _START_OF_FRAME_MARKERS:
            return content.count(content[offset:end], offset) > max_image_count
        if not marker or (marker == _APP2_MARKER and content.startswith(b"MPF\0", offset + 4)):
            break  # Multi-Picture Format holds views of one photo
        if marker == _APP1_MARKER:  # EXIF or XMP
            max_image_count = _MAX_IMAGES_PER_STILL
        offset = end
    return False

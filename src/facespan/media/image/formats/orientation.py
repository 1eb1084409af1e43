"""The orientation tag of EXIF and XMP metadata. Malformed metadata means upright."""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cv2

from facespan.media.pixels import Samples
from facespan.records import Box

_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation(?:=["']|>)([1-8])""")
_ORIENTATION_TAG, _INTEGER_FORMATS = 274, {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # applied after the transposition of 5 to 8


def read_orientation(metadata: Mapping[Any, Any]) -> int:
    """Return the tag of EXIF, or else of XMP, or 1. `metadata` has the keys of `Image.info`."""
    if orientation := _find_exif_orientation(get_exif(metadata)):
        return orientation
    xmp = metadata.get("xmp")
    match = _XMP_ORIENTATION.search(xmp) if isinstance(xmp, bytes) else None
    return int(match[1]) if match else 1


def get_exif(metadata: Mapping[Any, Any]) -> bytes:
    """Return the EXIF in `metadata`, which has the keys of `Image.info`, or `b""`."""
    if not (exif := metadata.get("exif")):
        # ImageMagick stores EXIF in PNG as hexadecimal text after three header lines.
        with suppress(ValueError):
            exif = bytes.fromhex(metadata.get("Raw profile type exif", "").split("\n", 3)[-1])
    return exif if isinstance(exif, bytes) else b""


def _find_exif_orientation(exif: bytes) -> int | None:
    """Scan the first directory. Pillow's reader finds no tag in a truncated one, and warns."""
    if header := _TIFF_HEADER.search(exif, 0, 32):
        order = "<" if header[0].startswith(b"II") else ">"
        with suppress(struct.error):
            start = header.start() + struct.unpack_from(f"{order}I", exif, header.end())[0]
            [entry_count] = struct.unpack_from(f"{order}H", exif, start)
            for entry in range(start + 2, start + 2 + 12 * entry_count, 12):
                tag, value_type = struct.unpack_from(f"{order}HH", exif, entry)
                if tag == _ORIENTATION_TAG and (code := _INTEGER_FORMATS.get(value_type)):
                    return int(struct.unpack_from(order + code, exif, entry + 8)[0])
    return None


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Convert a stored width and height to the upright ones, or the reverse."""
    return size[::-1] if is_transposed(orientation) else size


def is_transposed(orientation: int) -> bool:
    return 5 <= orientation <= 8


def apply_orientation(samples: Samples, orientation: int) -> Samples:
    if is_transposed(orientation):
        samples = cv2.transpose(samples)
    return cv2.flip(samples, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else samples


def map_to_stored_box(box: Box, stored_size: tuple[int, int], orientation: int) -> Box:
    """Return the upright `box` in an image of `stored_size` with the tag `orientation`."""
    image_width, image_height = orient_size(stored_size, orientation)
    x, y, width, height = box
    if (flip_code := _FLIP_CODES.get(orientation)) in (1, -1):
        x = image_width - x - width
    if flip_code in (0, -1):
        y = image_height - y - height
    return Box(y, x, height, width) if is_transposed(orientation) else Box(x, y, width, height)

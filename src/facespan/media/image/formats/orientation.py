"""The orientation tag of EXIF and XMP metadata. Malformed metadata means upright."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cv2
from PIL import ExifTags

from facespan.media.image.formats.tiff_directories import read_directory
from facespan.media.pixels import Samples
from facespan.records import Box

_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation(?:=["']|>)([1-8])""")
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # applied after the transposition of 5 to 8


def read_orientation(metadata: Mapping[Any, Any]) -> int:
    """Read the orientation from EXIF, or else from XMP.

    Parameters
    ----------
    metadata : Mapping
        Metadata blocks under the keys of Pillow's `Image.info`.

    Returns
    -------
    int
        The value of the tag, or 1 if there is none.
    """
    exif, xmp = metadata.get("exif"), metadata.get("xmp")
    if not exif:  # ImageMagick stores EXIF in PNG as hexadecimal text after three header lines
        with suppress(ValueError):
            exif = bytes.fromhex(metadata.get("Raw profile type exif", "").split("\n", 3)[-1])
    if isinstance(exif, bytes) and (header := _TIFF_HEADER.search(exif, 0, 32)):
        tag = ExifTags.Base.Orientation
        if orientation := read_directory(exif[header.start() :], {tag}).get_value(tag):
            return orientation
    match = _XMP_ORIENTATION.search(xmp) if isinstance(xmp, bytes) else None
    return int(match[1]) if match else 1


def is_transposed(orientation: int) -> bool:
    """Return whether the tag value `orientation` swaps the width and the height."""
    return 5 <= orientation <= 8


def apply_orientation(samples: Samples, orientation: int) -> Samples:
    """Return `samples` upright, given the value of their `orientation` tag."""
    if is_transposed(orientation):
        samples = cv2.transpose(samples)
    return cv2.flip(samples, _FLIP_CODES[orientation]) if orientation in _FLIP_CODES else samples


def map_to_stored_box(box: Box, stored_size: tuple[int, int], orientation: int) -> Box:
    """Return the upright `box` in an image of `stored_size` with the tag `orientation`."""
    image_width, image_height = stored_size[::-1] if is_transposed(orientation) else stored_size
    x, y, width, height = box
    if (flip_code := _FLIP_CODES.get(orientation)) in (1, -1):
        x = image_width - x - width
    if flip_code in (0, -1):
        y = image_height - y - height
    return Box(y, x, height, width) if is_transposed(orientation) else Box(x, y, width, height)

"""A perceptual hash of a face crop, by which a written region recognizes its pixels."""

import cv2
import numpy as np

from facespan.media.image.decoding import read_image

_THUMBNAIL_SIZE = 32, 32
_FREQUENCY_COUNT = 12  # on each axis
_MAX_DIFFERING_FRACTION = 0.26


def compute_fingerprint(crop_jpeg: bytes) -> str:
    """Return the signs of the lowest DCT coefficients in hexadecimal. They survive resizing."""
    gray = cv2.cvtColor(read_image(crop_jpeg), cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(gray, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    coefficients = cv2.dct(thumbnail.astype(np.float32))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return np.packbits(coefficients > 0).tobytes().hex()


def is_same_image(first: str, second: str) -> bool:
    """Return whether two fingerprints are of the same pixels. A malformed one matches none."""
    try:
        differing_count = (int(first, 16) ^ int(second, 16)).bit_count()
    except ValueError:
        return False
    return differing_count <= _MAX_DIFFERING_FRACTION * _FREQUENCY_COUNT**2

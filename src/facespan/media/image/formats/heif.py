"""Decoding of the primary image of HEIC and AVIF files."""

import io
import re

import numpy as np
from PIL import Image

from facespan.media.image.formats.pillow_formats import decode_with_plugin
from facespan.media.iso_boxes import read_box
from facespan.media.pixels import Samples, check_image_size, load_samples

_EXIF_ITEM_TYPE = re.compile(rb"(?<=infe\x02.{7})Exif", re.DOTALL)


def decode_heif(content: bytes) -> Samples:
    """Return the upright samples of `content`. The container, not EXIF, has the orientation."""
    if re.search(rb"avi[fs]", read_box(io.BytesIO(content), {b"ftyp"}, 256)):
        # libavif refuses a file with malformed EXIF, but ignores an item of unknown type.
        return decode_with_plugin("Avif", _EXIF_ITEM_TYPE.sub(b"skip", content, count=1))
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(content))
    check_image_size(*file.size)
    data = file.data  # decoding can change the size and the stride
    if file.mode == "RGB":  # Pillow would make three copies while it holds the GIL
        return np.asarray(file)[:, : file.size[0]].copy()  # `file` owns the buffer
    return load_samples(Image.frombytes(file.mode, file.size, data, "raw", file.mode, file.stride))

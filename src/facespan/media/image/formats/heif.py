"""Decoding of the primary image of HEIC files."""

import io
import struct

import numpy as np
import pillow_heif
from PIL import Image

from facespan.media.image.formats.base import (
    ColorProfile,
    ImageFile,
    StoredHeader,
    list_xmp_packets,
)
from facespan.media.image.formats.orientation import apply_orientation, orient_size
from facespan.media.iso_boxes import iterate_boxes, read_box
from facespan.media.pixels import Samples, check_image_size, load_samples


class HeicFile(ImageFile):
    """A HEIC file. libheif applies the rotation of its container, which EXIF may not repeat."""

    def decode_samples(self) -> Samples:
        file = pillow_heif.open_heif(io.BytesIO(self.content))
        check_image_size(*file.size)
        data = file.data  # decoding can change the size and the stride
        if file.mode == "RGB":  # Pillow would make three copies while it holds the GIL
            return np.asarray(file)[:, : file.size[0]].copy()  # `file` owns the buffer
        image = Image.frombytes(file.mode, file.size, data, "raw", file.mode, file.stride)
        return load_samples(image)

    def read_color_profile(self) -> ColorProfile:
        metadata = pillow_heif.open_heif(io.BytesIO(self.content)).info
        nclx = metadata.get("nclx_profile")
        profile: ColorProfile = metadata.get("icc_profile")
        return profile or (nclx and (nclx["color_primaries"], nclx["transfer_characteristics"]))

    def read_header(self) -> StoredHeader:
        file = pillow_heif.open_heif(io.BytesIO(self.content))
        orientation = _read_container_orientation(self.content)
        size = orient_size(file.size, orientation)
        return StoredHeader(size, orientation, list_xmp_packets(file.info))


def _read_container_orientation(content: bytes) -> int:
    """Return the EXIF orientation that equals the `irot` and `imir` of the primary image."""
    stored = upright = np.arange(6, dtype=np.uint8).reshape(2, 3)
    for box_type, value in _list_primary_properties(content):
        if box_type == b"irot":  # counterclockwise quarter turns
            upright = np.rot90(upright, value & 3)
        elif box_type == b"imir":
            upright = np.flip(upright, axis=value & 1)
    return next(
        tag for tag in range(1, 9) if np.array_equal(apply_orientation(stored, tag), upright)
    )


def _list_primary_properties(content: bytes) -> list[tuple[bytes, int]]:
    """Return the type and first byte of each property of the primary item, in applied order."""
    max_bytes = len(content)
    meta = read_box(content, {b"meta"}, max_bytes)[4:]  # after the version and the flags
    primary_id = int.from_bytes(read_box(meta, {b"pitm"}, max_bytes)[4:])
    item_properties = read_box(meta, {b"iprp"}, max_bytes)
    container = io.BytesIO(read_box(item_properties, {b"ipco"}, max_bytes))
    properties = [(kind, int.from_bytes(container.read(1))) for kind, _ in iterate_boxes(container)]
    associations = io.BytesIO(read_box(item_properties, {b"ipma"}, max_bytes))
    version, flags, _ = struct.unpack(">BxxBI", associations.read(8))
    while item_id := associations.read(4 if version else 2):
        # An index starts at 1. Its highest bit marks an essential property.
        index_bytes, mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
        count = int.from_bytes(associations.read(1))
        indices = [int.from_bytes(associations.read(index_bytes)) & mask for _ in range(count)]
        if int.from_bytes(item_id) == primary_id:
            return [properties[index - 1] for index in indices if index]
    return []

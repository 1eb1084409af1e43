"""JPEG XL decoding with libjxl, from the `jxl` extra."""

import io
from contextlib import suppress

from facespan.errors import MediaError, create_missing_extra_error
from facespan.media.image.formats.base import ImageFile, StoredHeader
from facespan.media.iso_boxes import iterate_boxes, read_box
from facespan.media.limits import MAX_XMP_BYTES
from facespan.media.pixels import Samples, check_image_size

_CODESTREAM_SIGNATURE = b"\xff\x0a"
_DIMENSION_BIT_COUNTS = 9, 13, 18, 30
_ASPECT_RATIOS = (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1)


class JpegXlFile(ImageFile):
    def decode_samples(self) -> Samples:
        try:
            from imagecodecs import jpegxl_decode
        except ImportError:
            message = f"a JPEG XL file: {create_missing_extra_error('jxl')}"
            raise MediaError(message, reason_code="missing_extra") from None
        check_image_size(*_read_size(self.content))
        samples: Samples = jpegxl_decode(self.content, index=0)
        return samples

    def read_header(self) -> StoredHeader:
        """Return the upright size, since imagecodecs exposes no metadata."""
        height, width = self.decode_samples().shape[:2]
        return StoredHeader((width, height))

    def list_metadata_blocks(self) -> list[bytes]:
        """Return the content, and the boxes that it compresses."""
        blocks, file = [self.content], io.BytesIO(self.content)
        with suppress(ImportError, RuntimeError, ValueError):
            from imagecodecs import brotli_decode

            for box_type, size in iterate_boxes(file):
                if box_type == b"brob" and file.read(4) in (b"Exif", b"xml "):
                    blocks.append(bytes(brotli_decode(file.read(size - 4), out=MAX_XMP_BYTES)))
        return blocks


def _read_size(content: bytes) -> tuple[int, int]:
    """Parse the width and height from the size header, which imagecodecs does not expose."""
    header = content[:32]
    if not header.startswith(_CODESTREAM_SIGNATURE):
        header = read_box(content, {b"jxlc", b"jxlp"}, 32)
    bits = int.from_bytes(header.partition(_CODESTREAM_SIGNATURE)[2], "little")

    def read_bits(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def read_dimension() -> int:
        if is_multiple_of_8:
            return (read_bits(5) + 1) * 8
        return read_bits(_DIMENSION_BIT_COUNTS[read_bits(2)]) + 1

    is_multiple_of_8 = read_bits(1)
    height = read_dimension()
    if ratio_number := read_bits(3):
        numerator, denominator = _ASPECT_RATIOS[ratio_number - 1]
        return height * numerator // denominator, height
    return read_dimension(), height

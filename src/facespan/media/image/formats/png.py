"""PNG decoding that no metadata chunk can make fail."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from facespan.media.image.formats.orientation import apply_orientation, read_orientation
from facespan.media.image.formats.pillow_formats import load_full_depth, open_with_plugin
from facespan.media.pixels import Samples, check_image_size

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_PIXEL_CHUNK_TYPES = {b"IHDR", b"PLTE", b"tRNS", b"IDAT"}
_TEXT_CHUNK_TYPES = {b"tEXt", b"zTXt", b"iTXt"}
_TEXT_HEADER = re.compile(rb"(XML:com\.adobe\.xmp|Raw profile type (?:exif|xmp))[\0\1]+")
_MAX_TEXT_BYTES = 1 << 20


def decode_png(content: bytes) -> Samples:
    """Return the upright samples of the PNG file `content`, from its pixel chunks only."""
    check_image_size(*read_png_size(content))
    chunks = [chunk for kind, chunk in _iterate_chunks(content) if kind in _PIXEL_CHUNK_TYPES]
    orientation = read_orientation(read_png_metadata(content))
    content = b"".join([_SIGNATURE, *chunks, _END_CHUNK])
    return apply_orientation(
        load_full_depth(open_with_plugin("Png", content), content), orientation
    )


def read_png_size(content: bytes) -> tuple[int, int]:
    """Return the stored width and height from the header of the PNG file `content`."""
    return int.from_bytes(content[16:20]), int.from_bytes(content[20:24])


def read_png_metadata(content: bytes, max_text_bytes: int = _MAX_TEXT_BYTES) -> dict[str, Any]:
    """Return the EXIF and XMP of `content`, with each text limited to `max_text_bytes`."""
    texts, metadata = {}, dict[str, Any]()
    for chunk_type, chunk in _iterate_chunks(content):
        if chunk_type == b"eXIf":
            metadata["exif"] = bytes(chunk[8:-4])
        elif chunk_type in _TEXT_CHUNK_TYPES and (header := _TEXT_HEADER.match(chunk, 8)):
            texts[header[1].decode()] = bytes(chunk[header.end() : -4])
    for keyword, text in texts.items():
        with suppress(zlib.error):  # the text may be uncompressed
            text = zlib.decompressobj().decompress(text, max_text_bytes)
        if keyword.startswith("XML"):
            metadata["xmp"] = text
        else:
            metadata[keyword] = text.decode("latin-1")
    return metadata


def _iterate_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the bytes of each chunk, including its length and checksum."""
    position = len(_SIGNATURE)
    while (chunk_type := content[position + 4 : position + 8]).isalpha() and chunk_type != b"IEND":
        end = position + 12 + int.from_bytes(content[position : position + 4])
        yield chunk_type, memoryview(content)[position:end]
        position = end

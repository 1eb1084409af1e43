"""PNG decoding that no metadata chunk can make fail."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from PIL import Image

from facespan.media.image.formats.base import ColorProfile, list_xmp_packets
from facespan.media.image.formats.orientation import get_exif
from facespan.media.image.formats.pillow_formats import PillowFile
from facespan.media.limits import MAX_XMP_BYTES
from facespan.media.pixels import check_image_size

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_MAX_PROFILE_BYTES = 2**24
_PIXEL_CHUNK_TYPES = {b"IHDR", b"PLTE", b"tRNS", b"IDAT"}
_TEXT_CHUNK_TYPES = {b"tEXt", b"zTXt", b"iTXt"}
_TEXT_HEADER = re.compile(rb"(XML:com\.adobe\.xmp|Raw profile type (?:exif|xmp))[\0\1]+")


class PngFile(PillowFile):
    """A PNG file. Pillow gets only its pixel chunks, since it refuses large or damaged metadata."""

    def __init__(self, content: bytes) -> None:
        check_image_size(int.from_bytes(content[16:20]), int.from_bytes(content[20:24]))
        self._original_content = content
        chunks = [chunk for kind, chunk in _iterate_chunks(content) if kind in _PIXEL_CHUNK_TYPES]
        super().__init__(b"".join([_SIGNATURE, *chunks, _END_CHUNK]), "Png")

    def read_color_profile(self) -> ColorProfile:
        """Return the code points, which take precedence, or else the ICC profile."""
        chunks = {kind: chunk[8:-4] for kind, chunk in _iterate_chunks(self._original_content)}
        if code_points := chunks.get(b"cICP"):
            return code_points[0], code_points[1]
        compressed = bytes(chunks.get(b"iCCP", b"")).partition(b"\0\0")[2]  # after its name
        return zlib.decompressobj().decompress(compressed, _MAX_PROFILE_BYTES) or None

    def read_metadata(self, image: Image.Image) -> dict[str, Any]:
        """Return the EXIF and XMP. A text that exceeds `MAX_XMP_BYTES` is cut after that size."""
        texts, metadata = {}, dict[str, Any]()
        for chunk_type, chunk in _iterate_chunks(self._original_content):
            if chunk_type == b"eXIf":
                metadata["exif"] = bytes(chunk[8:-4])
            elif chunk_type in _TEXT_CHUNK_TYPES and (header := _TEXT_HEADER.match(chunk, 8)):
                texts[header[1].decode()] = bytes(chunk[header.end() : -4])
        for keyword, text in texts.items():
            with suppress(zlib.error):  # the text may be uncompressed
                text = zlib.decompressobj().decompress(text, MAX_XMP_BYTES + 1)
            if keyword.startswith("XML"):
                metadata["xmp"] = text
            else:
                metadata[keyword] = text.decode("latin-1")
        return metadata

    def list_metadata_blocks(self) -> list[bytes]:
        metadata = self.read_metadata(self.open_image())
        return [get_exif(metadata), *list_xmp_packets(metadata)]


def _iterate_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the bytes of each chunk, including its length and checksum."""
    position = len(_SIGNATURE)
    while (chunk_type := content[position + 4 : position + 8]).isalpha() and chunk_type != b"IEND":
        end = position + 12 + int.from_bytes(content[position : position + 4])
        yield chunk_type, memoryview(content)[position:end]
        position = end

"""The size, orientation and embedded XMP packets of an image file."""

import io
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from facespan.errors import MediaError
from facespan.media.image.decoding import (
    is_camera_raw,
    read_image,
    read_image_content,
    translate_decoder_errors,
)
from facespan.media.image.formats.camera_raw import read_raw_geometry
from facespan.media.image.formats.heif import read_heif_orientation
from facespan.media.image.formats.jpeg import XMP_SEGMENT_PREFIX, read_jpeg_header
from facespan.media.image.formats.orientation import is_transposed, read_orientation
from facespan.media.image.formats.pillow_formats import open_with_plugin
from facespan.media.image.formats.png import read_png_metadata, read_png_size
from facespan.media.image.formats.tiff_directories import read_directory
from facespan.media.limits import MAX_XMP_BYTES

_JPEG_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"


@dataclass(frozen=True)
class ImageHeader:
    """The metadata of an image file that face regions depend on.

    Attributes
    ----------
    size : tuple of int
        The width and height of the upright image.
    orientation : int
        The EXIF orientation, from 1 to 8, which turns the stored pixels upright.
    xmp_packets : tuple of bytes
        The embedded packets, unparsed.
    """

    size: tuple[int, int]
    orientation: int = 1
    xmp_packets: tuple[bytes, ...] = ()

    @property
    def stored_size(self) -> tuple[int, int]:
        """The width and height before `orientation` is applied."""
        return self.size[::-1] if is_transposed(self.orientation) else self.size


def read_image_header(path: Path) -> ImageHeader:
    """Read the header of an image.

    Parameters
    ----------
    path : Path
        The image file.

    Returns
    -------
    ImageHeader

    Raises
    ------
    MediaError
        If the file is unreadable, damaged or in an unsupported format.
    """
    with translate_decoder_errors():
        content = read_image_content(path)
        if content.startswith(b"\xff\xd8"):
            jpeg = read_jpeg_header(content)
            return _create_header(
                jpeg.size, jpeg.orientation, _list_jpeg_packets(jpeg.app1_segments)
            )
        if content.startswith(b"\x89PNG"):
            metadata = read_png_metadata(content, MAX_XMP_BYTES + 1)
            size = read_png_size(content)
            return _create_header(size, read_orientation(metadata), _list_packets(metadata))
        if is_camera_raw(content):
            return _create_header(*read_raw_geometry(content), _list_tiff_packets(content))
        if content.startswith((b"II", b"MM")):
            return _read_tiff_header(content)
        if content.startswith(b"RIFF") or (content[4:8] == b"ftyp" and b"avif" in content[8:32]):
            image = open_with_plugin("WebP" if content.startswith(b"RIFF") else "Avif", content)
            return _create_header(
                image.size, read_orientation(image.info), _list_packets(image.info)
            )
        if content[4:8] == b"ftyp":
            return _read_heif_header(content)
        height, width, _ = read_image(content).shape
        return ImageHeader((width, height))


def _create_header(stored_size: tuple[int, int], tag: int, packets: list[bytes]) -> ImageHeader:
    orientation = tag if 1 <= tag <= 8 else 1
    size = stored_size[::-1] if is_transposed(orientation) else stored_size
    if min(size) < 1:
        raise MediaError(f"the image is damaged: its size is {size[0]}x{size[1]}")
    return ImageHeader(size, orientation, tuple(p for p in packets if p.strip(b"\0 \t\r\n")))


def _read_heif_header(content: bytes) -> ImageHeader:
    import pillow_heif

    file = pillow_heif.open_heif(io.BytesIO(content))
    # libheif reports the size after the container's rotation, which EXIF may not repeat.
    orientation = read_heif_orientation(content)
    stored_size = file.size[::-1] if is_transposed(orientation) else file.size
    return _create_header(stored_size, orientation, _list_packets(file.info))


def _read_tiff_header(content: bytes) -> ImageHeader:
    tags = ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength, ExifTags.Base.Orientation
    width, height, orientation = map(read_directory(content, tags).get_value, tags)
    return _create_header((width, height), orientation, _list_tiff_packets(content))


def _list_tiff_packets(content: bytes) -> list[bytes]:
    with suppress(Exception):  # malformed directories raise arbitrary exception types
        exif = Image.Exif()
        exif.load_from_fp(io.BytesIO(content))
        return _list_packets({"xmp": exif.get(ExifTags.Base.XMLPacket)})
    return []


def _list_packets(metadata: Mapping[Any, Any]) -> list[bytes]:
    if profile := metadata.get("Raw profile type xmp"):  # ImageMagick's hexadecimal PNG text
        with suppress(ValueError):
            return [bytes.fromhex(profile.split("\n", 3)[-1])]
    packet = metadata.get("xmp") or b""
    return [packet.encode("latin-1") if isinstance(packet, str) else bytes(packet)]


def _list_jpeg_packets(segments: list[bytes]) -> list[bytes]:
    """Return the standard packets, then the extended packets that they refer to."""
    packets = []
    chunks_by_guid = defaultdict(list)
    for segment in segments:
        if segment.startswith(XMP_SEGMENT_PREFIX):
            packets.append(segment.removeprefix(XMP_SEGMENT_PREFIX))
        elif segment.startswith(_JPEG_EXTENDED_XMP_PREFIX):
            # A 32-byte GUID, the total length, then the big-endian offset, which sorts the chunks.
            body = segment.removeprefix(_JPEG_EXTENDED_XMP_PREFIX)
            chunks_by_guid[body[:32]].append((body[36:40], body[40:]))
    return packets + [
        b"".join(data for _, data in sorted(chunks))
        for guid, chunks in chunks_by_guid.items()
        if any(guid in packet for packet in packets)
    ]

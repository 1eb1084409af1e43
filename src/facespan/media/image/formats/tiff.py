"""The pages of TIFF files, and the camera raw formats that use the TIFF container."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory
from PIL.TiffImagePlugin import TiffImageFile

from facespan.errors import LimitError, MediaError
from facespan.media.image.formats.base import (
    ColorProfile,
    ImageFile,
    StoredHeader,
    list_xmp_packets,
)
from facespan.media.image.formats.camera_raw import CameraRawFile
from facespan.media.image.formats.pillow_formats import decode_with_opencv, load_full_depth
from facespan.media.limits import MAX_PAGES
from facespan.media.pixels import Samples, check_image_size

_Tag = ExifTags.Base
_PREVIEW_OR_MASK_FLAGS, _PREVIEW_SUBFILE_TYPE = 0b101, 2
_RAW_PHOTOMETRICS = {32803, 34892}  # color filter array, linear raw
_RAW_COMPRESSIONS = {32767, 32769, 32770, 32772, 34713, 65000, 65535}  # specific to camera makers
_MAX_SUBDIRECTORY_COUNT = 16


def open_tiff(content: bytes) -> ImageFile:
    """Return a camera raw file, or a TIFF file whose pages exclude its previews and masks."""
    chain = list(_iterate_chain(content))
    pages = []
    for directory in chain:
        offsets = _get_integers(directory, _Tag.SubIFDs)[:_MAX_SUBDIRECTORY_COUNT]
        family = [directory, *(_read_directory(content, offset) for offset in offsets)]
        if any(map(_is_sensor_data, family)):
            return CameraRawFile(content)
        pages += [member for member in family if _is_page(member)][:1]
    if not pages and _Tag.ImageWidth in chain[0] and _Tag.SubIFDs not in chain[0]:
        pages = chain[:1]  # a preview that was saved as a file
    if chain[-1].offset is None:
        pages.append(chain[-1])  # decoding it reports the truncation
    if not pages:
        raise MediaError("the image is damaged or truncated: the TIFF file has no page")
    return _TiffFile(io.BytesIO(content), pages)


class _TiffFile(ImageFile):
    def __init__(self, file: io.BytesIO, pages: Sequence[Directory]) -> None:
        self._file, self._pages = file, pages  # the pages share `file` to avoid a copy for each
        width, height = (_get_integer(pages[0], tag) for tag in (_Tag.ImageWidth, _Tag.ImageLength))
        self._size = width, height

    def decode_samples(self) -> Samples:
        width, height = self._size
        if not width or not height:
            raise MediaError("the image is damaged or truncated: the TIFF directory is missing")
        check_image_size(width, height)
        content = self._select_page()
        # The TIFF plugin applies Pillow's process-wide pixel limit itself.
        if width * height <= (Image.MAX_IMAGE_PIXELS or width * height):
            with suppress(TypeError, SyntaxError):  # a mistyped tag, or samples that Pillow lacks
                return load_full_depth(TiffImageFile(io.BytesIO(content)), content)
        if (samples := decode_with_opencv(content)) is None:
            raise MediaError(f"the TIFF page of {width}x{height} pixels is damaged or unsupported")
        return samples

    def decode_cmyk(self) -> Image.Image | None:
        check_image_size(*self._size)
        with suppress(Exception):  # `decode_samples` has a second decoder, and reports damage
            image = TiffImageFile(io.BytesIO(self._select_page()))
            return image.copy() if image.mode == "CMYK" else None
        return None

    def read_color_profile(self) -> ColorProfile:
        return bytes(self._pages[0].get(_Tag.InterColorProfile, b"")) or None

    def _select_page(self) -> bytes:
        """Point the header at this page, so that no decoder parses the directories before it."""
        offset_format = _get_offset_format(self._file.getvalue())
        self._file.seek(offset_format.size)
        self._file.write(offset_format.pack(self._pages[0].offset))
        return self._file.getvalue()

    def list_pages(self) -> list[ImageFile]:
        return [_TiffFile(self._file, [page]) for page in self._pages]

    def list_metadata_blocks(self) -> list[bytes]:
        return [self._file.getvalue()]

    def read_header(self) -> StoredHeader:
        packets = list_xmp_packets({"xmp": self._pages[0].get(_Tag.XMLPacket)})
        return StoredHeader(self._size, _get_integer(self._pages[0], _Tag.Orientation), packets)


def _get_offset_format(content: bytes) -> struct.Struct:
    """Return the encoding of offsets in `content`. The first offset is stored at its `size`."""
    byte_order = "<" if content[:2] == b"II" else ">"
    return struct.Struct(byte_order + ("Q" if b"+" in content[2:4] else "I"))


def _read_directory(content: bytes, offset: int) -> Directory:
    """Read a directory. Past the end of `content`, it is empty and its `offset` is None."""
    directory = Directory(content[: 2 * _get_offset_format(content).size])
    if offset < len(content):
        (file := io.BytesIO(content)).seek(offset)
        directory.load(file)
    return directory


def _iterate_chain(content: bytes) -> Iterator[Directory]:
    offset_format, visited_offsets = _get_offset_format(content), {0}
    [offset] = offset_format.unpack_from(content, offset_format.size)
    while True:
        visited_offsets.add(offset)
        yield (directory := _read_directory(content, offset))
        if not directory or (offset := directory.next) in visited_offsets:
            return
        if len(visited_offsets) > MAX_PAGES:
            raise LimitError(f"TIFF page count exceeds the limit of {MAX_PAGES:,}")


def _get_integers(directory: Directory, tag: int) -> list[int]:
    values = directory.get(tag)
    return [each for each in (values if type(values) is tuple else [values]) if type(each) is int]


def _get_integer(directory: Directory, tag: int) -> int:
    """Return the first value of `tag`, or 0 if it is absent or not an integer."""
    return next(iter(_get_integers(directory, tag)), 0)


def _is_sensor_data(directory: Directory) -> bool:
    return (
        _get_integer(directory, _Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
        or _get_integer(directory, _Tag.Compression) in _RAW_COMPRESSIONS
    )


def _is_page(directory: Directory) -> bool:
    return (
        _Tag.ImageWidth in directory
        and not _get_integer(directory, _Tag.NewSubfileType) & _PREVIEW_OR_MASK_FLAGS
        and _get_integer(directory, _Tag.SubfileType) != _PREVIEW_SUBFILE_TYPE
    )

"""The pages of TIFF files, and the camera raw formats that use the TIFF container."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from PIL import ExifTags, Image

from facespan.errors import LimitError, MediaError
from facespan.media.image.formats.camera_raw import decode_camera_raw
from facespan.media.image.formats.pillow_formats import (
    decode_with_opencv,
    load_full_depth,
    open_with_plugin,
)
from facespan.media.image.formats.tiff_directories import (
    Directory,
    get_offset_format,
    read_directory,
)
from facespan.media.limits import MAX_PAGES
from facespan.media.pixels import Samples, check_image_size

_Tag = ExifTags.Base
_TAGS = {
    *(_Tag.NewSubfileType, _Tag.SubfileType, _Tag.ImageWidth, _Tag.ImageLength, _Tag.SubIFDs),
    *(_Tag.Compression, _Tag.PhotometricInterpretation),
}
_PREVIEW_OR_MASK_FLAGS, _PREVIEW_SUBFILE_TYPE = 0b101, 2
_RAW_PHOTOMETRICS = {32803, 34892}  # color filter array, linear raw
_RAW_COMPRESSIONS = {32767, 32769, 32770, 32772, 34713, 65000, 65535}  # specific to camera makers


def list_tiff_pages(content: bytes) -> list[Callable[[], Samples]]:
    """List the pages of a TIFF file, without its previews and masks.

    Parameters
    ----------
    content : bytes
        The file content.

    Returns
    -------
    list of callable
        For each page, a function that decodes it upright. They must not be called concurrently.

    Raises
    ------
    MediaError
        If the file has no image or exceeds `MAX_PAGES`.
    """
    chain = list(_iterate_chain(content))
    pages = []
    for directory in chain:
        offsets = directory.tags.get(_Tag.SubIFDs, ())
        family = [directory, *(read_directory(content, _TAGS, offset) for offset in offsets)]
        if any(map(_is_sensor_data, family)):
            return [partial(decode_camera_raw, content)]
        pages += [member for member in family if _is_page(member)][:1]
    if not pages and chain[0].get_value(_Tag.ImageWidth) and _Tag.SubIFDs not in chain[0].tags:
        pages = chain[:1]  # a preview that was saved as a file
    if chain[-1].offset >= len(content):
        pages.append(chain[-1])  # decoding it reports the truncation
    if not pages:
        raise MediaError("the image is damaged or truncated: the TIFF file has no page")
    file = io.BytesIO(content)
    return [partial(_decode_page, file, page) for page in pages]


def _iterate_chain(content: bytes) -> Iterator[Directory]:
    yield (directory := read_directory(content, _TAGS))
    visited_offsets = {0, directory.offset}
    while directory.tags and directory.next_offset not in visited_offsets:
        if len(visited_offsets) > MAX_PAGES:
            raise LimitError(f"TIFF page count exceeds the limit of {MAX_PAGES:,}")
        visited_offsets.add(directory.next_offset)
        yield (directory := read_directory(content, _TAGS, directory.next_offset))


def _is_sensor_data(directory: Directory) -> bool:
    return (
        directory.get_value(_Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
        or directory.get_value(_Tag.Compression) in _RAW_COMPRESSIONS
    )


def _is_page(directory: Directory) -> bool:
    return (
        _Tag.ImageWidth in directory.tags
        and not directory.get_value(_Tag.NewSubfileType) & _PREVIEW_OR_MASK_FLAGS
        and directory.get_value(_Tag.SubfileType) != _PREVIEW_SUBFILE_TYPE
    )


def _decode_page(file: io.BytesIO, page: Directory) -> Samples:
    width, height = page.get_value(_Tag.ImageWidth), page.get_value(_Tag.ImageLength)
    if not width or not height:
        raise MediaError("the image is damaged or truncated: the TIFF directory is missing")
    check_image_size(width, height)
    # With the header pointing at this page, no decoder parses the directories before it.
    offset_format = get_offset_format(file.getvalue())
    file.seek(offset_format.size)
    file.write(offset_format.pack(page.offset))
    content = file.getvalue()
    # The TIFF plugin applies Pillow's process-wide pixel limit itself.
    if width * height <= (Image.MAX_IMAGE_PIXELS or width * height):
        with suppress(TypeError, SyntaxError):  # a mistyped tag, or samples that Pillow lacks
            return load_full_depth(open_with_plugin("Tiff", content), content)
    if (samples := decode_with_opencv(content)) is None:
        raise MediaError(f"the TIFF page of {width}x{height} pixels is damaged or unsupported")
    return samples

"""Image decoding to upright 8-bit RGB, and JPEG encoding."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from facespan.array_types import RGBImage
from facespan.errors import FacespanError, LimitError, MediaError
from facespan.media.image import formats as image_formats
from facespan.media.image.formats.jpeg import decode_jpeg, decode_reduced_jpeg
from facespan.media.image.formats.orientation import apply_orientation
from facespan.media.image.reduced_image import ReducedImage, ReductionSelector
from facespan.media.limits import MAX_IMAGE_BYTES
from facespan.media.pixels import Samples, check_image_size, convert_to_rgb, load_samples

ImageInput = Path | bytes | Image.Image | NDArray[Any]
PageDecoder = Callable[[], RGBImage]
"""Decodes one page like `read_image`, and raises the same errors."""
ReducedPageDecoder = Callable[[], ReducedImage]
"""A `PageDecoder` whose result may have a reduced resolution."""

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_RAW_SIGNATURE = (
    rb"II\*\0....(?:CR\x02|IIII)|IIR[OS]|MMOR|IIU\0|II\x1a\0\0\0HEAP|FUJIFILMCCD-RAW|\0MRM|FOVb"
    rb"|....ftypcrx "
)
_TIFF_SIGNATURE = rb"II[*+]\0|MM\0[*+]"


def _decode_with_plugin(plugin_name: str, content: bytes) -> Samples:
    return image_formats.pillow_formats.decode_with_plugin(plugin_name, content)


# The lambdas defer the import of a decoder to the first file of its format.
# Pillow's other formats are excluded: some run external programs or misidentify text.
_DECODERS_BY_SIGNATURE: dict[bytes, Callable[[bytes], Samples]] = {
    _JPEG_SIGNATURE: decode_jpeg,
    rb"\x89PNG": lambda content: image_formats.png.decode_png(content),
    rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1|avi[fs])": lambda content: (
        image_formats.heif.decode_heif(content)
    ),
    rb"RIFF....WEBP": partial(_decode_with_plugin, "WebP"),
    rb"GIF8[79]a": partial(_decode_with_plugin, "Gif"),
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0": partial(_decode_with_plugin, "Bmp"),
    rb"P[1-6f]\s+[\d#]": partial(_decode_with_plugin, "Ppm"),
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": partial(_decode_with_plugin, "Jpeg2K"),
    rb"\xff\x0a|\0\0\0\x0cJXL ": lambda content: image_formats.jpeg_xl.decode_jpeg_xl(content),
    _RAW_SIGNATURE: lambda content: image_formats.camera_raw.decode_camera_raw(content),
}
IMAGE_SIGNATURE = re.compile(b"|".join([*_DECODERS_BY_SIGNATURE, _TIFF_SIGNATURE]), re.DOTALL)
"""Matches the first bytes of every format that `read_image` decodes."""


def read_image(source: ImageInput, page: int | None = None) -> RGBImage:
    """Decode an image, apply its orientation and composite it over white.

    Parameters
    ----------
    source : ImageInput
        A path, encoded bytes, a PIL image or an array.
    page : int, optional
        The page of a TIFF file, starting at 1. By default, read the first page or frame.

    Returns
    -------
    ndarray of shape (height, width, 3)
        Upright 8-bit RGB pixels.

    Raises
    ------
    MediaError
        If `source` is unreadable, damaged or in an unsupported format, or has no such `page`.
    LimitError
        If `source` exceeds `MAX_PIXELS`, `MAX_PAGES` or `MAX_IMAGE_BYTES`.
    """
    decoders = list_pages(source)
    if page is not None and not 1 <= page <= len(decoders):
        raise MediaError(f"no page {page}: the page count is {len(decoders)}")
    return decoders[(page or 1) - 1]()


def list_pages(source: ImageInput) -> list[PageDecoder]:
    """List the pages of an image without decoding them. Only a TIFF file has more than one.

    Parameters
    ----------
    source : ImageInput
        A path, encoded bytes, a PIL image or an array.

    Returns
    -------
    list[PageDecoder]
        At least one decoder. The decoders of one list must not be called concurrently.

    Raises
    ------
    MediaError
        If `source` is unreadable, is in an unsupported format or exceeds a limit.
    """
    if isinstance(source, np.ndarray):
        return [partial(convert_to_rgb, source)]
    if isinstance(source, Image.Image):
        return [partial(_decode_page, partial(_load_upright, source))]
    with translate_decoder_errors():
        decoders = _select_decoders(read_image_content(source))
    return [partial(_decode_page, decode) for decode in decoders]


def list_reduced_pages(
    source: ImageInput, select_reduction: ReductionSelector
) -> list[ReducedPageDecoder]:
    """List pages like `list_pages`, to be decoded at a reduced resolution if that is faster.

    Parameters
    ----------
    source : ImageInput
        A path, encoded bytes, a PIL image or an array. Only a JPEG file is ever reduced.
    select_reduction : ReductionSelector
        Gives the upper bound of the reduction.

    Returns
    -------
    list[ReducedPageDecoder]
        At least one decoder. The decoders of one list must not be called concurrently.

    Raises
    ------
    MediaError
        If `source` is unreadable, is in an unsupported format or exceeds a limit.
    """
    if isinstance(source, Path | bytes):
        with translate_decoder_errors():
            source = read_image_content(source)
        if source.startswith(_JPEG_SIGNATURE):
            return [partial(_decode_reduced_page, source, select_reduction)]
    return [partial(_wrap_page, decode_page) for decode_page in list_pages(source)]


def encode_jpeg(pixels: RGBImage, quality: int = 92) -> bytes:
    """Encode an image as a JPEG file without metadata.

    Parameters
    ----------
    pixels : ndarray of shape (height, width, 3)
        8-bit RGB pixels.
    quality : int, default 92
        The JPEG quality, from 0 to 100.

    Returns
    -------
    bytes
        The file content.
    """
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def check_file_size(byte_count: int) -> None:
    """Raise `LimitError` if `byte_count` exceeds `MAX_IMAGE_BYTES`."""
    if byte_count > MAX_IMAGE_BYTES:
        raise LimitError(
            f"image of {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_BYTES >> 20} MiB"
        )


def read_image_content(source: Path | bytes) -> bytes:
    """Return the bytes of the image `source`; raise `MediaError` if empty or too large."""
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    check_file_size(size)
    if not size:
        raise MediaError("the file is empty")
    return source.read_bytes() if isinstance(source, Path) else source


def is_camera_raw(content: bytes) -> bool:
    """Return whether `content` is decoded as a camera raw file."""
    decode = getattr(_select_decoders(content)[0], "func", None)
    return decode in (
        _DECODERS_BY_SIGNATURE[_RAW_SIGNATURE],
        image_formats.camera_raw.decode_camera_raw,
    )


def _select_decoders(content: bytes) -> list[Callable[[], Samples]]:
    for signature, decode in _DECODERS_BY_SIGNATURE.items():
        if re.match(signature, content, re.DOTALL):
            return [partial(decode, content)]
    if re.match(_TIFF_SIGNATURE, content):  # last, because some raw signatures extend it
        return image_formats.tiff.list_tiff_pages(content)
    raise MediaError("not an image or video in a known format, or its header is damaged")


def _decode_page(decode: Callable[[], Samples]) -> RGBImage:
    with translate_decoder_errors():
        return convert_to_rgb(decode())


def _decode_reduced_page(content: bytes, select_reduction: ReductionSelector) -> ReducedImage:
    with translate_decoder_errors():
        return decode_reduced_jpeg(content, select_reduction)


def _wrap_page(decode_page: PageDecoder) -> ReducedImage:
    return ReducedImage.from_pixels(decode_page())


def _load_upright(image: Image.Image) -> Samples:
    check_image_size(*image.size)
    image.load()  # before reading the orientation, which the TIFF loader applies itself
    orientation = 1
    with suppress(Exception):  # malformed EXIF raises arbitrary exception types
        orientation = int(image.getexif()[ExifTags.Base.Orientation])
    return apply_orientation(load_samples(image), orientation)


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception in the context to a `MediaError` that names the cause."""
    try:
        yield
    except FacespanError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"image exceeds PIL.Image.MAX_IMAGE_PIXELS: {error}") from None
    except Exception as error:  # decoders raise arbitrary exception types on corrupt data
        cause = getattr(error, "strerror", None) or f"the image is damaged or truncated: {error}"
        raise MediaError(cause) from error

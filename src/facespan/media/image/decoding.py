"""Image decoding to upright 8-bit RGB, and JPEG encoding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from facespan.array_types import RGBImage
from facespan.errors import LimitError, MediaError
from facespan.media.image.formats import open_content
from facespan.media.image.formats.base import ImageFile
from facespan.media.image.formats.orientation import apply_orientation
from facespan.media.image.reduced_image import ReducedImage, ReductionSelector
from facespan.media.limits import DECODER_BYTES, MAX_IMAGE_BYTES
from facespan.media.pixels import Samples, check_image_size, convert_to_rgb, load_samples
from facespan.memory_errors import check_memory_error

ImageInput = Path | bytes | Image.Image | NDArray[Any]
PageDecoder = Callable[[], RGBImage]
"""Decodes one page like `read_image`, and raises the same errors."""
ReducedPageDecoder = Callable[[], ReducedImage]
"""A `PageDecoder` whose result may have a reduced resolution."""

_Page = TypeVar("_Page")
_DECODER_BYTES_PER_PIXEL = 12  # exceeds the peak of any decoder for 8-bit RGB


def read_image(source: ImageInput, page: int | None = None) -> RGBImage:
    """Decode an image, or its `page` from 1, to upright pixels that are composited over white.

    Raise `MediaError` if it is unreadable, damaged, unsupported or over a limit.
    """
    return select_page(list_pages(source), page)()


def select_page(pages: Sequence[_Page], number: int | None) -> _Page:
    """Return the page `number`, from 1, or the first; raise `MediaError` if it is absent."""
    if number is not None and not 1 <= number <= len(pages):
        raise MediaError(f"no page {number}: the page count is {len(pages)}")
    return pages[0 if number is None else number - 1]


def list_pages(source: ImageInput) -> list[PageDecoder]:
    """List the pages of an image without decoding them. Only a TIFF file has more than one.

    The decoders of one list must not be called concurrently.
    """
    decoders = list_reduced_pages(source, lambda _: 1)
    return [partial(lambda decode: decode().pixels, decode) for decode in decoders]


def list_reduced_pages(
    source: ImageInput, select_reduction: ReductionSelector
) -> list[ReducedPageDecoder]:
    """List pages like `list_pages`, to be decoded at a reduced resolution if that is faster."""
    if isinstance(source, np.ndarray | Image.Image):
        return [partial(_convert_decoded_image, source)]
    with translate_decoder_errors():
        pages = open_image(source).list_pages()
    return [partial(_decode_page, page, select_reduction) for page in pages]


def encode_jpeg(pixels: RGBImage, quality: int = 92) -> bytes:
    """Encode an image as a JPEG file without metadata."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def check_file_size(byte_count: int) -> None:
    if byte_count > MAX_IMAGE_BYTES:
        raise LimitError(
            f"image of {byte_count:,} bytes exceeds the limit of {MAX_IMAGE_BYTES >> 20} MiB"
        )


def open_image(source: Path | bytes) -> ImageFile:
    """Read a file and select its format. Call this inside `translate_decoder_errors`."""
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    check_file_size(size)
    if not size:
        raise MediaError("the file is empty")
    return open_content(source.read_bytes() if isinstance(source, Path) else source)


@contextmanager
def translate_decoder_errors(page: ImageFile | None = None) -> Iterator[None]:
    """Convert any exception to a `MediaError` that names the cause. The context decodes `page`."""
    try:
        yield
    except LimitError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"image exceeds PIL.Image.MAX_IMAGE_PIXELS: {error}") from None
    except Exception as error:  # decoders raise arbitrary exception types on corrupt data
        check_memory_error(error, _estimate_decoder_bytes(page) if page else 0)
        if isinstance(error, MediaError):
            raise
        cause = getattr(error, "strerror", None) or f"the image is damaged or truncated: {error}"
        raise MediaError(cause) from error


def _estimate_decoder_bytes(page: ImageFile) -> int:
    with suppress(Exception):  # some decoders allocate the picture to read its header
        width, height = page.read_header().size
        return width * height * _DECODER_BYTES_PER_PIXEL
    return DECODER_BYTES


def _decode_page(page: ImageFile, select_reduction: ReductionSelector) -> ReducedImage:
    with translate_decoder_errors(page):
        return page.decode_reduced(select_reduction)


def _convert_decoded_image(image: Image.Image | Samples) -> ReducedImage:
    if isinstance(image, Image.Image):
        with translate_decoder_errors():
            image = _load_upright(image)
    return ReducedImage.from_pixels(convert_to_rgb(image))


def _load_upright(image: Image.Image) -> Samples:
    check_image_size(*image.size)
    image.load()  # before reading the orientation, which the TIFF loader applies itself
    orientation = 1
    with suppress(Exception):  # malformed EXIF raises arbitrary exception types
        orientation = int(image.getexif()[ExifTags.Base.Orientation])
    return apply_orientation(load_samples(image), orientation)

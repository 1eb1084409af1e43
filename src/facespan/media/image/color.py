"""Color-managed decoding, for the copies that people view. Recognition uses the stored values."""

from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from facespan.array_types import RGBImage
from facespan.media.color_space import SRGB, ColorSpace
from facespan.media.image.decoding import (
    ImageInput,
    PageDecoder,
    open_image,
    read_image,
    select_page,
    translate_decoder_errors,
)
from facespan.media.image.formats.base import ColorProfile, ImageFile
from facespan.media.pixels import convert_to_rgb

_ICC_COLOR_SPACE = slice(16, 20)  # of the profile header


def read_srgb_image(source: ImageInput, page: int | None = None) -> RGBImage:
    """Decode like `read_image`, and convert from the embedded color profile to sRGB."""
    return select_page(list_srgb_pages(source), page)()


def list_srgb_pages(source: ImageInput) -> list[PageDecoder]:
    """List pages like `list_pages`, to be converted from their color profiles to sRGB."""
    if isinstance(source, np.ndarray | Image.Image):
        profile = source.info.get("icc_profile") if isinstance(source, Image.Image) else None
        return [lambda: _convert_image(Image.fromarray(read_image(source)), profile)]
    with translate_decoder_errors():
        pages = open_image(source).list_pages()
    return [partial(lambda page: _convert_image(*_decode_page(page)), page) for page in pages]


def read_srgb_thumbnail(
    source: Path | bytes, max_side: int, page: int | None = None
) -> tuple[RGBImage, tuple[int, int]]:
    """Return sRGB pixels within `max_side`, and the width and height before downscaling."""
    with translate_decoder_errors():
        pages = open_image(source).list_pages()
    image, profile = _decode_page(select_page(pages, page))
    size = image.size
    image.thumbnail((max_side, max_side))
    return _convert_image(image, profile), size


def _decode_page(page: ImageFile) -> tuple[Image.Image, ColorProfile]:
    """Return the upright image in the mode that its profile describes."""
    profile = None
    with suppress(Exception):  # malformed metadata raises arbitrary exception types
        profile = page.read_color_profile()
    with translate_decoder_errors(page):
        is_cmyk = isinstance(profile, bytes) and profile[_ICC_COLOR_SPACE] == b"CMYK"
        image = page.decode_cmyk() if is_cmyk else None
        return image or Image.fromarray(convert_to_rgb(page.decode_samples())), profile


def _convert_image(image: Image.Image, profile: ColorProfile) -> RGBImage:
    if isinstance(profile, bytes):
        # Viewers also ignore a profile that is damaged or describes other channels.
        with suppress(ImageCms.PyCMSError):
            is_gray = profile[_ICC_COLOR_SPACE] == b"GRAY" and _is_gray(image)
            converted = ImageCms.profileToProfile(
                image.getchannel(0) if is_gray else image,
                BytesIO(profile),  # type: ignore[arg-type,unused-ignore]
                ImageCms.createProfile("sRGB"),
                outputMode="RGB",
            )
            return np.asarray(converted)
    elif profile and (color_space := ColorSpace(*profile)).needs_conversion:
        return color_space.convert_samples(np.asarray(image), SRGB)
    return np.asarray(image.convert("RGB"))


def _is_gray(image: Image.Image) -> bool:
    return len({channel.tobytes() for channel in image.split()}) == 1

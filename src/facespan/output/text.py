"""Text rendering with font fallback."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from facespan.array_types import RGBImage

Color = tuple[int, int, int]
Font = ImageFont.FreeTypeFont

_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc"),
    *("Arial.ttf", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc", "malgun.ttf"),
)


def can_render_text(text: str) -> bool:
    """Return whether one installed font has all glyphs of `text`, with shaping where required."""
    return _find_font(text) is not None


@lru_cache(maxsize=256)
def render_label(text: str, font_size: int, background: Color) -> RGBImage:
    """Render one line of white text. The array is cached, so callers must not modify it."""
    font = (_find_font(text) or next(_iterate_fonts())).font_variant(size=font_size)
    margin = font_size // 4
    label_size = round(font.getlength(text)) + 2 * margin, font_size + 2 * margin
    image = Image.new("RGB", label_size, background)
    ImageDraw.Draw(image).text((margin, label_size[1] / 2), text, "white", font, anchor="lm")
    return np.asarray(image)


def paste_image(canvas: RGBImage, image: RGBImage, x: int, y: int) -> None:
    """Copy `image` onto `canvas` with its top-left corner at (x, y), shifted and cropped to fit."""
    height, width = np.minimum(image.shape[:2], canvas.shape[:2])
    x, y = np.clip((x, y), 0, (canvas.shape[1] - width, canvas.shape[0] - height))
    canvas[y : y + height, x : x + width] = image[:height, :width]


@lru_cache(maxsize=1024)
def _find_font(text: str) -> Font | None:
    needs_shaping = any(
        unicodedata.bidirectional(character) in ("R", "AL", "NSM") for character in text
    )
    if needs_shaping and not features.check("raqm"):  # needed for shaping and right-to-left order
        return None
    for font in _iterate_fonts():
        missing_glyph = bytes(font.getmask("\uffff"))
        if all(bytes(font.getmask(character)) != missing_glyph for character in set(text) - {" "}):
            return font
    return None


def _iterate_fonts() -> Iterator[Font]:
    """Yield Pillow's built-in font, which covers little beyond ASCII, then the system fonts."""
    return filter(None, map(_load_font, (None, *_SYSTEM_FONTS)))


@cache
def _load_font(name: str | None) -> Font | None:
    with suppress(OSError):
        font = ImageFont.truetype(name, 24) if name else ImageFont.load_default(24)
        assert isinstance(font, Font)
        return font
    return None

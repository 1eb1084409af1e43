"""Drawing of masks. Every style discards the pixels, so that no filter can restore them."""

from collections.abc import Iterable
from typing import Literal, get_args

import cv2

from facespan.array_types import RGBImage
from facespan.errors import UsageError
from facespan.records import Box

Style = Literal["blur", "pixelate", "solid"]

# The number of cells per side, each of which is reduced to its mean color, and their upsampling.
_GRIDS = {"blur": (3, cv2.INTER_CUBIC), "pixelate": (4, cv2.INTER_NEAREST)}


def validate_style(style: Style) -> None:
    """Raise `UsageError` for an unknown `style`."""
    if style not in get_args(Style):
        raise UsageError(f"style must be blur, pixelate or solid, got {style!r}")


def fill_boxes(pixels: RGBImage, boxes: Iterable[Box], style: Style) -> RGBImage:
    """Mask `boxes` in place, and return `pixels`."""
    for x, y, width, height in boxes:
        region = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
        _fill_region(region, style)
    return pixels


def _fill_region(region: RGBImage, style: Style) -> None:
    if style == "solid":
        region[:] = 0
    elif region.size:
        cell_count, interpolation = _GRIDS[style]
        cells = cv2.resize(region, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
        region[:] = cv2.resize(cells, region.shape[1::-1], interpolation=interpolation)

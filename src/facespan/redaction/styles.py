"""Drawing of masks. Every style discards the pixels, so that no filter can restore them."""

from typing import Literal

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.records import Box
from facespan.redaction.masks import FrameMasks

Style = Literal["blur", "pixelate", "solid"]

# The number of cells per side, each of which is reduced to its mean color, and their upsampling.
_GRIDS = {"blur": (3, cv2.INTER_CUBIC), "pixelate": (4, cv2.INTER_NEAREST)}


def draw_masks(pixels: RGBImage, masks: FrameMasks, style: Style) -> RGBImage:
    """Mask the regions of one image."""
    originals = [(box, _get_region(pixels, box).copy()) for box in masks.verified]
    for box in masks.uncertain:
        _fill_region(_get_region(pixels, box), style)
    for box, original in originals:
        # The corners of the box can show another person, so only its ellipse is restored.
        y, x = np.ogrid[-1 : 1 : original.shape[0] * 1j, -1 : 1 : original.shape[1] * 1j]
        np.copyto(_get_region(pixels, box), original, where=(np.hypot(x, y) <= 1)[..., None])
    for box in masks.certain:
        _fill_region(_get_region(pixels, box), style)
    return pixels


def _get_region(pixels: RGBImage, box: Box) -> RGBImage:
    x, y, width, height = box
    return pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]


def _fill_region(region: RGBImage, style: Style) -> None:
    if style == "solid":
        region[:] = 0
    elif region.size:
        cell_count, interpolation = _GRIDS[style]
        cells = cv2.resize(region, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
        region[:] = cv2.resize(cells, region.shape[1::-1], interpolation=interpolation)

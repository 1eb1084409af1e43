"""An image that is decoded at a fraction of its resolution, with access to the full resolution."""

from collections.abc import Callable
from dataclasses import dataclass

from facespan.array_types import RGBImage
from facespan.records import Box

ReductionSelector = Callable[[int], float]
"""Maps the pixel count of an image to the largest acceptable reduction of its sides."""


@dataclass(frozen=True, eq=False)
class ReducedImage:
    """An upright image of the original width and height `size`, whose `pixels` may be smaller.

    A pixel covers `reduction` original pixels along each side. `read_region` returns the original
    pixels in a box inside the image, and may decode the file again in each call.
    """

    pixels: RGBImage
    size: tuple[int, int]
    reduction: int
    read_region: Callable[[Box], RGBImage]

    @classmethod
    def from_pixels(cls, pixels: RGBImage) -> "ReducedImage":
        """Return an image of the full-resolution `pixels`, with a reduction of 1."""

        def read_region(box: Box) -> RGBImage:
            return pixels[box.y : box.y + box.height, box.x : box.x + box.width]

        return cls(pixels, (pixels.shape[1], pixels.shape[0]), 1, read_region)

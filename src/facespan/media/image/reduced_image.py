"""An image that is decoded at a fraction of its resolution, with access to the full resolution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from facespan.array_types import RGBImage
from facespan.records import Box

ReductionSelector = Callable[[int], float]
"""Maps the pixel count of an image to the largest acceptable reduction of its sides."""


@dataclass(frozen=True, eq=False)
class ReducedImage:
    """An upright image of the original width and height `size`, whose `pixels` may be smaller.

    A pixel covers `reduction` original pixels along each side. `read_regions` returns the original
    pixels in each of some boxes inside the image, and may decode the file again in each call.
    """

    pixels: RGBImage
    size: tuple[int, int]
    reduction: int
    read_regions: Callable[[Sequence[Box]], list[RGBImage]]

    @classmethod
    def from_pixels(cls, pixels: RGBImage) -> "ReducedImage":

        def read_regions(boxes: Sequence[Box]) -> list[RGBImage]:
            return [pixels[y : y + height, x : x + width] for x, y, width, height in boxes]

        return cls(pixels, (pixels.shape[1], pixels.shape[0]), 1, read_regions)

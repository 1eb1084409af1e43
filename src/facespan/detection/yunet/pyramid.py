"""The scales at which YuNet searches an image. It detects faces of 10 to 300 pixels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from facespan.array_types import RGBImage

MIN_LEVEL_SIDE = 80  # any face in such a level is small enough

_MAX_LEVEL_PIXELS = 768 * 576  # of the largest level that is searched whole
_MAX_REQUESTED_PIXELS = 3_200_000  # the same with `min_face_size`, to bound time and memory
_MAX_FINE_PIXELS = 1_500_000  # of the image at the scale of the tiles
_MIN_INPUT_SIZE = 16  # the face size, in pixels of a level, that `min_face_size` is scaled to
_MIN_LEVEL_PIXELS = 80_000  # a smaller level saves too little time to justify coarser boxes
_MIN_FINE_RATIO = 1.2  # a smaller step from the largest level finds few additional faces
_CELL_SIDE = 32  # of the grid that tiles are aligned to, in pixels of the fine level
_TILE_MARGIN = np.ones((3, 3), np.uint8)  # in cells
_SIDEWAYS_LEVEL_PIXELS = 80_000
_SIDEWAYS_SCALE_RANGE = 1 / 3, 0.7  # relative to the largest level


@dataclass(frozen=True)
class ImagePyramid:
    """Downscaled copies of an image, and a finer scale that is built only in tiles.

    `levels` start with the largest. `fine_scale` is in pixels of a tile per pixel of `image`, and
    `min_size` is the smallest requested face in pixels of `image`.
    """

    image: RGBImage
    levels: list[RGBImage]
    fine_scale: float
    min_size: float

    @classmethod
    def from_image(cls, image: RGBImage, min_face_size: float, reduction: int) -> "ImagePyramid":
        """Return the levels for the arguments of `Detector.detect_faces`."""
        longer_side, pixel_count = max(image.shape[:2]), image.size / 3
        # Half scale detects faces of 24 pixels.
        useful_scale = reduction * (0.5 if longer_side * reduction <= 1280 else 0.4)
        fine_scale = min(useful_scale, math.sqrt(_MAX_FINE_PIXELS / pixel_count), 1)
        min_size = min_face_size / reduction
        if min_size:
            min_scale = min(math.sqrt(_MIN_LEVEL_PIXELS / pixel_count), fine_scale)
            max_scale = min(math.sqrt(_MAX_REQUESTED_PIXELS / pixel_count), 1)
            scale = min(max(_MIN_INPUT_SIZE / min_size, min_scale), max_scale)
        else:
            scale = min(math.sqrt(_MAX_LEVEL_PIXELS / pixel_count), fine_scale)
        side = max(longer_side * scale, MIN_LEVEL_SIDE)
        levels = [_resize_image(image, side)]
        while side > 160:
            side = max(side / 6, MIN_LEVEL_SIDE)
            levels.append(_resize_image(levels[-1], side))
        return cls(image, levels, fine_scale, min_size)

    @property
    def has_fine_scale(self) -> bool:
        """Whether tiles would show faces that are too small for the largest level."""
        return self.fine_scale * self.compute_step(self.levels[0]) >= _MIN_FINE_RATIO

    def compute_step(self, level: RGBImage) -> float:
        """Return the number of image pixels per pixel of `level`."""
        return float(max(self.image.shape[:2]) / max(level.shape[:2]))

    def build_sideways_level(self) -> RGBImage:
        """Return the largest level, downscaled so that a second search of it is fast."""
        largest = self.levels[0]
        scale = math.sqrt(_SIDEWAYS_LEVEL_PIXELS * 3 / largest.size)
        scale = np.clip(scale, *_SIDEWAYS_SCALE_RANGE)
        return _resize_image(largest, max(scale * max(largest.shape[:2]), MIN_LEVEL_SIDE))

    def build_tiles(self, centers: Iterable[complex]) -> Iterator[tuple[RGBImage, float, complex]]:
        """Cover points of the image and their surroundings with tiles at `fine_scale`.

        Yield each tile, its image pixels per pixel, and its top-left corner in the image.
        """
        cell_side = int(_CELL_SIDE / self.fine_scale)
        row_count, column_count = (-(-side // cell_side) for side in self.image.shape[:2])
        mask = np.zeros((row_count, column_count), np.uint8)
        for center in centers:
            row = min(max(int(center.imag / cell_side), 0), row_count - 1)
            mask[row, min(max(int(center.real / cell_side), 0), column_count - 1)] = 1
        mask = np.asarray(cv2.dilate(mask, _TILE_MARGIN), np.uint8)
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            x, y, width, height = (cell_side * value for value in cv2.boundingRect(contour))
            pixels = self.image[y : y + height, x : x + width]
            tile = _resize_image(pixels, max(pixels.shape[:2]) * _CELL_SIDE / cell_side)
            yield tile, max(pixels.shape[:2]) / max(tile.shape[:2]), complex(x, y)


def _resize_image(image: RGBImage, longer_side: float) -> RGBImage:
    scale = round(longer_side) / max(image.shape[:2])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    # Repeated halving is much faster than area interpolation at an arbitrary ratio.
    while image.shape[1] > 2 * size[0] + 1 and min(image.shape[:2]) > 1:
        image = cast(RGBImage, cv2.resize(image, None, fx=0.5, fy=0.5))
    return cast(RGBImage, cv2.resize(image, size))

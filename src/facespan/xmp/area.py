"""Normalized rectangles, and their conversion between stored and upright coordinates."""

from __future__ import annotations

from typing import NamedTuple

from facespan.media.image.formats.orientation import is_transposed
from facespan.records import Box

_GRID_SIZE = 10**6, 10**6


class Area(NamedTuple):
    """The center and the size of a rectangle, as fractions of the image size."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_box(cls, box: Box, size: tuple[int, int]) -> Area:
        """Normalize `box`, in an image with the width and height `size`."""
        x, y = box.x + box.width / 2, box.y + box.height / 2
        return cls(x / size[0], y / size[1], box.width / size[0], box.height / size[1])

    def to_box(self, size: tuple[int, int] = _GRID_SIZE) -> Box:
        """Convert to pixels. The default `size` is a fine grid on which to compare areas."""
        left, top = (self.x - self.width / 2) * size[0], (self.y - self.height / 2) * size[1]
        return Box(*map(round, (left, top, self.width * size[0], self.height * size[1])))

    def apply_orientation(self, orientation: int, *, inverse: bool = False) -> Area:
        """Convert stored to upright coordinates, by an EXIF `orientation` from 1 to 8."""
        if inverse:  # the other six are their own inverses
            orientation = {6: 8, 8: 6}.get(orientation, orientation)
        x, y, width, height = self
        if is_transposed(orientation):
            x, y, width, height = y, x, height, width
        x = 1 - x if orientation in (2, 3, 6, 7) else x
        y = 1 - y if orientation in (3, 4, 7, 8) else y
        return Area(x, y, width, height)

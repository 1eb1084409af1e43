"""Follows a face by its pixels, for embedders that are sensitive to pose."""

import cv2
import numpy as np

from facespan.alignment import warp_image
from facespan.array_types import RGBImage
from facespan.records import Box

_FACE_SIZE = 32  # pixels across the box in a patch
_SEARCH_RADIUS = 6  # pixels of a patch
_MIN_CORRELATION = 0.85


def locate_upper_face(image: RGBImage, box: Box, next_image: RGBImage) -> Box | None:
    """Locate a face in an adjacent frame by its eyes and forehead, which a hand seldom covers."""
    radius = _SEARCH_RADIUS
    size = _FACE_SIZE + 2 * radius, round(0.6 * _FACE_SIZE) + 2 * radius
    scale = _FACE_SIZE / box.width
    matrix = np.column_stack([scale * np.eye(2), radius - scale * np.array(box[:2])])
    patches = []
    for pixels in (image, next_image):
        patch = warp_image(pixels, matrix, size, cv2.BORDER_REPLICATE)
        gray = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
        patches.append(cv2.subtract(gray, cv2.GaussianBlur(gray, (0, 0), 3)))
    template = patches[0][radius:-radius, radius:-radius]
    _, correlation, _, location = cv2.minMaxLoc(
        cv2.matchTemplate(patches[1], template, cv2.TM_CCOEFF_NORMED)
    )
    dx, dy = (round((offset - radius) / scale) for offset in location)
    return box._replace(x=box.x + dx, y=box.y + dy) if correlation >= _MIN_CORRELATION else None

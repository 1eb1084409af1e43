"""Comparison of faces in adjacent frames by their pixels, which costs less than an embedding."""

import cv2
import numpy as np
from cv2.typing import MatLike

from facespan.alignment import warp_image
from facespan.array_types import RGBImage
from facespan.records import Box

_FACE_SIZE = 32  # pixels across the box in a patch
_MAX_SHIFT, _SEARCH_RADIUS = 3, 6  # pixels of a patch
_MIN_FACE_CORRELATION = 0.9  # two people with equal pose and illumination score below it
_MIN_UPPER_FACE_CORRELATION = 0.85


def create_patch(image: RGBImage, box: Box) -> MatLike:
    """Return a small gray patch of a face, without the low frequencies that lighting changes."""
    gray = cv2.cvtColor(image[box.y :, box.x :][: box.height, : box.width], cv2.COLOR_RGB2GRAY)
    patch = cv2.resize(gray, (_FACE_SIZE, _FACE_SIZE), interpolation=cv2.INTER_AREA)
    return _apply_high_pass(patch, 2)


def patches_match(patch_a: MatLike, patch_b: MatLike) -> bool:
    """Return whether two results of `create_patch` show an almost unchanged face."""
    return _correlate_center(patch_a, patch_b, _MAX_SHIFT)[0] >= _MIN_FACE_CORRELATION


def locate_upper_face(image: RGBImage, box: Box, next_image: RGBImage) -> Box | None:
    """Locate a face in an adjacent frame by its eyes and forehead, which a hand seldom covers."""
    radius, scale = _SEARCH_RADIUS, _FACE_SIZE / box.width
    size = _FACE_SIZE + 2 * radius, round(0.6 * _FACE_SIZE) + 2 * radius
    matrix = np.column_stack([scale * np.eye(2), radius - scale * np.array(box[:2])])
    regions = (warp_image(each, matrix, size, cv2.BORDER_REPLICATE) for each in (image, next_image))
    before, after = (_apply_high_pass(cv2.cvtColor(r, cv2.COLOR_RGB2GRAY), 3) for r in regions)
    correlation, dx, dy = _correlate_center(before, after, radius)
    if correlation < _MIN_UPPER_FACE_CORRELATION:
        return None
    return box._replace(x=box.x + round(dx / scale), y=box.y + round(dy / scale))


def _apply_high_pass(gray: MatLike, sigma: float) -> MatLike:
    values = gray.astype(np.float32)
    return cv2.subtract(values, cv2.GaussianBlur(values, (0, 0), sigma))


def _correlate_center(patch_a: MatLike, patch_b: MatLike, margin: int) -> tuple[float, int, int]:
    """Return the best correlation of the center of `patch_a` within `patch_b`, and its shift."""
    center = patch_a[margin:-margin, margin:-margin]
    _, best, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(patch_b, center, cv2.TM_CCOEFF_NORMED))
    return best, x - margin, y - margin

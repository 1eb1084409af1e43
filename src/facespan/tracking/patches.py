"""Comparison of faces in nearby frames by their pixels, which costs less than an embedding."""

import cv2
import numpy as np
from cv2.typing import MatLike

from facespan.array_types import RGBImage
from facespan.records import Box

SAME_VIEW_CORRELATION = 0.9
"""Reached by an almost unchanged face, and not by two people with equal pose and illumination."""

_FACE_SIZE, _MAX_SHIFT = 32, 3  # pixels of a patch


def create_patch(image: RGBImage, box: Box) -> MatLike:
    """Return a small gray patch of a face, without the low frequencies that lighting changes."""
    gray = cv2.cvtColor(image[box.y :, box.x :][: box.height, : box.width], cv2.COLOR_RGB2GRAY)
    patch = cv2.resize(gray, (_FACE_SIZE, _FACE_SIZE), interpolation=cv2.INTER_AREA)
    values = patch.astype(np.float32)
    return cv2.subtract(values, cv2.GaussianBlur(values, (0, 0), 2))


def correlate_patches(patch_a: MatLike, patch_b: MatLike) -> float:
    """Return the best correlation of two results of `create_patch` over small shifts."""
    center = patch_a[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    return float(cv2.matchTemplate(patch_b, center, cv2.TM_CCOEFF_NORMED).max())

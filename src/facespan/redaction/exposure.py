"""Brightening of dark images and regions, in which a viewer could recover an undetected face."""

from typing import cast

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.detection.base import Detector
from facespan.records import Box

_SHADOW_LEVEL = 28  # the gray level below which the detector starts to miss faces
_MIN_GAIN, _MAX_GAIN, _SHADOW_GAIN = 2, 20, 10
_CELL_SIDE = 8
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)


def brighten_image(image: RGBImage) -> RGBImage:
    """Scale an underexposed image to the full range, and return any other unchanged."""
    gain = min(255 / max(int(image.max()), 1), _MAX_GAIN)
    return _apply_gain(image, gain) if gain >= _MIN_GAIN else image


def detect_in_shadows(detector: Detector, image: RGBImage) -> list[Box]:
    """Brighten the part of an image that has shadows with detail, and detect its dark faces."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    size = [-(-side // _CELL_SIDE) for side in gray.shape[::-1]]
    cells = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    highs, lows = cv2.dilate(cells, _NEIGHBORHOOD), cv2.erode(cells, _NEIGHBORHOOD)
    is_shadow = (highs < _SHADOW_LEVEL) & (highs > lows)
    if not is_shadow.any():
        return []
    padded = cv2.dilate(is_shadow.astype(np.uint8), _NEIGHBORHOOD, iterations=3)
    left, top, width, height = (_CELL_SIDE * value for value in cv2.boundingRect(padded))
    region = np.s_[top : top + height, left : left + width]
    boxes = (face.box for face in detector.detect_faces(_apply_gain(image[region], _SHADOW_GAIN)))
    return [
        Box(left + x, top + y, width, height)
        for x, y, width, height in boxes
        if np.median(gray[region][y : y + height, x : x + width]) < _SHADOW_LEVEL
    ]


def _apply_gain(image: RGBImage, gain: float) -> RGBImage:
    return cast(RGBImage, cv2.convertScaleAbs(image, alpha=gain))

"""The roll of a face, and lossless rotation of images and boxes by quarter turns."""

import math
from typing import cast

import cv2

from facespan.array_types import FloatArray, RGBImage
from facespan.records import Box

QUARTER_TURN = math.pi / 2

_ROTATION_CODES = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE


def compute_roll(landmarks: FloatArray) -> float:
    """Return the clockwise angle of the eye-to-mouth axis of five landmarks, in [-pi, pi]."""
    x, y = (values[3] + values[4] - values[0] - values[1] for values in landmarks.T.tolist())
    return math.atan2(-x, y)


def count_quarter_turns(roll: float) -> int:
    """Return the counterclockwise quarter turns, from 0 to 3, that best undo `roll` radians."""
    return round(roll / QUARTER_TURN) % 4


def rotate_image(image: RGBImage, quarter_turns: int) -> RGBImage:
    """Rotate counterclockwise by 0 to 3 quarter turns. For 0, return `image` itself."""
    if not quarter_turns:
        return image
    return cast(RGBImage, cv2.rotate(image, _ROTATION_CODES[quarter_turns - 1]))


def rotate_box(box: Box, image_shape: tuple[int, ...], quarter_turns: int) -> Box:
    """Map a box in an array of `image_shape` to the result of `rotate_image`."""
    height, width = image_shape[:2]
    for _ in range(quarter_turns):
        box = Box(box.y, width - box.x - box.width, box.height, box.width)
        height, width = width, height
    return box

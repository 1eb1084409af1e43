"""The roll of a face, and lossless rotation of images and boxes by quarter turns."""

import math
from typing import cast

import cv2

from facespan.array_types import FloatArray, RGBImage
from facespan.records import Box

QUARTER_TURN = math.pi / 2

_ROTATION_CODES = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE


def compute_roll(landmarks: FloatArray) -> float:
    """Compute the in-plane rotation of a face from its eye-to-mouth axis.

    Parameters
    ----------
    landmarks : ndarray of shape (5, 2)
        The eyes, the nose and the mouth corners.

    Returns
    -------
    float
        The clockwise angle in radians, in [-pi, pi].
    """
    x, y = (values[3] + values[4] - values[0] - values[1] for values in landmarks.T.tolist())
    return math.atan2(-x, y)


def count_quarter_turns(roll: float) -> int:
    """Round a roll to quarter turns.

    Parameters
    ----------
    roll : float
        A clockwise angle in radians.

    Returns
    -------
    int
        The number of counterclockwise quarter turns, from 0 to 3, that best undoes `roll`.
    """
    return round(roll / QUARTER_TURN) % 4


def rotate_image(image: RGBImage, quarter_turns: int) -> RGBImage:
    """Rotate an image counterclockwise.

    Parameters
    ----------
    image : ndarray of shape (height, width, ...)
        The pixels.
    quarter_turns : int
        The angle, from 0 to 3.

    Returns
    -------
    ndarray
        A rotated copy, or `image` itself if `quarter_turns` is 0.
    """
    if not quarter_turns:
        return image
    return cast(RGBImage, cv2.rotate(image, _ROTATION_CODES[quarter_turns - 1]))


def rotate_box(box: Box, image_shape: tuple[int, ...], quarter_turns: int) -> Box:
    """Map a box to the coordinates of the image that `rotate_image` returns.

    Parameters
    ----------
    box : Box
        A box in the original image.
    image_shape : tuple of int
        The array shape of the original image.
    quarter_turns : int
        The counterclockwise angle, from 0 to 3.

    Returns
    -------
    Box
        The box of the same pixels.
    """
    height, width = image_shape[:2]
    for _ in range(quarter_turns):
        box = Box(box.y, width - box.x - box.width, box.height, box.width)
        height, width = width, height
    return box

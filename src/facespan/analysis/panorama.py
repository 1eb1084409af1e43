"""Faces on the seam of a 360-degree photo, where its left and right edges meet.

The seam is recognized from the pixels, since arrays and shared copies have no panorama metadata. A
face on it is analyzed in a copy whose middle is the seam, and reported by its larger part.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facespan.array_types import RGBImage
from facespan.media.image.reduced_image import ReducedImage
from facespan.records import Box, FaceDetection

_MIN_ASPECT_RATIO = 1.98  # 2 for the whole sphere, and more if the poles are cropped
_MAX_STEP_RATIO, _STEP_TOLERANCE = 2, 2  # across the seam, relative to beside it; in gray levels
_MIN_CONTRAST = 16  # in gray levels; a uniform border crosses no face


def has_seam(pixels: RGBImage) -> bool:
    """Return whether the right edge of a wide image continues at its left edge."""
    height, width = pixels.shape[:2]
    return width >= max(_MIN_ASPECT_RATIO * height, 4) and _is_continuous(pixels)


def center_seam(image: ReducedImage) -> ReducedImage:
    """Return `image` rolled to the right by `get_seam_x`, in its original pixels."""

    def read_regions(boxes: Sequence[Box]) -> list[RGBImage]:
        strips = image.read_regions([box._replace(x=0, width=image.size[0]) for box in boxes])
        return [
            rows.take(np.arange(box.x, box.x + box.width) - get_seam_x(image), 1, mode="wrap")
            for box, rows in zip(boxes, strips, strict=True)
        ]

    pixels = np.roll(image.pixels, get_seam_x(image) // image.reduction, axis=1)
    return replace(image, pixels=pixels, read_regions=read_regions)


def get_seam_x(image: ReducedImage) -> int:
    """Return the column of the seam in the result of `center_seam`."""
    return int(image.pixels.shape[1]) // 2 * image.reduction


def wrap_box(image: ReducedImage, centered_box: Box) -> Box | None:
    """Map a box from `center_seam(image)` to `image`, or return None if it is not on the seam.

    The center of the result is inside `image`, and one side is past its edge.
    """
    x, y, width, height = centered_box._replace(x=centered_box.x - get_seam_x(image))
    rows = image.pixels[y // image.reduction : (y + height) // image.reduction + 1]
    if not x < 0 < x + width or not _is_continuous(rows):  # the edges may cut two faces
        return None
    return Box(x if x + width / 2 >= 0 else x + image.size[0], y, width, height)


def is_wrapped(box: Box, image_width: int) -> bool:
    """Return whether `box` is a result of `wrap_box`. Every other box is inside its image."""
    return box.x < 0 or box.x + box.width > image_width


def split_box(box: Box, image_width: int) -> list[Box]:
    """Return the parts of a box that are inside the image, the larger one first."""
    edges = (
        (max(x, 0), min(x + box.width, image_width))
        for x in (box.x, box.x - image_width, box.x + image_width)
    )
    return [box._replace(x=left, width=right - left) for left, right in edges if left < right]


def is_partial_face(box: Box, wrapped_boxes: Sequence[Box], image_width: int) -> bool:
    """Return whether the detection `box` shows the part of a face at one side of the seam."""
    x, y = box.x + box.width / 2, box.y + box.height / 2
    return any(
        (x - whole.x) % image_width < whole.width
        and 0 <= y - whole.y < whole.height < 2 * box.height
        for whole in wrapped_boxes
    )


def move_face(face: FaceDetection, x: int) -> FaceDetection:
    landmarks = face.landmarks + np.array([x - face.box.x, 0])
    return replace(face, box=face.box._replace(x=x), landmarks=landmarks)


def _is_continuous(rows: RGBImage) -> bool:
    columns = rows[:, [-2, -1, 0, 1]].mean(axis=2)
    before, across, after = abs(np.diff(columns)).mean(axis=0)
    is_smooth = across <= _MAX_STEP_RATIO * max(before, after) + _STEP_TOLERANCE
    return bool(is_smooth and np.ptp(columns[:, 2]) >= _MIN_CONTRAST)

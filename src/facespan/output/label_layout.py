"""Drawing of boxes with labels that cover neither faces nor each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from facespan.array_types import IntArray, RGBImage
from facespan.output.text import Color, paste_image, render_label
from facespan.records import Box

_MIN_FONT_SIZE = 11
_MAX_LABEL_LENGTH = 40  # characters
_GRID_STEPS = 48  # per axis, in the search for a distant position


@dataclass(eq=False)
class Annotation:
    """The rendered label of one face or track.

    `offset` is its position relative to the box in the previous frame, if it was displaced. `slot`
    is the index of its last adjacent position, which it keeps while that is free.
    """

    image: RGBImage
    color: Color
    line_width: int
    offset: tuple[int, int] | None = None
    slot: int = 0

    @classmethod
    def from_text(cls, text: str, color: Color, box: Box, shape: tuple[int, ...]) -> "Annotation":
        """Render a label in a size that suits its face and its image."""
        side = min(shape[:2])
        font_size = max(min(max(box.width // 4, side // 80), side // 36), _MIN_FONT_SIZE)
        for length in range(_MAX_LABEL_LENGTH, 3, -1):
            shortened = text if len(text) <= length else f"{text[: length - 3]}..."
            if (image := render_label(shortened, font_size, color)).shape[1] <= shape[1]:
                break
        return cls(image, color, max(font_size // 8, 2))


def draw_annotations(
    pixels: RGBImage, faces: Sequence[tuple[Box, Annotation]], *, extend: bool = False
) -> RGBImage:
    """Draw boxes and labels, possibly in place. Earlier faces get the better positions.

    A label that cannot touch its box is joined to it by a line. With `extend`, a strip is added
    below the image if a label fits nowhere else.
    """
    positions, is_complete = place_labels(faces, pixels.shape)
    strip_height = max((len(annotation.image) for _, annotation in faces), default=0) + 4
    while extend and not is_complete:
        pixels = np.pad(pixels, ((0, strip_height + strip_height % 2), (0, 0), (0, 0)))
        positions, is_complete = place_labels(faces, pixels.shape)
        strip_height *= 2
    for (box, annotation), label in zip(faces, positions, strict=True):
        cv2.rectangle(pixels, box, annotation.color, annotation.line_width)
        if annotation.offset:
            start = np.add(label[:2], np.floor_divide(label[2:], 2))
            end = start.clip(box[:2], np.add(box[:2], box[2:]))
            width = annotation.line_width // 2
            cv2.line(pixels, start.tolist(), end.tolist(), annotation.color, width, cv2.LINE_AA)
    for (_, annotation), label in zip(faces, positions, strict=True):
        paste_image(pixels, annotation.image, label.x, label.y)
    return pixels


def place_labels(
    faces: Sequence[tuple[Box, Annotation]], shape: tuple[int, ...]
) -> tuple[list[Box], bool]:
    """Place each label at the nearest free position, and update its `offset` and `slot`.

    The returned flag is False if a label has no free position, and takes the one that covers least.
    """
    obstacles = np.zeros((2 * len(faces), 4), int)
    obstacles[: len(faces)] = np.reshape([box for box, _ in faces], (-1, 4))
    is_complete = True
    for index, (box, annotation) in enumerate(faces):
        size = np.minimum(annotation.image.shape[1::-1], shape[1::-1])
        limits = np.subtract(shape[1::-1], size)
        corners = _list_adjacent_corners(box, size, annotation.line_width // 2).clip(0, limits)
        overlaps = _compute_overlaps(corners, size, obstacles)
        if overlaps[annotation.slot] == 0 or overlaps.min() == 0:
            if overlaps[annotation.slot]:
                annotation.slot = int(overlaps.argmin())
            corner, annotation.offset = corners[annotation.slot], None
        else:
            corners = _list_distant_corners(box, size, limits, annotation.offset)
            for block in np.array_split(corners, 32):  # the first block usually has a free one
                if not (overlaps := _compute_overlaps(block, size, obstacles)).all():
                    corner = block[overlaps.argmin()]
                    break
            else:
                is_complete = False
                corner = corners[_compute_overlaps(corners, size, obstacles).argmin()]
            annotation.offset = int(corner[0] - box.x), int(corner[1] - box.y)
        obstacles[len(faces) + index] = *corner, *size
    return [Box(*row) for row in obstacles[len(faces) :].tolist()], is_complete


def _list_adjacent_corners(box: Box, size: IntArray, margin: int) -> IntArray:
    """Return the top left corners of the positions above, below, right and left of `box`."""
    (x, y, width, height), (label_width, label_height) = box, size
    columns = x - margin, x + width + margin - label_width
    rows = y - margin, y + height + margin - label_height
    return np.array(
        [(column, row) for row in (y - label_height, y + height) for column in columns]
        + [(column, row) for column in (x + width, x - label_width) for row in rows]
    )


def _list_distant_corners(
    box: Box, size: IntArray, limits: IntArray, previous_offset: tuple[int, int] | None
) -> IntArray:
    """Return a fine grid around `box` and a coarse one over the image, nearest first."""
    center = np.add(box[:2], (box[2:] - size) // 2)
    steps = np.indices((_GRID_STEPS, _GRID_STEPS)).reshape(2, -1).T
    fine = center + (steps - _GRID_STEPS // 2) * max(size[1] // 3, 1)
    corners = np.concatenate([fine, steps * limits // (_GRID_STEPS - 1)]).clip(0, limits)
    corners = corners[np.hypot(*(corners - center).T).argsort(kind="stable")]
    if previous_offset:
        corners = np.vstack([np.add(box[:2], previous_offset).clip(0, limits), corners])
    return np.asarray(corners)


def _compute_overlaps(corners: IntArray, size: IntArray, obstacles: IntArray) -> IntArray:
    """Return the area of `obstacles` that a label would cover at each of `corners`."""
    starts, ends = obstacles[:, :2], obstacles[:, :2] + obstacles[:, 2:]
    extents = np.minimum(corners[:, None] + size, ends) - np.maximum(corners[:, None], starts)
    return np.asarray(extents.clip(0).prod(axis=2).sum(axis=1))

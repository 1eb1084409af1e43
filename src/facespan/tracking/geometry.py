"""Box geometry for tracking and redaction."""

from collections.abc import Sequence
from math import hypot, sqrt

import numpy as np

from facespan.array_types import FloatArray
from facespan.records import Box

SAME_FACE_IOU = 0.4
"""The intersection over union from which two boxes cannot be two visible faces."""

_NESTED_FRACTION = 0.8  # of the smaller box


def compute_center_offset(start: Box, end: Box) -> tuple[float, float]:
    """Return the displacement of the center from `start` to `end`, in pixels."""
    return (
        end.x - start.x + (end.width - start.width) / 2,
        end.y - start.y + (end.height - start.height) / 2,
    )


def compute_center_distance(box_a: Box, box_b: Box) -> float:
    """Return the distance between two box centers, in sides of the larger box."""
    area = max(box_a.width * box_a.height, box_b.width * box_b.height, 1)
    return hypot(*compute_center_offset(box_a, box_b)) / sqrt(area)


def boxes_coincide(box_a: Box, box_b: Box) -> bool:
    """Return whether two boxes overlap as one face does, or one is nested in the other."""
    iou = box_a.overlap(box_b)
    areas = box_a.width * box_a.height, box_b.width * box_b.height
    intersection = sum(areas) * iou / (1 + iou)
    return iou > SAME_FACE_IOU or intersection > _NESTED_FRACTION * min(areas)


def compute_ious(row_boxes: Sequence[Box], column_boxes: Sequence[Box], scale: float) -> FloatArray:
    """Return `Box.overlap` of all pairs, after scaling each box about its center."""
    a, b = np.array(row_boxes, float)[:, None], np.array(column_boxes, float)[None]
    offsets = np.abs(a[..., :2] + a[..., 2:] / 2 - b[..., :2] - b[..., 2:] / 2)
    a_sizes, b_sizes = scale * a[..., 2:], scale * b[..., 2:]
    extents = ((a_sizes + b_sizes) / 2 - offsets).clip(0, np.minimum(a_sizes, b_sizes))
    intersections = extents.prod(axis=2)
    return np.asarray(intersections / (a_sizes.prod(axis=2) + b_sizes.prod(axis=2) - intersections))


def enclose_boxes(boxes: Sequence[Box]) -> Box:
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(b.x + b.width for b in boxes), max(b.y + b.height for b in boxes)
    return Box(left, top, right - left, bottom - top)


def scale_box(box: Box, scale: float) -> Box:
    """Return `box` scaled about its center."""
    x, y = (round((scale - 1) * side / 2) for side in box[2:])
    return Box(box.x - x, box.y - y, box.width + 2 * x, box.height + 2 * y)


def interpolate_box(box_a: Box, box_b: Box, fraction: float) -> Box:
    return Box(*(round(a + fraction * (b - a)) for a, b in zip(box_a, box_b, strict=True)))

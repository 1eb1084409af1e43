"""Box geometry and trajectory smoothing."""

from bisect import bisect_right
from collections.abc import Sequence
from math import hypot, sqrt
from operator import itemgetter

import numpy as np

from facespan.records import Box

HIDDEN_BOX = Box(0, 0, 0, 0)
"""Marks the face as hidden until the next trajectory entry. Every trajectory ends with one."""

_SMOOTHING_SECONDS = 0.1, 0.1, 0.4, 0.4  # for center x, center y, width and height
_WINDOW_SECONDS = 0.6
_NESTED_FRACTION = 0.8  # of the smaller box


def compute_center_distance(box_a: Box, box_b: Box) -> float:
    """Return the distance between two box centers, in sides of the larger box."""
    x_offset = box_a.x - box_b.x + (box_a.width - box_b.width) / 2
    y_offset = box_a.y - box_b.y + (box_a.height - box_b.height) / 2
    return hypot(x_offset, y_offset) / sqrt(
        max(box_a.width * box_a.height, box_b.width * box_b.height, 1)
    )


def boxes_coincide(box_a: Box, box_b: Box, iou_threshold: float) -> bool:
    """Test whether two boxes overlap too much to be two visible faces."""
    iou = box_a.overlap(box_b)
    areas = box_a.width * box_a.height, box_b.width * box_b.height
    intersection = sum(areas) * iou / (1 + iou)
    return iou > iou_threshold or intersection > _NESTED_FRACTION * min(areas)


def interpolate_box(box_a: Box, box_b: Box, fraction: float) -> Box:
    """Interpolate linearly between two boxes."""
    return Box(
        *(round(start + fraction * (end - start)) for start, end in zip(box_a, box_b, strict=True))
    )


def get_box_at_time(trajectory: Sequence[tuple[float, Box]], time: float) -> Box | None:
    """Return the smoothed box of a track, or None if the face is hidden or absent at `time`."""
    first = last = bisect_right(trajectory, time, key=itemgetter(0)) - 1
    if first < 0 or trajectory[first][1] == HIDDEN_BOX or time > trajectory[-1][0]:
        return None
    while (
        first
        and trajectory[first - 1][1] != HIDDEN_BOX
        and trajectory[first][0] > time - _WINDOW_SECONDS
    ):
        first -= 1
    while (
        last + 1 < len(trajectory)
        and trajectory[last + 1][1] != HIDDEN_BOX
        and trajectory[last][0] < time + _WINDOW_SECONDS
    ):
        last += 1
    neighbors = trajectory[first : last + 1]
    times = np.array([timestamp for timestamp, _ in neighbors])
    boxes = np.array([box for _, box in neighbors], float)
    boxes[:, :2] += boxes[:, 2:] / 2

    # Gaussian-weighted mean of the interpolated boxes. It is symmetric, so it adds no lag.
    offsets = np.linspace(-1.5, 1.5, 13)
    weights = np.exp(-(offsets**2) / 2)
    max_sigma = max(min(time - times[0], times[-1] - time), 0) / offsets[-1]
    sigmas = (*(min(sigma, max_sigma) for sigma in _SMOOTHING_SECONDS[:2]), *_SMOOTHING_SECONDS[2:])
    x, y, width, height = (
        np.average(np.interp(time + offsets * sigma, times, values), weights=weights)
        for sigma, values in zip(sigmas, boxes.T, strict=True)
    )
    return Box(round(x - width / 2), round(y - height / 2), round(width), round(height))

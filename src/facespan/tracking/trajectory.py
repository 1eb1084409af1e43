"""The box of a track at any time."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from facespan.records import Box

HIDDEN_BOX = Box(0, 0, 0, 0)
"""Marks the face as hidden until the next trajectory entry. Every trajectory ends with one."""

_SMOOTHING_SECONDS = 0.1, 0.1, 0.4, 0.4  # for center x, center y, width and height
_RADIUS_SECONDS = 0.6


def get_box_at_time(trajectory: Sequence[tuple[float, Box]], time: float) -> Box | None:
    """Return the smoothed box of a track, or None if the face is hidden or absent at `time`."""
    first = last = bisect_right(trajectory, time, key=itemgetter(0)) - 1
    if first < 0 or trajectory[first][1] == HIDDEN_BOX or time > trajectory[-1][0]:
        return None
    earliest, latest = time - _RADIUS_SECONDS, time + _RADIUS_SECONDS
    while first and trajectory[first - 1][1] != HIDDEN_BOX and trajectory[first][0] > earliest:
        first -= 1
    end = len(trajectory) - 1
    while last < end and trajectory[last + 1][1] != HIDDEN_BOX and trajectory[last][0] < latest:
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

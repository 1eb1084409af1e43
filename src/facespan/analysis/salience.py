"""Salience: how likely a face is to be the primary face of its image."""

from collections.abc import Sequence

import numpy as np

from facespan.records import Box

_DOMINANCE_RATIO = 2.75  # exceeds the ratio of the middle one of three equal faces


def compute_salience(box: Box, width: int, height: int) -> float:
    """Return the area of `box`, weighted by its centrality in an image of `width` and `height`."""
    x_offset = (box.x + box.width / 2) / width - 0.5
    y_offset = (box.y + box.height / 2) / height - 0.5
    return float(box.width * box.height * np.exp(-8 * (x_offset**2 + y_offset**2)))


def find_dominant_index(saliences: Sequence[float]) -> int | None:
    """Return the index of a salience that is at least 2.75 times every other, if there is one."""
    ranked = sorted(saliences, reverse=True)
    if not ranked or (ranked[1:] and ranked[0] < _DOMINANCE_RATIO * ranked[1]):
        return None
    return saliences.index(ranked[0])

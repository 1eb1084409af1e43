"""Salience: how likely a face is to be the primary face of its image."""

from collections.abc import Sequence

import numpy as np

from facespan.records import Box

_DOMINANCE_RATIO = 2.75  # exceeds the ratio of the middle one of three equal faces


def compute_salience(box: Box, width: int, height: int) -> float:
    """Compute the area of a face, weighted by its centrality.

    Parameters
    ----------
    box : Box
        The face in image coordinates.
    width, height : int
        The image size in pixels.

    Returns
    -------
    float
        ``area * exp(-8 * (dx**2 + dy**2))``, where dx and dy are the offsets from the image center
        as fractions of `width` and `height`.
    """
    x_offset = (box.x + box.width / 2) / width - 0.5
    y_offset = (box.y + box.height / 2) / height - 0.5
    return float(box.width * box.height * np.exp(-8 * (x_offset**2 + y_offset**2)))


def find_dominant_index(saliences: Sequence[float]) -> int | None:
    """Find the face whose salience is at least 2.75 times that of every other face.

    Parameters
    ----------
    saliences : Sequence[float]
        The salience of each face.

    Returns
    -------
    int | None
        The index in `saliences`, or None if no face is dominant.
    """
    ranked = sorted(saliences, reverse=True)
    if not ranked or (ranked[1:] and ranked[0] < _DOMINANCE_RATIO * ranked[1]):
        return None
    return saliences.index(ranked[0])

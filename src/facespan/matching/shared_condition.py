"""The threshold increase for two faces whose similarity may be due to a common defect."""

from typing import TypeVar

import numpy as np

from facespan.array_types import FloatArray

MAX_SHARED_CONDITION = 0.97

Quality = TypeVar("Quality", float, FloatArray)


def compute_shared_condition(quality_a: Quality, quality_b: Quality) -> Quality:
    """Compute the cosine that two faces may owe to a common defect instead of to identity.

    It is ``(1 - quality_a) * (1 - quality_b)``, so it is 0 if either face has quality 1.

    Parameters
    ----------
    quality_a, quality_b : float or FloatArray
        The qualities of the two sides, in [0, 1].

    Returns
    -------
    float or FloatArray
        The shared component of each pair.
    """
    return (1 - quality_a) * (1 - quality_b)


def raise_threshold(threshold: FloatArray | float, shared: FloatArray | float) -> FloatArray:
    """Raise a cosine threshold so that it applies to what a shared condition leaves.

    Parameters
    ----------
    threshold : float or FloatArray
        The threshold for clean faces.
    shared : float or FloatArray
        The result of `compute_shared_condition`.

    Returns
    -------
    FloatArray
        ``threshold + (1 - threshold) * shared``. It stays below 1, so that a copy still matches.
    """
    raised: FloatArray = threshold + (1 - threshold) * np.minimum(shared, MAX_SHARED_CONDITION)
    return raised

"""The threshold increase for two faces whose similarity may be due to a common defect."""

from typing import TypeVar

import numpy as np

from facespan.array_types import FloatArray

MAX_SHARED_CONDITION = 0.97

Quality = TypeVar("Quality", float, FloatArray)


def compute_shared_condition(quality_a: Quality, quality_b: Quality) -> Quality:
    """Return the cosine that two faces may owe to a common defect; 0 if either has quality 1."""
    return (1 - quality_a) * (1 - quality_b)


def raise_threshold(threshold: FloatArray | float, shared: FloatArray | float) -> FloatArray:
    """Raise a cosine threshold by the fraction `shared` of its distance to 1.

    The result stays below 1, so that a copy still matches.
    """
    raised: FloatArray = threshold + (1 - threshold) * np.minimum(shared, MAX_SHARED_CONDITION)
    return raised

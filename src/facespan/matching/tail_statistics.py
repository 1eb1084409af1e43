"""Quantiles of the upper tail of normalized non-mated scores, and estimates of its scale."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from facespan.array_types import FloatArray

TAIL_EXPONENT = 1.15  # similar-looking people make the tail heavier than a normal one
TAIL_PAIR_COUNT = 60  # identity pairs above the quantile that estimates the scale


@lru_cache(maxsize=16)
def compute_tail_quantile(fmr: float) -> float:
    """Compute the normalized score, at unit scale, that a fraction `fmr` of pairs exceed."""
    return float((-NormalDist().inv_cdf(fmr)) ** TAIL_EXPONENT)


def estimate_tail_scale(normalized_scores: FloatArray, pair_count: float) -> float:
    """Estimate the scale from upper quantiles, which are robust to a few label errors.

    A higher count of distinct identity pairs, `pair_count`, allows more extreme quantiles.
    """
    tail_fraction = min(max(TAIL_PAIR_COUNT / pair_count, 5e-4), 0.1)
    fractions = tail_fraction * np.array([0.25, 0.5, 1])
    quantiles = compute_quantiles(normalized_scores, 1 - fractions)
    return float(quantiles.sum()) / sum(map(compute_tail_quantile, fractions))


def compute_quantiles(values: FloatArray, fractions: FloatArray) -> FloatArray:
    """Compute quantiles without `np.quantile`, whose import costs 4% of a cold `identify`."""
    indices = fractions * (len(values) - 1)
    quantiles: FloatArray = np.interp(indices, np.arange(len(values)), np.sort(values))
    return quantiles


def compute_small_sample_factor(fmr: float, pair_count: float) -> float:
    """Compute the Student's t correction for a scale estimated from few pairs."""
    return 1 + (1 + NormalDist().inv_cdf(fmr) ** 2) / (4 * pair_count)

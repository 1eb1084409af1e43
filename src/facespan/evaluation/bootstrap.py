"""Confidence intervals that resample people, because one person's samples are correlated.

The method is the Bayesian bootstrap with Jeffreys' prior, which adds half a person who always
fails and half a person who always succeeds. An error-free result therefore still has an
interval.
"""

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.evaluation.results import Estimate

RESAMPLE_COUNT = 1000
MAX_GROUP_COUNT = 1024  # more people than this are resampled in groups, which bounds the memory


def estimate_rate(hits: BoolArray, person_indices: IntArray, seed: int = 0) -> Estimate:
    """Estimate the fraction of true `hits`, with a 95% interval from resampling the people."""
    rates = resample_tail_rates(hits.astype(np.int64), person_indices, 1, seed)
    return build_estimate(float(hits.mean()), rates[:, 0])


def resample_tail_rates(
    bins: IntArray, person_indices: IntArray, max_bin: int, seed: int, *, prior: bool = True
) -> FloatArray:
    """Resample the fraction of trials at or above each bin.

    The result has shape (`RESAMPLE_COUNT`, `max_bin`), for bins 1 to `max_bin`. Equal seeds give a
    person equal weights in every call. `prior` applies Jeffreys' prior.
    """
    flat_indices = person_indices % MAX_GROUP_COUNT * (max_bin + 1) + bins
    counts = np.bincount(flat_indices, minlength=MAX_GROUP_COUNT * (max_bin + 1))
    counts = counts.reshape(MAX_GROUP_COUNT, -1)
    present = np.flatnonzero(counts.any(axis=1))
    tail_counts = counts[present, ::-1].cumsum(axis=1)[:, ::-1].astype(np.float64)
    rng = np.random.default_rng(seed)
    prior_weights = rng.gamma(0.5, size=(2, RESAMPLE_COUNT, 1))
    person_count = np.count_nonzero(np.bincount(person_indices))
    prior_hits, prior_misses = prior_weights * prior * len(person_indices) / person_count
    totals = rng.exponential(size=(present[-1] + 1, RESAMPLE_COUNT))[present].T @ tail_counts
    rates: FloatArray = (totals[:, 1:] + prior_hits) / (totals[:, :1] + prior_hits + prior_misses)
    return rates


def build_estimate(value: float, resampled: FloatArray) -> Estimate:
    """Attach a 95% percentile interval to a point estimate, widened if necessary to contain it."""
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return Estimate(value, min(low, value), max(high, value))

"""Calibration of a fitted scoring model from the non-mated scores of held-out probes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facespan.adaptation.validation_protocol import GalleryProbeSplit
from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching.calibration import REFERENCE_FMR, Calibration, TailParameters
from facespan.matching.scoring_model import ScoringModel
from facespan.matching.tail_statistics import (
    compute_small_sample_factor,
    compute_tail_quantile,
    estimate_tail_scale,
)

MIN_TAIL_SCALE = 0.005
MAX_COSINE = 0.9999  # keeps arctanh finite


class NonMatedScores(NamedTuple):
    """Comparisons between different identities, as arrays of shape (n_comparisons,).

    `cosines` compare the mean embeddings, and `scores` are fused. `is_train_identity` refers to the
    gallery identity.
    """

    cosines: FloatArray
    scores: FloatArray
    comparison_types: IntArray
    is_train_identity: BoolArray


def fit_calibration(
    folds: Sequence[tuple[ScoringModel, GalleryProbeSplit]], scale_factor: float = 1.0
) -> Calibration:
    """Estimate the non-mated score distribution of a method.

    A gallery may contain training identities or unseen ones, so both cases are calibrated, and the
    higher threshold applies. `scale_factor` is the scale of the final model's non-mated scores,
    relative to that of the folds' models.
    """
    fold_scores = (_collect_non_mated_scores(*fold) for fold in folds)
    non_mated = NonMatedScores(*map(np.concatenate, zip(*fold_scores, strict=True)))
    identity_counts = [
        (split.identity_count, split.is_non_mated.shape[1] - split.identity_count)
        for _, split in folds
    ]
    max_pair_count = math.comb(max(map(sum, identity_counts)), 2)  # repeats reuse the same pairs

    def calibrate_subset(mask: BoolArray, pair_count: int) -> Calibration:
        subset = NonMatedScores._make(field[mask] for field in non_mated)
        return estimate_calibration(subset, min(pair_count, max_pair_count), scale_factor)

    unseen_pair_count = sum(math.comb(count, 2) for count, _ in identity_counts)
    unseen = calibrate_subset(~non_mated.is_train_identity, unseen_pair_count)
    seen = calibrate_subset(non_mated.is_train_identity, sum(map(math.prod, identity_counts)))
    return max(unseen, seen, key=lambda calibration: calibration.threshold)


def _collect_non_mated_scores(model: ScoringModel, split: GalleryProbeSplit) -> NonMatedScores:
    cosines = split.compute_scores(replace(model, subspace_weight=0))
    scores = split.compute_scores(model) if model.subspace_weight else cosines
    is_train_identity = np.arange(cosines.shape[1]) >= split.identity_count
    fields = np.broadcast_arrays(cosines, scores, split.comparison_types, is_train_identity)
    return NonMatedScores(*(field[split.is_non_mated] for field in fields))


def estimate_calibration(
    non_mated: NonMatedScores, pair_count: int, scale_factor: float = 1.0
) -> Calibration:
    """Fit the tail of a non-mated score distribution.

    `pair_count` is the number of distinct identity pairs. A small count raises the threshold.
    """
    correction = compute_small_sample_factor(REFERENCE_FMR, pair_count)

    def fit_tail(scores: FloatArray) -> tuple[float, float, float]:
        """Estimate the center, the scale and the threshold at REFERENCE_FMR."""
        center = min(float(scores.mean()), 0.99)
        normalized = np.arctanh(((scores - center) / (1 - center)).clip(-MAX_COSINE, MAX_COSINE))
        observed_scale = estimate_tail_scale(normalized, pair_count)
        scale = max(scale_factor * observed_scale * correction, MIN_TAIL_SCALE)
        correlation = math.tanh(scale * compute_tail_quantile(REFERENCE_FMR))
        return center, scale, center + (1 - center) * correlation

    types = non_mated.comparison_types
    mean, _, threshold = fit_tail(non_mated.cosines[types == 0])
    tail_parameters = []
    for comparison_type in range(4):
        # A comparison type without data falls back to image-to-image scores.
        mask = types == (comparison_type if comparison_type in types else 0)
        center, scale, score_threshold = fit_tail(non_mated.scores[mask])
        gain = max(score_threshold, 0.05) / max(fit_tail(non_mated.cosines[mask])[2], 0.05)
        tail_parameters.append((center, scale, gain))
    tails = TailParameters(*np.transpose(tail_parameters))
    return Calibration(max(mean, -MAX_COSINE), min(threshold, MAX_COSINE), tails)

"""The model of non-mated scores from which every decision threshold is derived.

The dot product of two mean embeddings is the mean pairwise cosine of the templates, for any
template sizes. For non-mated pairs it is a component common to all faces plus a residual
correlation. After the Fisher transform the residual is nearly normal, so one scale parameter
determines its tail.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching.mean_embeddings import MIN_SQUARED_NORM, MeanEmbeddings
from facespan.matching.shared_condition import raise_threshold
from facespan.matching.tail_statistics import compute_tail_quantile

REFERENCE_FMR = 1e-3  # the false match rate of an engine's threshold
AVERAGING_EXPONENT = 0.2  # averaged embeddings span fewer directions, so scores vary more
_FEATURELESS_EXPONENT = 16  # has an effect only if both qualities are below about 0.1
SAME_SCENE_MARGIN = 0.45  # fraction of (1 - threshold) added for two homogeneous templates


class NonMatedScoreModel(NamedTuple):
    """The distribution of the cosine of non-mated pairs, with one element for each pair.

        cosine = center + scale * tanh(scale_factor * normalized_score)

    `scale_factor` is the increase in standard deviation due to averaging; 1 for two images.
    """

    center: FloatArray
    scale: FloatArray
    scale_factor: FloatArray

    @classmethod
    def from_means(
        cls,
        a: MeanEmbeddings,
        b: MeanEmbeddings,
        mean_non_mated_score: float,
        cohort_mean_a: FloatArray | float,
        cohort_mean_b: FloatArray | float,
    ) -> NonMatedScoreModel:
        """Build the model from the mean non-mated cosine of all pairs and of each side."""
        norm_products = np.sqrt(a.squared_norms * b.squared_norms)
        residual_a, residual_b = (
            np.maximum(1 - 2 * mean + mean_non_mated_score, MIN_SQUARED_NORM)
            for mean in (cohort_mean_a, cohort_mean_b)
        )
        retained_a = np.maximum(1 - (1 - a.squared_norms) / residual_a, 0.1)
        retained_b = np.maximum(1 - (1 - b.squared_norms) / residual_b, 0.1)
        scale = np.sqrt(residual_a * residual_b * retained_a * retained_b) / norm_products
        center = (cohort_mean_a + cohort_mean_b - mean_non_mated_score) / norm_products
        return cls(center, scale, (retained_a * retained_b) ** -AVERAGING_EXPONENT)

    def compute_cosine(self, normalized_score: FloatArray | float) -> FloatArray:
        correlation = np.tanh(self.scale_factor * normalized_score)
        cosine: FloatArray = self.center + self.scale * correlation
        return cosine

    def normalize_cosine(self, cosine: FloatArray) -> FloatArray:
        """Invert `compute_cosine`. The result is finite for any cosine."""
        correlation = np.minimum(np.maximum((cosine - self.center) / self.scale, -0.999), 0.999)
        normalized_score: FloatArray = np.arctanh(correlation) / self.scale_factor
        return normalized_score


class TailParameters(NamedTuple):
    """The non-mated tail of an adapted model's fused score, measured on held-out identities.

    Each array has shape (4,) and is indexed by `classify_comparison`. `scales` apply after the
    Fisher transform, and `gains` are the ratios of the upper tail to that of the cosine of means.
    """

    centers: FloatArray
    scales: FloatArray
    gains: FloatArray

    def compute_threshold(
        self, cosine: FloatArray, a: MeanEmbeddings, b: MeanEmbeddings, fmr: float
    ) -> FloatArray:
        """Return the maximum of the held-out threshold and the cosine threshold times the gain."""
        correlations = np.tanh(self.scales * compute_tail_quantile(fmr))
        held_out = self.centers + (1 - self.centers) * correlations
        types = classify_comparison(a.sizes, b.sizes)
        threshold: FloatArray = np.maximum(held_out[types], cosine * self.gains[types])
        return threshold


@dataclass(frozen=True, eq=False)
class Calibration:
    """Non-mated score statistics that do not depend on a gallery.

    `mean` is the mean cosine of non-mated images, and `threshold` the cosine at `REFERENCE_FMR`.
    `tails` is present only if it was measured on held-out identities. `condition_weight` is the
    fraction of a shared condition that the network turns into similarity; it is not serialized.
    """

    mean: float
    threshold: float
    tails: TailParameters | None = None
    condition_weight: float = 1.0

    @cached_property
    def scale(self) -> float:
        """The scale of normalized scores that places `threshold` at `REFERENCE_FMR`."""
        correlation = (self.threshold - self.mean) / (1 - self.mean)
        return math.atanh(correlation) / compute_tail_quantile(REFERENCE_FMR)

    def build_score_model(self, a: MeanEmbeddings, b: MeanEmbeddings) -> NonMatedScoreModel:
        """Build the non-mated score model without cohort normalization."""
        return NonMatedScoreModel.from_means(a, b, self.mean, self.mean, self.mean)

    def compute_cosine_threshold(
        self, a: MeanEmbeddings, b: MeanEmbeddings, fmr: float = REFERENCE_FMR
    ) -> FloatArray:
        """Compute the cosine of means that a fraction `fmr` of non-mated pairs exceed."""
        return self.build_score_model(a, b).compute_cosine(self.scale * compute_tail_quantile(fmr))

    def compute_image_threshold(self, fmr: float) -> float:
        """Compute the cosine that a fraction `fmr` of non-mated pairs of images exceed."""
        return self.mean + (1 - self.mean) * math.tanh(self.scale * compute_tail_quantile(fmr))

    def compute_min_threshold(
        self, a: MeanEmbeddings, b: MeanEmbeddings, fmr: float = REFERENCE_FMR
    ) -> FloatArray:
        """Compute the lower bound on the cosine threshold, for any gallery.

        The bound is higher for two homogeneous templates, such as video tracks. Averaging frames
        removes noise but retains the camera and scene, which different people may share.
        """
        homogeneity = self.compute_homogeneity(a) * self.compute_homogeneity(b)
        bound: FloatArray = self.threshold + (1 - self.threshold) * SAME_SCENE_MARGIN * homogeneity
        if self.tails is None:
            return bound
        # An adapted model may be fitted to the gallery, which biases the cohort's scores low.
        return np.maximum(bound, self.compute_cosine_threshold(a, b, fmr))

    def allow_for_quality(
        self,
        threshold: FloatArray,
        a: MeanEmbeddings,
        b: MeanEmbeddings,
        shared: FloatArray | float,
        fmr: float = REFERENCE_FMR,
    ) -> FloatArray:
        """Raise each pair's cosine threshold by its `compute_shared_condition`, `shared`."""
        # A threshold above the prior one already reflects a condition that the cohort shares.
        clean_threshold = np.minimum(threshold, self.compute_cosine_threshold(a, b, fmr))
        # Every network confuses featureless faces, so the weight rises to 1 near quality 0.
        weight = self.condition_weight + (1 - self.condition_weight) * shared**_FEATURELESS_EXPONENT
        # Averaging shortens a mean and leaves the shared component as it is.
        shared_cosine = weight * shared / np.sqrt(a.squared_norms * b.squared_norms)
        raised: FloatArray = np.maximum(threshold, raise_threshold(clean_threshold, shared_cosine))
        return raised

    def compute_homogeneity(self, means: MeanEmbeddings) -> FloatArray:
        """Return 0 for one image or unrelated faces, and nearly 1 for many similar frames."""
        excess_similarity = (means.squared_norms - self.mean) / (1 - self.mean) - 1 / means.sizes
        homogeneity: FloatArray = np.maximum(excess_similarity, 0)
        return homogeneity


def classify_comparison(a: IntArray, b: IntArray) -> IntArray:
    """Map template sizes to 0 (image-image), 1 (image-set), 2 (set-image) or 3 (set-set)."""
    comparison_types: IntArray = 2 * (a > 1) + (b > 1)
    return comparison_types

"""Cohort normalization: non-mated score statistics estimated from the enrolled people."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching.calibration import NonMatedScoreModel
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.scoring_model import ScoringModel
from facespan.matching.tail_statistics import (
    compute_quantiles,
    compute_small_sample_factor,
    compute_tail_quantile,
    estimate_tail_scale,
)
from facespan.methods.linalg import iterate_blocks, normalize_rows

MAX_COHORT_SIZE = 600  # bounds the cost for larger galleries
MAX_PROBE_COUNT = 600  # cohort embeddings used as non-mated probes
MAX_PROBES_PER_PERSON = 8
DUPLICATE_IDENTITY_SCALES = 5.0  # scales above the median at which two names are one identity

# Prior weights: the sample size at which the data and the prior count equally.
MEAN_PRIOR_PAIRS = 1.0
SCALE_PRIOR_PAIRS = 30.0
OFFSET_PRIOR_PEOPLE = 3.0

# Adaptive normalization, by the mean normalized score of the nearest people of the cohort.
NEIGHBOR_COUNT = 3
DENSITY_TOLERANCE = 0.25  # scales by which a pair's density may exceed the median at no cost
DENSE_SLOPE, SPARSE_SLOPE = 1.1, 0.3  # the change of threshold above and below that density

_BLOCK_PAIR_COUNT = 1 << 14  # the temporary arrays stay in the CPU cache and cause no page faults


class Cohort:
    """A sample of a gallery, selected by content hash and so independent of enrollment order."""

    def __init__(
        self, scoring_model: ScoringModel, means: MeanEmbeddings, templates: Sequence[FloatArray]
    ) -> None:
        prior = scoring_model.identification_prior
        self._sampled_indices = _sample_indices(means.vectors, MAX_COHORT_SIZE)
        indices = _drop_duplicate_identities(scoring_model, means, self._sampled_indices)
        references, count = means.select_rows(indices), len(indices)
        self._references = references
        self._directions = normalize_rows(references.vectors).astype(np.float32)
        self._columns = np.full(len(templates), -1)  # each person's row in `_references`, or -1
        self._columns[indices] = np.arange(count)
        self._size, self._vector_sum = count, references.vectors.sum(axis=0)

        pair_count = count * (count - 1) / 2
        squared_norm_sum = np.vdot(references.vectors, references.vectors)
        total = float(self._vector_sum @ self._vector_sum - squared_norm_sum) / 2
        total += MEAN_PRIOR_PAIRS * prior.mean
        self._mean_non_mated_score = total / (pair_count + MEAN_PRIOR_PAIRS)

        # Estimating each person's mean score consumes one degree of freedom.
        degrees_of_freedom = max(pair_count - count, 0)
        observed_scale = 0.0
        if degrees_of_freedom:
            cohort_templates = [templates[i] for i in indices]
            scores = self._collect_non_mated_scores(scoring_model, references, cohort_templates)
            observed_scale = estimate_tail_scale(scores, degrees_of_freedom)
        self._effective_pair_count = degrees_of_freedom + SCALE_PRIOR_PAIRS
        scale_sum = degrees_of_freedom * observed_scale + SCALE_PRIOR_PAIRS * prior.scale
        self.scale = scale_sum / self._effective_pair_count
        self._max_neighbor_score = DUPLICATE_IDENTITY_SCALES * max(self.scale, prior.scale)
        self._median_density: float | None = None
        if scoring_model.uses_density_offsets and count > NEIGHBOR_COUNT + 1:
            densities = self._compute_densities(references, np.arange(count))
            self._median_density = compute_quantiles(densities, np.array([0.5])).item()

    def remap_indices(self, indices: IntArray) -> Cohort:
        """Return a copy for other people, given the index of each in this gallery, or -1."""
        result = copy.copy(self)
        result._columns = np.where(indices >= 0, self._columns[indices], -1)
        return result

    def reuse_if_unchanged(self, means: MeanEmbeddings, indices: IntArray) -> Cohort | None:
        """Return `remap_indices` if the modified gallery samples the same people, or else None."""
        result = self.remap_indices(indices)
        result._sampled_indices = _sample_indices(means.vectors, MAX_COHORT_SIZE)
        is_unchanged = np.array_equal(indices[result._sampled_indices], self._sampled_indices)
        return result if is_unchanged else None

    def build_score_model(
        self,
        probes: MeanEmbeddings,
        references: MeanEmbeddings,
        indices: IntArray,
        dot_products: FloatArray,
    ) -> NonMatedScoreModel:
        """Build the score model of n probe-candidate pairs, without the candidate in the cohort.

        `indices` are the gallery indices of the candidates, and `dot_products` those of the means.
        """
        in_cohort = self._columns[indices] >= 0
        other_count = self._size - in_cohort
        probe_totals = probes.vectors @ self._vector_sum - in_cohort * dot_products
        totals = references.vectors @ self._vector_sum - in_cohort * references.squared_norms
        return self._build_shrunk_model(probes, references, probe_totals, totals, other_count)

    def compute_normalized_threshold(self, fmr: float) -> float:
        """Return the normalized score that a fraction `fmr` of non-mated comparisons exceed."""
        correction = compute_small_sample_factor(fmr, self._effective_pair_count)
        return self.scale * compute_tail_quantile(fmr) * correction

    def compute_density_offsets(
        self, probes: MeanEmbeddings, references: MeanEmbeddings, indices: IntArray
    ) -> FloatArray:
        """Compute the change of the normalized threshold for pairs in a dense or sparse region.

        People of a group that the network separates poorly, such as children, have several close
        neighbors in the cohort, and so do non-mated probes of that group.
        """
        if self._median_density is None:
            return np.zeros(indices.shape)
        # One pass serves both sides of the pairs.
        sides = MeanEmbeddings._make(map(np.array, zip(probes, references, strict=True)))
        probe_densities, densities = self._compute_densities(sides, self._columns[indices])
        allowance = 2 * self._median_density + DENSITY_TOLERANCE * self.scale
        excess = probe_densities + densities - allowance
        offsets: FloatArray = np.maximum(DENSE_SLOPE * excess, SPARSE_SLOPE * excess)
        return offsets

    def _compute_densities(self, means: MeanEmbeddings, excluded_columns: IntArray) -> FloatArray:
        """Return each mean's average normalized score with its nearest people, except one."""
        means, mean = means.as_column(), self._mean_non_mated_score
        # float32 is enough to select the neighbors, whose scores are then computed in float64.
        similarities = means.vectors.astype(np.float32) @ self._directions.T
        is_excluded = np.arange(self._size) == excluded_columns[..., None]
        np.copyto(similarities := similarities[..., 0, :], -np.inf, where=is_excluded)
        nearest = similarities.argpartition(-NEIGHBOR_COUNT)[..., -NEIGHBOR_COUNT:]
        neighbors = MeanEmbeddings._make(field[nearest] for field in self._references)
        norm_products = np.sqrt(means.squared_norms * neighbors.squared_norms)
        cosines = np.vecdot(means.vectors, neighbors.vectors) / norm_products
        score_model = NonMatedScoreModel.from_means(means, neighbors, mean, mean, mean)
        # One person under a second name must not raise the density.
        scores = np.minimum(score_model.normalize_cosine(cosines), self._max_neighbor_score)
        densities: FloatArray = scores.sum(axis=-1) / NEIGHBOR_COUNT
        return densities

    def _build_shrunk_model(
        self,
        a: MeanEmbeddings,
        b: MeanEmbeddings,
        totals_a: FloatArray,
        totals_b: FloatArray,
        count: IntArray | int,
    ) -> NonMatedScoreModel:
        """Build a model from each side's total score with `count` people, shrunk to the mean."""
        prior_total = OFFSET_PRIOR_PEOPLE * self._mean_non_mated_score
        weight = count + OFFSET_PRIOR_PEOPLE
        mean_a, mean_b = (totals_a + prior_total) / weight, (totals_b + prior_total) / weight
        return NonMatedScoreModel.from_means(a, b, self._mean_non_mated_score, mean_a, mean_b)

    def _collect_non_mated_scores(
        self,
        scoring_model: ScoringModel,
        references: MeanEmbeddings,
        templates: Sequence[FloatArray],
    ) -> FloatArray:
        """Score single embeddings against the other people, leaving their own person out."""
        probes_per_person = min(MAX_PROBE_COUNT // len(templates), MAX_PROBES_PER_PERSON)
        sampled = [
            rows[_sample_indices(rows, probes_per_person)] if len(rows) > 1 else rows
            for rows in templates
        ]
        person_indices = np.arange(len(templates)).repeat([len(rows) for rows in sampled])
        rows = np.arange(len(person_indices))
        single_images = list(np.concatenate(sampled)[:, None])
        probes = scoring_model.compute_means(single_images).select_rows(rows)
        dot_products = probes.vectors @ references.vectors.T
        gram_matrix = references.vectors @ references.vectors.T
        probe_totals = dot_products.sum(axis=1) - dot_products[rows, person_indices]
        reference_totals = gram_matrix.sum(axis=0) - gram_matrix.diagonal()
        normalized_scores = np.empty_like(dot_products)
        for block in iterate_blocks(len(rows), len(templates), _BLOCK_PAIR_COUNT):
            score_model = self._build_shrunk_model(
                probes.select_rows(rows[block]).as_column(),
                references,
                probe_totals[block, None] - dot_products[block],
                reference_totals - gram_matrix[person_indices[block]],
                len(templates) - 2,
            )
            cosines = dot_products[block] / np.sqrt(references.squared_norms)
            normalized_scores[block] = score_model.normalize_cosine(cosines)
        is_non_mated = person_indices[:, None] != np.arange(len(templates))
        non_mated_scores: FloatArray = normalized_scores[is_non_mated]
        return non_mated_scores


def compute_sampling_keys(rows: FloatArray) -> FloatArray:
    """Hash rows to [0, 1) for bottom-k sampling. Galleries store the keys: never change them."""
    hashes: FloatArray = np.sin(1e3 * rows[:, :8].sum(axis=1, dtype=np.float64)) * 1e3 % 1
    return hashes


def _sample_indices(rows: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` rows with the lowest sampling keys."""
    return np.argsort(compute_sampling_keys(rows))[:count]


def _drop_duplicate_identities(
    scoring_model: ScoringModel, means: MeanEmbeddings, indices: IntArray
) -> IntArray:
    """Filter `indices` to the first entry of any identity enrolled under several names."""
    if len(indices) < 3:
        return indices
    prior, references = scoring_model.identification_prior, means.select_rows(indices)
    normalized_scores = np.zeros((len(indices), len(indices)))
    for block in iterate_blocks(len(indices), len(indices), _BLOCK_PAIR_COUNT):
        # Only the lower triangle is used, so the columns end with the last row of the block.
        rows = means.select_rows(indices[block])
        columns = MeanEmbeddings._make(field[: block.stop] for field in references)
        norm_products = np.sqrt(np.outer(rows.squared_norms, columns.squared_norms))
        score_model = prior.build_score_model(rows.as_column(), columns)
        cosines = rows.vectors @ columns.vectors.T / norm_products
        normalized_scores[block, : block.stop] = score_model.normalize_cosine(cosines)
    lower_triangle = np.tri(len(indices), k=-1, dtype=bool)
    lower, median = compute_quantiles(normalized_scores[lower_triangle], np.array([0.16, 0.5]))
    limit = max(median, 0) + DUPLICATE_IDENTITY_SCALES * max(median - lower, prior.scale)
    distinct: IntArray = indices[~(lower_triangle & (normalized_scores > limit)).any(axis=1)]
    return distinct

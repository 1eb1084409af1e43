"""Open-set identification: the rank-1 candidate, and the decision to accept or reject it."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError
from facespan.matching.calibration import REFERENCE_FMR
from facespan.matching.cohort import MAX_COHORT_SIZE, Cohort
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.misalignment import realign_templates
from facespan.matching.scoring_model import SCORE_DECIMALS, SUBSPACE_RANK, ScoringModel
from facespan.matching.shared_condition import compute_shared_condition
from facespan.methods.linalg import iterate_blocks, normalize_rows
from facespan.methods.subspace import compute_paired_similarity
from facespan.records import Candidate

CANDIDATE_COUNT = 8  # people with the highest cosine of means, who get the fused score
EXTENDED_CANDIDATE_COUNT = 64  # when that cosine predicts the fused score poorly
_COSINE_CANDIDATE_COUNT = 3  # when that cosine is the final score
FPIR_SAFETY_FACTOR = 0.75  # the target FPIR is an upper bound, and the tail is an estimate
MIN_SCORE_MARGIN = 0.25  # between ranks 1 and 2, in units of the non-mated scale
MAX_TOP_K = 1000

Ranking = list[tuple[int, float]]
"""Pairs of person id and score, best first."""


@dataclass(frozen=True)
class MatchDecision:
    """The decision for one probe. The first three fields are None for an empty gallery.

    `nearest` is the id of the rank-1 candidate. It is `matched` if its score reaches the threshold
    and exceeds rank 2 by a margin. `candidates` is filled only on request.
    """

    nearest: int | None
    score: float | None
    threshold: float | None
    matched: bool
    candidates: tuple[Candidate, ...] = ()

    @property
    def is_tie(self) -> bool:
        """Whether the score reaches the threshold, and only its margin over rank 2 fails."""
        if self.matched or self.score is None or self.threshold is None:
            return False
        return self.score >= self.threshold


class _CandidateScores(NamedTuple):
    """A batch of probes scored against their candidates. Arrays are (probes, candidates)."""

    probes: MeanEmbeddings  # one element per probe
    references: MeanEmbeddings
    indices: IntArray
    dot_products: FloatArray
    scores: FloatArray
    order: IntArray
    threshold_offsets: FloatArray  # the allowance for the misalignment search, one per probe


def validate_stranger_rate(stranger_rate: float) -> None:
    """Raise `UsageError` unless the target FPIR is in the open interval (0, 1)."""
    if not 0 < stranger_rate < 1:
        raise UsageError(f"stranger_rate must be between 0 and 1, got {stranger_rate}")


def compute_target_fmr(stranger_rate: float, gallery_size: int) -> float:
    """Solve FPIR = 1 - (1 - FMR) ** gallery_size for a small FMR, of at most `REFERENCE_FMR`."""
    fmr = -FPIR_SAFETY_FACTOR * math.log1p(-stranger_rate) / gallery_size
    return min(max(fmr, 1e-300), REFERENCE_FMR)


def validate_top_k(top_k: int | None) -> None:
    if top_k is not None and not (isinstance(top_k, Integral) and 1 <= top_k <= MAX_TOP_K):
        raise UsageError(f"top_k must be an integer from 1 to {MAX_TOP_K}, got {top_k!r}")


def get_candidate_count(scoring_model: ScoringModel) -> int:
    """Return the number of candidates per probe that get the fused score."""
    if scoring_model.constraint is None and scoring_model.subspace_weight <= 0.5:
        return CANDIDATE_COUNT
    return EXTENDED_CANDIDATE_COUNT


class Matcher:
    """An immutable, thread-safe gallery: unit-norm embeddings of shape (n_i, d) by person id.

    `qualities` has the mean quality of each person's samples; an absent person has quality 1.
    """

    def __init__(
        self,
        scoring_model: ScoringModel,
        people: Mapping[int, FloatArray],
        qualities: Mapping[int, float] | None = None,
    ) -> None:
        self._qualities = qualities or {}
        self.scoring_model = scoring_model
        self._ids = np.fromiter(people, np.int64, len(people))
        self._templates = list(people.values())
        self._means = scoring_model.compute_means(self._templates) if people else None
        self._gallery_size = len(people)
        # Lazy caches. Racing threads compute identical values, so no lock is needed.
        self._cohort: Cohort | None = None
        self._bases: dict[int, FloatArray] = {}

    def with_changes(
        self,
        changed: Mapping[int, FloatArray],
        removed: Collection[int] = (),
        qualities: Mapping[int, float] | None = None,
    ) -> Matcher:
        """Return an updated matcher that reuses unchanged means. `removed` overrides `changed`."""
        added = Matcher(
            self.scoring_model,
            {i: rows for i, rows in changed.items() if i not in removed},
            {**self._qualities, **dict.fromkeys(changed, 1.0), **(qualities or {})},
        )
        retained = np.flatnonzero(~np.isin(self._ids, [*changed, *removed]))
        if self._means is None or not len(retained):
            return added
        parts = [[field[retained] for field in self._means], *filter(None, [added._means])]
        result = copy.copy(added)
        result._ids = np.concatenate([self._ids[retained], added._ids])
        result._gallery_size = len(result._ids)
        result._templates = [self._templates[i] for i in retained.tolist()] + added._templates
        result._means = MeanEmbeddings(*map(np.concatenate, zip(*parts, strict=True)))
        if self._cohort:
            indices = np.append(retained, np.full(len(added._ids), -1))
            result._cohort = self._cohort.reuse_if_unchanged(result._means, indices)
        return result

    def with_candidates(
        self,
        candidates: Mapping[int, FloatArray],
        gallery_size: int,
        qualities: Mapping[int, float] | None = None,
    ) -> Matcher:
        """Return a matcher for a candidate list, with the thresholds of the full gallery.

        This matcher must hold the gallery's cohort.
        """
        result = Matcher(self.scoring_model, candidates, qualities)
        result._gallery_size = gallery_size
        indices = np.array([self._index_by_id.get(person, -1) for person in candidates], int)
        result._cohort = self._get_cohort().remap_indices(indices)
        return result

    def match_probes(
        self,
        templates: Sequence[FloatArray],
        stranger_rate: float = 0.01,
        qualities: Sequence[float] | None = None,
        means: MeanEmbeddings | None = None,
    ) -> list[MatchDecision]:
        """Decide each probe at the target false positive identification rate `stranger_rate`.

        `means` are those of `templates`, if the caller has computed them.
        Raises `DataError` if a template is empty, is not finite or has the wrong dimension.
        """
        validate_stranger_rate(stranger_rate)
        if self._means is None or not len(templates):
            return [MatchDecision(None, None, None, False)] * len(templates)
        cohort = self._get_cohort()
        fmr = compute_target_fmr(stranger_rate, self._gallery_size)
        probe_qualities = np.ones(len(templates)) if qualities is None else np.array(qualities)
        decisions: list[MatchDecision] = []
        for batch in self._score_batches(templates, means=means):
            batch_qualities = probe_qualities[len(decisions) :][: len(batch.scores)]
            decisions += self._make_decisions(batch, batch_qualities, cohort, fmr)
        return decisions

    def find_nearest_people(self, templates: Sequence[FloatArray]) -> list[int | None]:
        """Return the id of each rank-1 candidate, without the cost of building a cohort."""
        if self._means is None or not len(templates):
            return [None] * len(templates)
        return [
            i
            for batch in self._score_batches(templates)
            for i in self._ids[np.take_along_axis(batch.indices, batch.order, 1)[:, 0]].tolist()
        ]

    def rank_people(self, templates: Sequence[FloatArray], top_k: int) -> list[Ranking]:
        """Rank the best-scoring people for each probe, without a decision."""
        if self._means is None or not len(templates):
            return [[] for _ in templates]
        return [
            list(zip(self._ids[indices[order]].tolist(), scores[order].tolist(), strict=True))
            for batch in self._score_batches(templates, 2 * top_k)
            for indices, scores, order in zip(
                batch.indices, batch.scores, batch.order[:, :top_k], strict=True
            )
        ]

    def _get_cohort(self) -> Cohort:
        assert self._means is not None
        self._cohort = self._cohort or Cohort(self.scoring_model, self._means, self._templates)
        return self._cohort

    @cached_property
    def _index_by_id(self) -> dict[int, int]:
        return {person: index for index, person in enumerate(self._ids.tolist())}

    @cached_property
    def _search_references(self) -> FloatArray:
        """Each person's untransformed mean embedding, for the misalignment search."""
        return normalize_rows(np.stack([rows.mean(axis=0) for rows in self._templates]))

    def _score_batches(
        self,
        templates: Sequence[FloatArray],
        extra_count: int = 0,
        means: MeanEmbeddings | None = None,
    ) -> Iterator[_CandidateScores]:
        scoring_model, gallery = self.scoring_model, self._means
        assert gallery is not None
        means = means or scoring_model.compute_means(templates)
        if means.vectors.shape[1] != gallery.vectors.shape[1]:
            raise DataError(
                f"probe embeddings have {means.vectors.shape[1]} dimensions,"
                f" but gallery embeddings have {gallery.vectors.shape[1]}"
            )
        count = _COSINE_CANDIDATE_COUNT
        if scoring_model.needs_subspaces(means, gallery):
            count = get_candidate_count(scoring_model)
        count = min(count + extra_count, len(self._ids))
        width = max(len(self._ids), MAX_COHORT_SIZE, count * templates[0].shape[1])
        for block in iterate_blocks(len(templates), width, 1 << 20):
            block_means = MeanEmbeddings._make(field[block] for field in means)
            yield self._score_candidates(templates[block], block_means, gallery, count)

    def _score_candidates(
        self,
        templates: Sequence[FloatArray],
        means: MeanEmbeddings,
        gallery: MeanEmbeddings,
        candidate_count: int,
    ) -> _CandidateScores:
        scoring_model = self.scoring_model
        offsets: FloatArray = np.zeros(len(templates))
        if scoring_model.variants:
            templates, offsets = realign_templates(
                templates, self._search_references, scoring_model.variants
            )
            means = scoring_model.compute_means(templates)
        indices = _select_candidates(means, gallery, candidate_count)
        probes = means.as_column()
        references = gallery.select_rows(indices)
        dot_products = np.vecdot(probes.vectors, references.vectors)
        scores = cosines = dot_products / np.sqrt(probes.squared_norms * references.squared_norms)
        if scoring_model.needs_subspaces(probes, references):
            similarities = self._compute_subspace_similarities(templates, indices)
            scores = scoring_model.fuse_scores(cosines, similarities, probes, references)
        scores = scores.round(SCORE_DECIMALS)
        order = np.lexsort((self._ids[indices], -scores))
        return _CandidateScores(means, references, indices, dot_products, scores, order, offsets)

    def _make_decisions(
        self, candidates: _CandidateScores, qualities: FloatArray, cohort: Cohort, fmr: float
    ) -> list[MatchDecision]:
        # A single probe gets scalars, whose arithmetic is ten times faster than that of arrays.
        rows = np.arange(len(qualities)) if len(qualities) > 1 else cast(IntArray, np.intp(0))
        best = rows, candidates.order[rows, 0]
        probes = candidates.probes.select_rows(rows)
        references = candidates.references.select_rows(best)
        indices, scores = candidates.indices[best], candidates.scores[best]
        ids = self._ids[indices].reshape(-1).tolist()

        pair, prior = (probes, references), self.scoring_model.identification_prior
        score_model = cohort.build_score_model(*pair, indices, candidates.dot_products[best])
        density_offsets = cohort.compute_density_offsets(*pair, indices)
        normalized = cohort.compute_normalized_threshold(fmr) + density_offsets
        cosines = score_model.compute_cosine(normalized)
        cosines = np.maximum(cosines, prior.compute_min_threshold(*pair, fmr))
        reference_qualities = np.array([self._qualities.get(person, 1.0) for person in ids])
        shared = compute_shared_condition(qualities[rows], reference_qualities[rows])
        cosines = prior.allow_for_quality(cosines, *pair, shared, fmr)
        thresholds = self.scoring_model.compute_threshold(cosines, *pair, fmr)
        thresholds = (thresholds + candidates.threshold_offsets[rows]).round(SCORE_DECIMALS)

        matched = scores >= thresholds
        if candidates.indices.shape[1] > 1:
            # Duplicate identities can reduce the scale to 0, but a tie must not match.
            margin = np.maximum(MIN_SCORE_MARGIN * cohort.scale * score_model.scale, 1e-5)
            matched &= scores - candidates.scores[rows, candidates.order[rows, 1]] >= margin
        columns = (column.reshape(-1).tolist() for column in (scores, thresholds, matched))
        return [MatchDecision(*row) for row in zip(ids, *columns, strict=True)]

    def _compute_subspace_similarities(
        self, templates: Sequence[FloatArray], indices: IntArray
    ) -> FloatArray:
        """Return the MSM or CMSM similarity between each probe and its candidates."""
        requested = indices.ravel().tolist()
        if uncached := list({index for index in requested if index not in self._bases}):
            bases = self.scoring_model.compute_bases([self._templates[index] for index in uncached])
            padded = np.pad(bases, [(0, 0), (0, SUBSPACE_RANK - bases.shape[1]), (0, 0)])
            self._bases.update(zip(uncached, padded, strict=True))
        references = np.array([self._bases[index] for index in requested], np.float64)
        references = references.reshape(*indices.shape, SUBSPACE_RANK, -1)
        return compute_paired_similarity(self.scoring_model.compute_bases(templates), references)


def _select_candidates(probes: MeanEmbeddings, gallery: MeanEmbeddings, count: int) -> IntArray:
    """Return unordered gallery indices of shape (probes, `count`)."""
    if count == len(gallery.sizes):
        return np.arange(count)[None].repeat(len(probes.sizes), axis=0)
    similarities = probes.vectors @ gallery.vectors.T
    similarities /= np.sqrt(gallery.squared_norms, dtype=np.float32)
    return similarities.argpartition(-count)[:, -count:]

"""The identity consistency check: which of several templates show one person."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching.calibration import REFERENCE_FMR, Calibration
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.shared_condition import compute_shared_condition
from facespan.methods.linalg import iterate_blocks

CONSISTENCY_FMR = 0.015  # for a single candidate; a batch that mostly fails gets a lower one
EXPANSION_FMR = 1e-5  # for a candidate to become a reference for the other candidates
_MAX_EXPANSION_ROUNDS = 8
_BLOCK_ELEMENT_COUNT = 1 << 18


class ScoredTemplate(Protocol):
    """The part of a template that the check reads."""

    @property
    def embeddings(self) -> FloatArray:
        """The unit-length embeddings, of shape (n, dimensions)."""

    @property
    def quality(self) -> float:
        """The mean quality of the embeddings."""


class EmbeddingSet(NamedTuple):
    """A `ScoredTemplate` without observations. Quality 1 disregards shared conditions."""

    embeddings: FloatArray
    quality: float = 1.0


class _TemplateMeans(NamedTuple):
    """The mean embeddings and the qualities of n templates."""

    means: MeanEmbeddings
    qualities: FloatArray

    @classmethod
    def from_templates(cls, templates: Sequence[ScoredTemplate]) -> "_TemplateMeans":
        """Average each of `templates`, which must not be empty."""
        embeddings = [template.embeddings for template in templates]
        vectors = np.stack([rows.mean(axis=0) for rows in embeddings])
        means = MeanEmbeddings.from_vectors(vectors, np.array([*map(len, embeddings)]))
        return cls(means, np.array([template.quality for template in templates]))

    def select_rows(self, indices: IntArray) -> "_TemplateMeans":
        return _TemplateMeans(self.means.select_rows(indices), self.qualities[indices])

    def pool_rows(self, mask: BoolArray) -> "_TemplateMeans":
        """Average the templates in `mask` into one, with equal weight for an image and a track."""
        selected, qualities = self.select_rows(np.flatnonzero(mask))
        vector = selected.vectors.mean(axis=0, keepdims=True)
        means = MeanEmbeddings.from_vectors(vector, selected.sizes.sum(keepdims=True))
        return _TemplateMeans(means, qualities.mean(keepdims=True))


def _compute_matches(
    calibration: Calibration, a: _TemplateMeans, b: _TemplateMeans, fmr: float
) -> BoolArray:
    """Return which pairs match at `fmr`, given their qualities and sizes, with shape (a, b)."""
    column = a.means.as_column()
    cosines = a.means.vectors @ b.means.vectors.T
    cosines = cosines / np.sqrt(column.squared_norms * b.means.squared_norms)
    shared = compute_shared_condition(a.qualities[:, None], b.qualities)
    thresholds = calibration.compute_cosine_threshold(column, b.means, fmr)
    return cosines >= calibration.allow_for_quality(thresholds, column, b.means, shared, fmr)


def find_inliers(
    calibration: Calibration,
    enrolled: Sequence[ScoredTemplate],
    candidates: Sequence[ScoredTemplate],
) -> BoolArray:
    """Mark the candidates that show the same person as `enrolled`.

    If `enrolled` is empty, the first candidate with the most matches is the reference. A candidate
    is compared with the mean of the references, so that other people are not accepted by a chain
    of chance matches. Only a very strong match becomes a reference itself, which lets a batch
    follow gradual changes of pose and age. The remaining candidates are decided by the
    Benjamini-Hochberg procedure: once most of a batch fails, the false match rate that the rest
    must meet falls in proportion.
    """
    if not candidates or len(enrolled) + len(candidates) == 1:
        return np.ones(len(candidates), bool)
    templates = _TemplateMeans.from_templates([*enrolled, *candidates])
    is_reference = np.arange(len(templates.qualities)) < len(enrolled)
    if not enrolled:
        is_reference[_select_seed(calibration, templates)] = True
    untested_count = int((~is_reference).sum())
    for _ in range(_MAX_EXPANSION_ROUNDS):
        mean = templates.pool_rows(is_reference)
        is_match = _compute_matches(calibration, templates, mean, EXPANSION_FMR)[:, 0]
        if not (is_match & ~is_reference).any():
            break
        is_reference |= is_match

    mean = templates.pool_rows(is_reference)
    failure_count = 0
    while True:
        fmr = CONSISTENCY_FMR * min(2 * max(untested_count - failure_count, 1) / untested_count, 1)
        is_inlier = is_reference | _compute_matches(calibration, templates, mean, fmr)[:, 0]
        if (~is_inlier).sum() <= failure_count:
            break
        failure_count = int((~is_inlier).sum())
    return np.asarray(is_inlier[len(enrolled) :])


def _select_seed(calibration: Calibration, templates: _TemplateMeans) -> int:
    """Return the index of the first template that matches the most others."""
    indices = np.arange(len(templates.qualities))
    match_counts = np.zeros(len(indices), int)
    for block in iterate_blocks(len(indices), len(indices), _BLOCK_ELEMENT_COUNT):
        rows = templates.select_rows(indices[block])
        for fmr in (REFERENCE_FMR, CONSISTENCY_FMR):
            match_counts[block] += _compute_matches(calibration, rows, templates, fmr).sum(axis=1)
    return int(match_counts.argmax())

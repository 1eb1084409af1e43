"""The scoring model: template comparison scores and their thresholds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.embedding.base import EmbeddingWarper
from facespan.errors import DataError
from facespan.matching.calibration import REFERENCE_FMR, Calibration
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.transforms import EmbeddingTransform, get_input_dimensions
from facespan.methods.fusion import fuse_scores
from facespan.methods.linalg import iterate_blocks, normalize_rows
from facespan.methods.subspace import (
    apply_constraint,
    compute_set_bases,
    compute_subspace_similarity,
)

SUBSPACE_RANK = 3  # maximum dimension of a template's subspace
SCORE_DECIMALS = 6  # further digits depend on the order of floating-point operations


class EngineCalibration(Protocol):
    """The attributes of `Engine` that matching reads."""

    @property
    def threshold(self) -> float: ...
    @property
    def identification_threshold(self) -> float | None: ...
    @property
    def impostor_mean(self) -> float: ...
    @property
    def set_weight(self) -> float: ...
    @property
    def condition_weight(self) -> float: ...
    @property
    def variants(self) -> EmbeddingWarper | None: ...
    @property
    def uses_density_offsets(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """Compares templates, which are arrays of unit-norm embeddings of shape (n_i, d).

        score = (1 - w) * cosine of the means + w * cosine of the smallest canonical angle

    The weight w is `subspace_weight`, and `method` is the adaptation method or "none". `mapping`
    applies to embeddings before averaging. `constraint` holds the (k, d) directions that CMSM
    removes; with it, subspaces come from untransformed embeddings. The fields after it belong to
    the engine and are not serialized.
    """

    method: str
    calibration: Calibration
    subspace_weight: float = 0.0
    mapping: EmbeddingTransform | None = None
    constraint: FloatArray | None = None
    variants: EmbeddingWarper | None = None
    uses_density_offsets: bool = True
    identification_threshold: float | None = None

    def __post_init__(self) -> None:
        if not -1 < self.calibration.mean < self.calibration.threshold < 1:
            raise DataError(
                "threshold and impostor_mean must satisfy -1 < impostor_mean < threshold < 1,"
                f" got {self.calibration.threshold} and {self.calibration.mean}"
            )
        if not 0 <= self.subspace_weight <= 1:
            raise DataError(f"set_weight must be in [0, 1], got {self.subspace_weight}")

    @cached_property
    def identification_prior(self) -> Calibration:
        """The calibration of a gallery search, which decides while the cohort is small."""
        if self.identification_threshold is None:
            return self.calibration
        threshold = max(self.calibration.threshold, self.identification_threshold)
        return replace(self.calibration, threshold=threshold)

    @classmethod
    def create_default(
        cls, threshold: float, impostor_mean: float = 0.0, subspace_weight: float = 0.0
    ) -> ScoringModel:
        """Create an unadapted model, in which two single images score their cosine."""
        return cls("none", Calibration(impostor_mean, threshold), subspace_weight)

    def with_engine_settings(self, source: EngineCalibration | ScoringModel) -> ScoringModel:
        """Copy the fields that belong to the engine and are not serialized."""
        return replace(
            self, variants=source.variants, uses_density_offsets=source.uses_density_offsets
        )

    def compute_scores(
        self, probe_templates: Sequence[FloatArray], gallery_templates: Sequence[FloatArray]
    ) -> FloatArray:
        """Return similarities of at most 1, with shape (probes, gallery templates)."""
        if not len(probe_templates) or not len(gallery_templates):
            return np.zeros((len(probe_templates), len(gallery_templates)), np.float32)
        a, b = self.compute_means(probe_templates), self.compute_means(gallery_templates)
        cosines = normalize_rows(a.vectors) @ normalize_rows(b.vectors).T
        if not self.needs_subspaces(a, b):
            return cosines
        similarities = compute_subspace_similarity(
            self.compute_bases(probe_templates), self.compute_bases(gallery_templates)
        )
        return self.fuse_scores(cosines, similarities, a.as_column(), b)

    def verify_pair(self, a: FloatArray, b: FloatArray, shared: float = 0.0) -> tuple[float, float]:
        """Return the score and the threshold at `REFERENCE_FMR`, for a `shared` condition."""
        score = round(self.compute_scores([a], [b]).item(), SCORE_DECIMALS)
        return score, self.compute_pair_threshold(a, b, shared)

    def compute_pair_threshold(self, a: FloatArray, b: FloatArray, shared: float = 0.0) -> float:
        """Compute the threshold of `verify_pair` without scoring the templates."""
        pair = self.compute_means([a]), self.compute_means([b])
        cosine = np.maximum(
            self.calibration.compute_cosine_threshold(*pair),
            self.calibration.compute_min_threshold(*pair),
        )
        cosine = self.calibration.allow_for_quality(cosine, *pair, shared)
        threshold: float = self.compute_threshold(cosine, *pair).item()
        return round(threshold, SCORE_DECIMALS)

    def compute_means(self, templates: Sequence[FloatArray]) -> MeanEmbeddings:
        """Average the transformed embeddings of each of at least one template, in float32."""
        sizes = _count_rows(templates)
        if np.count_nonzero(sizes) < len(sizes):
            raise DataError(f"template {sizes.argmin()} must have at least one embedding, got 0")
        mean_size = -(-int(sizes.sum()) // len(sizes))
        parts = []
        for block in iterate_blocks(len(sizes), mean_size * templates[0].shape[1], 1 << 19):
            rows, counts = self._transform_rows(_concatenate_rows(templates[block])), sizes[block]
            if len(rows) > len(counts):
                rows = np.add.reduceat(rows, np.cumsum(counts) - counts) / counts[:, None]
            parts.append(rows.astype(np.float32, copy=False))
        means = MeanEmbeddings.from_vectors(np.concatenate(parts), sizes)
        if not math.isfinite(means.squared_norms.sum()):
            raise DataError("embeddings contain NaN or infinity")
        return means

    def compute_bases(self, templates: Sequence[FloatArray]) -> FloatArray:
        """Return orthonormal bases of shape (n, at most `SUBSPACE_RANK`, k), padded with zeros."""
        if self.constraint is not None:
            bases = compute_set_bases(templates, SUBSPACE_RANK).astype(np.float64)
            return apply_constraint(bases, self.constraint).astype(np.float32)
        sizes = _count_rows(templates)
        if (sizes == 1).all():  # one embedding is its own basis
            rows = self._transform_rows(_concatenate_rows(templates))
            return rows[:, None].astype(np.float32, copy=False)
        if self.mapping is not None:
            rows = self._transform_rows(_concatenate_rows(templates))
            templates = np.split(rows, np.cumsum(sizes)[:-1])
        return compute_set_bases(templates, SUBSPACE_RANK).astype(np.float32, copy=False)

    def needs_subspaces(self, a: MeanEmbeddings, b: MeanEmbeddings) -> bool:
        """Return False if every score equals the cosine of means."""
        return self.subspace_weight > 0 and (
            self.constraint is not None or a.sizes.max() > 1 or b.sizes.max() > 1
        )

    def fuse_scores(
        self, cosines: FloatArray, similarities: FloatArray, a: MeanEmbeddings, b: MeanEmbeddings
    ) -> FloatArray:
        """Combine the cosines of means and the squared cosines of the smallest canonical angles."""
        angle_cosines = np.sqrt(similarities)
        # Subspaces are unsigned, but single embeddings are not. Without a constraint, reuse
        # their exact cosine, so that the score does not depend on the rest of the batch.
        signed_cosines = cosines if self.constraint is None else np.copysign(angle_cosines, cosines)
        angle_cosines = np.where(a.sizes * b.sizes == 1, signed_cosines, angle_cosines)
        weights = 1 - self.subspace_weight, self.subspace_weight
        return fuse_scores([cosines, angle_cosines], weights)

    def compute_threshold(
        self, cosine: FloatArray, a: MeanEmbeddings, b: MeanEmbeddings, fmr: float = REFERENCE_FMR
    ) -> FloatArray:
        """Convert a threshold on the cosine of means to one on the fused score."""
        if self.calibration.tails is not None:
            return self.calibration.tails.compute_threshold(cosine, a, b, fmr)
        if not self.needs_subspaces(a, b):
            return cosine
        # Each extra subspace dimension adds its variance to the non-mated similarity.
        ranks = np.minimum(a.sizes, SUBSPACE_RANK) + np.minimum(b.sizes, SUBSPACE_RANK)
        extra_dimensions = ranks - 2
        similarities = cosine**2 + extra_dimensions * self.calibration.scale**2 * (1 - cosine**2)
        return self.fuse_scores(cosine, similarities.clip(0), a, b)

    def _transform_rows(self, rows: FloatArray) -> FloatArray:
        if self.mapping is None:
            return rows
        if rows.shape[1] != (expected := get_input_dimensions(self.mapping)):
            raise DataError(f"the scoring model expects {expected} dimensions, got {rows.shape[1]}")
        return normalize_rows(self.mapping.transform(rows.astype(np.float64)))


def create_default_scoring_model(engine: EngineCalibration) -> ScoringModel:
    return ScoringModel(
        "none",
        Calibration(engine.impostor_mean, engine.threshold, None, engine.condition_weight),
        engine.set_weight,
        identification_threshold=engine.identification_threshold,
    ).with_engine_settings(engine)


def _count_rows(templates: Sequence[FloatArray] | FloatArray) -> IntArray:
    """Return the size of each template. A 3-D array of templates needs no Python loop."""
    if isinstance(templates, np.ndarray):
        return np.full(len(templates), templates.shape[1])
    return np.array([len(rows) for rows in templates])


def _concatenate_rows(templates: Sequence[FloatArray] | FloatArray) -> FloatArray:
    if isinstance(templates, np.ndarray):
        return templates.reshape(-1, templates.shape[2])
    return np.concatenate(templates)

"""A cache of the misalignment search, because every open-set trial repeats the same comparisons."""

from dataclasses import replace

import numpy as np

from facespan.array_types import FloatArray
from facespan.embedding.base import EmbeddingWarper
from facespan.matching import ScoringModel

_MAX_CACHED_PROBES = 2000  # each takes up to about 60 kB


def cache_warp_scores(model: ScoringModel) -> ScoringModel:
    """Return `model` with a warper that scores each pair of a probe and a reference only once."""
    return replace(model, variants=_CachingWarper(model.variants)) if model.variants else model


class _CachingWarper:
    """An `EmbeddingWarper` that identifies probes and references by their bytes."""

    def __init__(self, warper: EmbeddingWarper) -> None:
        self._warper, self.penalties = warper, warper.penalties
        self._reference_ids: dict[bytes, int] = {}
        self._scores_by_probe: dict[bytes, dict[int, FloatArray]] = {}

    def score_warps(self, embedding: FloatArray, references: FloatArray) -> FloatArray:
        scores_by_id = self._scores_by_probe.get(probe_key := embedding.tobytes(), {})
        if len(self._scores_by_probe) < _MAX_CACHED_PROBES:
            self._scores_by_probe[probe_key] = scores_by_id
        known_ids = self._reference_ids
        ids = [known_ids.setdefault(row.tobytes(), len(known_ids)) for row in references]
        if uncached := [index for index, key in enumerate(ids) if key not in scores_by_id]:
            scores = self._warper.score_warps(embedding, references[uncached])
            scores_by_id.update(zip((ids[index] for index in uncached), scores.T, strict=True))
        return np.array([scores_by_id[key] for key in ids]).T

    def apply_warp(self, embeddings: FloatArray, index: int) -> FloatArray:
        return self._warper.apply_warp(embeddings, index)

"""The mean embeddings of templates, on which scores and thresholds are computed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray

MIN_SQUARED_NORM = 1e-3  # opposite embeddings can average to zero


class MeanEmbeddings(NamedTuple):
    """Unnormalized mean embeddings of templates, shape (..., d). The leading axes broadcast.

    A squared norm is 1 for one image, and decreases with the variance of a template. `sizes`
    counts the embeddings of each template.
    """

    vectors: FloatArray
    squared_norms: FloatArray
    sizes: IntArray

    @classmethod
    def from_vectors(cls, vectors: FloatArray, sizes: IntArray) -> MeanEmbeddings:
        squared_norms = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64)
        return cls(vectors, np.maximum(squared_norms, MIN_SQUARED_NORM), sizes)

    def select_rows(self, indices: IntArray | tuple[IntArray, ...]) -> MeanEmbeddings:
        """Select templates, in float64 so that results do not depend on the batch."""
        vectors = self.vectors[indices].astype(np.float64)
        return MeanEmbeddings(vectors, self.squared_norms[indices], self.sizes[indices])

    def as_column(self) -> MeanEmbeddings:
        """Return a view with a new last leading axis, to broadcast against other templates."""
        return MeanEmbeddings(
            self.vectors[..., None, :], self.squared_norms[..., None], self.sizes[..., None]
        )

"""Transforms that an adapted scoring model applies to embeddings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray
from facespan.methods.discriminant import KernelMap
from facespan.methods.linalg import LinearMap


class ResidualWhitening(NamedTuple):
    """Scales k orthonormal axes and passes their orthogonal complement through.

    Few training identities span few directions. A projection would discard the complement, and
    with it much of what discriminates unseen identities.
    """

    center: FloatArray
    axes: FloatArray
    scales: FloatArray

    @classmethod
    def from_linear_map(cls, linear_map: LinearMap) -> ResidualWhitening:
        """Extend orthogonal columns to the full space, with the weight of the longest column."""
        columns = linear_map.matrix.T.astype(np.float64)
        weights = np.linalg.norm(columns, axis=1)
        return cls(linear_map.center, columns / weights[:, None], weights / weights.max())

    def transform(self, rows: FloatArray) -> FloatArray:
        """Center and whiten rows, without normalizing them."""
        rows = rows - self.center
        whitened: FloatArray = rows + (rows @ self.axes.T * (self.scales - 1)) @ self.axes
        return whitened


EmbeddingTransform = LinearMap | ResidualWhitening | KernelMap


def get_input_dimensions(transform: EmbeddingTransform) -> int:
    return len(transform.landmarks[0] if isinstance(transform, KernelMap) else transform.center)

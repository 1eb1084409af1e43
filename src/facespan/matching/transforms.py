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

    Attributes
    ----------
    center : FloatArray
        Subtracted first, shape (d,).
    axes : FloatArray
        Orthonormal rows, shape (k, d).
    scales : FloatArray
        Factors in (0, 1], shape (k,).
    """

    center: FloatArray
    axes: FloatArray
    scales: FloatArray

    @classmethod
    def from_linear_map(cls, linear_map: LinearMap) -> ResidualWhitening:
        """Extend a projection to the full space.

        Parameters
        ----------
        linear_map : LinearMap
            Its columns must be orthogonal.

        Returns
        -------
        ResidualWhitening
            The complement has the weight of the projection's longest column.
        """
        columns = linear_map.matrix.T.astype(np.float64)
        weights = np.linalg.norm(columns, axis=1)
        return cls(linear_map.center, columns / weights[:, None], weights / weights.max())

    def transform(self, rows: FloatArray) -> FloatArray:
        """Center and whiten embeddings.

        Parameters
        ----------
        rows : FloatArray
            Shape (n, d).

        Returns
        -------
        FloatArray
            Shape (n, d), not normalized.
        """
        rows = rows - self.center
        whitened: FloatArray = rows + (rows @ self.axes.T * (self.scales - 1)) @ self.axes
        return whitened


EmbeddingTransform = LinearMap | ResidualWhitening | KernelMap


def get_input_dimensions(transform: EmbeddingTransform) -> int:
    """Return the embedding dimension that a transform accepts.

    Parameters
    ----------
    transform : EmbeddingTransform
        A fitted transform.

    Returns
    -------
    int
        The dimension d.
    """
    return len(transform.landmarks[0] if isinstance(transform, KernelMap) else transform.center)

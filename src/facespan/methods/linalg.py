"""Linear maps, principal axes and distances shared by the recognition methods."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError

MAX_BLOCK_ELEMENTS = 1 << 22  # size limit of a temporary array
EIGENVALUE_TOLERANCE = 1e-10  # relative to the largest; smaller values are rounding error


class LinearMap(NamedTuple):
    """An affine projection, ``(vectors - center) @ matrix``.

    Attributes
    ----------
    center : ndarray of shape (n_features,)
        Mean of the training samples.
    matrix : ndarray of shape (n_features, n_components)
        Projection matrix.
    """

    center: FloatArray
    matrix: FloatArray

    def transform(self, vectors: FloatArray) -> FloatArray:
        """Project `vectors` of shape (n_samples, n_features) to (n_samples, n_components)."""
        return (vectors - self.center) @ self.matrix

    def compose_with(self, matrix: FloatArray) -> "LinearMap":
        """Return this map followed by `matrix` (n_components, n_outputs), in this map's dtype."""
        return LinearMap(self.center, (self.matrix @ matrix).astype(self.matrix.dtype))


def iterate_blocks(
    row_count: int, row_size: int, max_elements: int = MAX_BLOCK_ELEMENTS
) -> Iterator[slice]:
    """Split a range of rows into blocks of bounded size.

    Parameters
    ----------
    row_count : int
        Total number of rows.
    row_size : int
        Number of elements per row.
    max_elements : int
        Element limit per block. A block always has at least one row.

    Returns
    -------
    iterator of slice
        Consecutive slices that cover all rows.
    """
    block_size = max(max_elements // max(row_size, 1), 1)
    return (slice(start, start + block_size) for start in range(0, row_count, block_size))


def normalize_rows(vectors: FloatArray) -> FloatArray:
    """Scale vectors to unit L2 norm. Zero vectors remain zero.

    Parameters
    ----------
    vectors : ndarray of shape (..., n_features)

    Returns
    -------
    ndarray of shape (..., n_features)
    """
    norms = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    scaled: FloatArray = vectors / np.where(norms > 0, norms, 1)
    return scaled


def compute_principal_axes(
    vectors: FloatArray, max_axes: int | None = None
) -> tuple[FloatArray, FloatArray]:
    """Compute the leading eigenpairs of ``vectors.T @ vectors`` in float64.

    The smaller of the two Gram matrices is decomposed.

    Parameters
    ----------
    vectors : ndarray of shape (n_samples, n_features)
    max_axes : int, optional
        Maximum number of axes. The rank of `vectors` is always an upper bound.

    Returns
    -------
    eigenvalues : ndarray of shape (n_axes,)
        In descending order.
    axes : ndarray of shape (n_axes, n_features)
        Orthonormal eigenvectors, as rows.
    """
    is_wide = len(vectors) < vectors.shape[1]
    tall_matrix = vectors.T if is_wide else vectors
    gram = np.zeros((tall_matrix.shape[1],) * 2)
    for block in iterate_blocks(*tall_matrix.shape):
        chunk = tall_matrix[block].astype(np.float64)
        gram += chunk.T @ chunk
    if max_axes and 4 * max_axes < len(gram):
        from scipy.linalg import eigh  # twice as fast for few axes; imported only for fitting

        subset = len(gram) - max_axes, len(gram) - 1
        eigenvalues, eigenvectors = eigh(gram, subset_by_index=subset)
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_significant = eigenvalues > EIGENVALUE_TOLERANCE * eigenvalues.max(initial=0)
    retained = np.flatnonzero(is_significant)[::-1][:max_axes]
    axes = eigenvectors[:, retained].T
    return eigenvalues[retained], normalize_rows(axes @ vectors) if is_wide else axes


def fit_eigenfaces(samples: FloatArray, n_components: int | float | None = None) -> LinearMap:
    """Fit principal component analysis (PCA).

    Parameters
    ----------
    samples : ndarray of shape (n_samples, n_features)
    n_components : int, float or None
        Maximum number of components, fraction of the variance in (0, 1), or None for all.

    Returns
    -------
    LinearMap
        Projection onto the principal components.

    Raises
    ------
    UsageError
        If `n_components` is out of range.
    DataError
        If the samples are not finite or are all identical.
    """
    max_axes = int(n_components) if isinstance(n_components, int | np.integer) else None
    if n_components is not None and (
        isinstance(n_components, str) or not 0 < n_components < (np.inf if max_axes else 1)
    ):
        raise UsageError(
            f"n_components must be an integer >= 1, a float in (0, 1) or None, got {n_components}"
        )
    if not np.isfinite(samples).all():
        raise DataError("samples contains NaN or infinity")
    if not (samples != samples[:1]).any():
        raise DataError("samples must contain at least two rows that differ")
    dtype = np.result_type(samples, np.float32)
    center = samples.mean(axis=0, dtype=np.float64).astype(dtype)
    eigenvalues, axes = compute_principal_axes(samples - center, max_axes)
    if n_components and not max_axes:
        axes = axes[: np.searchsorted(np.cumsum(eigenvalues), n_components * eigenvalues.sum()) + 1]
    return LinearMap(center, np.ascontiguousarray(axes.T, dtype))


def encode_labels(labels: ArrayLike, sample_count: int) -> IntArray:
    """Encode labels as class indices, in sorted label order.

    Parameters
    ----------
    labels : array-like of shape (sample_count,)
    sample_count : int
        Expected number of labels.

    Returns
    -------
    ndarray of shape (sample_count,)
        Indices from 0 to ``n_classes - 1``.

    Raises
    ------
    DataError
        If `labels` has another shape.
    """
    if np.shape(labels) != (sample_count,):
        raise DataError(
            f"expected {sample_count} labels, one per sample, got shape {np.shape(labels)}"
        )
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def compute_group_means(vectors: FloatArray, class_indices: IntArray) -> FloatArray:
    """Compute the mean vector of each class.

    Parameters
    ----------
    vectors : ndarray of shape (n_samples, n_features)
    class_indices : ndarray of shape (n_samples,)
        Every index from 0 to the maximum must occur.

    Returns
    -------
    ndarray of shape (n_classes, n_features)
    """
    class_sizes = np.bincount(class_indices)
    order = np.argsort(class_indices, kind="stable")
    sums = np.add.reduceat(vectors[order], np.cumsum(class_sizes) - class_sizes)
    means: FloatArray = sums / class_sizes[:, None].astype(vectors.dtype)
    return means


def compute_squared_distances(vectors: FloatArray, references: FloatArray) -> FloatArray:
    """Compute pairwise squared Euclidean distances.

    Parameters
    ----------
    vectors : ndarray of shape (n_samples, n_features)
    references : ndarray of shape (n_references, n_features)

    Returns
    -------
    ndarray of shape (n_samples, n_references)
    """
    squared_distances: FloatArray = vectors @ references.T
    squared_distances *= -2
    squared_distances += np.einsum("nd,nd->n", vectors, vectors)[:, None]
    squared_distances += np.einsum("md,md->m", references, references)
    return squared_distances.clip(0, out=squared_distances)


def compute_whitening_matrix(scatter: FloatArray, shrinkage: float) -> FloatArray:
    """Compute the regularized whitening matrix of a scatter matrix.

    With eigenvectors u_i and eigenvalues lambda_i::

        column_i = u_i / sqrt(lambda_i + shrinkage * mean(lambda))

    Parameters
    ----------
    scatter : ndarray of shape (n_features, n_features)
    shrinkage : float
        Regularization, as a fraction of the mean eigenvalue.

    Returns
    -------
    ndarray of shape (n_features, n_features)
        Columns in descending order of eigenvalue.

    Raises
    ------
    UsageError
        If `shrinkage` is negative or NaN.
    """
    if isinstance(shrinkage, str) or not shrinkage >= 0:
        raise UsageError(f"shrinkage must be >= 0, got {shrinkage}")
    eigenvalues, eigenvectors = np.linalg.eigh(scatter.astype(np.float64))
    regularization = max(shrinkage, EIGENVALUE_TOLERANCE) * eigenvalues.mean()
    matrix: FloatArray = (eigenvectors / np.sqrt(eigenvalues.clip(0) + regularization))[:, ::-1]
    return matrix

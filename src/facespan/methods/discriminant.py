"""Linear (LDA) and generalized (GDA) discriminant analysis, after Huang, Liu and Cheng."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from facespan.array_types import FloatArray
from facespan.errors import DataError, UsageError
from facespan.methods.linalg import (
    LinearMap,
    compute_group_means,
    compute_principal_axes,
    compute_squared_distances,
    compute_whitening_matrix,
    encode_labels,
    fit_eigenfaces,
    iterate_blocks,
)


class KernelMap(NamedTuple):
    """A linear projection of Gaussian kernel features.

    Each sample x is mapped to::

        (exp(-gamma |x - landmarks|^2) - center) @ matrix

    Attributes
    ----------
    landmarks : ndarray of shape (n_landmarks, n_features)
        Training samples at which the kernel is evaluated.
    gamma : float
        Kernel coefficient.
    center : ndarray of shape (n_landmarks,)
        Mean kernel vector.
    matrix : ndarray of shape (n_landmarks, n_components)
        Projection matrix.
    """

    landmarks: FloatArray
    gamma: float
    center: FloatArray
    matrix: FloatArray

    def transform(self, samples: FloatArray) -> FloatArray:
        """Project `samples` (n_samples, n_features) to (n_samples, n_components), in blocks."""
        dtype = np.result_type(samples, self.matrix)
        projected = np.empty((len(samples), self.matrix.shape[1]), dtype)
        for block in iterate_blocks(len(samples), len(self.landmarks)):
            kernel = np.exp(-self.gamma * compute_squared_distances(samples[block], self.landmarks))
            projected[block] = (kernel - self.center) @ self.matrix
        return projected


def fit_lda(
    samples: FloatArray,
    labels: ArrayLike,
    *,
    n_components: int | float | None = None,
    shrinkage: float = 0.3,
) -> LinearMap:
    """Fit linear discriminant analysis.

    For between-class scatter S_b and within-class scatter S_w, the projection W maximizes::

        det(W' S_b W) / det(W' S_w W)

    S_w is singular for face images, so the samples are reduced by PCA and S_w is regularized.

    Parameters
    ----------
    samples : ndarray of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
    n_components : int, float or None
        Size of the PCA step; see `fit_eigenfaces`.
    shrinkage : float
        Added to the diagonal of S_w, as a fraction of its mean eigenvalue.

    Returns
    -------
    LinearMap
        Projection to at most ``n_classes - 1`` axes, for comparison by Euclidean distance.

    Raises
    ------
    DataError
        If the samples are not finite, or there are fewer than two distinct class means.
    UsageError
        If `n_components` or `shrinkage` is out of range.
    """
    class_indices = encode_labels(labels, len(samples))
    sizes = np.bincount(class_indices)
    if len(sizes) < 2:
        raise DataError("discriminant analysis requires at least two people, got one class")
    eigenfaces = fit_eigenfaces(samples, n_components)
    features = eigenfaces.transform(samples)
    means = compute_group_means(features, class_indices)
    total_scatter = float(np.vdot(features, features))
    features -= means[class_indices]
    within_scatter = features.T @ features
    if np.trace(within_scatter) > 1e-10 * total_scatter:
        whitening = compute_whitening_matrix(within_scatter / len(samples), shrinkage)
    else:  # S_w cannot be estimated from one sample per class, so assume it is isotropic
        whitening = np.eye(len(within_scatter))
    _, axes = compute_principal_axes(np.sqrt(sizes)[:, None] * means @ whitening, len(sizes) - 1)
    if not len(axes):
        raise DataError("all classes have the same mean, so the between-class scatter is zero")
    return eigenfaces.compose_with(whitening @ axes.T)


def fit_gda(
    samples: FloatArray,
    labels: ArrayLike,
    *,
    gamma: float | None = None,
    shrinkage: float = 0.3,
    max_landmarks: int = 1000,
    seed: int = 0,
) -> KernelMap:
    """Fit LDA in the feature space of the kernel ``exp(-gamma |a - b|^2)``.

    Parameters
    ----------
    samples : ndarray of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
    gamma : float, optional
        Defaults to the reciprocal of the mean squared distance between landmarks.
    shrinkage : float
        See `fit_lda`.
    max_landmarks : int
        The fit is exact up to this many samples. Above it, the Nystrom approximation on a
        random subset keeps memory linear in ``n_samples``.
    seed : int
        Seed for the landmark subset.

    Returns
    -------
    KernelMap
        Projection for comparison by Euclidean distance.

    Raises
    ------
    DataError
        As for `fit_lda`.
    UsageError
        If `gamma`, `shrinkage` or `max_landmarks` is out of range.
    """
    if max_landmarks < 2 or isinstance(gamma, str) or (gamma is not None and not gamma > 0):
        raise UsageError(
            f"gamma must be > 0 and max_landmarks >= 2, got {gamma=}, {max_landmarks=}"
        )
    if not np.isfinite(samples).all():
        raise DataError("samples contains NaN or infinity")
    landmark_indices = np.random.default_rng(seed).permutation(len(samples))[:max_landmarks]
    landmarks = samples[np.sort(landmark_indices)].astype(np.float64)
    if not (landmarks != landmarks[:1]).any():
        raise DataError("samples must contain at least two rows that differ")
    squared_distances = compute_squared_distances(landmarks, landmarks)
    gamma = float(gamma or 1 / squared_distances.mean())
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-gamma * squared_distances))
    retained = eigenvalues > 1e-7 * eigenvalues[-1]
    kernel_basis = eigenvectors[:, retained] / np.sqrt(eigenvalues[retained])
    feature_map = KernelMap(landmarks, gamma, np.zeros(len(kernel_basis)), kernel_basis)
    lda = fit_lda(feature_map.transform(samples), labels, shrinkage=shrinkage)
    center = (eigenvectors[:, retained] * np.sqrt(eigenvalues[retained])) @ lda.center
    dtype = np.result_type(samples, np.float32)
    matrix = (kernel_basis @ lda.matrix).astype(dtype)
    return KernelMap(landmarks.astype(dtype), gamma, center.astype(dtype), matrix)


def compute_set_distances(sets: Sequence[FloatArray], means: FloatArray) -> FloatArray:
    """Compute the mean Euclidean distance from each set's frames to each class mean.

    Parameters
    ----------
    sets : sequence of ndarray of shape (n_frames_i, n_features)
    means : ndarray of shape (n_classes, n_features)

    Returns
    -------
    ndarray of shape (n_sets, n_classes)
    """
    sizes = np.array([len(samples) for samples in sets])
    distances = np.empty((len(sets), len(means)), means.dtype)
    for block in iterate_blocks(len(sets), sizes.max(initial=1) * len(means)):
        frame_distances = np.sqrt(compute_squared_distances(np.concatenate(sets[block]), means))
        set_indices = np.arange(len(sizes[block])).repeat(sizes[block])
        distances[block] = compute_group_means(frame_distances, set_indices)
    return distances

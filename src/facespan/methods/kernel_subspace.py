"""Kernel MSM and kernel CMSM, after Fukui, Stenger and Yamaguchi.

A vector of the kernel's feature space is stored as a linear combination of mapped samples, so
only kernel values are computed and nothing is approximated. All arithmetic is in float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError
from facespan.methods.linalg import EIGENVALUE_TOLERANCE, compute_squared_distances, iterate_blocks
from facespan.methods.subspace import (
    MIN_SQUARED_NORM,
    compute_basis_coefficients,
    compute_squared_spectral_norms,
    resolve_removed_count,
    validate_set_sizes,
)

MAX_SET_SIZE = 3000  # the time to compute a basis is cubic in the size of its set

Kernel = Callable[[FloatArray, FloatArray], FloatArray]
"""Maps arrays of shapes (n, n_features) and (m, n_features) to inner products of shape (n, m)."""


class KernelBases(NamedTuple):
    """Orthonormal bases of image sets in a kernel's feature space.

    Attributes
    ----------
    samples : ndarray of shape (n_samples, n_features)
        The samples of all sets.
    coefficients : sparse array of shape (n_sets * rank, n_samples)
        Each row combines the mapped samples of one set into a basis vector, or is zero.
    rank : int
        Number of rows per set.
    """

    samples: FloatArray
    coefficients: sparse.csr_array
    rank: int

    def count_vectors(self) -> IntArray:
        """Return the number of nonzero basis vectors of each set, with shape (n_sets,)."""
        row_sums = abs(self.coefficients).sum(axis=1)
        return np.asarray(np.count_nonzero(row_sums.reshape(-1, self.rank), axis=1))


class KernelConstraint(NamedTuple):
    """The directions that kernel CMSM removes.

    Attributes
    ----------
    eigenvalues : ndarray of shape (rank(S),)
        Nonzero eigenvalues of the sum S of the projectors onto `bases`, in descending order.
    bases : KernelBases
        Bases of the constraint sets.
    removed : ndarray of shape (n_removed, n_basis_vectors)
        Leading eigenvectors of S, as combinations of the vectors of `bases`.
    """

    eigenvalues: FloatArray
    bases: KernelBases
    removed: FloatArray


class ConstrainedKernelBases(NamedTuple):
    """Bases B after the removal of directions R: ``normalizers @ (B - components @ R)``.

    Attributes
    ----------
    bases : KernelBases
        The bases B before the constraint.
    components : ndarray of shape (n_sets, rank, n_removed)
        Inner products of B with R.
    normalizers : ndarray of shape (n_sets, rank, rank)
        Matrices that orthonormalize each projected basis.
    """

    bases: KernelBases
    components: FloatArray
    normalizers: FloatArray


def compute_linear_kernel(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return ``k(a, b) = a . b``, with the parameters and the shape of `compute_rbf_kernel`."""
    return np.asarray(first @ second.T)


def compute_rbf_kernel(first: FloatArray, second: FloatArray, gamma: float) -> FloatArray:
    """Compute ``k(a, b) = exp(-gamma |a - b|^2)`` for all pairs of samples.

    Parameters
    ----------
    first, second : ndarray of shape (n_samples_i, n_features)
    gamma : float

    Returns
    -------
    ndarray of shape (n_samples_1, n_samples_2)
    """
    return np.asarray(np.exp(-gamma * compute_squared_distances(first, second)))


def compute_kernel_bases(sets: Sequence[FloatArray], kernel: Kernel, rank: int = 9) -> KernelBases:
    """Compute an orthonormal basis for each set by uncentered kernel PCA.

    Parameters
    ----------
    sets : sequence of ndarray of shape (n_samples_i, n_features)
    kernel : callable
    rank : int
        Maximum dimension of a subspace.

    Returns
    -------
    KernelBases

    Raises
    ------
    UsageError
        If `rank` is not an integer >= 1.
    DataError
        If `sets` or any set is empty, or a set has more than 3,000 samples.
    """
    sizes = validate_set_sizes(sets, rank)
    if sizes.max() > MAX_SET_SIZE:
        raise DataError(
            f"a set has {sizes.max()} samples, and the kernel methods accept at most "
            f"{MAX_SET_SIZE}; subsample it"
        )
    rank = int(min(rank, sizes.max()))
    samples = np.concatenate(sets, dtype=np.float64)
    blocks = [np.zeros((rank, size)) for size in sizes]
    for block, set_samples in zip(blocks, np.split(samples, np.cumsum(sizes)[:-1]), strict=True):
        gram = kernel(set_samples, set_samples)
        block[: len(gram)] = compute_basis_coefficients(gram[None], rank)[0]
    return KernelBases(samples, sparse.csr_array(sparse.block_diag(blocks)), rank)


def fit_kernel_constraint(
    bases: KernelBases,
    kernel: Kernel,
    n_removed: int | float | None = None,
    *,
    enrolled: bool = False,
) -> KernelConstraint:
    """Return the leading eigenvectors of the sum of the projectors onto `bases`.

    `bases` come from `compute_kernel_bases` with the same `kernel`. `n_removed`, `enrolled` and the
    exceptions are as in `facespan.methods.subspace.fit_constraint`.
    """
    # The Gram matrix of all basis vectors has the same nonzero eigenvalues as S.
    eigenvalues, eigenvectors = np.linalg.eigh(_compute_inner_products(bases, bases, kernel))
    eigenvalues = eigenvalues[eigenvalues > EIGENVALUE_TOLERANCE * eigenvalues[-1]][::-1]
    count = resolve_removed_count(
        n_removed, eigenvalues, bases.count_vectors(), bases.samples.shape[1], enrolled=enrolled
    )
    removed = eigenvectors[:, ::-1][:, :count] / np.sqrt(eigenvalues[:count])
    return KernelConstraint(eigenvalues, bases, removed.T)


def apply_kernel_constraint(
    bases: KernelBases, constraint: KernelConstraint | None, kernel: Kernel
) -> ConstrainedKernelBases:
    """Project the removed directions out of each basis and orthonormalize the result.

    Parameters
    ----------
    bases : KernelBases
    constraint : KernelConstraint or None
        None removes nothing, which gives kernel MSM.
    kernel : callable

    Returns
    -------
    ConstrainedKernelBases
    """
    ranks = bases.count_vectors()
    components = np.zeros((len(ranks), bases.rank, 0))
    if constraint is not None and len(constraint.removed):
        products = _compute_inner_products(bases, constraint.bases, kernel) @ constraint.removed.T
        components = products.reshape(len(ranks), bases.rank, -1)
    grams = np.eye(bases.rank) * (np.arange(bases.rank) < ranks[:, None, None])
    grams -= components @ components.mT
    normalizers = compute_basis_coefficients(grams, bases.rank, MIN_SQUARED_NORM)
    return ConstrainedKernelBases(bases, components, normalizers)


def compute_kernel_similarity(
    probes: ConstrainedKernelBases, references: ConstrainedKernelBases, kernel: Kernel
) -> FloatArray:
    """Compute cos^2 of the smallest canonical angle for all pairs of bases.

    Memory is proportional to the product of the two numbers of basis vectors.

    Parameters
    ----------
    probes, references : ConstrainedKernelBases
        Results of `apply_kernel_constraint` for the same constraint.
    kernel : callable

    Returns
    -------
    ndarray of shape (n_probes, n_references)
        Similarities in [0, 1]. An empty basis scores 0.
    """
    products = _compute_inner_products(probes.bases, references.bases, kernel)
    products -= np.concatenate(probes.components) @ np.concatenate(references.components).T
    products = products.reshape(*probes.components.shape[:2], *references.components.shape[:2])
    cosines = probes.normalizers[:, None] @ products.swapaxes(1, 2) @ references.normalizers.mT
    return compute_squared_spectral_norms(cosines).clip(0, 1)


def _compute_inner_products(first: KernelBases, second: KernelBases, kernel: Kernel) -> FloatArray:
    """Compute the inner products of all basis vectors, from blocks of the kernel matrix."""
    products = np.zeros((first.coefficients.shape[0], second.coefficients.shape[0]))
    for block in iterate_blocks(len(first.samples), len(second.samples)):
        projections = second.coefficients @ kernel(second.samples, first.samples[block])
        coefficients = first.coefficients[:, block]  # type: ignore[index]
        rows = np.flatnonzero(np.diff(coefficients.indptr))  # vectors that use these samples
        products[rows] += coefficients[rows] @ projections.T
    return products

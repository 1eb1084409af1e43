"""Image sets as subspaces: canonical angles and the (Constrained) Mutual Subspace Method.

A batch of bases has shape (n_sets, rank, n_features). Each basis has orthonormal rows, padded
with zero rows if it spans fewer than `rank` dimensions. float32 input gives float32 output.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError
from facespan.methods.linalg import (
    EIGENVALUE_TOLERANCE,
    compute_principal_axes,
    iterate_blocks,
    normalize_rows,
)

MAX_REMOVED_DIRECTIONS = 296  # the paper keeps 1,000 of 1,296 directions
MIN_SHARED_FRACTION = 0.8  # a direction in this fraction of other bases carries no identity
MIN_SQUARED_NORM = 1e-8  # below this, a projected unit vector is treated as zero


class Constraint(NamedTuple):
    """The eigendecomposition that defines a CMSM constraint subspace.

    Attributes
    ----------
    eigenvalues : ndarray of shape (rank(S),)
        Nonzero eigenvalues of ``S = sum_j P_j' P_j``, for bases P_j, in descending order.
    removed : ndarray of shape (n_removed, n_features)
        Leading eigenvectors of S. The constraint subspace is their orthogonal complement.
    """

    eigenvalues: FloatArray
    removed: FloatArray


def compute_set_bases(sets: Sequence[FloatArray] | FloatArray, rank: int = 9) -> FloatArray:
    """Compute an orthonormal basis for each set from its uncentered SVD.

    Parameters
    ----------
    sets : sequence of ndarray of shape (n_samples_i, n_features)
    rank : int
        Maximum dimension of a subspace.

    Returns
    -------
    ndarray of shape (n_sets, r, n_features)
        r is the minimum of `rank`, the largest set size and ``n_features``.

    Raises
    ------
    UsageError
        If `rank` is not an integer >= 1.
    DataError
        If `sets` or any set is empty.
    """
    sizes = validate_set_sizes(sets, rank)
    feature_count, dtype = sets[0].shape[1], np.result_type(sets[0], np.float32)
    bases = np.zeros((len(sets), min(rank, sizes.max(), feature_count), feature_count), dtype)
    for size, set_indices in _group_indices_by_size(sizes):
        for block in iterate_blocks(len(set_indices), size * feature_count, 1 << 18):
            stack = np.array([sets[index] for index in set_indices[block]], dtype)
            block_bases = (
                normalize_rows(stack) if size == 1 else _orthonormalize_sets(stack, bases.shape[1])
            )
            bases[set_indices[block], : block_bases.shape[1]] = block_bases
    return bases


def validate_set_sizes(sets: Sequence[FloatArray] | FloatArray, rank: int) -> IntArray:
    """Return the size of each set. The parameters and exceptions are as in `compute_set_bases`."""
    if not isinstance(rank, int | np.integer) or rank < 1:
        raise UsageError(f"rank must be an integer >= 1, got {rank!r}")
    sizes = np.array([len(vectors) for vectors in sets])
    if not len(sizes) or not sizes.all():
        raise DataError("sets must be non-empty, with at least one sample in every set")
    return sizes


def compute_subspace_similarity(probes: FloatArray, references: FloatArray) -> FloatArray:
    """Compute cos^2 of the smallest canonical angle for all pairs of bases.

    Working memory is bounded, and zero padding is skipped.

    Parameters
    ----------
    probes : ndarray of shape (n_probes, probe_rank, n_features)
    references : ndarray of shape (n_references, reference_rank, n_features)

    Returns
    -------
    ndarray of shape (n_probes, n_references)
        Similarities in [0, 1]. An empty basis scores 0.
    """
    scores = np.zeros((len(probes), len(references)), np.result_type(probes, references))
    feature_count = probes.shape[2]
    probe_groups = list(_group_indices_by_size(_compute_ranks(probes)))
    for reference_rank, reference_group in _group_indices_by_size(_compute_ranks(references)):
        for column_block in iterate_blocks(len(reference_group), reference_rank * feature_count):
            reference_indices = reference_group[column_block]
            reference_vectors = _gather_basis_vectors(references, reference_indices, reference_rank)
            for probe_rank, probe_group in probe_groups:
                row_size = probe_rank * max(len(reference_vectors), feature_count)
                for row_block in iterate_blocks(len(probe_group), row_size):
                    probe_indices = probe_group[row_block]
                    probe_vectors = _gather_basis_vectors(probes, probe_indices, probe_rank)
                    shape = len(probe_indices), probe_rank, -1, reference_rank
                    cosines = (probe_vectors @ reference_vectors.T).reshape(shape).swapaxes(1, 2)
                    cells = np.ix_(probe_indices, reference_indices)
                    scores[cells] = compute_squared_spectral_norms(cosines)
    return scores.clip(0, 1, out=scores)


def compute_paired_similarity(probes: FloatArray, references: FloatArray) -> FloatArray:
    """Compute the subspace similarity of each probe to its own candidate list.

    Parameters
    ----------
    probes : ndarray of shape (n_probes, probe_rank, n_features)
    references : ndarray of shape (n_probes, n_candidates, reference_rank, n_features)

    Returns
    -------
    ndarray of shape (n_probes, n_candidates)
        cos^2 of the smallest canonical angle.
    """
    return compute_squared_spectral_norms(probes[:, None] @ references.mT).clip(0, 1)


def compute_canonical_angles(first: FloatArray, second: FloatArray) -> FloatArray:
    """Compute all canonical angles between two subspaces.

    Parameters
    ----------
    first, second : ndarray of shape (rank_i, n_features)
        Orthonormal bases. Zero rows are ignored.

    Returns
    -------
    ndarray of shape (n_angles,)
        Radians in ascending order, one per dimension of the smaller subspace.
    """
    bases = (basis[basis.any(axis=1)] for basis in (first, second))
    smaller_basis, larger_basis = sorted(bases, key=len)
    product = smaller_basis @ larger_basis.T
    cosines = np.linalg.svd(product, compute_uv=False)
    # arccos alone loses half the significant digits of a small angle.
    sines = np.linalg.svd(smaller_basis - product @ larger_basis, compute_uv=False)
    angles: FloatArray = np.arctan2(sines[::-1], cosines)
    return angles


def fit_constraint(
    bases: FloatArray, n_removed: int | float | None = None, *, enrolled: bool = False
) -> Constraint:
    """Find the directions that the CMSM constraint subspace excludes.

    They are the leading eigenvectors of ``S = sum_j P_j' P_j``, for bases P_j.

    Parameters
    ----------
    bases : ndarray of shape (n_sets, rank, n_features)
    n_removed : int or float, optional
        Number of directions, or a fraction of rank(S) in [0, 1]. Defaults to ``min(296,
        rank(S) / 2, n_features / 4)``, reduced so that two full bases still fit in the
        remaining span.
    enrolled : bool
        Whether `bases` are the ones to be matched. Most of their directions then encode
        identity, so the default removes only those that nearly all bases share.

    Returns
    -------
    Constraint

    Raises
    ------
    UsageError
        If `n_removed` is negative or exceeds rank(S).
    """
    eigenvalues, axes = compute_principal_axes(bases[bases.any(axis=2)])
    removed_count = resolve_removed_count(
        n_removed, eigenvalues, _compute_ranks(bases), bases.shape[2], enrolled=enrolled
    )
    return Constraint(eigenvalues, axes[:removed_count].astype(bases.dtype))


def resolve_removed_count(
    n_removed: int | float | None,
    eigenvalues: FloatArray,
    ranks: IntArray,
    feature_count: int,
    *,
    enrolled: bool,
) -> int:
    """Return the number of directions that `n_removed` denotes.

    `n_removed`, `enrolled` and the exceptions are as in `fit_constraint`.

    Parameters
    ----------
    eigenvalues : ndarray of shape (rank(S),)
        Nonzero eigenvalues of S, in descending order.
    ranks : ndarray of shape (n_sets,)
        Dimension of each constraint set's subspace.
    feature_count : int
        Number of features of a sample.
    """
    span_rank = len(eigenvalues)
    if n_removed is None:
        max_removable = max(span_rank - 2 * int(ranks.max()), 0)
        count = min(MAX_REMOVED_DIRECTIONS, span_rank // 2, feature_count // 4, max_removable)
        if enrolled:  # an eigenvalue counts the bases that contain its eigenvector
            return int(np.sum(eigenvalues[:count] - 1 > MIN_SHARED_FRACTION * (len(ranks) - 1)))
        return count
    if isinstance(n_removed, int | np.integer) and 0 <= n_removed <= span_rank:
        return int(n_removed)
    if isinstance(n_removed, float | np.floating) and 0 <= n_removed <= 1:
        return round(n_removed * span_rank)
    raise UsageError(
        f"n_removed must be an integer in [0, {span_rank}], the rank of the constraint sets' "
        f"bases, a float in [0, 1] or None, got {n_removed!r}"
    )


def apply_constraint(bases: FloatArray, removed: FloatArray) -> FloatArray:
    """Project directions out of each basis and orthonormalize the result.

    Parameters
    ----------
    bases : ndarray of shape (n_sets, rank, n_features)
    removed : ndarray of shape (n_directions, n_features)
        Orthonormal directions to remove.

    Returns
    -------
    ndarray of shape (n_sets, rank, n_features)
    """
    result = np.zeros_like(bases)
    for rank, set_indices in _group_indices_by_size(_compute_ranks(bases)):
        for block in iterate_blocks(len(set_indices), rank * bases.shape[2], 1 << 20):
            vectors = _gather_basis_vectors(bases, set_indices[block], rank)
            stack = (vectors - vectors @ removed.T @ removed).reshape(-1, rank, bases.shape[2])
            result[set_indices[block], :rank] = _orthonormalize_sets(stack, rank, MIN_SQUARED_NORM)
    return result


def compute_basis_coefficients(
    grams: FloatArray, rank: int, min_eigenvalue: float = 0.0
) -> FloatArray:
    """Express the leading singular vectors of each set as combinations of its samples.

    Only inner products are required, so the samples may lie in a kernel's feature space.

    Parameters
    ----------
    grams : ndarray of shape (n_sets, n_samples, n_samples)
        Inner products between the samples of each set.
    rank : int
        Maximum number of basis vectors.
    min_eigenvalue : float
        Directions with a smaller squared singular value get a zero row.

    Returns
    -------
    ndarray of shape (n_sets, min(rank, n_samples), n_samples)
    """
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    eigenvalues, eigenvectors = eigenvalues[:, ::-1][:, :rank], eigenvectors[..., ::-1][..., :rank]
    tolerances = np.maximum(EIGENVALUE_TOLERANCE * eigenvalues[:, :1], min_eigenvalue)
    is_significant = eigenvalues > tolerances
    scales = is_significant / np.sqrt(np.where(is_significant, eigenvalues, 1))
    coefficients: FloatArray = (eigenvectors * scales[:, None]).mT
    return coefficients


def compute_squared_spectral_norms(matrices: FloatArray) -> FloatArray:
    """Compute the largest squared singular value of each matrix.

    Parameters
    ----------
    matrices : ndarray of shape (n_probes, n_references, probe_rank, reference_rank)

    Returns
    -------
    ndarray of shape (n_probes, n_references)
    """
    if matrices.shape[2] > matrices.shape[3]:
        matrices = matrices.mT
    subscripts = "nms,nms->nm"
    first, last = matrices[:, :, 0], matrices[:, :, -1]
    largest: FloatArray
    if matrices.shape[2] == 1:
        largest = np.einsum(subscripts, first, first)
    elif matrices.shape[2] == 2:
        a, b, c = (
            np.einsum(subscripts, *pair) for pair in ((first, first), (first, last), (last, last))
        )
        largest = (a + c) / 2 + np.hypot((a - c) / 2, b)
    else:
        largest = np.linalg.eigvalsh(matrices @ matrices.mT)[..., -1]
    return largest


def _orthonormalize_sets(stack: FloatArray, rank: int, min_eigenvalue: float = 0.0) -> FloatArray:
    """Compute leading right singular vectors from Gram matrices, which is faster than SVD."""
    stack = stack.astype(np.float64, copy=False)
    if stack.shape[1] > stack.shape[2]:
        stack = np.asarray(np.linalg.qr(stack, mode="r"))  # reduce to n_features rows
    return compute_basis_coefficients(stack @ stack.mT, rank, min_eigenvalue) @ stack


def _compute_ranks(bases: FloatArray) -> IntArray:
    ranks: IntArray = np.count_nonzero(np.vecdot(bases, bases), axis=1)
    return ranks


def _group_indices_by_size(sizes: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each nonzero size with the indices at which it occurs."""
    return ((int(size), np.flatnonzero(sizes == size)) for size in np.unique(sizes) if size)


def _gather_basis_vectors(bases: FloatArray, indices: IntArray, rank: int) -> FloatArray:
    """Stack the first `rank` rows of the selected bases, slicing if `indices` is contiguous."""
    is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
    selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
    return bases[selection, :rank].reshape(-1, bases.shape[2])

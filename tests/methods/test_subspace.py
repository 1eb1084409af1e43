import numpy as np
import pytest
from scipy.linalg import subspace_angles

from benchmarks.speed.methods_speed import (
    compute_reference_cmsm,
    compute_reference_constraint,
    compute_reference_subspaces,
)
from facespan.errors import DataError, UsageError
from facespan.methods.subspace import (
    apply_constraint,
    compute_canonical_angles,
    compute_paired_similarity,
    compute_set_bases,
    compute_subspace_similarity,
    fit_constraint,
)

parametrize_seeds = pytest.mark.parametrize("seed", range(6))


def make_rank_deficient_sets(rng, set_count, feature_count=20):
    """Generate sets of 1 to 30 samples with rank at most 6."""
    ranks, sizes = rng.integers(1, 7, set_count), rng.integers(1, 31, set_count)
    shapes = zip(sizes, ranks, strict=True)
    return [rng.normal(size=(n, r)) @ rng.normal(size=(r, feature_count)) for n, r in shapes]


@parametrize_seeds
def test_compute_set_bases_is_orthonormal_and_spans_set(seed):
    sets = make_rank_deficient_sets(np.random.default_rng(seed), 12)
    for samples, basis in zip(sets, compute_set_bases(sets), strict=True):
        is_nonzero = np.arange(len(basis)) < np.linalg.matrix_rank(samples)
        np.testing.assert_allclose(basis @ basis.T, np.diag(is_nonzero), atol=1e-8)
        np.testing.assert_allclose(samples @ basis.T @ basis, samples, atol=1e-8)


def test_compute_set_bases_matches_uncentered_svd():
    samples = np.random.default_rng(0).normal(3, size=(10, 20))
    overlap = compute_set_bases([samples], 3)[0] @ np.linalg.svd(samples)[2][:3].T
    np.testing.assert_allclose(np.abs(overlap), np.eye(3), atol=1e-8)


def test_compute_set_bases_preserves_rank_in_float32():
    sets = make_rank_deficient_sets(np.random.default_rng(0), 30)
    bases = compute_set_bases([samples.astype(np.float32) for samples in sets])
    assert bases.dtype == np.float32
    assert bases.any(axis=2).sum(axis=1).tolist() == [np.linalg.matrix_rank(x) for x in sets]


@parametrize_seeds
def test_canonical_angles_and_similarity_match_scipy(seed):
    sets = make_rank_deficient_sets(np.random.default_rng(seed), 10)
    bases = compute_set_bases(sets)
    scores = compute_subspace_similarity(bases, bases)
    for i, j in np.ndindex(scores.shape):
        expected = np.sort(subspace_angles(sets[i].T, sets[j].T))
        np.testing.assert_allclose(
            compute_canonical_angles(bases[i], bases[j]), expected, atol=1e-6
        )
        assert scores[i, j] == pytest.approx(np.cos(expected[0]) ** 2)


@pytest.mark.parametrize("rank", [1, 2, 9])
def test_compute_paired_similarity_matches_full_matrix(rank):
    rng = np.random.default_rng(rank)
    bases, candidate_indices = (
        compute_set_bases(make_rank_deficient_sets(rng, 10), rank),
        rng.integers(0, 10, (10, 3)),
    )
    expected = np.take_along_axis(
        compute_subspace_similarity(bases, bases), candidate_indices, axis=1
    )
    np.testing.assert_allclose(compute_paired_similarity(bases, bases[candidate_indices]), expected)


def test_compute_canonical_angles_is_accurate_for_tiny_angle():
    rotated = np.array([[np.cos(1e-9), np.sin(1e-9)]])
    assert compute_canonical_angles(np.eye(2)[:1], rotated)[0] == pytest.approx(
        1e-9, rel=1e-6, abs=0
    )


def test_compute_subspace_similarity_is_zero_for_empty_basis():
    bases = compute_set_bases([np.zeros((3, 5)), np.eye(5)[:2]])
    np.testing.assert_allclose(compute_subspace_similarity(bases, bases), [[0, 0], [0, 1]])


@parametrize_seeds
def test_apply_constraint_matches_projection_onto_constraint_subspace(seed):
    sets, constraint_sets = np.random.default_rng(seed).normal(size=(2, 6, 5, 40))
    bases = apply_constraint(
        compute_set_bases(sets, 4),
        fit_constraint(compute_set_bases(constraint_sets, 4), 11).removed,
    )
    reference_bases = compute_reference_subspaces(
        sets, 4, compute_reference_constraint(constraint_sets, 4, 11)
    )
    expected = compute_reference_cmsm(reference_bases, reference_bases)
    np.testing.assert_allclose(compute_subspace_similarity(bases, bases), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("set_count", "feature_count", "expected_count"), [(10, 200, 15), (10, 40, 10), (2, 40, 0)]
)
def test_fit_constraint_limits_default_count(set_count, feature_count, expected_count):
    bases = compute_set_bases(np.random.default_rng(0).normal(size=(set_count, 3, feature_count)))
    assert len(fit_constraint(bases).removed) == expected_count


def test_fit_constraint_removes_only_shared_when_enrolled():
    sets = np.random.default_rng(0).normal(size=(10, 3, 200))
    sets[:, 0] = np.eye(200)[0]
    (shared,) = fit_constraint(compute_set_bases(sets), enrolled=True).removed
    assert abs(shared[0]) == pytest.approx(1)


def test_apply_constraint_zeroes_removed_basis_vectors():
    bases = compute_set_bases(np.random.default_rng(0).normal(size=(1, 3, 20)).astype(np.float32))
    assert apply_constraint(bases, bases[0, :2])[0].any(axis=1).tolist() == [True, False, False]


def test_subspace_functions_reject_invalid_arguments():
    with pytest.raises(UsageError, match="rank"):
        compute_set_bases([np.eye(3)], 0)
    with pytest.raises(DataError, match="every set"):
        compute_set_bases([np.eye(3), np.empty((0, 3))])
    with pytest.raises(UsageError, match="n_removed"):
        fit_constraint(compute_set_bases([np.eye(3)]), -1)

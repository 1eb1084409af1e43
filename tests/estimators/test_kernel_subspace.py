"""Tests that compare the kernel classifiers with the linear ones in an explicit feature space."""

import numpy as np
import pytest

from facespan.errors import DataError, UsageError
from facespan.estimators import (
    ConstrainedMutualSubspace,
    KernelConstrainedMutualSubspace,
    KernelMutualSubspace,
    MutualSubspace,
    kernel_subspace,
)
from facespan.methods import kernel_subspace as kernel_functions
from facespan.methods.linalg import iterate_blocks

LABELS = [0, 1, 2, 1, 3, 4]


def make_sets(seed, feature_count=40):
    """Generate enrolled, constraint and probe sets, including rank-deficient and zero ones."""
    rng = np.random.default_rng(seed)
    sets = [2 + rng.normal(size=(size, feature_count)) for size in rng.integers(1, 9, 18)]
    sets[::4] = [np.vstack([samples, samples[:1]]) for samples in sets[::4]]
    sets[5::6] = [0 * samples for samples in sets[5::6]]
    return sets[:6], sets[6:12], sets[12:]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rank", [1, 3, 9])
def test_linear_kernel_matches_linear_methods(seed, rank):
    sets, constraint_sets, probes = make_sets(seed)
    for kernel_class, linear_class, arguments in [
        (KernelMutualSubspace, MutualSubspace, ()),
        (KernelConstrainedMutualSubspace, ConstrainedMutualSubspace, ()),
        (KernelConstrainedMutualSubspace, ConstrainedMutualSubspace, (constraint_sets,)),
    ]:
        actual, expected = (
            model.fit(sets, LABELS, *arguments).decision_function(probes)
            for model in (kernel_class(rank, kernel="linear"), linear_class(rank))
        )
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def test_quadratic_kernel_matches_cmsm_on_outer_products():
    groups = make_sets(0, 8)
    sets, constraint_sets, probes = (
        [np.einsum("ni,nj->nij", x, x).reshape(len(x), -1) for x in group] for group in groups
    )
    expected = ConstrainedMutualSubspace(4, n_removed=7).fit(sets, LABELS, constraint_sets)
    actual = KernelConstrainedMutualSubspace(4, n_removed=7, kernel=lambda a, b: (a @ b.T) ** 2)
    actual.fit(groups[0], LABELS, groups[1])
    np.testing.assert_allclose(actual.eigenvalues_, expected.eigenvalues_, atol=1e-9)
    np.testing.assert_allclose(
        actual.decision_function(groups[2]), expected.decision_function(probes), atol=1e-9
    )


def test_rbf_kernel_separates_sets_with_same_linear_span():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (6, 20))
    circles = (
        np.stack([np.cos(angles), np.sin(angles)], axis=2) * np.tile([1, 2, 3], 2)[:, None, None]
    )
    assert MutualSubspace().fit(circles[:3], range(3)).decision_function(circles[3:]).min() > 0.999
    assert KernelMutualSubspace().fit(circles[:3], range(3)).score(circles[3:], range(3)) == 1


def test_default_gamma_is_invariant_to_scale_and_offset():
    unscaled, scaled = (
        KernelConstrainedMutualSubspace().fit(sets, LABELS, others).decision_function(probes)
        for sets, others, probes in (
            make_sets(0),
            [[255 * samples + 7 for samples in group] for group in make_sets(0)],
        )
    )
    np.testing.assert_allclose(scaled, unscaled, atol=1e-8)


def test_scores_are_independent_of_block_size(monkeypatch):
    sets, constraint_sets, probes = make_sets(0)
    model = KernelConstrainedMutualSubspace()
    expected = model.fit(sets, LABELS, constraint_sets).decision_function(probes)
    for module in (kernel_subspace, kernel_functions):
        monkeypatch.setattr(module, "iterate_blocks", lambda *shape: iterate_blocks(*shape, 100))
    actual = model.fit(sets, LABELS, constraint_sets).decision_function(probes)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_max_constraint_sets_limits_constraint_rank():
    sets, constraint_sets, _ = make_sets(0)
    model = KernelConstrainedMutualSubspace(1, max_constraint_sets=4)
    assert len(model.fit(sets, LABELS, constraint_sets).eigenvalues_) == 4


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "cubic"},
        {"gamma": 0},
        {"gamma": np.nan},
        {"gamma": 1, "kernel": "linear"},
        {"max_constraint_sets": 0},
    ],
)
def test_fit_names_invalid_parameter(parameters):
    with pytest.raises(UsageError, match=next(iter(parameters))):
        KernelConstrainedMutualSubspace(**parameters).fit(make_sets(0)[0], LABELS)


def test_oversized_set_raises_data_error():
    with pytest.raises(DataError, match="3001 samples"):
        KernelMutualSubspace().fit([np.ones((3001, 2))], [0])

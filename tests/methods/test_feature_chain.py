import numpy as np
import pytest
from scipy.spatial.distance import pdist

from benchmarks.speed.methods_speed import fit_reference_chain
from facespan.errors import DataError, UsageError
from facespan.methods.feature_chain import (
    EQUAL_WEIGHT_ETA,
    ReferencedSamples,
    compute_chain_weights,
    fit_feature_chain,
    fit_pair_weights,
    fit_whitening,
    minimize_golden_section,
)

parametrize_seeds = pytest.mark.parametrize("seed", range(5))
parametrize_fit_functions = pytest.mark.parametrize("fit", [fit_feature_chain, fit_whitening])


def make_samples(seed, class_count=20):
    """Generate five samples per class with anisotropic within-class variance."""
    rng = np.random.default_rng(seed)
    labels = np.arange(class_count).repeat(5)
    variation = rng.normal(size=(len(labels), 10)) * np.geomspace(4, 0.3, 10)
    return rng.normal(size=(class_count, 10))[labels] + variation, labels


@parametrize_seeds
def test_fit_feature_chain_matches_reference_implementation(seed):
    samples, labels = make_samples(seed)
    matrix = fit_feature_chain(samples, labels, n_components=8).to_linear_map().matrix
    np.testing.assert_allclose(
        np.abs(matrix), np.abs(fit_reference_chain(samples, labels, 8)), atol=1e-6
    )


@parametrize_seeds
def test_compute_chain_weights_preserves_pair_ratios(seed):
    etas = np.append(np.random.default_rng(seed).uniform(0.01, 0.99, 9), EQUAL_WEIGHT_ETA)
    weights = compute_chain_weights(etas)
    assert weights @ weights == pytest.approx(1)
    np.testing.assert_allclose(weights / np.hypot(weights, weights[-1]), etas)


@pytest.mark.parametrize("max_pairs", [10_000_000, 20_000])
def test_fit_pair_weights_downweights_noisy_feature(max_pairs):
    rng = np.random.default_rng(0)
    references, class_indices = rng.normal(size=(200, 3)), np.arange(200).repeat(4)
    samples = references[class_indices] + rng.normal(size=(800, 3)) * (2, 0.4, 0.05)
    noisy, anchor, low_noise = fit_pair_weights(
        ReferencedSamples(samples, class_indices, references), 1, max_pairs
    )
    assert noisy < 0.4 < anchor == EQUAL_WEIGHT_ETA < 0.9 < low_noise < 1


@pytest.mark.parametrize("minimum", [0.02, 0.3, 0.71, 0.98])
def test_minimize_golden_section_finds_minimum(minimum):
    result = minimize_golden_section(lambda eta: abs(eta - minimum), 0.01, 0.99, default=0.5)
    assert result == pytest.approx(minimum, abs=0.002)


def test_minimize_golden_section_returns_default_for_constant_cost():
    assert (
        minimize_golden_section(lambda eta: 0.0, 0.01, 0.99, default=EQUAL_WEIGHT_ETA)
        == EQUAL_WEIGHT_ETA
    )


def test_fit_feature_chain_is_finite_when_sample_equals_impostor():
    samples, labels = make_samples(0)
    samples[1] = samples[5]
    assert np.isfinite(fit_feature_chain(samples, labels).to_linear_map().matrix).all()


def test_fit_whitening_inverts_regularized_scatter():
    samples, labels = make_samples(0)
    differences = np.delete(samples - samples[::5][labels], np.s_[::5], axis=0)
    scatter = differences.T @ differences / 80
    matrix = fit_whitening(samples, labels, shrinkage=0.5).to_linear_map().matrix
    expected = np.linalg.inv(scatter + 0.5 * np.trace(scatter) / 10 * np.eye(10))
    np.testing.assert_allclose(matrix @ matrix.T, expected, atol=1e-10)


@parametrize_fit_functions
def test_fit_uses_reference_mask_regardless_of_sample_order(fit):
    samples, labels = make_samples(0)
    order = np.random.default_rng(0).permutation(100)
    expected = pdist(fit(samples, labels).to_linear_map().transform(samples))
    same_references = pdist(
        fit(samples[order], labels[order], order % 5 == 0).to_linear_map().transform(samples)
    )
    other_references = pdist(
        fit(samples[order], labels[order], order % 5 == 1).to_linear_map().transform(samples)
    )
    np.testing.assert_allclose(same_references, expected, rtol=1e-6)
    assert not np.allclose(other_references, expected, rtol=1e-2)


@parametrize_fit_functions
def test_fit_raises_data_error_for_single_samples_or_invalid_mask(fit):
    with pytest.raises(DataError, match="two different samples"):
        fit(np.eye(3), [0, 1, 2])
    with pytest.raises(DataError, match="mask of 3 booleans"):
        fit(np.eye(3), [0, 0, 1], [0, 2])


@pytest.mark.parametrize(("name", "value"), [("reference_feature", 10), ("max_pairs", 0)])
def test_fit_feature_chain_names_invalid_parameter(name, value):
    with pytest.raises(UsageError, match=name):
        fit_feature_chain(*make_samples(0), **{name: value})

import numpy as np
import pytest
from sklearn.decomposition import PCA

from facespan.errors import DataError, UsageError
from facespan.methods.linalg import (
    compute_group_means,
    compute_whitening_matrix,
    encode_labels,
    fit_eigenfaces,
)


@pytest.mark.parametrize("shape", [(60, 25), (25, 60)])
@pytest.mark.parametrize("n_components", [1, 3, 20, 0.8])
def test_fit_eigenfaces_matches_sklearn_pca(shape, n_components):
    samples = np.random.default_rng(0).normal(2, size=shape)
    expected = PCA(n_components, svd_solver="full").fit_transform(samples)
    features = fit_eigenfaces(samples, n_components).transform(samples)
    np.testing.assert_allclose(np.abs(features), np.abs(expected), atol=1e-8)


@pytest.mark.parametrize("n_components", [None, 5, 500])
def test_fit_eigenfaces_limits_components_to_rank(n_components):
    samples = np.random.default_rng(0).normal(size=(4, 30)).repeat(10, axis=0)
    assert fit_eigenfaces(samples, n_components).matrix.shape == (30, 3)


@pytest.mark.parametrize("n_components", [0, -1, 1.0, 2.5, np.nan])
def test_fit_eigenfaces_rejects_invalid_n_components(n_components):
    with pytest.raises(UsageError, match="n_components"):
        fit_eigenfaces(np.eye(4), n_components)


@pytest.mark.parametrize(("value", "message"), [(1, "differ"), (np.nan, "NaN")])
def test_fit_eigenfaces_rejects_constant_or_nan_samples(value, message):
    with pytest.raises(DataError, match=message):
        fit_eigenfaces(np.full((4, 3), value))


def test_compute_group_means_follows_sorted_label_order():
    means = compute_group_means(np.array([[1.0], [5], [3]]), encode_labels(["b", "a", "b"], 3))
    assert means.tolist() == [[5], [2]]


def test_compute_whitening_matrix_gives_identity_scatter():
    samples = np.random.default_rng(0).normal(size=(30, 5))
    whitened = samples @ compute_whitening_matrix(samples.T @ samples, 0)
    np.testing.assert_allclose(whitened.T @ whitened, np.eye(5), atol=1e-8)
    with pytest.raises(UsageError, match="shrinkage"):
        compute_whitening_matrix(np.eye(2), -1)

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA
from sklearn.neighbors import NearestCentroid

from facespan.errors import DataError, UsageError
from facespan.methods.discriminant import compute_set_distances, fit_gda, fit_lda


def make_samples(seed, feature_count=8):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(4).repeat([5, 8, 12, 15]))
    return rng.normal(size=(4, feature_count))[labels] + rng.normal(
        size=(40, feature_count)
    ), labels


@pytest.mark.parametrize("seed", range(5))
def test_fit_lda_matches_generalized_eigenproblem(seed):
    samples, labels = make_samples(seed)
    means = np.array([samples[labels == label].mean(axis=0) for label in labels])
    axes = eigh(np.cov(means.T, bias=True), np.cov((samples - means).T, bias=True))[1][:, :-4:-1]
    lda = fit_lda(samples, labels, shrinkage=0)
    np.testing.assert_allclose(np.abs(lda.matrix), np.abs(axes), atol=1e-6)


def test_fit_lda_classifies_with_more_features_than_samples():
    samples, labels = make_samples(0, feature_count=300)
    lda = fit_lda(samples[:30], labels[:30])
    classifier = NearestCentroid().fit(lda.transform(samples[:30]), labels[:30])
    assert classifier.score(lda.transform(samples[30:]), labels[30:]) == 1


def test_fit_lda_preserves_distances_with_one_sample_per_class():
    samples = make_samples(0)[0][:5]
    np.testing.assert_allclose(pdist(fit_lda(samples, range(5)).transform(samples)), pdist(samples))


@pytest.mark.parametrize("seed", range(5))
def test_fit_gda_matches_lda_on_kernel_pca_features(seed):
    (samples, labels), probes = make_samples(seed), make_samples(seed + 10)[0]
    kernel = KernelPCA(kernel="rbf", gamma=0.05).fit(samples)
    expected = fit_lda(kernel.transform(samples), labels).transform(kernel.transform(probes))
    features = fit_gda(samples, labels, gamma=0.05).transform(probes)
    np.testing.assert_allclose(np.abs(features), np.abs(expected), atol=1e-6)


@pytest.mark.parametrize("max_landmarks", [30, 1000])
def test_fit_gda_separates_concentric_circles(max_landmarks):
    points, labels = make_circles(300, noise=0.05, factor=0.4, random_state=0)

    def compute_accuracy(projection):
        classifier = NearestCentroid().fit(projection.transform(points[:200]), labels[:200])
        return classifier.score(projection.transform(points[200:]), labels[200:])

    gda = fit_gda(points[:200], labels[:200], max_landmarks=max_landmarks)
    assert len(gda.landmarks) == min(max_landmarks, 200)
    assert compute_accuracy(gda) == 1
    assert compute_accuracy(fit_lda(points[:200], labels[:200])) < 0.7


def test_compute_set_distances_averages_frame_distances():
    rng = np.random.default_rng(0)
    sets, means = [rng.normal(size=(n, 6)) for n in (1, 7, 3)], rng.normal(size=(4, 6))
    expected = [cdist(frames, means).mean(axis=0) for frames in sets]
    np.testing.assert_allclose(compute_set_distances(sets, means), expected)


@pytest.mark.parametrize("fit", [fit_lda, fit_gda])
@pytest.mark.parametrize(
    ("samples", "labels", "message"),
    [
        (np.eye(2), [0, 0], "two people"),
        (np.eye(2), [0, 1, 1], "2 labels"),
        (np.ones((2, 2)), [0, 1], "differ"),
        (np.full((2, 2), np.inf), [0, 1], "infinity"),
        (np.array([[1.0], [2], [1], [2]]), [0, 0, 1, 1], "same mean"),
    ],
)
def test_fit_raises_data_error_for_degenerate_samples(fit, samples, labels, message):
    with pytest.raises(DataError, match=message):
        fit(samples, labels)


def test_fit_gda_raises_usage_error_for_zero_gamma():
    with pytest.raises(UsageError, match="gamma"):
        fit_gda(*make_samples(0), gamma=0)

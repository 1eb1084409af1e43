import doctest
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from benchmarks import datasets
from benchmarks.accuracy import papers
from facespan import estimators
from facespan.errors import UsageError
from facespan.estimators import (
    AnisotropicSmoothing,
    GeneralizedDiscriminantAnalysis,
    ReferencedWhitening,
    RepresentativeFeatureChain,
)

PROJECTION_CLASSES = [
    RepresentativeFeatureChain,
    ReferencedWhitening,
    GeneralizedDiscriminantAnalysis,
]
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 20, 16))


@pytest.mark.parametrize("name", estimators.__all__)
def test_docstring_example_passes(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(estimators, name), globs=None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


@pytest.mark.parametrize("estimator_class", PROJECTION_CLASSES)
def test_projection_passes_sklearn_estimator_checks(estimator_class):
    results = check_estimator(estimator_class(), on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("estimator_class", PROJECTION_CLASSES)
def test_grid_search_tunes_projection_pipeline_on_real_faces(estimator_class, data_directory):
    paths, labels = papers.flatten_with_labels(
        [p[:36:3] for p in datasets.list_yale_b().values()][:5]
    )
    images = papers.read_grayscale_images(paths)
    pipeline = make_pipeline(AnisotropicSmoothing(20), estimator_class(), KNeighborsClassifier(1))
    grid = {"anisotropicsmoothing__rounds": [0, 3]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(images, labels)
    assert search.best_score_ > 0.9
    assert pickle.loads(pickle.dumps(search)).score(images, labels) == 1


@pytest.mark.parametrize("estimator_class", [RepresentativeFeatureChain, ReferencedWhitening])
def test_pipeline_forwards_reference_mask(estimator_class):
    labels, mask = np.arange(6) // 3, np.arange(6) % 3 == 2
    features = AnisotropicSmoothing(8).transform(IMAGES)
    pipeline = make_pipeline(AnisotropicSmoothing(8), estimator_class(2))
    pipeline_output = pipeline.fit_transform(
        IMAGES, labels, **{f"{estimator_class.__name__.lower()}__reference": mask}
    )
    np.testing.assert_allclose(
        pipeline_output,
        estimator_class(2).fit(features, labels, reference=mask).transform(features),
    )
    assert not np.allclose(
        pipeline_output, estimator_class(2).fit_transform(features, labels), atol=1e-3
    )


def test_smoothing_accepts_array_list_or_image_sets():
    smoothing = clone(AnisotropicSmoothing(8, rounds=1))
    features = smoothing.fit_transform(IMAGES)
    assert features.shape == (6, 64)
    np.testing.assert_array_equal(smoothing.transform(IMAGES.tolist()), features)
    first, second = smoothing.transform([IMAGES[:2], IMAGES[2:]])
    np.testing.assert_allclose(np.vstack([first, second]), features, atol=1e-6)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.ones((2, 20, 16, 3)), "color"),
        (np.ones((20, 16, 3)), "color"),
        (IMAGES / 255, "multiply them by 255"),
        ([IMAGES[0], IMAGES[1, 1:]], "differ in size"),
    ],
)
def test_smoothing_raises_usage_error_for_invalid_images(images, message):
    with pytest.raises(UsageError, match=message):
        AnisotropicSmoothing().transform(images)


@pytest.mark.parametrize("estimator_class", [RepresentativeFeatureChain, ReferencedWhitening])
class TestReferencedTransformers:
    samples, labels = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) // 5

    def test_fitted_attributes_reproduce_transform(self, estimator_class):
        model = estimator_class(8).fit(self.samples, self.labels)
        rotated = (self.samples - model.mean_) @ model.components_.T @ model.rotation_
        expected = rotated * model.weights_
        if estimator_class is ReferencedWhitening:
            expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        np.testing.assert_allclose(model.transform(self.samples), expected)
        differences = rotated - rotated[::5].repeat(5, axis=0)
        np.testing.assert_allclose(
            differences.T @ differences / 24, np.diag(model.eigenvalues_), atol=1e-9
        )

    def test_only_default_component_count_is_reduced_to_rank(self, estimator_class):
        assert estimator_class().fit(self.samples, self.labels).n_components_ == 29
        with pytest.raises(UsageError, match="n_components=120 exceeds 29"):
            estimator_class(120).fit(self.samples, self.labels)
        with pytest.raises(UsageError, match="'all'"):
            estimator_class("all").fit(self.samples, self.labels)


def test_chain_pair_weights_determine_feature_weights():
    samples = np.random.default_rng(0).normal(size=(30, 50))
    chain = RepresentativeFeatureChain(8).fit(samples, np.arange(30) // 5)
    np.testing.assert_allclose(
        chain.weights_ / chain.weights_[chain.reference_feature_],
        chain.pair_weights_ / np.sqrt(1 - chain.pair_weights_**2),
    )

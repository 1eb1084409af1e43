"""Tests of transformers followed by image set classifiers."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from facespan.errors import UsageError
from facespan.estimators import (
    ComplementaryMatcher,
    ConstrainedMutualSubspace,
    GeneralizedDiscriminantAnalysis,
    KernelConstrainedMutualSubspace,
    MutualSubspace,
    ReferencedWhitening,
    RepresentativeFeatureChain,
    SetwiseTransformer,
)

RNG = np.random.default_rng(0)
LABELS = np.arange(24) % 8
SETS = RNG.normal(size=(8, 1, 40))[LABELS] + 0.2 * RNG.normal(size=(24, 4, 40))
RAGGED_SETS = [samples[: 2 + index % 3] for index, samples in enumerate(SETS)]


@pytest.mark.parametrize("sets", [SETS, RAGGED_SETS], ids=["array", "ragged"])
@pytest.mark.parametrize(
    "classifier", [MutualSubspace(1), ComplementaryMatcher(1), KernelConstrainedMutualSubspace(1)]
)
@pytest.mark.parametrize(
    "transformer",
    [
        RepresentativeFeatureChain(10),
        ReferencedWhitening(),
        GeneralizedDiscriminantAnalysis(),
        SetwiseTransformer(PCA(10)),
        SetwiseTransformer(LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.5)),
    ],
)
def test_pipeline_classifies_image_sets(transformer, classifier, sets):
    pipeline = make_pipeline(transformer, classifier)
    assert cross_val_score(pipeline, sets, LABELS, cv=3, error_score="raise").min() > 0.8


def test_fit_on_sets_equals_fit_on_their_samples():
    sizes, is_reference = [len(samples) for samples in RAGGED_SETS], np.arange(24) >= 16
    expected = ReferencedWhitening(8).fit_transform(
        np.concatenate(RAGGED_SETS), LABELS.repeat(sizes), reference=is_reference.repeat(sizes)
    )
    for reference in (is_reference, is_reference.repeat(sizes)):
        output = ReferencedWhitening(8).fit_transform(RAGGED_SETS, LABELS, reference=reference)
        assert [len(samples) for samples in output] == sizes
        np.testing.assert_allclose(np.concatenate(output), expected)


def test_fit_on_sets_rejects_wrong_label_count():
    with pytest.raises(UsageError, match=r"y must have one value per set \(24\)"):
        ReferencedWhitening().fit(SETS, LABELS[:5])


def test_pipeline_transforms_routed_constraint_sets():
    whitening = ReferencedWhitening(12)
    with config_context(enable_metadata_routing=True):
        cmsm = ConstrainedMutualSubspace().set_fit_request(constraint_sets=True)
        pipeline = make_pipeline(clone(whitening), cmsm, transform_input=["constraint_sets"])
        pipeline.fit(SETS[:16], LABELS[:16], constraint_sets=SETS[16:])
    transformed = whitening.fit(SETS[:16], LABELS[:16]).transform(SETS)
    expected = ConstrainedMutualSubspace().fit(transformed[:16], LABELS[:16], transformed[16:])
    np.testing.assert_allclose(pipeline[-1].eigenvalues_, expected.eigenvalues_)


@pytest.mark.parametrize(
    "classifier_type",
    [ConstrainedMutualSubspace, KernelConstrainedMutualSubspace, ComplementaryMatcher],
)
def test_untransformed_constraint_sets_are_named_in_the_error(classifier_type):
    with pytest.raises(UsageError, match=r"constraint set 0 has shape \(4, 40\)"):
        classifier_type().fit(SETS[..., :10], LABELS, constraint_sets=SETS)


def test_unflattened_images_error_names_the_expected_shape():
    with pytest.raises(UsageError, match=r"expected \(n_samples, n_features\); flatten"):
        MutualSubspace().fit(SETS.reshape(24, 4, 8, 5), LABELS)


@pytest.mark.parametrize(
    ("estimator_type", "parameter", "value"),
    [
        (KernelConstrainedMutualSubspace, "gamma", "scale"),
        (GeneralizedDiscriminantAnalysis, "gamma", "auto"),
        (ReferencedWhitening, "shrinkage", "auto"),
        (ComplementaryMatcher, "n_components", "mle"),
    ],
)
def test_scikit_learn_string_value_error_names_the_parameter(estimator_type, parameter, value):
    with pytest.raises(UsageError, match=f"{parameter} must be .*{value}"):
        estimator_type(**{parameter: value}).fit(SETS, LABELS)

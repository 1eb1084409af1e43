"""Tests of the contract common to all image set classifiers, and of each classifier."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from benchmarks import datasets
from benchmarks.accuracy import papers
from facespan.errors import FacespanError, UsageError
from facespan.estimators import (
    AnisotropicSmoothing,
    ComplementaryMatcher,
    ConstrainedMutualSubspace,
    KernelConstrainedMutualSubspace,
    KernelMutualSubspace,
    MutualSubspace,
    ReferencedWhitening,
)

LABELS = ["d", "b", "a", "c"]


def make_sets(repeats, seed=0, class_indices=range(4), feature_count=60):
    """Generate `repeats` sets per class, each of two to six noisy samples."""
    class_means, rng = (
        np.random.default_rng(99).normal(size=(20, feature_count)),
        np.random.default_rng(seed),
    )
    set_classes = [*class_indices] * repeats
    return [
        class_means[i] + 0.4 * rng.normal(size=(rng.integers(2, 7), feature_count))
        for i in set_classes
    ]


@pytest.mark.parametrize(
    "estimator_class",
    [
        MutualSubspace,
        ConstrainedMutualSubspace,
        ComplementaryMatcher,
        KernelMutualSubspace,
        KernelConstrainedMutualSubspace,
    ],
)
class TestSetClassifierContract:
    def test_passes_sklearn_estimator_checks(self, estimator_class):
        results = check_estimator(estimator_class(), on_skip=None, on_fail=None)
        # These two require a one-dimensional decision_function for two classes.
        assert {r["check_name"] for r in results if r["status"] == "failed"} == {
            "check_classifiers_classes",
            "check_classifiers_train",
        }

    @pytest.mark.parametrize("class_count", [2, 4])
    def test_predict_returns_highest_scoring_class(self, estimator_class, class_count):
        labels, probes = LABELS[:class_count], make_sets(3, 1, range(class_count))
        model = estimator_class().fit(make_sets(1, 0, range(class_count)), labels)
        scores = model.decision_function(probes)
        assert model.classes_.tolist() == sorted(labels)
        assert scores.shape == (3 * class_count, class_count)
        assert model.predict(probes).tolist() == model.classes_[scores.argmax(1)].tolist()
        assert model.score(probes, labels * 3) == 1

    def test_fit_accepts_repeated_labels(self, estimator_class):
        model = estimator_class().fit(make_sets(1), ["a", "b", "a", "c"])
        assert model.predict(make_sets(1, 1)).tolist() == ["a", "b", "a", "c"]

    def test_matrix_rows_are_treated_as_single_sample_sets(self, estimator_class):
        gallery, probes = (
            np.array([samples[0] for samples in make_sets(1, seed)]) for seed in (0, 1)
        )
        assert estimator_class().fit(gallery, LABELS).predict(probes).tolist() == LABELS

    def test_scores_are_independent_of_order_batch_and_dtype(self, estimator_class):
        sets, probes = make_sets(1), make_sets(1, 1)
        scores = estimator_class().fit(sets, LABELS).decision_function(probes)
        other = estimator_class().fit(
            [samples[::-1].astype(np.float32) for samples in sets[::-1]], LABELS[::-1]
        )
        unbatched_scores = [
            other.decision_function([samples[::-1].tolist()])[0] for samples in probes
        ]
        np.testing.assert_allclose(unbatched_scores, scores, atol=1e-4)

    def test_fit_and_predict_do_not_modify_input(self, estimator_class):
        sets = make_sets(4)
        estimator_class().fit(sets, LABELS * 4).predict(sets)
        np.testing.assert_array_equal(np.concatenate(sets), np.concatenate(make_sets(4)))

    def test_clone_pickle_and_refit_preserve_scores(self, estimator_class):
        model = estimator_class(rank=3).fit(make_sets(4), LABELS * 4)
        scores = model.decision_function(make_sets(1, 1))
        with pytest.raises(NotFittedError):
            clone(model).predict(make_sets(1))
        refitted = (
            clone(model).fit(make_sets(1, feature_count=9), range(4)).fit(make_sets(4), LABELS * 4)
        )
        for copy in (pickle.loads(pickle.dumps(model)), refitted):
            np.testing.assert_array_equal(copy.decision_function(make_sets(1, 1)), scores)

    def test_grid_search_tunes_pipeline_on_real_faces(self, estimator_class, data_directory):
        people = [
            papers.read_grayscale_images(paths) for paths in list(datasets.list_orl().values())[:5]
        ]
        sets, labels = papers.flatten_with_labels([np.split(images, [4, 7]) for images in people])
        pipeline = make_pipeline(AnisotropicSmoothing(16, sigma=8), estimator_class())
        grid = {f"{estimator_class.__name__.lower()}__rank": [1, 3]}
        search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(sets, labels)
        assert search.best_score_ > 0.9

    @pytest.mark.parametrize(
        ("sets", "message"),
        [
            ([], "sets is empty"),
            ([np.eye(60), np.eye(7)], r"set 1 has shape \(7, 7\)"),
            ([np.eye(60), np.empty((0, 60))], "set 1 has shape"),
            ([np.ones((2, 60, 60))] * 2, "set 0 has shape"),
            ([np.eye(60), [[1] * 60, [1]]], "set 1 has rows of different lengths"),
            ([np.eye(60), np.full((2, 60), np.nan)], "set 1 contains NaN"),
            ([np.full((2, 60), "x")] * 2, "non-numeric"),
        ],
    )
    def test_fit_and_predict_name_invalid_set(self, estimator_class, sets, message):
        with pytest.raises(UsageError, match=message):
            estimator_class().fit(sets, [0, 1])
        with pytest.raises(UsageError, match=message):
            estimator_class().fit(make_sets(1), LABELS).predict(sets)

    def test_invalid_labels_rank_or_feature_count_raise_value_error(self, estimator_class):
        with pytest.raises(ValueError, match="4 labels"):
            estimator_class().fit(make_sets(1), LABELS[:3])
        for rank in (0, 2.5):
            with pytest.raises(ValueError, match="rank"):
                estimator_class(rank=rank).fit(make_sets(1), LABELS)
        with pytest.raises(ValueError, match="60"):
            estimator_class().fit(make_sets(1), LABELS).predict(make_sets(1, feature_count=9))


def test_msm_scores_maximum_over_sets_of_repeated_label():
    per_set_scores = MutualSubspace().fit(make_sets(1), range(4)).decision_function(make_sets(1, 1))
    per_class_scores = (
        MutualSubspace().fit(make_sets(1), [1, 0, 1, 0]).decision_function(make_sets(1, 1))
    )
    np.testing.assert_allclose(
        per_class_scores.T, [per_set_scores[:, 1::2].max(1), per_set_scores[:, ::2].max(1)]
    )


def test_cmsm_removes_shared_illumination_direction():
    illumination = 3 * np.random.default_rng(5).normal(size=(1, 60))
    gallery, probes, constraint_sets = (
        [np.vstack([samples, illumination]) for samples in sets]
        for sets in (make_sets(1), make_sets(5, 1), make_sets(1, 2, range(4, 12)))
    )
    assert MutualSubspace().fit(gallery, LABELS).decision_function(probes).min() > 0.999
    cmsm = ConstrainedMutualSubspace().fit(gallery, LABELS, constraint_sets=constraint_sets)
    assert cmsm.score(probes, LABELS * 5) == 1


@pytest.mark.parametrize(
    "estimator_class",
    [ConstrainedMutualSubspace, ComplementaryMatcher, KernelConstrainedMutualSubspace],
)
class TestConstraintContract:
    def test_constraint_that_removes_enrolled_set_raises_usage_error(self, estimator_class):
        with pytest.raises(UsageError, match="rank 0"):
            estimator_class(n_removed=1.0).fit(make_sets(1), LABELS)

    @pytest.mark.parametrize("n_removed", [17, 296, -1, 1.5, "all"])
    def test_infeasible_n_removed_raises_usage_error(self, estimator_class, n_removed):
        with pytest.raises(UsageError, match=r"n_removed must be an integer in \[0, 16\]"):
            estimator_class(rank=2, n_removed=n_removed).fit(
                make_sets(1), LABELS, make_sets(1, 2, range(4, 12))
            )

    @pytest.mark.parametrize(("n_removed", "expected"), [(0, 0), (16, 16), (0.25, 4), (None, 8)])
    def test_fit_exposes_eigenvalues_and_removed_count(self, estimator_class, n_removed, expected):
        model = estimator_class(rank=2, n_removed=n_removed).fit(
            make_sets(1), LABELS, make_sets(1, 2, range(4, 12))
        )
        assert model.n_removed_ == expected
        assert model.eigenvalues_.sum() == pytest.approx(16)  # the trace of 8 rank-2 projectors
        assert (np.diff(model.eigenvalues_) <= 0).all()


def test_cmsm_equals_msm_in_constraint_basis():
    sets, probes = make_sets(1), make_sets(1, 1)
    cmsm = ConstrainedMutualSubspace().fit(sets, LABELS, make_sets(1, 2, range(4, 12)))
    basis = cmsm.constraint_basis_
    assert basis.shape == (60 - cmsm.n_removed_, 60)
    msm = MutualSubspace().fit([samples @ basis.T for samples in sets], LABELS)
    np.testing.assert_allclose(
        msm.decision_function([samples @ basis.T for samples in probes]),
        cmsm.decision_function(probes),
    )


def test_constraint_basis_is_complete_when_nothing_is_removed():
    cmsm = ConstrainedMutualSubspace(n_removed=0).fit(make_sets(1), LABELS)
    assert cmsm.constraint_basis_.shape == (60, 60)


def test_complementary_fits_weights_when_parameters_exceed_rank_of_split():
    model = ComplementaryMatcher(rank=2, n_removed=40, n_components=50).fit(
        make_sets(4), LABELS * 4, make_sets(3, 1, range(4, 12)), [*range(8)] * 3
    )
    assert (model.n_removed_, model.n_held_out_) == (40, 40)


@pytest.mark.parametrize(("frames", "frame_count"), [("mean", None), ("first", 1)])
def test_complementary_score_matches_weighted_sum_equation(frames, frame_count):
    sets, probes = make_sets(1), make_sets(1, 1)
    model = ComplementaryMatcher(frames=frames, weights=(0.7, 0.3)).fit(sets, range(4))
    cmsm_scores = ConstrainedMutualSubspace().fit(sets, range(4)).decision_function(probes)
    means = np.array([model.lda_.transform(samples).mean(axis=0) for samples in sets])
    differences = [
        model.lda_.transform(samples[:frame_count])[:, None] - means for samples in probes
    ]
    distances = np.array(
        [np.linalg.norm(difference, axis=2).mean(axis=0) for difference in differences]
    )
    expected = 0.7 * cmsm_scores + 0.3 * (1 - distances / model.sigma_)
    np.testing.assert_allclose(model.decision_function(probes), expected)


@pytest.mark.parametrize(("repeats", "held_out"), [(1, 0), (3, 0), (4, 12)])
def test_complementary_weights_are_fitted_only_with_enough_probes(repeats, held_out):
    model = ComplementaryMatcher().fit(make_sets(repeats), LABELS * repeats)
    assert model.n_held_out_ == held_out
    assert (model.weights_.tolist() == [0.85, 0.15]) == (not held_out)
    assert model.weights_.sum() == pytest.approx(1)


def test_complementary_weights_are_stable_when_constraint_labels_overlap():
    constraint_sets = make_sets(3, 1, range(4, 12))
    overlapping, distinct = (
        ComplementaryMatcher().fit(
            make_sets(1), range(4), constraint_sets, np.tile(np.arange(8), 3) + start
        )
        for start in (0, 4)
    )
    assert overlapping.n_held_out_ == distinct.n_held_out_ == 16
    np.testing.assert_allclose(overlapping.weights_, distinct.weights_, atol=0.1)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"frames": "last"}, {}, "frames"),
        ({"n_components": 59}, {}, "n_components=59 exceeds"),
        ({"weights": (1,)}, {}, "weights"),
        ({"weights": (2, -1)}, {}, "weights"),
        ({"weights": (np.nan, 1)}, {}, "weights"),
        ({}, {"constraint_labels": [0]}, "requires constraint_sets"),
        ({}, {"constraint_sets": make_sets(1, 1), "constraint_labels": [0]}, "4 labels"),
        ({}, {"constraint_sets": make_sets(1, 1), "constraint_labels": [0] * 4}, "two people"),
    ],
)
def test_complementary_fit_names_invalid_parameter(parameters, arguments, message):
    with pytest.raises(FacespanError, match=message):
        ComplementaryMatcher(**parameters).fit(make_sets(1), LABELS, **arguments)


def test_whitening_and_msm_pipeline_classifies_single_samples():
    samples, labels = papers.flatten_with_labels(make_sets(1))
    pipeline = make_pipeline(ReferencedWhitening(), MutualSubspace()).fit(samples, labels)
    assert pipeline.score(*papers.flatten_with_labels(make_sets(1, 1))) == 1

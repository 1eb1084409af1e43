from dataclasses import replace

import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.accuracy.adapting import (
    compute_rank1_accuracy,
    convert_to_training_set,
    make_labeled_faces,
)
from benchmarks.accuracy.strangers import (
    load_default_scoring_model,
    load_person_embeddings,
    split_into_templates,
)
from facespan.adaptation import METHODS, select_scoring_model
from facespan.adaptation.cross_validation import CrossValidator
from facespan.adaptation.model_selection import select_best_method
from facespan.errors import DataError, UsageError
from facespan.matching import Matcher, ScoringModel
from facespan.matching.serialization import deserialize_scoring_model, serialize_scoring_model
from facespan.methods.linalg import normalize_rows

DEFAULT_MODEL = ScoringModel.create_default(0.75, subspace_weight=0.25)


def make_embeddings(identity_count, sample_count=6, *, illumination_scale=0.5, seed=0):
    """Generate 32-dimensional embeddings whose first three features vary with illumination."""
    rng = np.random.default_rng(seed)
    embeddings = rng.normal(size=(identity_count, 1, 32)) + 0.4 * rng.normal(
        size=(identity_count, sample_count, 32)
    )
    embeddings[:, :, :3] += (
        6 * illumination_scale * rng.normal(size=(identity_count, sample_count, 3))
    )
    return normalize_rows(embeddings).astype(np.float32)


def make_training_set(identities):
    return [
        make_labeled_faces(embeddings, np.linspace(1, 0, len(embeddings)))
        for embeddings in identities
    ]


def compute_match_rate(matcher, sets):
    return np.mean([decision.matched for decision in matcher.match_probes(sets)])


@pytest.fixture(scope="module")
def automatic_selection():
    progress_calls = []
    return select_scoring_model(
        make_training_set(make_embeddings(24)),
        DEFAULT_MODEL,
        DEFAULT_MODEL,
        progress=lambda *s: progress_calls.append(s),
    ), progress_calls


def test_selection_improves_accuracy_on_unseen_identities(automatic_selection):
    result, progress_calls = automatic_selection
    assert result.after > result.before + 0.05
    assert set(result.trials) == set(METHODS)
    assert result.trials[result.method] == result.after
    assert progress_calls == sorted(progress_calls)
    assert progress_calls[-1][0] == progress_calls[-1][1]
    unseen = make_embeddings(60, seed=1)
    gallery_and_probes = (
        unseen[:, :1],
        [split_into_templates(embeddings[1:]) for embeddings in unseen],
    )
    assert (
        compute_rank1_accuracy(result.space, *gallery_and_probes)
        > compute_rank1_accuracy(DEFAULT_MODEL, *gallery_and_probes) + 20
    )


def test_selection_retains_current_model_without_significant_gain(automatic_selection):
    model = automatic_selection[0].space
    repeated = select_scoring_model(make_training_set(make_embeddings(24)), model, DEFAULT_MODEL)
    assert (repeated.space, repeated.method, repeated.after) == (
        None,
        model.method,
        repeated.before,
    )
    assert "clearly better" in repeated.reason


def test_selection_replaces_less_accurate_model(automatic_selection):
    low_variance = make_training_set(make_embeddings(12, illumination_scale=0))
    inaccurate_model = select_scoring_model(
        make_training_set(make_embeddings(6, seed=2)), DEFAULT_MODEL, DEFAULT_MODEL, method="lda"
    ).space
    result = select_scoring_model(low_variance, inaccurate_model, DEFAULT_MODEL)
    assert result.space
    assert result.after > result.before


def test_lda_threshold_allows_for_the_additional_axes_of_the_final_model():
    identities = make_embeddings(8, 12)
    model = select_scoring_model(
        make_training_set(identities[:, :6]), DEFAULT_MODEL, DEFAULT_MODEL, method="lda"
    ).space
    matcher = Matcher(model, dict(enumerate(identities[:, :6])))
    assert compute_match_rate(matcher, list(identities[:, 6:])) > 0.4
    assert compute_match_rate(matcher, list(make_embeddings(500, seed=1))) <= 0.01


@pytest.mark.parametrize("method", METHODS[1:])
def test_requested_method_survives_serialization_and_limits_fpir(method):
    identities, unseen, non_mated = (
        make_embeddings(18),
        make_embeddings(18, seed=1),
        make_embeddings(400, 4, seed=2),
    )
    result = select_scoring_model(
        make_training_set(identities), DEFAULT_MODEL, DEFAULT_MODEL, method=method
    )
    model = deserialize_scoring_model(serialize_scoring_model(result.space))
    assert result.method == model.method == method
    assert model.verify_pair(unseen[0], unseen[1]) == result.space.verify_pair(unseen[0], unseen[1])
    assert (
        compute_rank1_accuracy(
            model, identities[:, :3], [[embeddings[3:]] for embeddings in identities]
        )
        > 40
    )
    for gallery in (identities, unseen, unseen[:, :1]):
        matcher = Matcher(model, dict(enumerate(gallery)))
        assert (
            max(
                compute_match_rate(matcher, non_mated),
                compute_match_rate(matcher, non_mated[:, :1]),
            )
            <= 0.02
        )


def test_selection_is_deterministic_for_fixed_seed():
    identities = make_training_set(make_embeddings(9))
    first, second, third = (
        select_scoring_model(
            identities, DEFAULT_MODEL, DEFAULT_MODEL, method="complementary", seed=s
        ).space
        for s in (1, 1, 2)
    )
    assert first.subspace_weight == second.subspace_weight != third.subspace_weight


def test_reference_mask_changes_fitted_model():
    identities = make_training_set(make_embeddings(9))
    reversed_references = [
        replace(identity, reference=identity.reference[::-1]) for identity in identities
    ]
    first, second = (
        select_scoring_model(p, DEFAULT_MODEL, DEFAULT_MODEL, method="whitening").space
        for p in (identities, reversed_references)
    )
    assert first.verify_pair(*make_embeddings(2, seed=1)) != second.verify_pair(
        *make_embeddings(2, seed=1)
    )


def test_selection_retains_current_model_for_shuffled_labels():
    embeddings = np.random.default_rng(0).permutation(make_embeddings(12).reshape(-1, 32))
    result = select_scoring_model(
        make_training_set(np.split(embeddings, 12)), DEFAULT_MODEL, DEFAULT_MODEL
    )
    assert result.space is None
    assert "check the labels" in result.reason


@pytest.mark.parametrize("identities", [[], make_embeddings(3), make_embeddings(40, 1)])
def test_selection_reports_insufficient_data(identities):
    result = select_scoring_model(make_training_set(identities), DEFAULT_MODEL, DEFAULT_MODEL)
    assert (result.space, result.method, result.before) == (None, "none", None)
    assert "too little data" in result.reason


@pytest.mark.parametrize("method", ["none", "complementary", "feature-chain", "whitening"])
def test_requested_method_limits_fpir_with_three_identities(method):
    identities, default_model = (
        make_embeddings(3, illumination_scale=0),
        ScoringModel.create_default(0.53),
    )
    result = select_scoring_model(
        make_training_set(identities[:, :4]), default_model, default_model, method=method
    )
    assert result.space.method == method
    assert "too little data to test" in result.reason
    matcher = Matcher(result.space, dict(enumerate(identities[:, :4])))
    assert compute_match_rate(matcher, identities[:, 4:]) == 1
    assert (
        compute_match_rate(matcher, make_embeddings(1000, 1, illumination_scale=0, seed=1)) <= 0.015
    )


@pytest.mark.parametrize(
    ("identities", "method", "message"),
    [
        (make_embeddings(1), "whitening", "two people"),
        (make_embeddings(3), "gda", "requires 6 people"),
        (make_embeddings(9, 1), "whitening", "two different samples"),
        (make_embeddings(9, 1).repeat(2, axis=1), "whitening", "two different samples"),
    ],
)
def test_requested_method_raises_data_error_for_insufficient_data(identities, method, message):
    with pytest.raises(DataError, match=message):
        select_scoring_model(
            make_training_set(identities), DEFAULT_MODEL, DEFAULT_MODEL, method=method
        )


def test_selection_skips_method_that_cannot_be_fitted():
    result = select_scoring_model(
        make_training_set(make_embeddings(6, 1).repeat(2, axis=1)), DEFAULT_MODEL, DEFAULT_MODEL
    )
    assert result.space is None
    assert "whitening" not in result.trials


def test_selection_raises_usage_error_for_unknown_method():
    with pytest.raises(UsageError, match="choose from none, whitening"):
        select_scoring_model([], DEFAULT_MODEL, DEFAULT_MODEL, method="magic")


def test_selection_accepts_single_image_and_single_video_identities():
    video_identities = [
        replace(identity, groups=np.zeros(6, int))
        for identity in make_training_set(make_embeddings(6))
    ]
    identities = (
        video_identities
        + make_training_set(make_embeddings(10, 1, seed=1))
        + make_training_set(make_embeddings(3, 2, seed=2))
    )
    assert (
        select_scoring_model(identities, DEFAULT_MODEL, DEFAULT_MODEL, method="whitening+msm").after
        > 0.5
    )


def test_cross_validation_excludes_enrolled_video_from_probes():
    """Each identity's second video is unrelated, so only leakage can exceed chance accuracy."""
    embeddings = np.concatenate(
        [
            make_embeddings(30, 4, illumination_scale=0),
            make_embeddings(30, 4, illumination_scale=0, seed=1),
        ],
        axis=1,
    )
    identities = [
        replace(identity, groups=np.arange(8) // 4) for identity in make_training_set(embeddings)
    ]
    assert CrossValidator(identities, 0).evaluate_model(DEFAULT_MODEL).rank1.mean() < 0.25


def test_whitening_normalizes_illumination_on_yale_b(data_directory):
    subset = {name: files[::5] for name, files in datasets.list_yale_b().items()}
    identities, default_model = (
        load_person_embeddings("classic", subset, 30, cropped=True),
        load_default_scoring_model("classic"),
    )
    model = select_scoring_model(
        convert_to_training_set(identities[::3]), default_model, default_model, method="whitening"
    ).space
    test_identities = identities[1::3] + identities[2::3]
    gallery_and_probes = (
        [p.embeddings[:1] for p in test_identities],
        [split_into_templates(p.embeddings[1:]) for p in test_identities],
    )
    assert compute_rank1_accuracy(model, *gallery_and_probes) >= max(
        compute_rank1_accuracy(default_model, *gallery_and_probes), 95
    )


@pytest.mark.parametrize(("lead", "expected"), [(0.001, "wccn+msm"), (0.01, "feature-chain")])
def test_fusion_wins_a_tie_with_a_single_score(lead, expected):
    accuracies = {"none": 0.7, "feature-chain": 0.73 + lead, "wccn+msm": 0.73}
    assert select_best_method(accuracies) == expected

import numpy as np
import pytest

from facespan.errors import DataError, UsageError
from facespan.matching import MatchDecision, Matcher, ScoringModel
from tests.storage.contents import generate_embeddings, generate_mated_embeddings

MODEL = ScoringModel.create_default(0.39, subspace_weight=0.25)  # calibrated for 64 dimensions


def build_matcher(people, scoring_model=MODEL):
    return Matcher(scoring_model, dict(enumerate(people)))


def compute_match_rate(gallery, probes, rate=0.01):
    return np.mean([decision.matched for decision in gallery.match_probes(probes, rate)])


def test_match_probes_identifies_mated_probes(make_templates):
    people = make_templates(50, 4)
    decisions = Matcher(MODEL, {7 * i: p[:3] for i, p in enumerate(people)}).match_probes(
        people[:, 3:]
    )
    assert [d.nearest for d in decisions] == list(range(0, 350, 7))
    assert all(d.matched and d.score >= d.threshold for d in decisions)


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize(("size", "enrolled", "probe"), [(1, 1, 1), (300, 1, 1), (300, 5, 8)])
def test_match_probes_keeps_fpir_within_target(make_templates, size, enrolled, probe, rate):
    assert (
        compute_match_rate(
            build_matcher(make_templates(size, enrolled)), make_templates(1500, probe, seed=1), rate
        )
        <= 1.5 * rate
    )


def test_match_probes_fpir_is_not_far_below_target(make_templates):
    assert (
        compute_match_rate(build_matcher(make_templates(300)), make_templates(3000, seed=1), 0.05)
        > 0.015
    )


def test_cohort_corrects_too_low_engine_threshold(make_templates):
    gallery = build_matcher(
        make_templates(200, shared_offset=0.7), ScoringModel.create_default(0.2)
    )
    assert compute_match_rate(gallery, make_templates(2000, shared_offset=0.7, seed=1)) <= 0.015


def test_threshold_increases_with_gallery_size_and_decreases_with_target_fpir(make_templates):
    people, probe = make_templates(2000), make_templates(1, seed=1)
    by_size = [build_matcher(people[:n]).match_probes(probe)[0].threshold for n in (1, 100, 2000)]
    assert 0.39 <= by_size[0] < by_size[1] < by_size[2]
    assert build_matcher(people).match_probes(probe, 0.2)[0].threshold < by_size[2]


def test_threshold_is_at_least_engine_threshold_for_any_fpir(make_templates):
    assert (
        build_matcher(make_templates(30), ScoringModel.create_default(0.6))
        .match_probes(make_templates(1, seed=1), 0.99)[0]
        .threshold
        == 0.6
    )


def test_match_probes_rejects_tied_candidates(make_templates):
    people = make_templates(20, 2)
    with_duplicate = build_matcher([*people[:, :1], people[0, :1]])
    first, second = with_duplicate.match_probes(people[:2, 1:])
    assert (first.nearest, first.matched) == (0, False)
    assert first.score > first.threshold
    assert second.matched


def test_cohort_ignores_duplicate_identities(make_templates):
    people = make_templates(12, 3)
    gallery = build_matcher([*people[:, :1], *people[:3, 1:2]])
    assert compute_match_rate(gallery, people[3:, 2:]) == 1


def test_decisions_are_independent_of_batch_and_enrollment_order(make_templates):
    people = [rows[: 1 + i % 4] for i, rows in enumerate(make_templates(40, 4))]
    probes = [rows[: 1 + i % 3] for i, rows in enumerate(make_templates(30, 3, seed=1))]
    reversed_matcher = Matcher(MODEL, dict(reversed(list(enumerate(people)))))
    for probe, batched in zip(probes, build_matcher(people).match_probes(probes), strict=True):
        [single] = reversed_matcher.match_probes([probe])
        assert single.nearest == batched.nearest
        assert (single.score, single.threshold) == pytest.approx(
            (batched.score, batched.threshold), abs=2e-6
        )


def test_candidate_list_contains_best_fused_score(make_templates):
    people = make_templates(100, 6)
    scores = MODEL.compute_scores(people[:, 3:], people[:, :3])
    decisions = build_matcher(people[:, :3]).match_probes(people[:, 3:])
    assert [d.score for d in decisions] == pytest.approx(scores.max(axis=1), abs=1e-5)


def test_with_changes_equals_new_matcher_and_preserves_original(make_templates):
    people, probes = make_templates(12, 3), make_templates(12, 3)[:, :2]
    old = build_matcher(people[:10])
    before = old.match_probes(probes)
    new = old.with_changes({3: people[10], 20: people[11]}, removed=[0])
    fresh = {i: people[i] for i in range(1, 10)} | {3: people[10], 20: people[11]}
    assert new.match_probes(probes) == Matcher(MODEL, fresh).match_probes(probes)
    assert old.match_probes(probes) == before


def test_match_probes_handles_empty_gallery_and_empty_batch(make_templates):
    emptied = build_matcher(make_templates(1)).with_changes({}, [0])
    assert emptied.match_probes(make_templates(1)) == [MatchDecision(None, None, None, False)]
    assert build_matcher(make_templates(2)).match_probes([]) == []


def test_match_probes_is_finite_for_zero_mean_template(make_templates):
    [row] = make_templates(1)
    [decision] = build_matcher([np.concatenate([row, -row])]).match_probes(
        make_templates(1, seed=1)
    )
    assert np.isfinite([decision.score, decision.threshold]).all()
    assert not decision.matched


@pytest.mark.parametrize("rate", [0, 1, float("nan")])
def test_match_probes_rejects_out_of_range_stranger_rate(make_templates, rate):
    with pytest.raises(UsageError, match="stranger_rate"):
        build_matcher(make_templates(2)).match_probes(make_templates(1), rate)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((1, 8)), "dimensions"),
        (np.ones((0, 64)), "at least one"),
        (np.full((1, 64), np.nan), "NaN"),
    ],
)
def test_match_probes_rejects_invalid_embeddings(make_templates, rows, message):
    with pytest.raises(DataError, match=message):
        build_matcher(make_templates(2)).match_probes([rows])


def test_single_image_decision_is_unchanged_by_set_in_batch():
    people, images = (
        generate_embeddings(1000)[:, None],
        list(generate_mated_embeddings(generate_embeddings(1000), 0.9)[:, None]),
    )
    gallery = build_matcher(people, ScoringModel.create_default(0.36, subspace_weight=0.25))
    assert gallery.match_probes([generate_embeddings(5, 2), *images])[1:] == gallery.match_probes(
        images
    )

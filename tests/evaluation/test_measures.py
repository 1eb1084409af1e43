"""The protocols on synthetic embeddings, for which the expected results are known."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from facespan import DataError
from facespan.evaluation import ranking
from facespan.evaluation.bootstrap import estimate_rate
from facespan.evaluation.dataset import LabeledFile, LabeledSample
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.identification import IdentificationProtocol
from facespan.evaluation.lfw_pairs_parser import Pair, PairList
from facespan.evaluation.open_set_trials import sample_non_mated_people
from facespan.evaluation.pairs_protocol import evaluate_pairs
from facespan.evaluation.plots import compute_fnir
from facespan.evaluation.splits import SplitPatterns
from facespan.evaluation.verification import LabeledScores, VerificationScores
from facespan.matching import ScoringModel
from facespan.methods import metrics
from facespan.methods.linalg import normalize_rows

FOLDS = [FittedMethod(ScoringModel.create_default(0.4))]
ENROLL_FIRST_IMAGE = SplitPatterns(["0.jpg"])


def make_samples(people, samples_per_person, noise):
    rng = np.random.default_rng(0)
    rows = normalize_rows(
        rng.normal(size=(people, 1, 64)) + rng.normal(0, noise, (people, samples_per_person, 64))
    )
    return [
        LabeledSample(LabeledFile(f"{person}/{n}.jpg", str(person)), np.float32([row]))
        for person, person_rows in enumerate(rows)
        for n, row in enumerate(person_rows)
    ]


def get_values(result):
    return {name: estimate.value for name, estimate in result.measures.items()}


def test_blockwise_measures_equal_full_matrix_measures(monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_BLOCK_ELEMENTS", 500)
    samples = make_samples(30, 6, 1.5)
    result = IdentificationProtocol(FOLDS).evaluate_split(
        ENROLL_FIRST_IMAGE.split_samples(samples, "single")
    )
    rows = np.reshape([sample.embeddings for sample in samples], (30, 6, 64))
    scores, y_true = rows[:, 1:].reshape(-1, 64) @ rows[:, 0].T, np.arange(30).repeat(5)
    sides, measured = metrics.split_scores(scores, y_true), get_values(result)
    assert 0.3 < measured["rank_1"] == metrics.compute_rank_k_accuracy(scores, y_true) < 0.9
    assert result.cmc == pytest.approx(metrics.compute_cmc(scores, y_true))
    assert measured["eer"] == pytest.approx(metrics.compute_equal_error_rate(*sides))
    assert measured["tar_at_far_1%"] == pytest.approx(metrics.compute_tar_at_far(*sides, 0.01))
    assert "tar_at_far_0.01%" not in measured
    assert measured["named_right"] + measured["misnamed"] + measured["missed"] == pytest.approx(1)


def test_undetected_gallery_or_probe_face_counts_as_miss():
    undetected = {"0/0.jpg", "1/1.jpg"}
    samples = [
        LabeledSample(s.label) if s.file in undetected else s for s in make_samples(10, 3, 0.1)
    ]
    result = IdentificationProtocol(FOLDS).evaluate_split(
        ENROLL_FIRST_IMAGE.split_samples(samples, "single")
    )
    measured = get_values(result)
    assert measured["rank_1"] == measured["rank_5"] == measured["named_right"] == 17 / 20
    assert measured["missed"] == 3 / 20
    assert result.counts["people_with_no_face_to_enrol"] == 1
    assert result.counts["probes_with_no_face"] == 1


def test_error_cases_include_mislabeled_probe():
    samples = make_samples(12, 4, 0.1)
    samples[1] = replace(samples[1], embeddings=samples[9].embeddings)
    result = IdentificationProtocol(FOLDS).evaluate_split(
        ENROLL_FIRST_IMAGE.split_samples(samples, "open-set"), 3, 30
    )
    worst = {(m.kind, m.probe.file, m.other.file) for m in result.mistakes}
    assert worst >= {
        ("misnamed", "0/1.jpg", "2/0.jpg"),
        ("stranger named", "0/1.jpg", "2/0.jpg"),
        ("missed", "0/1.jpg", "0/0.jpg"),
    }


def test_fpir_follows_stranger_rate():
    split = ENROLL_FIRST_IMAGE.split_samples(make_samples(150, 5, 1), "open-set")
    strict, lenient = (
        IdentificationProtocol(FOLDS, rate).evaluate_split(split, 3) for rate in (0.005, 0.08)
    )
    assert (
        get_values(strict)["strangers_named"] < 0.01 < get_values(lenient)["strangers_named"] < 0.12
    )
    assert get_values(strict)["missed"] > get_values(lenient)["missed"]
    offsets, far, frr, _ = lenient.open_set
    assert np.all(np.diff(far) <= 0) and np.all(np.diff(frr) >= 0)
    assert far[offsets.searchsorted(0)] == pytest.approx(
        get_values(lenient)["strangers_named"], abs=0.02
    )


def test_fnir_measure_and_curve_count_missed_and_misnamed_probes():
    samples = make_samples(12, 4, 0.1)
    samples[1] = replace(samples[1], embeddings=samples[9].embeddings)
    samples[5] = LabeledSample(samples[5].label)
    split = ENROLL_FIRST_IMAGE.split_samples(samples, "open-set")
    result = IdentificationProtocol(FOLDS).evaluate_split(split)
    assert [get_values(result)[key] for key in ("missed", "misnamed", "fnir")] == [
        1 / 36,
        1 / 36,
        2 / 36,
    ]

    result = IdentificationProtocol(FOLDS).evaluate_split(split, 3, 30)
    fnir = compute_fnir(result.open_set)
    assert fnir[0] == pytest.approx(2 / 36)  # both errors remain at the lowest threshold
    assert fnir[-1] == 1


def test_sample_non_mated_people_selects_each_person_equally_often():
    trials = list(sample_non_mated_people(np.arange(40), 8, 24))
    assert {len(removed) for removed in trials} == {5}
    assert Counter(np.concatenate(trials)) == dict.fromkeys(range(40), 3)


def test_evaluate_split_memory_is_subquadratic_in_people():
    def measure_peak_memory(people):
        split = ENROLL_FIRST_IMAGE.split_samples(make_samples(people, 2, 1), "single")
        tracemalloc.start()
        IdentificationProtocol(FOLDS).evaluate_split(split)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(3750) < 1.3 * measure_peak_memory(1500)


def test_estimate_rate_interval_covers_true_rate_with_correlated_errors():
    rng, people = np.random.default_rng(0), np.arange(30).repeat(20)
    measured = [
        estimate_rate(rng.random(600) < rng.beta(2, 0.5, 30)[people], people) for _ in range(150)
    ]
    assert 0.9 <= np.mean([low <= 0.8 <= high for _, low, high in measured]) < 1


def test_estimate_rate_interval_is_unchanged_by_repeated_samples():
    hits, people = np.arange(40) < 30, np.arange(40)
    assert estimate_rate(hits.repeat(50), people.repeat(50)) == pytest.approx(
        estimate_rate(hits, people)
    )
    assert estimate_rate(hits, people) == pytest.approx((0.75, 0.60, 0.86), abs=0.015)  # Jeffreys'
    assert 0.92 < estimate_rate(np.ones(40, bool), people).low < 0.95


def test_eer_interval_covers_analytic_value_for_normal_scores():
    rng, people = np.random.default_rng(0), np.arange(3000)
    sides = (LabeledScores(rng.normal(mean, 1, 3000), people) for mean in (2, 0))
    _, low, high = VerificationScores(*sides).compute_measures(0)["eer"]
    assert low < 0.1587 < high < low + 0.025


def build_pair_list(samples, folds):
    same = [Pair(a.label, b.label) for a, b in zip(samples[::2], samples[1::2], strict=True)]
    different = [Pair(a.first, b.second) for a, b in zip(same, same[1:] + same[:1], strict=True)]
    return PairList(same + different, folds)


def test_evaluate_pairs_selects_threshold_on_other_folds():
    samples = make_samples(20, 2, 0.05)
    for index in range(21, 40, 2):  # the second fold's pairs of one person are far less alike
        mixed = samples[index].embeddings + np.roll(samples[index].embeddings, 1) * 1.6
        samples[index] = replace(samples[index], embeddings=normalize_rows(mixed))
    result = evaluate_pairs(FOLDS, build_pair_list(samples, 2), samples)
    assert get_values(result)["eer"] == 0
    assert result.folds[0] > 0.9 > 0.7 > result.folds[1]


def test_evaluate_pairs_counts_undetected_face_as_error():
    samples = make_samples(20, 2, 0.05)
    pair_list = build_pair_list(samples, 10)
    result = evaluate_pairs(FOLDS, pair_list, [LabeledSample(samples[0].label), *samples[1:]])
    assert (get_values(result)["accuracy"], get_values(result)["frr"]) == (38 / 40, 1 / 20)
    assert result.counts == {"pairs": 40, "pairs_with_no_face": 2, "folds": 10}
    assert evaluate_pairs(FOLDS, pair_list, samples[1:]).counts["pairs"] == 38
    with pytest.raises(DataError, match="2 pairs of each kind"):
        evaluate_pairs(FOLDS, pair_list, [])

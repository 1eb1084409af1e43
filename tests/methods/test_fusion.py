import numpy as np
import pytest

from facespan.errors import DataError
from facespan.methods.fusion import fit_fusion, fit_posterior_fusion, fuse_scores
from facespan.methods.metrics import compute_rank_k_accuracy

Y_TRUE = np.arange(600) % 20


def make_scores(seed, *margins):
    """Generate one unit-variance score matrix per margin, added to the genuine scores."""
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(600, 20)) + margin * np.eye(20)[Y_TRUE] for margin in margins]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("margins", [(2, 2), (3, 1), (2, 0), (2, -2), (1, 2, 1)])
def test_fit_fusion_approximates_optimal_weights(seed, margins):
    optimal = np.clip(margins, 0, None)  # optimal for independent Gaussian noise
    np.testing.assert_allclose(
        fit_fusion(make_scores(seed, *margins), Y_TRUE), optimal / optimal.sum(), atol=0.06
    )


def test_fuse_scores_outperforms_each_matcher_on_held_out_probes():
    held_out = make_scores(1, 2, 1.5)
    fused = fuse_scores(held_out, fit_fusion(make_scores(0, 2, 1.5), Y_TRUE))
    assert (
        compute_rank_k_accuracy(fused, Y_TRUE)
        > max(compute_rank_k_accuracy(matrix, Y_TRUE) for matrix in held_out) + 0.1
    )


def test_fit_fusion_is_invariant_to_score_scale_and_offset():
    first, second = make_scores(0, 2, 1)
    unscaled, scaled = (
        fit_fusion([first, second], Y_TRUE),
        fit_fusion([first, 50 * second + 7], Y_TRUE),
    )
    assert 50 * scaled[1] / scaled[0] == pytest.approx(unscaled[1] / unscaled[0])


def test_fit_fusion_ignores_non_mated_probes():
    scores, y_true = make_scores(0, 2, 1), np.where(np.arange(600) < 400, Y_TRUE, -1)
    expected = fit_fusion([matrix[:400] for matrix in scores], Y_TRUE[:400])
    np.testing.assert_allclose(fit_fusion(scores, y_true), expected)


@pytest.mark.parametrize(
    "scores", [make_scores(0, 50, 50), make_scores(0, -2, -2), np.zeros((2, 600, 20))]
)
def test_fit_fusion_weights_equivalent_matchers_equally(scores):
    np.testing.assert_allclose(fit_fusion(scores, Y_TRUE), 0.5, atol=0.05)


def test_fit_fusion_raises_data_error_for_single_class_or_nan():
    with pytest.raises(DataError, match="two enrolled people"):
        fit_fusion([np.ones((3, 1))], np.zeros(3, int))
    with pytest.raises(DataError, match="NaN"):
        fit_fusion([np.full((600, 20), np.nan)], Y_TRUE)


@pytest.mark.parametrize("margins", [(2, 2), (3, 1), (2, 0), (0, 2)])
def test_fit_posterior_fusion_approximates_optimal_weights(margins):
    splits = [(make_scores(seed, *margins), Y_TRUE) for seed in range(3)]
    np.testing.assert_allclose(
        fit_posterior_fusion(splits), np.divide(margins, sum(margins)), atol=0.08
    )


def test_fit_posterior_fusion_is_robust_to_probes_that_no_weight_identifies():
    first, second = make_scores(0, 3, 3)
    first[np.arange(30), Y_TRUE[:30]] -= 6
    second[np.arange(30), Y_TRUE[:30]] -= 18
    assert fit_fusion([first, second], Y_TRUE)[0] > 0.7
    assert fit_posterior_fusion([([first, second], Y_TRUE)])[0] == pytest.approx(0.5, abs=0.15)


def test_fit_posterior_fusion_discounts_evidence_on_a_task_with_many_errors():
    scores, y_true = [matrix[:10] for matrix in make_scores(0, 8, 0)], Y_TRUE[:10]
    misidentified = [-np.eye(20)[Y_TRUE[:100]]] * 2, Y_TRUE[:100]
    easy_weight = fit_posterior_fusion([(scores, y_true)])[0]
    hard_weight = fit_posterior_fusion([(scores, y_true), misidentified])[0]
    assert easy_weight > hard_weight + 0.05 > 0.55


def test_fit_posterior_fusion_returns_equal_weights_without_evidence():
    np.testing.assert_allclose(fit_posterior_fusion([(np.zeros((2, 600, 20)), Y_TRUE)]), 0.5)


@pytest.mark.parametrize("splits", [[], [(make_scores(0, 1, 1, 1), Y_TRUE)]])
def test_fit_posterior_fusion_requires_two_matchers(splits):
    with pytest.raises(DataError, match="two matchers"):
        fit_posterior_fusion(splits)

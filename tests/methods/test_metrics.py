import numpy as np
import pytest
from sklearn.metrics import roc_curve, top_k_accuracy_score

from facespan.errors import DataError, UsageError
from facespan.methods import metrics


def make_scores(seed):
    y_true = np.arange(200) % 10
    return np.random.default_rng(seed).normal(size=(200, 10)) + 2 * np.eye(10)[y_true], y_true


@pytest.mark.parametrize("seed", range(3))
def test_compute_cmc_matches_sklearn_top_k_accuracy(seed):
    scores, y_true = make_scores(seed)
    expected = [top_k_accuracy_score(y_true, scores, k=k) for k in range(1, 10)]
    np.testing.assert_allclose(metrics.compute_cmc(scores, y_true), [*expected, 1])
    assert metrics.compute_rank_k_accuracy(scores, y_true, 3) == expected[2]


@pytest.mark.parametrize("seed", range(3))
def test_compute_roc_matches_sklearn_with_tied_scores(seed):
    scores, y_true = make_scores(seed)
    scores = scores.round(1)
    far, tar, _ = roc_curve(np.eye(10)[y_true].ravel(), scores.ravel(), drop_intermediate=False)
    genuine, impostor = metrics.split_scores(scores, y_true)
    curve = metrics.compute_roc(genuine, impostor)
    np.testing.assert_allclose([curve.far[::-1], curve.tar[::-1]], [far, tar], atol=1e-12)
    assert metrics.compute_tar_at_far(genuine, impostor, 0.05) == pytest.approx(
        tar[far <= 0.05].max()
    )


@pytest.mark.parametrize(("shift", "rate"), [(0, 0.5), (50, 0.25), (100, 0), (-100, 1)])
def test_compute_equal_error_rate_of_shifted_uniform_scores(shift, rate):
    impostor = np.arange(100.0)
    assert metrics.compute_equal_error_rate(impostor + shift, impostor) == pytest.approx(rate)


def test_compute_rank_k_accuracy_counts_tie_as_error():
    assert metrics.compute_rank_k_accuracy(np.zeros((2, 2)), np.arange(2)) == 0


def test_compute_open_set_curve_separates_mated_and_non_mated_probes():
    scores = np.array([[0.9, 0], [0.7, 0], [0, 0.3], [0.6, 0], [0, 0.2]])
    curve = metrics.compute_open_set_curve(
        scores, np.array([0, 1, 1, -1, -1]), np.array([0, 0.5, 0.8])
    )
    np.testing.assert_allclose(curve[1:], [[1, 1 / 2, 0], [0, 1 / 3, 2 / 3], [2 / 3, 1 / 2, 1]])


@pytest.mark.parametrize(
    ("metric", "arguments", "error"),
    [
        (metrics.compute_rank_k_accuracy, (np.eye(2), np.array([0, 2])), DataError),
        (metrics.compute_rank_k_accuracy, (np.eye(2), np.array([-1, -1])), DataError),
        (metrics.compute_rank_k_accuracy, (np.full((2, 2), np.nan), np.arange(2)), DataError),
        (metrics.compute_rank_k_accuracy, (np.eye(2), np.arange(2), 0), UsageError),
        (metrics.compute_roc, (np.ones(2), np.ones(0)), DataError),
        (metrics.compute_roc, (np.ones(2), np.full(2, np.nan)), DataError),
        (metrics.compute_tar_at_far, (np.ones(2), np.ones(2), 5), UsageError),
    ],
)
def test_metrics_reject_invalid_arguments(metric, arguments, error):
    with pytest.raises(error):
        metric(*arguments)

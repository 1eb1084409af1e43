"""Score-level fusion by weighted sum, after Huang, Liu and Cheng."""

from collections.abc import Sequence

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError

IMPOSTOR_COUNT = 32  # hardest impostors per probe and matcher; others barely affect the fit
L2_PENALTY = 1e-3  # keeps the weights finite when a matcher makes no errors
WEIGHT_GRID_SIZE = 101
MARGIN_SHARPNESS = 8.0  # a margin of 1/8 of the RMS margin gives odds of e to 1
ERROR_COST = 4.0  # the decrease of the log posterior per standard error of the error count


def convert_distance_to_similarity(distances: FloatArray, sigma: float) -> FloatArray:
    """Convert distances to similarities, ``1 - distances / sigma``.

    Parameters
    ----------
    distances : ndarray
    sigma : float
        Distance at which the similarity is 0.

    Returns
    -------
    ndarray
        Similarities, in the shape of `distances`.
    """
    return 1 - distances / sigma


def fuse_scores(scores: Sequence[FloatArray], weights: Sequence[float] | FloatArray) -> FloatArray:
    """Compute the weighted sum of score matrices.

    Parameters
    ----------
    scores : sequence of ndarray of shape (n_probes, n_classes)
        One matrix per matcher.
    weights : array-like of shape (n_matchers,)

    Returns
    -------
    ndarray of shape (n_probes, n_classes)
    """
    terms = (float(weight) * matrix for weight, matrix in zip(weights, scores, strict=True))
    return np.asarray(sum(terms))


def fit_fusion(scores: Sequence[FloatArray], y_true: IntArray) -> FloatArray:
    """Fit the weights for `fuse_scores` by softmax regression.

    For fused scores s, the weights w >= 0 minimize a smooth surrogate of the rank-1 error::

        mean(-log softmax(s)[y_true]) + L2_PENALTY |w|^2 / 2

    Each matcher is standardized for the fit; the result applies to the unscaled scores.

    Parameters
    ----------
    scores : sequence of ndarray of shape (n_probes, n_classes)
        One matrix per matcher, for probes that no matcher was trained on.
    y_true : ndarray of shape (n_probes,)
        Column of each probe's class, or -1 for a non-mated probe, which is ignored.

    Returns
    -------
    ndarray of shape (n_matchers,)
        Non-negative weights that sum to 1.

    Raises
    ------
    DataError
        If there is no mated probe, only one class, or a non-finite score.
    """
    margins = _compute_impostor_margins(scores, y_true)
    scales = np.sqrt(np.mean(margins**2, axis=(0, 1)))
    scales[scales == 0] = 1
    weights = _minimize_softmax_loss(margins / scales) / scales
    if not weights.any():  # no matcher is better than chance
        weights = 1 / scales
    normalized_weights: FloatArray = weights / weights.sum()
    return normalized_weights


def fit_posterior_fusion(splits: Sequence[tuple[Sequence[FloatArray], IntArray]]) -> FloatArray:
    """Fit the weights of two matchers as a posterior mean, which suits few validation probes.

    Each weight w in [0, 1] has a smoothed count of rank-1 errors, and the Jeffreys prior::

        errors(w) = sum over probes of 1 - softmax(MARGIN_SHARPNESS s / rms margin)[y_true]
        cost = ERROR_COST / sqrt(1 + min errors)
        posterior(w) proportional to exp(-cost errors(w)) / sqrt(w (1 - w))

    Here s is the fused score. Unlike in `fit_fusion`, the loss of a probe is at most 1, so a few
    probes that no weight identifies cannot dominate. The result is (0.5, 0.5) if the errors do
    not depend on w, and tends to the weight with the fewest errors as probes are added. The
    prior has more mass near 0 and 1 than a uniform one, because one matcher is often redundant.
    The cost is in units of the standard error of a count, so one error is weak evidence on a
    task with many.

    Parameters
    ----------
    splits : sequence of (scores, y_true)
        The arguments of `fit_fusion` for each validation gallery. The scores of the two
        matchers should have the same order of magnitude.

    Returns
    -------
    ndarray of shape (2,)
        Non-negative weights that sum to 1.

    Raises
    ------
    DataError
        If there is no split, a split has not two matchers, or as for `fit_fusion`.
    """
    if {len(scores) for scores, _ in splits} != {2}:
        raise DataError("splits must be non-empty, with the scores of two matchers in each split")
    # Quantiles of the prior, Beta(1/2, 1/2), so that all candidates have equal prior mass.
    first_weights = np.sin(np.pi / 2 * (np.arange(WEIGHT_GRID_SIZE) + 0.5) / WEIGHT_GRID_SIZE) ** 2
    candidates = np.column_stack([first_weights, 1 - first_weights])
    error_counts = np.zeros(WEIGHT_GRID_SIZE)
    for scores, y_true in splits:
        margins = _compute_impostor_margins(scores, y_true)
        error_counts += [_count_smoothed_errors(margins @ weights) for weights in candidates]
    min_count = error_counts.min()
    posterior = np.exp(-ERROR_COST * (error_counts - min_count) / np.sqrt(1 + min_count))
    return np.asarray(np.average(candidates, axis=0, weights=posterior))


def _count_smoothed_errors(margins: FloatArray) -> float:
    """Sum the softmax probability of all impostors over the probes."""
    logits = MARGIN_SHARPNESS * margins / (np.sqrt(np.mean(margins**2)) or 1)
    return float(np.sum(1 - np.exp(-np.logaddexp.reduce(logits, axis=1, initial=0))))


def _compute_impostor_margins(scores: Sequence[FloatArray], y_true: IntArray) -> FloatArray:
    """Compute impostor minus genuine scores, of shape (n_probes, n_impostors, n_matchers)."""
    is_mated = y_true >= 0
    if not is_mated.any() or scores[0].shape[1] < 2:
        raise DataError("fusion weights require at least two enrolled people and one mated probe")
    scores, y_true = [matrix[is_mated] for matrix in scores], y_true[is_mated]
    if not all(np.isfinite(matrix).all() for matrix in scores):
        raise DataError("scores contains NaN or infinity")
    probe_indices = np.arange(len(y_true))[:, None]
    standardized = np.max([(x - x.mean()) / (x.std() or 1) for x in scores], axis=0)
    standardized[probe_indices[:, 0], y_true] = -np.inf
    impostor_count = min(IMPOSTOR_COUNT * len(scores), standardized.shape[1] - 1)
    impostor_indices = np.argpartition(standardized, -impostor_count, axis=1)[:, -impostor_count:]
    margins = [
        matrix[probe_indices, impostor_indices] - matrix[probe_indices, y_true[:, None]]
        for matrix in scores
    ]
    return np.stack(margins, axis=2, dtype=np.float64)


def _minimize_softmax_loss(margins: FloatArray) -> FloatArray:
    """Find the non-negative weights that minimize the convex, L2-regularized softmax loss."""
    from scipy.optimize import minimize  # imported late: identification must not load SciPy

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        logits = margins @ weights
        losses = np.logaddexp.reduce(logits, axis=1, initial=0)  # the true class has logit 0
        probabilities = np.exp(logits - losses[:, None])
        loss = losses.mean() + L2_PENALTY * weights @ weights / 2
        gradient = np.tensordot(probabilities, margins) / len(margins) + L2_PENALTY * weights
        return float(loss), gradient

    initial, bounds = np.zeros(margins.shape[2]), [(0, None)] * margins.shape[2]
    return minimize(
        compute_loss_and_gradient, initial, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-12
    ).x

"""Recognition metrics computed from similarity scores.

Rates are in [0, 1]. A score is accepted if it is at least the threshold. A tie between the
genuine score and an impostor score counts as an error.
"""

from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError


class RocCurve(NamedTuple):
    """Verification error rates, from accepting to rejecting every comparison.

    Attributes
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores in ascending order, then infinity.
    far, frr : ndarray of shape (n_thresholds,)
        False accept rate and false reject rate.
    """

    thresholds: FloatArray
    far: FloatArray
    frr: FloatArray

    @property
    def tar(self) -> FloatArray:
        """True accept rate, ``1 - frr``."""
        return 1 - self.frr


class OpenSetCurve(NamedTuple):
    """Open-set identification rates by threshold on each probe's top score.

    Attributes
    ----------
    thresholds : ndarray of shape (n_thresholds,)
    far : ndarray of shape (n_thresholds,)
        Fraction of non-mated probes accepted (FPIR). NaN if there are none.
    frr : ndarray of shape (n_thresholds,)
        Fraction of mated probes rejected.
    recognition : ndarray of shape (n_thresholds,)
        Fraction of accepted mated probes identified correctly: the paper's C_no / D_no.
    """

    thresholds: FloatArray
    far: FloatArray
    frr: FloatArray
    recognition: FloatArray


def compute_true_ranks(scores: FloatArray, y_true: IntArray) -> IntArray:
    """Compute the rank of the true class for each mated probe.

    Parameters
    ----------
    scores : ndarray of shape (n_probes, n_classes)
    y_true : ndarray of shape (n_probes,)
        Column of each probe's class, or -1 for a non-mated probe.

    Returns
    -------
    ndarray of shape (n_mated_probes,)
        Ranks, starting at 1.

    Raises
    ------
    DataError
        If the shapes disagree, a score is NaN, or no probe is mated.
    """
    genuine = _get_genuine_scores(scores, y_true)
    ranks: IntArray = np.count_nonzero(scores[y_true >= 0] >= genuine[:, None], axis=1)
    return ranks


def compute_cmc(scores: FloatArray, y_true: IntArray) -> FloatArray:
    """Compute the cumulative match characteristic (CMC), for the arguments of `compute_true_ranks`.

    Returns
    -------
    ndarray of shape (n_classes,)
        Element ``k - 1`` is the rank-k accuracy.
    """
    ranks = compute_true_ranks(scores, y_true)
    return np.cumsum(np.bincount(ranks - 1, minlength=scores.shape[1])) / len(ranks)


def compute_rank_k_accuracy(scores: FloatArray, y_true: IntArray, k: int = 1) -> float:
    """Return the fraction of mated probes whose true class has rank `k` or better.

    `scores` and `y_true` are as in `compute_true_ranks`. A `k` below 1 raises `UsageError`.
    """
    if k < 1:
        raise UsageError(f"k must be >= 1, got {k}")
    return float(np.mean(compute_true_ranks(scores, y_true) <= k))


def split_scores(scores: FloatArray, y_true: IntArray) -> tuple[FloatArray, FloatArray]:
    """Split scores into genuine and impostor ones, for the arguments of `compute_true_ranks`.

    Returns
    -------
    genuine : ndarray of shape (n_mated_probes,)
    impostor : ndarray of shape (scores.size - n_mated_probes,)
    """
    return _get_genuine_scores(scores, y_true), scores[
        y_true[:, None] != np.arange(scores.shape[1])
    ]


def compute_roc(genuine: FloatArray, impostor: FloatArray) -> RocCurve:
    """Compute the receiver operating characteristic (ROC) of 1:1 comparisons.

    Parameters
    ----------
    genuine : ndarray of shape (n_genuine,)
        Scores of mated pairs.
    impostor : ndarray of shape (n_impostor,)
        Scores of non-mated pairs.

    Returns
    -------
    RocCurve

    Raises
    ------
    DataError
        If either array is empty or contains NaN.
    """
    if not len(genuine) or not len(impostor):
        raise DataError("genuine and impostor must each contain at least one score")
    thresholds = _compute_thresholds(np.concatenate([genuine, impostor]))
    far = _count_accepted(impostor, thresholds) / len(impostor)
    return RocCurve(thresholds, far, 1 - _count_accepted(genuine, thresholds) / len(genuine))


def compute_equal_error_rate(genuine: FloatArray, impostor: FloatArray) -> float:
    """Return the interpolated rate at which FAR equals FRR, for the arguments of `compute_roc`."""
    _, far, frr = compute_roc(genuine, impostor)
    return float(np.interp(0, frr - far, far))


def compute_tar_at_far(genuine: FloatArray, impostor: FloatArray, far: float) -> float:
    """Return the highest true accept rate at a false accept rate of at most `far`.

    `genuine` and `impostor` are as in `compute_roc`. A `far` outside [0, 1] raises `UsageError`.
    """
    if not 0 <= far <= 1:
        raise UsageError(f"far must be in [0, 1], got {far}")
    curve = compute_roc(genuine, impostor)
    return float(curve.tar[curve.far <= far].max())


def compute_open_set_curve(
    scores: FloatArray, y_true: IntArray, thresholds: FloatArray | None = None
) -> OpenSetCurve:
    """Compute the open-set identification rates of Huang, Liu and Cheng.

    Parameters
    ----------
    scores, y_true
        See `compute_true_ranks`.
    thresholds : ndarray of shape (n_thresholds,), optional
        Defaults to the distinct top scores in ascending order, then infinity.

    Returns
    -------
    OpenSetCurve
    """
    is_correct = compute_true_ranks(scores, y_true) == 1
    top_scores = scores.max(axis=1)
    mated_scores, non_mated_scores = top_scores[y_true >= 0], top_scores[y_true < 0]
    if thresholds is None:
        thresholds = _compute_thresholds(top_scores)
    accepted_counts = _count_accepted(mated_scores, thresholds)
    with np.errstate(invalid="ignore"):  # 0 / 0 gives NaN
        far = _count_accepted(non_mated_scores, thresholds) / len(non_mated_scores)
        recognition = _count_accepted(mated_scores[is_correct], thresholds) / accepted_counts
    return OpenSetCurve(thresholds, far, 1 - accepted_counts / len(mated_scores), recognition)


def _get_genuine_scores(scores: FloatArray, y_true: IntArray) -> FloatArray:
    if scores.ndim != 2 or y_true.shape != scores.shape[:1] or (y_true >= scores.shape[1]).any():
        raise DataError(
            "expected scores of shape (n_probes, n_classes) and a column index or -1 per probe "
            f"in y_true, got shapes {scores.shape} and {y_true.shape}"
        )
    if np.isnan(scores).any():
        raise DataError("scores contains NaN")
    mated_indices = np.flatnonzero(y_true >= 0)
    if not len(mated_indices):
        raise DataError("y_true contains no mated probe")
    return scores[mated_indices, y_true[mated_indices]]


def _compute_thresholds(scores: FloatArray) -> FloatArray:
    if np.isnan(scores).any():
        raise DataError("scores contains NaN")
    return np.append(np.unique(scores), np.inf)


def _count_accepted(scores: FloatArray, thresholds: FloatArray) -> IntArray:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)

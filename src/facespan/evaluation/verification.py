"""Verification (1:1) error rates from genuine and impostor scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.evaluation.bootstrap import build_estimate, resample_tail_rates
from facespan.evaluation.results import Estimate, Histogram
from facespan.methods import metrics

TARGET_FARS = {"tar_at_far_1%": 1e-2, "tar_at_far_0.1%": 1e-3, "tar_at_far_0.01%": 1e-4}
_MIN_FALSE_MATCHES = 3  # required to report the TAR at a FAR
_THRESHOLD_COUNT = 100


class LabeledScores(NamedTuple):
    """Scores with the person of their probe. A failure to detect a face scores minus infinity."""

    values: FloatArray
    person_indices: IntArray


@dataclass(frozen=True)
class VerificationScores:
    """The scores from which verification measures are computed."""

    genuine: LabeledScores
    impostor: LabeledScores

    def compute_measures(self, seed: int) -> dict[str, Estimate]:
        """Estimate the EER, and the TAR at each target FAR that has enough impostor scores."""
        genuine, impostor = self.genuine.values, self.impostor.values
        thresholds = select_thresholds(genuine, impostor)

        def resample_rates(scores: LabeledScores, *, prior: bool) -> FloatArray:
            bins, max_bin = thresholds.searchsorted(scores.values, "right"), len(thresholds)
            return resample_tail_rates(bins, scores.person_indices, max_bin, seed, prior=prior)

        tars = resample_rates(self.genuine, prior=True)
        fars = resample_rates(self.impostor, prior=False)
        crossings = [np.interp(0, 1 - tar - far, far) for tar, far in zip(tars, fars, strict=True)]
        eer = metrics.compute_equal_error_rate(genuine, impostor)
        estimates = {"eer": build_estimate(eer, np.array(crossings))}
        for name, far in TARGET_FARS.items():
            if round(far * len(impostor), 6) >= _MIN_FALSE_MATCHES:
                tar = metrics.compute_tar_at_far(genuine, impostor, far)
                estimates[name] = build_estimate(tar, np.where(fars <= far, tars, 0).max(axis=1))
        return estimates

    def compute_roc(self) -> metrics.RocCurve:
        """Return the ROC curve, subsampled to a few hundred points."""
        curve = metrics.compute_roc(self.genuine.values, self.impostor.values)
        thresholds = select_thresholds(self.genuine.values, self.impostor.values)
        indices = curve.thresholds.searchsorted(thresholds)
        return metrics.RocCurve(*(column[indices] for column in curve))

    def compute_histogram(self) -> Histogram:
        """Return the genuine and impostor score distributions over 50 shared bins."""
        sides = self.genuine.values, self.impostor.values
        finite_scores = [values[np.isfinite(values)] for values in sides]
        edges = np.histogram_bin_edges(np.concatenate(finite_scores), 50)
        genuine, impostor = (np.histogram(values, edges)[0] / len(values) for values in sides)
        return Histogram(edges, genuine, impostor)


def select_thresholds(genuine: FloatArray, impostor: FloatArray) -> FloatArray:
    """Select thresholds at uniform genuine quantiles and log-spaced impostor tail quantiles.

    They ascend, and end with infinity.
    """
    uniform_fractions = np.linspace(0, 1, 2 * _THRESHOLD_COUNT)
    tail_fractions = 1 - np.geomspace(1 / len(impostor), 1, _THRESHOLD_COUNT)
    genuine_quantiles = np.quantile(genuine, uniform_fractions, method="lower")
    impostor_quantiles = np.quantile(impostor, tail_fractions, method="higher")
    thresholds = np.unique(np.concatenate([genuine_quantiles, impostor_quantiles]))
    return np.append(thresholds[np.isfinite(thresholds)], np.inf)

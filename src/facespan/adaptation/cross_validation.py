"""Repeated k-fold cross-validation with disjoint training and validation identities."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facespan.adaptation.calibration import fit_calibration
from facespan.adaptation.method_fitting import (
    MAX_PCA_COMPONENTS,
    METHOD_SPECS,
    SHRINKAGES,
    MethodFitter,
    MethodParameters,
)
from facespan.adaptation.records import LabeledFaces
from facespan.adaptation.validation_protocol import GalleryProbeSplit
from facespan.array_types import FloatArray, IntArray
from facespan.matching.calibration import Calibration
from facespan.matching.scoring_model import ScoringModel
from facespan.methods.fusion import fit_fusion, fuse_scores

FOLD_COUNT = 3
MAX_VALIDATION_IDENTITIES = 200  # per fold
MIN_IDENTITIES_WITHOUT_REPEATS = 150  # with fewer identities, a single k-fold run is too noisy
REPEAT_COUNT = 3


class ValidationMetrics(NamedTuple):
    """Per-identity metrics in [0, 1]; see `GalleryProbeSplit.compute_metrics`."""

    rank1: FloatArray
    expected_rank1: FloatArray


class Fold:
    """Training identities and a gallery/probe split of the held-out identities."""

    def __init__(
        self, identities: Sequence[LabeledFaces], validation_indices: IntArray, seed: int
    ) -> None:
        train_indices = np.delete(np.arange(len(identities)), validation_indices).tolist()
        self.train_identities = [identities[index] for index in train_indices]
        self.validation_identities = [identities[index] for index in validation_indices]
        self.fitter = MethodFitter(self.train_identities, seed)
        self.split = GalleryProbeSplit(self.validation_identities)
        mated_columns = np.unique(self.split.y_true[self.split.y_true >= 0])
        self.probed_indices = validation_indices[mated_columns]
        self._score_cache: dict[object, FloatArray] = {}

    def compute_component_scores(self, parameters: MethodParameters) -> list[FloatArray]:
        """Compute the validation scores before fusion, cached across methods.

        These are the mean-embedding scores, then the subspace scores if the method has them.
        """
        projection, subspace_method = METHOD_SPECS[parameters.method]
        mean_key = projection or "plain", parameters.shrinkage
        keys: list[object] = [mean_key]
        if subspace_method:
            keys.append("cmsm" if subspace_method == "cmsm" else ("msm", mean_key))
        for weight, key in enumerate(keys):
            if key not in self._score_cache:
                model = self.fitter.fit_scoring_model(parameters._replace(subspace_weight=weight))
                self._score_cache[key] = self.split.compute_scores(model)
        return [self._score_cache[key] for key in keys]

    def compute_fused_scores(self, parameters: MethodParameters) -> FloatArray:
        components = self.compute_component_scores(parameters)
        weights = [1 - parameters.subspace_weight, parameters.subspace_weight]
        return fuse_scores(components, weights[: len(components)])


class CrossValidator:
    """Cross-validation folds, each holding out a third of the multi-sample identities."""

    def __init__(self, identities: Sequence[LabeledFaces], seed: int) -> None:
        rng = np.random.default_rng(seed)
        has_single_sample = np.array([len(identity.embeddings) < 2 for identity in identities])
        self._identities = identities
        self._folds: list[Fold] = []
        for _ in range(REPEAT_COUNT if len(identities) < MIN_IDENTITIES_WITHOUT_REPEATS else 1):
            order = np.lexsort((rng.random(len(identities)), has_single_sample))
            self._folds += [
                Fold(identities, order[k::FOLD_COUNT][:MAX_VALIDATION_IDENTITIES], seed)
                for k in range(FOLD_COUNT)
            ]
        self.chance_accuracy = float(np.mean([1 / f.split.identity_count for f in self._folds]))
        probed_indices = np.concatenate([fold.probed_indices for fold in self._folds])
        self._identity_indices = np.unique(probed_indices, return_inverse=True)[1]

    def evaluate_model(self, model: ScoringModel) -> ValidationMetrics:
        return self._aggregate_metrics(fold.split.compute_scores(model) for fold in self._folds)

    def cross_validate(self, parameters: MethodParameters) -> ValidationMetrics:
        """Fit a method on each fold and evaluate it on the held-out identities."""
        scores = (fold.compute_fused_scores(parameters) for fold in self._folds)
        return self._aggregate_metrics(scores)

    def tune_parameters(self, method: str) -> MethodParameters:
        """Select the shrinkage by expected rank-1 accuracy, then fit the fusion weight."""
        projection, subspace_method = METHOD_SPECS[method]
        parameters = MethodParameters(method, float(projection is None))
        if projection in ("whitening", "wccn"):
            candidates = (MethodParameters(projection, shrinkage=value) for value in SHRINKAGES)
            best = max(candidates, key=lambda each: self.cross_validate(each).expected_rank1.mean())
            parameters = best._replace(method=method)
        if projection and subspace_method:
            fold_weights = [
                fit_fusion(fold.compute_component_scores(parameters), fold.split.y_true)[1]
                for fold in self._folds
            ]
            parameters = parameters._replace(subspace_weight=float(np.mean(fold_weights)))
        return parameters

    def calibrate_method(self, parameters: MethodParameters) -> Calibration:
        """Calibrate a method on the non-mated scores of all folds."""
        folds = []
        for fold in self._folds:
            distractors = fold.train_identities[:MAX_VALIDATION_IDENTITIES]
            split = GalleryProbeSplit(fold.validation_identities, distractors)
            folds.append((fold.fitter.fit_scoring_model(parameters), split))
        scale_factor = self._compute_lda_scale_factor() if parameters.method == "lda" else 1.0
        return fit_calibration(folds, scale_factor)

    def _compute_lda_scale_factor(self) -> float:
        """Return the scale of non-mated cosines under the final LDA, relative to a fold's LDA.

        LDA has one axis fewer than its identities, so the final model has more axes than a fold's,
        and the standard deviation of a cosine is proportional to 1 / sqrt(axis count). GDA does not
        follow this rule for a gallery of its training identities.
        """
        max_axis_count = min(self._identities[0].embeddings.shape[1], MAX_PCA_COMPONENTS)
        fold_size = max(len(fold.train_identities) for fold in self._folds)
        fold_axis_count = min(fold_size - 1, max_axis_count)
        return math.sqrt(fold_axis_count / min(len(self._identities) - 1, max_axis_count))

    def _aggregate_metrics(self, scores: Iterable[FloatArray]) -> ValidationMetrics:
        fold_metrics = [
            fold.split.compute_metrics(fold_scores)
            for fold, fold_scores in zip(self._folds, scores, strict=True)
        ]
        repeat_counts = np.bincount(self._identity_indices)
        sums = (np.bincount(self._identity_indices, row) for row in np.hstack(fold_metrics))
        return ValidationMetrics(*(total / repeat_counts for total in sums))

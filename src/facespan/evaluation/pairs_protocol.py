"""The LFW verification protocol, with thresholds selected by cross-validation."""

from collections.abc import Iterable, Sequence

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.errors import DataError
from facespan.evaluation.breakdown import Outcomes, compute_breakdown, estimate_rates
from facespan.evaluation.dataset import LabeledSample, compute_mean_quality
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.groups import FileGroups
from facespan.evaluation.lfw_pairs_parser import PairList
from facespan.evaluation.results import MAX_ERROR_CASES, ErrorCase, ErrorCaseKind, ProtocolResult
from facespan.evaluation.verification import LabeledScores, VerificationScores
from facespan.matching.shared_condition import compute_shared_condition
from facespan.methods.linalg import encode_labels
from facespan.methods.metrics import compute_roc


def evaluate_pairs(
    method_folds: Sequence[FittedMethod],
    pair_list: PairList,
    samples: Iterable[LabeledSample],
    seed: int = 0,
    groups: FileGroups | None = None,
) -> ProtocolResult:
    """Evaluate verification on a list of pairs.

    The first of `method_folds` that tests both people scores a pair. A pair with a missing sample
    is skipped, and a pair with an undetected face is an error, whether mated or not.
    """
    by_label = {sample.label: sample for sample in samples}
    pairs = [
        (by_label[a], by_label[b]) for a, b in pair_list.pairs if a in by_label and b in by_label
    ]
    is_mated = np.array([a.person == b.person for a, b in pairs], bool)
    scores, thresholds = _score_pairs(method_folds, pairs)
    detected = np.isfinite(scores)
    is_non_mated = detected & ~is_mated
    if (min_pair_count := min((detected & is_mated).sum(), is_non_mated.sum())) < 2:
        raise DataError("at least 2 pairs of each kind must have a face in both files")
    folds = np.empty(len(pairs), np.int64)
    for mask in (detected & is_mated, is_non_mated, ~detected):  # stratified folds
        fold_count = min(pair_list.folds, min_pair_count)
        folds[mask] = np.arange(mask.sum()) * fold_count // max(mask.sum(), 1)
    correct = detected & (_cross_validate_decisions(scores, is_mated, folds) == is_mated)

    person_indices = encode_labels([a.person for a, _ in pairs], len(pairs))
    # `verify` does not accept two low-quality faces, whatever their score.
    is_verifiable = [not (a.has_low_quality and b.has_low_quality) for a, b in pairs]
    accepted = (scores >= thresholds) & is_verifiable
    verification = VerificationScores(
        *(LabeledScores(scores[x], person_indices[x]) for x in (is_mated, is_non_mated))
    )
    pair_indices = np.arange(len(pairs))
    outcomes = {"accuracy": Outcomes(correct, pair_indices)}
    kinds: list[tuple[ErrorCaseKind, BoolArray]] = []
    if all(method.is_calibrated for method in method_folds):
        outcomes["far"] = Outcomes(accepted, pair_indices).select_where(is_non_mated)
        outcomes["frr"] = Outcomes(~accepted, pair_indices).select_where(is_mated)
        kinds = [
            ("false match", is_non_mated & accepted),
            ("false non-match", is_mated & detected & ~accepted),
        ]
    measures = estimate_rates(outcomes, person_indices, seed) | verification.compute_measures(seed)
    qualities = [min(compute_mean_quality([sample]) for sample in pair) for pair in pairs]
    breakdown = compute_breakdown(
        outcomes, pairs, np.where(detected, qualities, -np.inf), person_indices, groups or {}, seed
    )
    error_order = np.argsort(-np.abs(scores - thresholds), kind="stable")
    error_cases = tuple(
        ErrorCase(kind, pairs[i][0], pairs[i][1], float(scores[i]), float(thresholds[i]))
        for kind, mask in kinds
        for i in error_order[mask[error_order]][:MAX_ERROR_CASES]
    )
    accuracies = np.bincount(folds, correct) / np.bincount(folds)
    counts = {"pairs": len(pairs), "pairs_with_no_face": int((~detected).sum())}
    counts["folds"] = len(accuracies)
    curve, histogram = verification.compute_roc(), verification.compute_histogram()
    return ProtocolResult(
        counts, measures, curve, histogram, error_cases, folds=accuracies, breakdown=breakdown
    )


def _score_pairs(
    method_folds: Sequence[FittedMethod], pairs: Sequence[tuple[LabeledSample, LabeledSample]]
) -> tuple[FloatArray, FloatArray]:
    """Return the score and threshold of each pair. A pair without a face scores minus infinity."""
    scores, thresholds = np.full(len(pairs), -np.inf), np.zeros(len(pairs))
    samples = list(dict.fromkeys(sample for pair in pairs for sample in pair))
    for method in method_folds:
        if method.classifier:
            raise DataError("a classifier requires a gallery, so it cannot score pairs")
        tested = [sample for sample in samples if method.is_test_person(sample.person)]
        transformed = method.build_templates([[sample] for sample in tested])
        templates = dict(zip(tested, transformed, strict=True))
        for index in np.flatnonzero(np.isinf(scores)).tolist():
            a, b = map(templates.get, pairs[index])
            if a is not None and b is not None:
                qualities = (compute_mean_quality([sample]) for sample in pairs[index])
                shared = compute_shared_condition(*qualities)
                scores[index], thresholds[index] = method.scoring_model.verify_pair(a, b, shared)
    return scores, thresholds


def _cross_validate_decisions(
    scores: FloatArray, is_mated: BoolArray, folds: IntArray
) -> BoolArray:
    """Accept or reject each pair at the threshold with the fewest errors on the other folds."""
    accepted = np.empty(len(scores), bool)
    for fold in range(folds.max() + 1):
        is_training = (folds != fold) & np.isfinite(scores)
        genuine, impostor = scores[is_training & is_mated], scores[is_training & ~is_mated]
        curve = compute_roc(genuine, impostor)
        best = int(np.argmin(curve.frr * len(genuine) + curve.far * len(impostor)))
        threshold = curve.thresholds[max(best - 1, 0) : best + 1].mean()  # gap midpoint
        accepted[folds == fold] = scores[folds == fold] >= threshold
    return accepted

"""Selection of a scoring model: the requested method, or the best if it is significantly better."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from facespan.adaptation.cross_validation import CrossValidator, ValidationMetrics
from facespan.adaptation.method_fitting import METHOD_SPECS, METHODS, MethodFitter, MethodParameters
from facespan.adaptation.records import AdaptationResult, LabeledFaces
from facespan.array_types import FloatArray
from facespan.errors import DataError, UsageError
from facespan.matching import ScoringModel
from facespan.matching.calibration import Calibration
from facespan.matching.transforms import ResidualWhitening

MIN_IDENTITY_COUNT = 6  # with at least two samples each, for cross-validation
MIN_GAIN = 0.003  # in expected rank-1 accuracy
MIN_GAIN_Z_SCORE = 2.0  # required gain over the current model, in standard errors
MIN_CHANCE_Z_SCORE = 4.0  # required gain over chance, in standard errors
MIN_WHITENING_SCALE = 0.5  # lower bound for a model that was not cross-validated
DISCRIMINANT_METHODS = "lda", "gda"  # they keep one axis fewer than the training identities


def validate_method(method: str | None) -> None:
    """Raise `UsageError` unless `method` is None or one of `METHODS`."""
    if method is not None and method not in METHODS:
        raise UsageError(f"no method {method!r}; choose from {', '.join(METHODS)}")


def select_scoring_model(
    identities: Sequence[LabeledFaces],
    current_model: ScoringModel,
    default_model: ScoringModel,
    *,
    method: str | None = None,
    seed: int = 0,
    progress: Callable[[float, float], None] | None = None,
) -> AdaptationResult:
    """Cross-validate the adaptation methods and fit the selected one on all identities.

    `current_model` is retained unless a candidate is significantly better, and `default_model` is
    the method "none". A given `method` is applied regardless of its accuracy, and raises
    `DataError` if it cannot be fitted. `progress` receives the completed and total step counts.
    """
    validate_method(method)
    multi_sample_count = sum(len(identity.embeddings) > 1 for identity in identities)
    if multi_sample_count < MIN_IDENTITY_COUNT:
        requirement = (
            f"cross-validation requires {MIN_IDENTITY_COUNT} people with at least two faces, "
            f"got {multi_sample_count}"
        )
        if method is None:
            reason = f"too little data to choose: {requirement}"
            return AdaptationResult(None, current_model.method, reason=reason)
        model = _fit_without_validation(identities, default_model, method, seed)
        return AdaptationResult(model, method, reason=f"too little data to test it: {requirement}")

    validator, candidates = CrossValidator(identities, seed), [method] if method else METHODS
    report_progress = progress or (lambda *_: None)
    parameters_by_method, metrics_by_method = {}, {}
    for completed_count, name in enumerate(candidates):
        report_progress(completed_count, len(candidates) + 1)
        try:
            if name == "none":
                metrics_by_method[name] = validator.evaluate_model(default_model)
            else:
                parameters_by_method[name] = validator.tune_parameters(name)
                metrics_by_method[name] = validator.cross_validate(parameters_by_method[name])
        except DataError:
            if method:  # otherwise, a candidate that cannot be fitted to this data is skipped
                raise
    best_method = select_best_method(
        {name: float(metrics.expected_rank1.mean()) for name, metrics in metrics_by_method.items()}
    )
    current_metrics = validator.evaluate_model(current_model)
    accuracies = {name: float(metrics.rank1.mean()) for name, metrics in metrics_by_method.items()}
    current_accuracy = float(current_metrics.rank1.mean())

    best_metrics = metrics_by_method[best_method]
    gains_over_chance = best_metrics.rank1 - validator.chance_accuracy
    new_model, new_method, new_accuracy = None, current_model.method, current_accuracy
    if not method and not _is_significantly_positive(gains_over_chance, MIN_CHANCE_Z_SCORE):
        reason = "no method was significantly above chance on held-out people; check the labels"
    elif not method and not _is_improvement(best_metrics, current_metrics):
        reason = "no method was clearly better on held-out people"
    else:
        new_model, new_method, new_accuracy = default_model, best_method, accuracies[best_method]
        if parameters := parameters_by_method.get(best_method):
            calibration = validator.calibrate_method(parameters)
            new_model = MethodFitter(identities, seed).fit_scoring_model(parameters, calibration)
        reason = "it had the highest expected rank-1 accuracy on held-out people"
        reason = "it was requested" if method else reason
    report_progress(len(candidates) + 1, len(candidates) + 1)
    return AdaptationResult(
        new_model, new_method, current_accuracy, new_accuracy, accuracies, reason
    )


def select_best_method(accuracies: Mapping[str, float]) -> str:
    """Select the most accurate method. A difference below `MIN_GAIN` is a tie.

    A fusion wins a tie, because it overfits less than a part.
    """
    fusions = {name for name, spec in METHOD_SPECS.items() if all(spec)}
    return max(accuracies, key=lambda name: accuracies[name] + MIN_GAIN * (name in fusions))


def _is_improvement(candidate: ValidationMetrics, baseline: ValidationMetrics) -> bool:
    gains = candidate.expected_rank1 - baseline.expected_rank1
    is_large_enough = gains.mean() > MIN_GAIN and candidate.rank1.mean() >= baseline.rank1.mean()
    return bool(is_large_enough and _is_significantly_positive(gains, MIN_GAIN_Z_SCORE))


def _is_significantly_positive(gains: FloatArray, min_z_score: float) -> bool:
    """Test whether the mean per-identity gain exceeds `min_z_score` standard errors."""
    return bool(gains.mean() > min_z_score * gains.std(ddof=1) / np.sqrt(len(gains)))


def _fit_without_validation(
    identities: Sequence[LabeledFaces], default_model: ScoringModel, method: str, seed: int
) -> ScoringModel:
    """Fit a method on too few identities to hold any out, reusing the engine's calibration."""
    if method == "none":
        return default_model
    if len(identities) < 2:
        raise DataError("too little data: adaptation requires at least two people")
    projection, subspace_method = METHOD_SPECS[method]
    if projection in DISCRIMINANT_METHODS:
        # With so few discriminant axes, every non-mated probe would match some identity.
        if not subspace_method:
            requirement = f"{MIN_IDENTITY_COUNT} people with at least two faces"
            raise DataError(f"too little data: {method} requires {requirement}")
        model = _fit_without_validation(identities, default_model, subspace_method, seed)
        return replace(model, method=method)
    weight = 1.0 if projection is None else 0.5 if subspace_method else 0.0
    parameters, prior = MethodParameters(method, weight), default_model.identification_prior
    model = MethodFitter(identities, seed).fit_scoring_model(parameters, prior)
    if not isinstance(model.mapping, ResidualWhitening):
        return model
    whitening = model.mapping._replace(scales=model.mapping.scales.clip(MIN_WHITENING_SCALE))
    # Centering removes the component common to all faces, so the non-mated mean is 0.
    calibration = Calibration(0, (prior.threshold - prior.mean) / (1 - prior.mean))
    return replace(model, mapping=whitening, calibration=calibration)

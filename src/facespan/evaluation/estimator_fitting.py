"""Fits a scikit-learn estimator on training people, so that the protocols can evaluate it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

from facespan.adaptation import LabeledFaces
from facespan.adaptation.calibration import fit_calibration
from facespan.adaptation.cross_validation import FOLD_COUNT, MAX_VALIDATION_IDENTITIES
from facespan.adaptation.method_fitting import UNCALIBRATED
from facespan.adaptation.model_selection import MIN_IDENTITY_COUNT
from facespan.adaptation.validation_protocol import GalleryProbeSplit
from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError
from facespan.estimators.set_classifier import SetClassifier
from facespan.evaluation.fitted_method import FittedMethod
from facespan.matching import ScoringModel
from facespan.methods.linalg import normalize_rows

Transform = Callable[[FloatArray], FloatArray]

_COSINE_MODEL = ScoringModel("estimator", UNCALIBRATED)


def validate_estimator(name: str, estimator: object) -> None:
    """Raise `UsageError` unless `estimator` is a transformer or a classifier with scores."""
    outputs = "transform", "decision_function", "predict_proba"
    if isinstance(estimator, type) or not (
        all(hasattr(estimator, method) for method in ("fit", "get_params"))
        and any(hasattr(estimator, method) for method in outputs)
    ):
        raise UsageError(
            f"method {name!r} must be a method name or a scikit-learn estimator instance"
            " with fit, get_params (inherit from sklearn.base.BaseEstimator)"
            f" and one of {', '.join(outputs)}"
        )


def fit_estimator(estimator: Any, identities: Sequence[LabeledFaces]) -> FittedMethod:
    """Fit a clone of an estimator.

    A transformer is fitted on `identities`, compared by the cosine of means, and calibrated if they
    suffice for cross-validation. A classifier is fitted on each gallery, and the earlier steps of
    its pipeline on `identities`.
    """
    if not hasattr(estimator, "transform"):
        transform = None
        steps = []
        while isinstance(estimator, Pipeline):
            *earlier_steps, estimator = (step for _, step in estimator.steps)
            steps += earlier_steps
        if steps:
            transform = _fit_transform(make_pipeline(*steps), identities, normalize=False)
            identities = _transform_identities(transform, identities)
        scorer = partial(_compute_classifier_scores, estimator, identities)
        return FittedMethod(_COSINE_MODEL, None, transform, scorer, is_calibrated=False)

    transform = _fit_transform(estimator, identities)
    if sum(len(identity.embeddings) > 1 for identity in identities) < MIN_IDENTITY_COUNT:
        return FittedMethod(_COSINE_MODEL, transform=transform, is_calibrated=False)
    order = sorted(identities, key=lambda identity: len(identity.embeddings) < 2)
    splits = []
    for fold in range(FOLD_COUNT):
        training = [identity for i, identity in enumerate(order) if i % FOLD_COUNT != fold]
        fold_transform = _fit_transform(estimator, training)
        parts = (
            _transform_identities(fold_transform, part[:MAX_VALIDATION_IDENTITIES])
            for part in (order[fold::FOLD_COUNT], training)
        )
        splits.append((_COSINE_MODEL, GalleryProbeSplit(*parts)))
    model = replace(_COSINE_MODEL, calibration=fit_calibration(splits))
    return FittedMethod(model, transform=transform)


@contextmanager
def _convert_estimator_errors() -> Iterator[None]:
    """Raise `DataError` for the `ValueError` with which scikit-learn rejects data."""
    try:
        yield
    except ValueError as error:
        raise DataError(str(error)) from error


def _validate_output(output: Any, row_count: int, max_ndim: int = 2) -> FloatArray:
    rows = np.asarray(output.toarray() if hasattr(output, "toarray") else output)
    rows = rows if rows.dtype == np.float32 else rows.astype(np.float64)
    if not 2 <= rows.ndim <= max_ndim or len(rows) != row_count or not np.isfinite(rows).all():
        raise DataError(f"the output must be finite with shape ({row_count}, n), got {rows.shape}")
    return rows


def _flatten_sets(sets: Sequence[FloatArray]) -> tuple[FloatArray, IntArray]:
    return np.concatenate(sets), np.arange(len(sets)).repeat([len(rows) for rows in sets])


def _fit_transform(
    estimator: Any, identities: Sequence[LabeledFaces], *, normalize: bool = True
) -> Transform:
    with _convert_estimator_errors():
        fitted = clone(estimator)
        fitted.fit(*_flatten_sets([identity.embeddings for identity in identities]))

    @_convert_estimator_errors()
    def transform_rows(rows: FloatArray) -> FloatArray:
        # Only the input of a classifier may consist of images.
        output = _validate_output(fitted.transform(rows), len(rows), 2 if normalize else 3)
        return normalize_rows(output) if normalize else output

    return transform_rows


def _transform_identities(
    transform: Transform, identities: Sequence[LabeledFaces]
) -> list[LabeledFaces]:
    return [replace(each, embeddings=transform(each.embeddings)) for each in identities]


@_convert_estimator_errors()
def _compute_classifier_scores(
    estimator: Any,
    identities: Sequence[LabeledFaces],
    probes: Sequence[FloatArray],
    gallery: Sequence[FloatArray],
) -> FloatArray:
    classifier = clone(estimator)
    if isinstance(classifier, SetClassifier):
        # The training people are not in the gallery, so their labels follow its labels.
        labeled = enumerate(identities, len(gallery))
        sets = [(label, rows) for label, each in labeled for rows in _split_sessions(each)]
        arguments = {
            "constraint_sets": [rows for _, rows in sets],
            "constraint_labels": [label for label, _ in sets],
        }
        accepted = {k: v for k, v in arguments.items() if has_fit_parameter(classifier, k)}
        classifier.fit(gallery, np.arange(len(gallery)), **accepted)
        return _validate_output(classifier.decision_function(probes), len(probes))
    with warnings.catch_warnings():
        # scikit-learn suspects a regression problem in a gallery of one image per person.
        warnings.filterwarnings("ignore", "The number of unique classes is greater than")
        classifier.fit(*_flatten_sets(gallery))
    rows, probe_indices = _flatten_sets(probes)
    compute_scores = getattr(classifier, "decision_function", None) or classifier.predict_proba
    scores = np.asarray(compute_scores(rows))
    if scores.ndim == 1:  # a binary decision function scores only the second class
        scores = np.column_stack([-scores, scores])
    if (scores := _validate_output(scores, len(rows))).shape[1] != len(gallery):
        raise DataError(f"expected {len(gallery)} class scores, got {scores.shape[1]}")
    sizes = np.bincount(probe_indices)
    means: FloatArray = np.add.reduceat(scores, sizes.cumsum() - sizes) / sizes[:, None]
    return means


def _split_sessions(identity: LabeledFaces) -> list[FloatArray]:
    """Return one set per session, or two halves, because fusion weights need mated sets."""
    sets = [identity.embeddings[identity.groups == key] for key in np.unique(identity.groups)]
    return sets if len(sets) > 1 else np.array_split(sets[0], min(2, len(sets[0])))

"""Fits the methods under comparison on people who are disjoint from the test."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from facespan.adaptation import METHODS, LabeledFaces, select_scoring_model
from facespan.adaptation.method_fitting import METHOD_SPECS
from facespan.adaptation.model_selection import DISCRIMINANT_METHODS, MIN_IDENTITY_COUNT
from facespan.errors import DataError, UsageError
from facespan.evaluation.dataset import LabeledSample, concatenate_faces
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.results import ProtocolResult
from facespan.evaluation.splits import SplitPatterns
from facespan.matching import ScoringModel

AUTOMATIC_METHOD = "auto"
METHOD_NAMES = (*METHODS, AUTOMATIC_METHOD)
FOLD_COUNT = 3
HIGH_FNIR = 0.5
MAX_METHOD_COUNT = 50
MAX_SPLIT_COUNT = 1000

Methods = Any
"""A method name or an estimator, a list of them, or a mapping from labels to them."""


class TrainingFold(NamedTuple):
    """A partition of people."""

    training_people: list[str]
    test_people: frozenset[str]


def label_methods(methods: Methods) -> dict[str, Any]:
    """Validate the requested methods and give each a label.

    An estimator without a label is named after its class, or the steps of its pipeline.
    """
    if isinstance(methods, Mapping):
        entries = [(str(label), method) for label, method in methods.items()]
    else:
        items = methods if isinstance(methods, list | tuple) else [methods]
        entries = [(_get_default_label(method), method) for method in items]
    if len(entries) > MAX_METHOD_COUNT:
        raise UsageError(f"method count {len(entries)} exceeds the limit of {MAX_METHOD_COUNT}")
    labeled: dict[str, Any] = {}
    for label, method in entries:
        if not isinstance(method, str):
            from facespan.evaluation.estimator_fitting import validate_estimator

            validate_estimator(label, method)
        elif method not in METHOD_NAMES:
            raise UsageError(f"no method {method!r}; choose from {', '.join(METHOD_NAMES)}")
        if labeled.setdefault(label, method) != method:
            raise UsageError(f"two methods have the label {label!r}; pass a dict with unique keys")
    return labeled


def create_training_folds(
    people: Collection[str],
    other_people: Collection[str] | None = None,
    training_count: int | None = None,
    split_count: int | None = None,
    seed: int = 0,
) -> list[TrainingFold]:
    """Partition the people into training and test sets.

    By default each third of the people trains in turn, as in the protocol of Chen et al.
    `split_count` selects random partitions, as in the protocol of Huang et al. With `other_people`
    from a separate training set, all of `people` are tested.
    """
    names = sorted(people if other_people is None else other_people)
    if split_count:
        rng = np.random.default_rng(seed)
        default_count = round(len(names) / FOLD_COUNT) if other_people is None else None
        count = training_count or default_count
        orders = (rng.permutation(len(names)) for _ in range(split_count))
        parts = [[names[i] for i in order[:count]] for order in orders]
    elif other_people is None:
        parts = [names[fold::FOLD_COUNT] for fold in range(FOLD_COUNT)]
    else:
        parts = [names]
    available_count = min(map(len, parts))
    if other_people is not None:
        limit_reason = "the number of people in train who are not under test"
    elif split_count:
        available_count = len(names) - 2
        limit_reason = f"because 2 of the {len(names)} people are required for the test"
    else:
        limit_reason = (
            f"the size of the smallest of {FOLD_COUNT} folds of {len(names)} people;"
            " set splits or train to fit on more people"
        )
    if training_count and training_count > available_count:
        raise DataError(f"train_people={training_count} exceeds {available_count}, {limit_reason}")
    return [TrainingFold(part[:training_count], frozenset(people) - set(part)) for part in parts]


def validate_training_counts(
    methods: Mapping[str, Any], folds: Sequence[TrainingFold], face_counts: Mapping[str, int]
) -> None:
    for label, method in methods.items():
        for min_person_count, min_face_count in _list_requirements(method):
            person_count = min(
                sum(face_counts.get(name, 0) >= min_face_count for name in fold.training_people)
                for fold in folds
            )
            if person_count < min_person_count:
                raise DataError(
                    f"method {label!r} requires {min_person_count} or more training people with"
                    f" {min_face_count} or more faces, got {person_count}; add data, give"
                    " separate training data with --train (`train`), or raise --train-people"
                    " (`train_people`) together with --splits (`splits`)"
                )


def _list_requirements(method: Any) -> list[tuple[int, int]]:
    """List pairs of a minimum number of training people and the number of faces that each needs."""
    if method == "none":
        return []
    if method in DISCRIMINANT_METHODS:
        return [(MIN_IDENTITY_COUNT, 2)]
    spec = METHOD_SPECS.get(method) if isinstance(method, str) else None
    if spec and spec.projection in ("whitening", "wccn", "feature-chain"):
        return [(2, 1), (1, 2)]  # the within-class scatter needs two faces of one person
    return [(2, 1)]


def explain_high_fnir(
    label: str,
    method: Any,
    folds: Sequence[TrainingFold],
    results: Mapping[str, ProtocolResult],
    baseline_results: Mapping[str, ProtocolResult],
) -> list[str]:
    """Explain an FNIR that exceeds `HIGH_FNIR` and the confidence interval of the baseline."""
    if not any(
        (fnir := result.measures.get("fnir"))
        and fnir.value > max(HIGH_FNIR, baseline_results[name].measures["fnir"].high)
        for name, result in results.items()
    ):
        return []
    person_count = min(len(fold.training_people) for fold in folds)
    cause = "its threshold is calibrated on those people, and is stricter if they are few"
    if method in DISCRIMINANT_METHODS:
        cause = (
            f"it keeps at most {person_count - 1:,} dimensions, in which strangers also score high,"
            " so the stranger rate requires a strict threshold"
        )
    return [
        f"The method {label} has an FNIR above {HIGH_FNIR:.0%} with {person_count:,} training"
        f" people: {cause}. Fit it on more people, or compare rank 1 and the EER."
    ]


def fit_method(
    method: Any,
    fold: TrainingFold,
    identities: Mapping[str, LabeledFaces],
    default_model: ScoringModel,
    seed: int,
) -> FittedMethod:
    if method == "none":
        return FittedMethod(default_model, fold.test_people)
    training = [identities[name] for name in fold.training_people if name in identities]
    if isinstance(method, str):
        name = None if method == AUTOMATIC_METHOD else method
        result = select_scoring_model(
            training, default_model, default_model, method=name, seed=seed
        )
        model = (result.space or default_model).with_engine_settings(default_model)
        return FittedMethod(model, fold.test_people)
    from facespan.evaluation.estimator_fitting import fit_estimator

    return replace(fit_estimator(method, training), test_people=fold.test_people)


def _get_default_label(method: Any) -> str:
    if isinstance(method, str):
        return method
    steps = [step for _, step in getattr(method, "steps", [("", method)])]
    return "+".join(getattr(step, "__name__", type(step).__name__) for step in steps)


def build_identities(
    samples: Iterable[LabeledSample], patterns: SplitPatterns, uses_images: bool = False
) -> dict[str, LabeledFaces]:
    """Group training samples by person, with the best reference first, as the estimators expect."""
    is_explicit = bool(patterns.enroll or patterns.probe)
    rows_by_person: dict[str, list[tuple[Any, bool, int, float]]] = {}
    session_ids: dict[Hashable, int] = {None: -1}
    for sample in samples:
        session = sample.label.subdirectories[:1] or (sample.file if sample.is_video else None)
        session_id = session_ids.setdefault(session, len(session_ids))
        is_reference = is_explicit and patterns.is_enrollment_file(sample.label)
        faces = concatenate_faces([sample], uses_images)
        for face in () if faces is None else faces:
            row = face, is_reference, session_id, sample.pose_illumination_score
            rows_by_person.setdefault(sample.person, []).append(row)
    identities = {}
    for name, rows in rows_by_person.items():
        rows.sort(key=lambda row: (not row[1], -row[3]))
        identity = LabeledFaces(*map(np.array, zip(*rows, strict=True)))
        identity.reference[0] = True
        identities[name] = identity
    return identities

"""Evaluation results. All rates are in [0, 1]."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from facespan.array_types import FloatArray
from facespan.evaluation.dataset import LabeledSample
from facespan.methods.metrics import OpenSetCurve, RocCurve
from facespan.records import EnrollmentFailure

ErrorCaseKind = Literal["misnamed", "stranger named", "missed", "false match", "false non-match"]
MAX_ERROR_CASES = 6  # per kind


class Estimate(NamedTuple):
    """A rate with its confidence interval.

    Attributes
    ----------
    value : float
        The point estimate.
    low, high : float
        The bounds of the 95% interval, from resampling people.
    """

    value: float
    low: float
    high: float


class Histogram(NamedTuple):
    """Score distributions.

    Attributes
    ----------
    edges : FloatArray
        Bin edges, shape (k + 1,).
    genuine, impostor : FloatArray
        The fraction of scores in each bin, shape (k,).
    """

    edges: FloatArray
    genuine: FloatArray
    impostor: FloatArray


class GroupResult(NamedTuple):
    """The measures of one quality band or user-defined group.

    Attributes
    ----------
    size : int
        The number of probes or pairs.
    people : int
        The number of people who supply them.
    measures : dict[str, Estimate]
        Estimates by measure key.
    """

    size: int
    people: int
    measures: dict[str, Estimate]


Breakdown = dict[str, dict[str, GroupResult]]
"""Results by attribute, such as "quality", and by group."""


class ProbeRanks(NamedTuple):
    """The outcome of each mated probe in each fold, in the same order for all methods.

    Attributes
    ----------
    people, files : tuple[str, ...]
        The person and the first file of each probe.
    ranks : FloatArray
        The one-based rank of the person; infinite if the probe or the person has no face.
    """

    people: tuple[str, ...]
    files: tuple[str, ...]
    ranks: FloatArray


class MeasuredCalibration(NamedTuple):
    """The values for the `descriptor` table of an engine file.

    Attributes
    ----------
    threshold : float
        The cosine similarity at a false match rate of 0.001.
    impostor_mean : float
        The mean cosine similarity between different people.
    people, pairs : int
        The numbers of people and non-mated pairs measured.
    """

    threshold: float
    impostor_mean: float
    people: int
    pairs: int


@dataclass(frozen=True)
class ErrorCase:
    """One wrong decision.

    Attributes
    ----------
    kind : ErrorCaseKind
        The type of error.
    probe : LabeledSample
        The probe sample.
    other : LabeledSample
        The sample that it falsely matched or failed to match.
    score, threshold : float
        The comparison score and the decision threshold.
    """

    kind: ErrorCaseKind
    probe: LabeledSample
    other: LabeledSample
    score: float
    threshold: float

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON-serializable values."""
        return {
            "kind": self.kind,
            "person": self.probe.person,
            "file": self.probe.file,
            "other_person": self.other.person,
            "other_file": self.other.file,
            "score": _to_json_value(self.score),
            "threshold": _to_json_value(self.threshold),
        }


@dataclass(frozen=True, eq=False)
class ProtocolResult:
    """The result of one protocol.

    Attributes
    ----------
    counts : dict[str, int]
        The numbers of people, probes, trials or pairs.
    measures : dict[str, Estimate]
        Estimates by key, such as "rank_1", "fnir" and "strangers_named" (FPIR).
    roc : RocCurve
        The verification ROC curve.
    scores : Histogram
        The genuine and impostor score distributions.
    mistakes : tuple[ErrorCase, ...]
        The worst errors of each kind.
    cmc : FloatArray | None
        Element k - 1 is the identification rate at rank k. None for a pairs list.
    open_set : OpenSetCurve | None
        None without non-mated probes. Its thresholds are offsets from the decision thresholds,
        or scores if the method is not calibrated.
    folds : FloatArray | None
        The accuracy on each fold of a pairs list.
    breakdown : Breakdown
        The main measures by quality band and by user-defined group.
    probes : ProbeRanks | None
        For paired comparisons of methods. None for a pairs list, and omitted from `as_dict`.
    """

    counts: dict[str, int]
    measures: dict[str, Estimate]
    roc: RocCurve
    scores: Histogram
    mistakes: tuple[ErrorCase, ...]
    cmc: FloatArray | None = None
    open_set: OpenSetCurve | None = None
    folds: FloatArray | None = None
    breakdown: Breakdown = field(default_factory=dict)
    probes: ProbeRanks | None = field(default=None, repr=False)

    @property
    def standard_error(self) -> float | None:
        """The standard error of the accuracy over folds, or None without folds."""
        folds = self.folds
        return None if folds is None else float(folds.std(ddof=1)) / math.sqrt(len(folds))

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON-serializable values."""
        names = "cmc", "roc", "open_set", "scores", "folds", "standard_error", "breakdown"
        return {
            "counts": self.counts,
            "measures": _to_json_value(self.measures),
            "mistakes": [error_case.as_dict() for error_case in self.mistakes],
            **{name: _to_json_value(getattr(self, name)) for name in names},
        }


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The results of all protocols, with the settings that produced them.

    Attributes
    ----------
    folder : str
        The dataset directory.
    engine : str
        The engine's name.
    method : str
        The method of `results`: the first one requested, the gallery's, or "none".
    cropped : bool
        Whether the images were treated as face crops.
    seed : int
        The random seed.
    stranger_rate : float
        The target FPIR.
    people, files : int
        The numbers of people and files evaluated.
    results : dict[str, ProtocolResult]
        Results by protocol name.
    no_face : tuple[str, ...]
        The files in which no face was detected.
    unreadable : tuple[EnrollmentFailure, ...]
        The files that were skipped, with the cause.
    fitted_on : tuple[str, ...]
        The evaluated people who were also in the adaptation's training data.
    notes : tuple[str, ...]
        Warnings about the validity of the results.
    comparison : dict[str, dict[str, ProtocolResult]]
        Results by method and protocol name, on the same test people. Empty without `methods`.
    calibration : MeasuredCalibration | None
        The values for an engine file. None if there are too few people.
    """

    folder: str
    engine: str
    method: str
    cropped: bool
    seed: int
    stranger_rate: float
    people: int
    files: int
    results: dict[str, ProtocolResult] = field(default_factory=dict)
    no_face: tuple[str, ...] = ()
    unreadable: tuple[EnrollmentFailure, ...] = ()
    fitted_on: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    comparison: dict[str, dict[str, ProtocolResult]] = field(default_factory=dict)
    calibration: MeasuredCalibration | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON-serializable values, without thumbnails."""
        names = "results", "comparison", "calibration"
        converted = {name: _to_json_value(getattr(self, name)) for name in names}
        return vars(self) | converted | {"unreadable": [*map(asdict, self.unreadable)]}


def _to_json_value(value: Any) -> Any:
    """Convert results, arrays and numbers for JSON. Non-finite numbers become None."""
    if isinstance(value, ProtocolResult):
        return value.as_dict()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _to_json_value(part) for name, part in value.items()}
    if getattr(value, "ndim", 0):
        return [_to_json_value(number) for number in value.tolist()]
    return round(value, 6) if value is not None and math.isfinite(value) else None

"""Runs the protocols on extracted samples, for the baseline and for each compared method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from facespan.errors import DataError
from facespan.evaluation.dataset import LabeledSample
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.groups import FileGroups
from facespan.evaluation.identification import PARTITION_COUNTS, IdentificationProtocol
from facespan.evaluation.lfw_pairs_parser import PairList
from facespan.evaluation.method_training import TrainingFold, build_identities, fit_method
from facespan.evaluation.pairs_protocol import evaluate_pairs
from facespan.evaluation.results import ProtocolResult
from facespan.evaluation.splits import SplitPatterns
from facespan.matching import ScoringModel


@dataclass(frozen=True)
class ProtocolSuite:
    """The data and settings that all methods share."""

    samples: list[LabeledSample]
    split_samples: list[LabeledSample]
    training_samples: list[LabeledSample]
    patterns: SplitPatterns
    pair_list: PairList | None
    groups: FileGroups
    default_model: ScoringModel
    has_images: bool
    stranger_rate: float
    draws: int | None
    seed: int

    def run_protocol(self, name: str, folds: Sequence[FittedMethod]) -> ProtocolResult:
        if self.pair_list and name == "pairs":
            return evaluate_pairs(folds, self.pair_list, self.samples, self.seed, self.groups)
        split = self.patterns.split_samples(self.split_samples, name, self.seed)
        probes = [probe for person_probes in split.probes for probe in person_probes]
        if name == "sets" and probes and all(len(x) == 1 and not x[0].is_video for x in probes):
            raise DataError("every probe would be a single image")
        protocol = IdentificationProtocol(folds, self.stranger_rate, self.seed, self.groups)
        return protocol.evaluate_split(split, PARTITION_COUNTS[name], self.draws)

    def evaluate_method(
        self,
        label: str,
        method: object,
        folds: Sequence[TrainingFold],
        protocols: Iterable[str],
    ) -> tuple[dict[str, ProtocolResult], bool]:
        """Fit `method` on `folds`; return its result by protocol and whether it is calibrated."""
        uses_images = self.has_images and not isinstance(method, str)
        identities = build_identities(self.training_samples, self.patterns, uses_images)
        try:
            fitted = [
                fit_method(method, fold, identities, self.default_model, self.seed)
                for fold in folds
            ]
            fitted = [replace(each, uses_images=uses_images) for each in fitted]
            results = {name: self.run_protocol(name, fitted) for name in protocols}
        except DataError as error:
            count = min(len(fold.training_people) for fold in folds)
            raise DataError(f"method {label!r} with {count} training people: {error}") from error
        return results, all(each.is_calibrated for each in fitted)

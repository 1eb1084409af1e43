"""Closed-set and open-set identification protocols."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.errors import DataError
from facespan.evaluation.breakdown import Outcomes, compute_breakdown, estimate_rates
from facespan.evaluation.dataset import LabeledSample, compute_mean_quality
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.groups import FileGroups
from facespan.evaluation.open_set_trials import (
    TrialResults,
    run_trial,
    run_uncalibrated_trial,
    sample_non_mated_people,
)
from facespan.evaluation.ranking import has_face, rank_probes
from facespan.evaluation.results import (
    MAX_ERROR_CASES,
    ErrorCase,
    ErrorCaseKind,
    ProbeRanks,
    ProtocolResult,
)
from facespan.evaluation.splits import GalleryProbeSplit, Samples
from facespan.evaluation.verification import LabeledScores, VerificationScores, select_thresholds
from facespan.evaluation.warp_cache import cache_warp_scores
from facespan.matching import Matcher
from facespan.methods.metrics import OpenSetCurve, compute_open_set_curve

PARTITION_COUNTS = {"single": 0, "sets": 8, "open-set": 3}
"""By protocol: each trial removes one of this many partitions of the people from the gallery."""

RANKS = 1, 5, 10
_BREAKDOWN_MEASURES = "rank_1", "fnir", "misnamed", "strangers_named"
_MAX_CMC_RANK = 100
_MAX_DEFAULT_TRIALS = 100  # an explicit trial_count may be higher
_TARGET_DECISION_COUNT = 5000  # over all trials; more adds little precision


class _FoldResult(NamedTuple):
    """The scores of one fold. `ranks` and `genuine` have one element per `mated_indices`."""

    mated_indices: IntArray
    ranks: FloatArray
    genuine: FloatArray
    impostor: LabeledScores
    trials: list[TrialResults]
    mated_scores: list[FloatArray]  # for each trial, each probe's score against its own person
    gallery_size: int


@dataclass(frozen=True)
class IdentificationProtocol:
    """Evaluates identification with the matcher of `identify`, pooling the outcomes of `folds`."""

    folds: Sequence[FittedMethod]
    stranger_rate: float = 0.01
    seed: int = 0
    groups: FileGroups = field(default_factory=dict)

    def evaluate_split(
        self, split: GalleryProbeSplit, partition_count: int = 0, trial_count: int | None = None
    ) -> ProtocolResult:
        """Measure ranks on the full gallery, and open-set rates over resampling trials.

        Each trial removes one of `partition_count` partitions of the people; 0 disables the trials.
        """
        arrays = _SplitArrays(split)
        person_indices = arrays.person_indices
        results = [
            # With one seed, every fold would draw its strangers from the same sorted positions.
            self._evaluate_fold(arrays, fold, partition_count, trial_count, self.seed + index)
            for index, fold in enumerate(self.folds)
        ]
        mated_indices = np.concatenate([result.mated_indices for result in results])
        ranks = np.concatenate([result.ranks for result in results])
        genuine = np.concatenate([result.genuine for result in results])
        impostors = zip(*(result.impostor for result in results), strict=True)
        verification = VerificationScores(
            LabeledScores(genuine, person_indices[mated_indices]),
            LabeledScores(*map(np.concatenate, impostors)),
        )
        gallery_size = min(result.gallery_size for result in results)
        outcomes = {
            f"rank_{k}": Outcomes(ranks <= k, mated_indices) for k in RANKS if k < gallery_size
        }
        error_cases: tuple[ErrorCase, ...] = ()
        open_set_curve, draw_count = None, 0
        if all(result.trials for result in results):
            fold_trials = (trial for result in results for trial in result.trials)
            trials = TrialResults(*map(np.concatenate, zip(*fold_trials, strict=True)))
            if all(fold.is_calibrated for fold in self.folds):
                mated_scores = np.concatenate([x for each in results for x in each.mated_scores])
                outcomes |= _get_decision_outcomes(trials, person_indices[trials.probe_index])
                error_cases = tuple(arrays.find_error_cases(trials, mated_scores))
            open_set_curve = _compute_open_set_curve(trials, person_indices[trials.probe_index])
            if partition_count and trial_count != 0:
                draw_count = sum(len(result.trials) for result in results)

        measures = estimate_rates(outcomes, person_indices, self.seed)
        cmc_ranks = np.arange(1, min(gallery_size, _MAX_CMC_RANK) + 1)
        counts = arrays.count_items() | {"draws": draw_count}
        if self.folds[0].test_people is not None:
            counts["splits"] = len(results)
        if gallery_size < counts["people_enrolled"]:  # the others are training people
            counts["people_in_smallest_gallery"] = gallery_size
        return ProtocolResult(
            counts,
            measures | verification.compute_measures(self.seed),
            verification.compute_roc(),
            verification.compute_histogram(),
            error_cases,
            cmc=np.sort(ranks).searchsorted(cmc_ranks, "right") / len(ranks),
            open_set=open_set_curve,
            breakdown=compute_breakdown(
                {key: outcomes[key] for key in _BREAKDOWN_MEASURES if key in outcomes},
                arrays.probes,
                np.where(arrays.probe_has_face, arrays.probe_qualities, -np.inf),
                person_indices,
                self.groups,
                self.seed,
            ),
            probes=ProbeRanks(
                tuple(arrays.probes[i][0].person for i in mated_indices),
                tuple(arrays.probes[i][0].file for i in mated_indices),
                ranks,
            ),
        )

    def _evaluate_fold(
        self,
        arrays: "_SplitArrays",
        fold: FittedMethod,
        partition_count: int,
        trial_count: int | None,
        trial_seed: int,
    ) -> _FoldResult:
        is_tested = np.array([fold.is_test_person(name) for name in arrays.names], bool)
        probe_indices = np.flatnonzero(is_tested[arrays.person_indices])
        person_indices = arrays.person_indices[probe_indices]
        is_mated = arrays.is_mated[probe_indices]
        gallery = fold.build_templates(
            [each if is_tested[i] else () for i, each in enumerate(arrays.split.enrolled)]
        )
        probes = fold.build_templates([arrays.probes[i] for i in probe_indices])
        enrolled = np.flatnonzero(has_face(gallery))
        if len(enrolled) < 2:
            raise DataError(
                f"at least 2 people with a face to enroll are required, got {len(enrolled)}"
            )
        if not (is_mated & has_face(probes)).any():
            raise DataError("no person has both an enrollment file and a probe with a face")
        scorer = fold.classifier or fold.scoring_model.compute_scores
        ranks, genuine, impostor = rank_probes(scorer, gallery, probes, person_indices, self.seed)

        templates = {person: rows for person, rows in enumerate(gallery) if rows is not None}
        if trial_count is None or not partition_count:
            trial_count = self._compute_default_trial_count(len(probes), partition_count)
        partitions = sample_non_mated_people(enrolled, partition_count, trial_count, trial_seed)
        draws = [(each.tolist(), is_mated & ~np.isin(person_indices, each)) for each in partitions]
        trials = []
        if fold.is_calibrated:
            gallery_qualities = dict(enumerate(map(compute_mean_quality, arrays.split.enrolled)))
            matcher = Matcher(cache_warp_scores(fold.scoring_model), templates, gallery_qualities)
            qualities, rate = arrays.probe_qualities[probe_indices], self.stranger_rate
            full_gallery_trial = run_trial(matcher, probes, qualities, is_mated, rate)
            # The matcher computes fused scores only for its candidates, so it determines rank 1.
            is_nearest = full_gallery_trial.nearest == person_indices
            ranks = np.where(is_nearest, 1, np.maximum(ranks, 2))
            trials = [
                run_trial(matcher.with_changes({}, removed), probes, qualities, mask, rate)
                for removed, mask in draws
            ] or [full_gallery_trial]
        elif len(enrolled) > 2:  # a classifier needs two classes after the removal
            for removed, mask in draws:
                remaining = {key: rows for key, rows in templates.items() if key not in removed}
                trials.append(run_uncalibrated_trial(scorer, remaining, probes, mask))
        return _FoldResult(
            probe_indices[is_mated],
            ranks[is_mated],
            genuine[is_mated],
            impostor,
            [trial._replace(probe_index=probe_indices) for trial in trials],
            [genuine] * len(trials),
            len(enrolled),
        )

    def _compute_default_trial_count(self, probe_count: int, partition_count: int) -> int:
        """Return the number of trials in one fold."""
        decisions_per_repeat = probe_count * len(self.folds) * max(partition_count, 1)
        repeat_count = 1 + _TARGET_DECISION_COUNT // decisions_per_repeat
        return min(partition_count * repeat_count, max(_MAX_DEFAULT_TRIALS // len(self.folds), 1))


def _get_decision_outcomes(trials: TrialResults, person_indices: IntArray) -> dict[str, Outcomes]:
    """Return the outcomes of each open-set measure. Rank-1 FNIR is missed + misnamed."""
    is_mated, matched = trials.is_mated, trials.matched
    correct = trials.nearest == person_indices
    measures = {
        "named_right": (matched & correct, is_mated),
        "misnamed": (matched & ~correct, is_mated),
        "missed": (~matched, is_mated),
        "strangers_named": (matched, _get_non_mated_mask(trials)),
        "recognition_rate": (correct, is_mated & matched),
        "fnir": (~(matched & correct), is_mated),
    }
    return {
        key: Outcomes(hits, trials.probe_index).select_where(mask)
        for key, (hits, mask) in measures.items()
    }


class _SplitArrays:
    """A gallery-probe split, flattened to one array element per probe."""

    def __init__(self, split: GalleryProbeSplit) -> None:
        self.split = split
        self.probes = [probe for person_probes in split.probes for probe in person_probes]
        self.person_indices = np.arange(len(split.probes)).repeat([*map(len, split.probes)])
        is_enrolled = np.array([bool(samples) for samples in split.enrolled], bool)
        self.is_mated = is_enrolled[self.person_indices]
        self.gallery_has_face, self.probe_has_face = (
            np.array([any(each.embeddings is not None for each in group) for group in groups], bool)
            for groups in (split.enrolled, self.probes)
        )
        self.probe_qualities = np.array([compute_mean_quality(probe) for probe in self.probes])
        self.names = [
            next((samples[0].person for samples in (enrolled, *probes) if samples), "")
            for enrolled, probes in zip(split.enrolled, split.probes, strict=True)
        ]

    def count_items(self) -> dict[str, int]:
        enrolled_count = int(self.gallery_has_face.sum())
        return {
            "people_enrolled": enrolled_count,
            "people_with_no_face_to_enrol": sum(map(bool, self.split.enrolled)) - enrolled_count,
            "probes": int(self.is_mated.sum()),
            "probes_with_no_face": int((self.is_mated & ~self.probe_has_face).sum()),
            "probes_of_people_never_enrolled": int((~self.is_mated).sum()),
        }

    def find_error_cases(
        self, trials: TrialResults, mated_scores: FloatArray
    ) -> Iterator[ErrorCase]:
        """Yield the errors of each kind whose scores are farthest from the threshold."""
        person_indices = self.person_indices[trials.probe_index]
        wrong = trials.matched & (trials.nearest != person_indices)
        missed = ~trials.matched & trials.is_mated & np.isfinite(mated_scores)
        kinds: list[tuple[ErrorCaseKind, BoolArray, IntArray, FloatArray, int]] = [
            ("misnamed", wrong & trials.is_mated, trials.nearest, trials.score, -1),
            ("stranger named", wrong & ~trials.is_mated, trials.nearest, trials.score, -1),
            ("missed", missed, person_indices, mated_scores, 1),
        ]
        for kind, mask, other_people, scores, sign in kinds:
            indices = np.flatnonzero(mask)
            margins = sign * (scores - trials.threshold)
            indices = indices[np.argsort(margins[indices], kind="stable")]
            # Keep one case per identity pair, so that one similar pair cannot fill the list.
            pair_keys = person_indices[indices] * len(self.split.enrolled) + other_people[indices]
            first_occurrences = np.sort(np.unique(pair_keys, return_index=True)[1])
            for i in indices[first_occurrences[:MAX_ERROR_CASES]]:
                samples = _find_most_similar_pair(
                    self.probes[trials.probe_index[i]], self.split.enrolled[other_people[i]]
                )
                yield ErrorCase(kind, *samples, float(scores[i]), float(trials.threshold[i]))


def _find_most_similar_pair(
    probe: Samples, enrolled: Samples
) -> tuple[LabeledSample, LabeledSample]:
    """Return the most similar probe and enrolled samples, which expose label errors."""
    probe_rows, enrolled_rows = (
        {sample: sample.embeddings[0] for sample in samples if sample.embeddings is not None}
        for samples in (probe, enrolled)
    )
    cosines = np.stack([*probe_rows.values()]) @ np.stack([*enrolled_rows.values()]).T
    row, column = divmod(int(cosines.argmax()), len(enrolled_rows))
    return list(probe_rows)[row], list(enrolled_rows)[column]


def _get_non_mated_mask(trials: TrialResults) -> BoolArray:
    """Flag non-mated probes with a face. Counting the others would understate the FPIR."""
    return ~trials.is_mated & (trials.nearest >= 0)


def _compute_open_set_curve(trials: TrialResults, person_indices: IntArray) -> OpenSetCurve | None:
    """Sweep an offset to the decision thresholds. Return None without both probe types."""
    is_non_mated, is_mated = _get_non_mated_mask(trials), trials.is_mated
    if not is_non_mated.any() or not is_mated.any():
        return None
    score_margin, correct = trials.score - trials.threshold, trials.nearest == person_indices
    # Reduce the gallery to two columns: the mate, and the best non-mated candidate.
    scores = np.where(np.stack([correct, ~correct], axis=1), score_margin[:, None], -np.inf)
    counted, y_true = is_mated | is_non_mated, np.where(is_mated, 0, -1)
    thresholds = select_thresholds(score_margin[is_mated], score_margin[is_non_mated])
    return compute_open_set_curve(scores[counted], y_true[counted], thresholds)

"""Open-set trials, each of which removes a different subset of people from the gallery."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.evaluation.ranking import Scorer, has_face
from facespan.matching import Matcher
from facespan.methods.linalg import iterate_blocks


class TrialResults(NamedTuple):
    """Matcher decisions, with one array element per probe per trial.

    A probe without a face has `nearest` -1 and a `score` of minus infinity.
    """

    probe_index: IntArray
    is_mated: BoolArray
    nearest: IntArray
    score: FloatArray
    threshold: FloatArray
    matched: BoolArray


def sample_non_mated_people(
    people: IntArray, partition_count: int, trial_count: int, seed: int = 0
) -> Iterator[IntArray]:
    """Select the people to remove from the gallery in each trial, by repeated k-fold splitting.

    Everyone appears once before anyone appears twice.
    """
    rng = np.random.default_rng(seed)
    section_count = min(partition_count, len(people))
    rounds = (np.array_split(rng.permutation(people), section_count) for _ in count())
    return islice(chain.from_iterable(rounds), trial_count)


def run_trial(
    matcher: Matcher,
    probes: Sequence[FloatArray | None],
    qualities: FloatArray,
    is_mated: BoolArray,
    stranger_rate: float,
) -> TrialResults:
    """Match all probes against one gallery. A probe is None where no face was detected."""
    detected, probe_count = has_face(probes), len(probes)
    decisions = matcher.match_probes(
        [rows for rows in probes if rows is not None], stranger_rate, qualities[detected].tolist()
    )
    nearest, matched = np.full(probe_count, -1), np.zeros(probe_count, bool)
    score, threshold = np.full(probe_count, -np.inf), np.zeros(probe_count)
    nearest[detected] = [decision.nearest for decision in decisions]
    score[detected] = [decision.score for decision in decisions]
    threshold[detected] = [decision.threshold for decision in decisions]
    matched[detected] = [decision.matched for decision in decisions]
    return TrialResults(np.arange(probe_count), is_mated, nearest, score, threshold, matched)


def run_uncalibrated_trial(
    scorer: Scorer,
    gallery: Mapping[int, FloatArray],
    probes: Sequence[FloatArray | None],
    is_mated: BoolArray,
) -> TrialResults:
    """Find the best score of each probe, for a method that has no decision threshold.

    A classifier is fitted on `gallery`, so it never sees the non-mated people. No probe is
    accepted.
    """
    detected, probe_count = np.flatnonzero(has_face(probes)), len(probes)
    templates, people = [rows for rows in probes if rows is not None], np.array(list(gallery))
    nearest, score = np.full(probe_count, -1), np.full(probe_count, -np.inf)
    for block in iterate_blocks(len(templates), len(gallery)):
        scores = scorer(templates[block], list(gallery.values()))
        nearest[detected[block]] = people[scores.argmax(axis=1)]
        score[detected[block]] = scores.max(axis=1)
    threshold, matched = np.zeros(probe_count), np.zeros(probe_count, bool)
    return TrialResults(np.arange(probe_count), is_mated, nearest, score, threshold, matched)

"""Closed-set ranking of all probes, in blocks to bound the memory."""

from collections.abc import Callable, Sequence

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.evaluation.verification import LabeledScores
from facespan.methods.linalg import iterate_blocks
from facespan.methods.metrics import compute_true_ranks

Scorer = Callable[[Sequence[FloatArray], Sequence[FloatArray]], FloatArray]
"""Scores n probes against m gallery templates, like `ScoringModel.compute_scores`."""

MAX_IMPOSTOR_SCORES = 1_000_000  # above this count, impostor scores are sampled
_MAX_BLOCK_ELEMENTS = 1 << 21


def rank_probes(
    scorer: Scorer,
    enrolled: Sequence[FloatArray | None],
    probes: Sequence[FloatArray | None],
    person_indices: IntArray,
    seed: int = 0,
) -> tuple[FloatArray, FloatArray, LabeledScores]:
    """Return each probe's one-based rank and genuine score, and a sample of the impostor scores.

    `person_indices` has the index in `enrolled` of each probe's person. If either side has no face,
    the rank is infinite and the genuine score is minus infinity.
    """
    gallery = [rows for rows in enrolled if rows is not None]
    present = has_face(enrolled)
    columns = np.where(present, present.cumsum() - 1, -1)[person_indices]
    detected = np.flatnonzero(has_face(probes))
    templates = [rows for rows in probes if rows is not None]
    ranks, genuine = np.full(len(probes), np.inf), np.full(len(probes), -np.inf)
    rng = np.random.default_rng(seed)
    sampling_rate = MAX_IMPOSTOR_SCORES / max(len(templates) * len(gallery), 1)
    values, score_people = [genuine[:0]], [person_indices[:0]]
    for block in iterate_blocks(len(templates), len(gallery), _MAX_BLOCK_ELEMENTS):
        scores, indices = scorer(templates[block], gallery), detected[block]
        y_true = columns[indices]
        if (is_mated := y_true >= 0).any():
            ranks[indices[is_mated]] = compute_true_ranks(scores, y_true)
            genuine[indices[is_mated]] = scores[is_mated, y_true[is_mated]]
        is_impostor = y_true[:, None] != np.arange(len(gallery))
        is_impostor &= rng.random(scores.shape, np.float32) < sampling_rate
        values.append(scores[is_impostor])
        score_people.append(person_indices[indices].repeat(is_impostor.sum(axis=1)))
    return ranks, genuine, LabeledScores(np.concatenate(values), np.concatenate(score_people))


def has_face(templates: Sequence[FloatArray | None]) -> BoolArray:
    return np.array([rows is not None for rows in templates], bool)

"""Selection of the observations that represent a track."""

from collections.abc import Iterable

import numpy as np

from facespan.templates import FaceObservation

MAX_OBSERVATIONS = 16
_MIN_SCORE_RATIO = 0.4  # to the highest selection score


def select_observations(observations: Iterable[FaceObservation]) -> list[FaceObservation]:
    """Select a bounded, diverse subset of high-quality observations, best first.

    Low-scoring observations are dropped. Then the lower-scoring member of the most similar pair is
    dropped repeatedly, until at most `MAX_OBSERVATIONS` remain.
    """
    ranked = sorted(observations, key=lambda observation: -observation.quality.selection_score)
    min_score = _MIN_SCORE_RATIO * ranked[0].quality.selection_score if ranked else 0
    selected = [each for each in ranked if each.quality.selection_score >= min_score]
    while len(selected) > MAX_OBSERVATIONS:
        embeddings = np.stack([observation.embedding for observation in selected])
        similarities = embeddings @ embeddings.T
        worse, better = np.tril_indices(len(selected), -1)
        del selected[worse[similarities[worse, better].argmax()]]
    return selected

"""Selection of the observations that represent a track."""

from collections.abc import Iterable

import numpy as np

from facespan.templates import FaceObservation
from facespan.tracking.config import TrackerConfig


def select_observations(
    observations: Iterable[FaceObservation], config: TrackerConfig
) -> list[FaceObservation]:
    """Select a bounded, diverse subset of high-quality observations.

    Low-scoring observations are dropped. Then the lower-scoring member of the most similar pair is
    dropped repeatedly, until at most `config.max_observations` remain.
    """
    ranked = sorted(observations, key=lambda observation: -observation.quality.selection_score)
    selected = [
        observation
        for observation in ranked
        if observation.quality.selection_score
        >= config.min_selection_score_ratio * ranked[0].quality.selection_score
    ]
    while len(selected) > config.max_observations:
        embeddings = np.stack([observation.embedding for observation in selected])
        similarities = embeddings @ embeddings.T
        worse, better = np.tril_indices(len(selected), -1)
        del selected[worse[similarities[worse, better].argmax()]]
    return selected

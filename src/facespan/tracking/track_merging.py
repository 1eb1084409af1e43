"""Merging of the separate tracks of one person in a video."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from facespan.array_types import FloatArray
from facespan.engines.engine import Engine
from facespan.matching.cooccurrence import find_distinct_groups
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.thresholds import IdentityThresholds
from facespan.templates import FaceTemplate
from facespan.tracking.observation_selection import select_observations

_MAX_MERGED_OBSERVATIONS = 48  # bounds the cost of `select_observations`, which is cubic
_MAX_CANDIDATES = 64  # groups whose observations are compared with those of one track


def merge_tracks_by_identity(
    engine: Engine, tracks: Iterable[FaceTemplate]
) -> tuple[FaceTemplate, ...]:
    """Merge the tracks of each person in one video, summing their salience."""
    ranked = sorted(tracks, key=lambda track: -track.salience)
    if not ranked:
        return ()
    thresholds = IdentityThresholds.from_engine(engine)
    min_similarity = thresholds.repetition  # stricter than association, which also has a position
    other_people: list[set[int]] = [set() for _ in ranked]
    for indices in find_distinct_groups(create_default_scoring_model(engine), ranked):
        for index in indices:
            other_people[index].update(indices.tolist())
    # A track is compared with the first track of each group only, so chaining cannot merge people.
    groups: list[dict[int, FaceTemplate]] = []  # by index in `ranked`
    leaders: list[FaceTemplate] = []
    leader_embeddings: list[FloatArray] = []
    leader_means = np.empty((len(ranked), len(ranked[0].observations[0].embedding)), np.float32)
    for index, track in enumerate(ranked):
        embeddings = track.embeddings
        mean = embeddings.mean(axis=0)
        mean_scores = leader_means[: len(leaders)] @ mean
        similar = _find_similar_leaders(embeddings, mean_scores, leader_embeddings, min_similarity)
        for group_index, similarity in similar:
            qualities = leaders[group_index].quality, track.quality
            threshold = thresholds.allow_for_quality(min_similarity, *qualities)
            group = groups[group_index]
            if similarity >= threshold and group.keys().isdisjoint(other_people[index]):
                group[index] = track
                break
        else:
            leader_means[len(leaders)] = mean
            leader_embeddings.append(embeddings)
            leaders.append(track)
            groups.append({index: track})
    return tuple(_merge_group([*group.values()]) for group in groups)


def _find_similar_leaders(
    embeddings: FloatArray,
    mean_similarities: FloatArray,
    leader_embeddings: Sequence[FloatArray],
    min_similarity: float,
) -> list[tuple[int, float]]:
    """Return the index and the highest pairwise similarity of each similar leader, in order."""
    if not leader_embeddings:
        return []
    count = min(_MAX_CANDIDATES, len(leader_embeddings))
    indices = np.sort(np.argpartition(mean_similarities, -count)[-count:])
    candidates = [leader_embeddings[index] for index in indices.tolist()]
    offsets = np.cumsum([0, *map(len, candidates[:-1])])
    row_similarities = (embeddings @ np.concatenate(candidates).T).max(axis=0)
    similarities = np.maximum.reduceat(row_similarities, offsets)
    is_similar = similarities >= min_similarity
    return [*zip(indices[is_similar].tolist(), similarities[is_similar].tolist(), strict=True)]


def _merge_group(group: Sequence[FaceTemplate]) -> FaceTemplate:
    # The best observation of every track precedes the second best of any, for diversity.
    entries = sorted(
        (entry for track in group for entry in enumerate(track.observations)),
        key=lambda entry: (entry[0], -entry[1].quality.selection_score),
    )
    observations = select_observations(each for _, each in entries[:_MAX_MERGED_OBSERVATIONS])
    salience = sum(track.salience for track in group)
    return replace(group[0], observations=tuple(observations), salience=salience)

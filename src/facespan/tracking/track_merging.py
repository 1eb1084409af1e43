"""Merging of the separate tracks of one person in a video."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from facespan.array_types import FloatArray
from facespan.engines.engine import Engine
from facespan.matching.thresholds import IdentityThresholds
from facespan.templates import FaceTemplate
from facespan.tracking.config import TrackerConfig
from facespan.tracking.observation_selection import select_observations

_MAX_MERGED_OBSERVATIONS = 48  # bounds the cost of `select_observations`, which is cubic
_MAX_CANDIDATES = 64  # groups whose observations are compared with those of one track


def merge_tracks_by_identity(
    engine: Engine, tracks: Iterable[FaceTemplate], config: TrackerConfig | None = None
) -> tuple[FaceTemplate, ...]:
    """Merge the similar tracks of one video that do not overlap in time, summing their salience."""
    ranked = sorted(tracks, key=lambda track: -track.salience)
    if not ranked:
        return ()
    thresholds = IdentityThresholds.from_engine(engine)
    # A track is compared with the first track of each group only, so chaining cannot merge people.
    leaders: list[FaceTemplate] = []
    groups: list[list[FaceTemplate]] = []  # each in chronological order
    leader_embeddings: list[FloatArray] = []
    leader_means = np.empty((len(ranked), len(ranked[0].observations[0].embedding)), np.float32)
    for track in ranked:
        embeddings = track.embeddings
        mean = embeddings.mean(axis=0)
        for index, similarity in _find_similar_leaders(
            embeddings,
            leader_means[: len(leaders)] @ mean,
            leader_embeddings,
            thresholds.association,
        ):
            threshold = thresholds.allow_for_quality(
                thresholds.association, leaders[index].quality, track.quality
            )
            if similarity >= threshold and _insert_if_disjoint(groups[index], track):
                break
        else:
            leader_means[len(leaders)] = mean
            leader_embeddings.append(embeddings)
            leaders.append(track)
            groups.append([track])
    return tuple(
        _merge_group(leader, group, config or TrackerConfig())
        for leader, group in zip(leaders, groups, strict=True)
    )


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


def _insert_if_disjoint(group: list[FaceTemplate], track: FaceTemplate) -> bool:
    """Insert `track` into the chronological `group`, unless it overlaps a member in time."""
    index = bisect(group, track.start or 0, key=lambda member: member.start or 0)
    if any(map(track.overlaps_in_time, group[max(index - 1, 0) : index + 1])):
        return False
    group.insert(index, track)
    return True


def _merge_group(
    leader: FaceTemplate, group: Sequence[FaceTemplate], config: TrackerConfig
) -> FaceTemplate:
    # The best observation of every track precedes the second best of any, for diversity.
    entries = sorted(
        (entry for track in group for entry in enumerate(track.observations)),
        key=lambda entry: (entry[0], -entry[1].quality.selection_score),
    )
    limit = max(_MAX_MERGED_OBSERVATIONS, config.max_observations)
    observations = select_observations((observation for _, observation in entries[:limit]), config)
    return replace(
        leader, observations=tuple(observations), salience=sum(track.salience for track in group)
    )

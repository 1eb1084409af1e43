"""Names from context for the indexed faces that have no match alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.label_resolution import find_own_samples, get_label_state
from facespan.matching import MatchDecision, ScoringModel
from facespan.matching.context import ContextFace, match_with_context
from facespan.matching.neighbor_graph import NEIGHBOR_COUNT, NO_NEIGHBOR
from facespan.matching.thresholds import IdentityThresholds
from facespan.storage.gallery_store import GalleryStore

_MAX_VERIFIED_FACES = 4096  # among more, most are matches, and verifying them saves no time


class Scorer(Protocol):
    """The part of `Identifier` that scores embeddings against the enrolled people."""

    store: GalleryStore
    thresholds: IdentityThresholds

    @property
    def scoring_model(self) -> ScoringModel: ...

    def score_embeddings(
        self, embeddings: Sequence[FloatArray], qualities: Sequence[float]
    ) -> list[MatchDecision]: ...


class Candidates(NamedTuple):
    """Supersets of the files that have a name, and of the faces to which context gives it."""

    file_ids: set[int]
    face_ids: set[int]


def propose_context_matches(
    scorer: Scorer, thresholds: Mapping[int, float | None]
) -> dict[int, MatchDecision]:
    """Match indexed faces together with their stored neighbors. Both mappings are by face ID."""
    with scorer.store.read_transaction():
        lists = _load_mutual_neighbors(scorer.store, [*thresholds])
        context = _load_context_faces(scorer, {*lists}.union(*lists.values()))
    probe_ids = [key for key in lists if key in context]
    rows = {key: row for row, key in enumerate(dict.fromkeys([*probe_ids, *context]))}
    neighbors = np.full((len(probe_ids), NEIGHBOR_COUNT), NO_NEIGHBOR)
    for row, key in enumerate(probe_ids):
        neighbors[row, : len(lists[key])] = [rows.get(each, NO_NEIGHBOR) for each in lists[key]]
    matches = match_with_context(
        scorer.scoring_model,
        scorer.score_embeddings,
        [context[key] for key in rows],
        [thresholds[key] for key in probe_ids],
        neighbors,
    )
    return {probe_ids[row]: match for row, match in matches.items()}


def find_candidates(scorer: Scorer, person_id: int, similar_faces: Mapping[int, int]) -> Candidates:
    """Find the files and faces in which a score, a label or context can name a person.

    `similar_faces` maps face IDs to file IDs. Context names only the neighbors of a face that a
    score or a label names.
    """
    store = scorer.store
    if len(similar_faces) <= _MAX_VERIFIED_FACES:
        probes = store.collection.load_probes(similar_faces)
        decisions = scorer.score_embeddings(
            [embeddings for embeddings, _ in probes.values()],
            [quality for _, quality in probes.values()],
        )
        similar_faces = {
            face_id: similar_faces[face_id]
            for face_id, decision in zip(probes, decisions, strict=True)
            if decision.matched and decision.nearest == person_id
        }
    labeled_file_ids = store.labels.list_file_ids(person_id)
    named_ids = store.neighbors.list_anchor_ids(person_id, labeled_file_ids).union(similar_faces)
    neighbors = store.neighbors.find_neighbors(named_ids)
    return Candidates(
        labeled_file_ids.union(similar_faces.values(), neighbors.values()),
        named_ids.union(neighbors),
    )


def _load_mutual_neighbors(store: GalleryStore, face_ids: Sequence[int]) -> dict[int, list[int]]:
    """Return the neighbors that also list the face, for the faces that have any."""
    lists = store.neighbors.load_lists(face_ids)
    reverse = store.neighbors.load_lists(set[int]().union(*lists.values()))
    return {
        key: mutual
        for key, neighbor_ids in lists.items()
        if (mutual := [each for each in neighbor_ids if key in reverse.get(each, ())])
    }


def _load_context_faces(scorer: Scorer, face_ids: set[int]) -> dict[int, ContextFace]:
    """Return those of `face_ids` that exist and are not ignored, with their labels."""
    store = scorer.store
    # Few faces have labels, and the others load several times faster without their records.
    labeled_ids = store.collection.filter_labeled_faces(face_ids)
    probes = store.collection.load_probes(face_ids - labeled_ids)
    context = {face_id: ContextFace(*probe) for face_id, probe in probes.items()}
    faces = [face for face in store.collection.find_faces(labeled_ids) if not face.ignored]
    states = store.labels.load_states({*filter(None, (face.labeled_face_id for face in faces))})
    samples = find_own_samples(store, scorer.thresholds, [each.template for each in faces], faces)
    for face, own_samples in zip(faces, samples, strict=True):
        state = get_label_state(states, face)
        person_id = own_samples[-1].person_id if own_samples else state.person_id
        context[face.id] = ContextFace(
            face.template.embeddings,
            face.template.quality,
            person_id,
            state.rejected_ids - {person_id},
            is_enrolled=bool(own_samples),
        )
    return context

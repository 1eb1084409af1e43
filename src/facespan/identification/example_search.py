"""Search by example: the indexed faces that show the person of one probe, enrolled or not."""

from collections.abc import Collection, Mapping, Sequence

from facespan.identification.identifier import Identifier
from facespan.identification.joint_scoring import share_photos
from facespan.identification.label_overrides import find_overrides, get_label_state, link_probes
from facespan.identification.probe import FaceReference, Probe, create_indexed_probes
from facespan.identification.screening import FaceScreener
from facespan.matching import MatchDecision
from facespan.matching.cohort import MAX_COHORT_SIZE
from facespan.matching.cooccurrence import differs_from_any
from facespan.matching.matcher import Matcher
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.templates import FaceTemplate


def find_faces_like(
    identifier: Identifier, screener: FaceScreener, example: Probe
) -> list[IndexedFaceRecord]:
    """Return the faces that match `example`, by their own score or that of their linkage cluster.

    Labels outrank the scores, and the faces that are visible together compete.
    """
    store, scoring_model = identifier.store, identifier.scoring_model
    [example] = link_probes(store, identifier.thresholds, [example])
    [row] = identifier.identify_probes([example])
    candidate_ids = screener.find_similar_faces(scoring_model, {0: [example.template.embeddings]})
    scores = _score_faces(identifier, example.template, candidate_ids[0])
    if row.face_id:
        scores[row.face_id] = 2.0  # above every score
    file_ids: set[int] = set()
    if row.person_id and row.source == "label":
        file_ids = store.labels.list_file_ids(row.person_id)
    faces = store.collection.list_faces(file_ids)
    faces = [face for face in faces if face.id not in scores] + store.collection.find_faces(scores)

    reference = example.reference or FaceReference()
    states = store.labels.load_states([*filter(None, [reference.labeled_face_id])])
    rejected_ids = get_label_state(states, reference).rejected_ids
    claim = MatchDecision(row.person_id, None, None, matched=row.person_id is not None)
    overrides = find_overrides(
        store, identifier.thresholds, create_indexed_probes(faces), [claim] * len(faces)
    )
    selected: dict[int, list[IndexedFaceRecord]] = {}
    contested = []
    for face, override in zip(faces, overrides, strict=True):
        if override and row.person_id and not face.ignored:
            if override.person_id == row.person_id:
                selected.setdefault(face.file_id, []).append(face)
        elif face.id in scores and not (override and override.person_id in rejected_ids):
            contested.append(face)
    for face in sorted(contested, key=lambda face: -scores[face.id]):
        holders = selected.setdefault(face.file_id, [])
        if not differs_from_any(scoring_model, face.template, (each.template for each in holders)):
            holders.append(face)
    return [face for group in selected.values() for face in group]


def _create_matcher(identifier: Identifier, example: FaceTemplate) -> Matcher:
    """Return a matcher for `example` alone, with the thresholds of a gallery of all clusters.

    Their cohort raises the threshold among faces that the engine separates poorly, as of children.
    """
    face_ids = identifier.store.linkage.list_first_face_ids()
    probes = identifier.store.collection.load_probes(
        face_ids[:: len(face_ids) // MAX_COHORT_SIZE + 1]
    )
    people = {key: embeddings for key, (embeddings, _) in probes.items()} or {0: example.embeddings}
    cohort = Matcher(identifier.scoring_model, people)
    # The example stands in for its nearest member, who may be the same person.
    key = cohort.find_nearest_people([example.embeddings])[0] or 0
    return cohort.with_candidates(
        {key: example.embeddings}, len(face_ids) or 1, {key: example.quality}
    )


def _score_faces(
    identifier: Identifier, example: FaceTemplate, candidate_ids: Collection[int]
) -> dict[int, float]:
    """Return by face ID the scores that reach their threshold."""
    store, scoring_model = identifier.store, identifier.scoring_model
    matcher, rate = _create_matcher(identifier, example), identifier.stranger_rate

    def match_sets(sets: Mapping[int, Sequence[IndexedFaceRecord]]) -> dict[int, float]:
        templates = [
            FaceTemplate(tuple(each for f in faces for each in f.template.observations), 0)
            for faces in sets.values()
        ]
        decisions = matcher.match_probes(
            [each.embeddings for each in templates], rate, [each.quality for each in templates]
        )
        pairs = zip(sets, decisions, strict=True)
        return {key: each.score or 0 for key, each in pairs if each.matched}

    cluster_ids = store.linkage.get_cluster_ids(candidate_ids)
    loaded = identifier.joint_scorer.appearances.load_clusters({*cluster_ids.values()})
    clusters = {key: each.faces for key, each in loaded.items()}
    cluster_scores = match_sets(clusters)
    accepted: list[IndexedFaceRecord] = []
    accepted_ids = set()
    for key in sorted(cluster_scores, key=lambda key: -cluster_scores[key]):
        if not share_photos(scoring_model, clusters[key], accepted):
            accepted += clusters[key]
            accepted_ids.add(key)
    # A cluster that often appears with a better one is a relative's, whatever its faces score.
    excluded_ids = cluster_scores.keys() - accepted_ids
    faces = store.collection.find_faces(
        [key for key, cluster_id in cluster_ids.items() if cluster_id not in excluded_ids]
    )
    scores = match_sets({face.id: [face] for face in faces})
    # A face that only its cluster supports ranks below each face that matches by itself.
    return dict.fromkeys(store.linkage.list_face_ids(accepted_ids), 0.0) | scores

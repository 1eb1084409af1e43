"""The faces that await the user's review: doubtful XMP tags, then the most useful questions."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from facespan.batching import split_batches
from facespan.collection.search import CollectionSearch, FaceQuery, MatchedFace
from facespan.collection.xmp_names import find_tagged_person
from facespan.identification.screening import compute_best_scores
from facespan.matching.matcher import compute_target_fmr
from facespan.records import Sighting

_SCORING_BATCH_FILES = 1024
_CANDIDATE_FACTOR = 3  # scores alone predict the results poorly, so more are matched than returned
_NAMED_FACE_WEIGHT = 0.2  # most uncertain names are right, and confirming one changes no result


def list_review_queue(search: CollectionSearch, query: FaceQuery, limit: int) -> list[Sighting]:
    """Implement `Gallery.find_uncertain_faces`."""
    rows = {row.face_id: row for row in _list_doubtful_tags(search, query, limit)}
    if len(rows) < limit:
        for face in _list_questions(search, query, limit):
            rows.setdefault(face.record.id, search.expand_paths([face], query.roots)[0])
    return [*rows.values()][:limit]


def _list_doubtful_tags(search: CollectionSearch, query: FaceQuery, limit: int) -> list[Sighting]:
    store = search.store
    find_person = cache(partial(find_tagged_person, store))
    people = {
        face_id: person
        for face_id, name in store.xmp.load_suggestions().items()
        if (person := find_person(name)).id in query.person_ids or not query.person_ids
    }
    file_ids = {*query.list_file_ids(store)} if people else set()
    rows: list[Sighting] = []
    for batch in split_batches([*people], limit):
        faces = [face for face in store.collection.find_faces(batch) if face.file_id in file_ids]
        for face in search.match_faces(faces):
            row, name = search.expand_paths([face], query.roots)[0], people[face.record.id].name
            rows.append(replace(row, source="xmp", nearest=name, score=None, threshold=None))
        if len(rows) >= limit:
            break
    return rows


class _Question(NamedTuple):
    """`face_count` results depend on the answer, unless one about `leader_id` settles them."""

    face_count: int
    leader_id: int | None = None


def _list_questions(search: CollectionSearch, query: FaceQuery, limit: int) -> list[MatchedFace]:
    """List uncertain faces by the number of results that an answer would settle, most first."""
    questions = _rank_questions(search, query)
    names = {*search.store.get_names(query.person_ids).values()}
    faces: dict[int, MatchedFace] = {}
    for batch in split_batches([*questions], step := _CANDIDATE_FACTOR * limit):
        previous_count, is_by_score = len(faces), questions[batch[0]].face_count == 1
        batch = [key for key in batch if questions[key].leader_id not in faces]
        faces |= {
            face.record.id: face
            for face in search.match_faces(search.store.collection.find_faces(batch))
            if search.is_uncertain(face.sighting) and (not names or face.sighting.nearest in names)
        }
        faces = {key: face for key, face in faces.items() if questions[key].leader_id not in faces}
        # Single faces come by their distance from the threshold, so later ones are more certain.
        if len(faces) >= step or (is_by_score and len(faces) == previous_count):
            break

    def get_priority(face: MatchedFace) -> tuple[float, float]:
        row = face.sighting
        assert row.score is not None and row.threshold is not None
        weight = _NAMED_FACE_WEIGHT if row.name else 1
        return -weight * questions[face.record.id].face_count, abs(row.score - row.threshold)

    return sorted(faces.values(), key=get_priority)[:limit]


def _rank_questions(search: CollectionSearch, query: FaceQuery) -> dict[int, _Question]:
    """Return the faces that may be uncertain, by ID, the most promising first.

    An answer about one face of a linkage cluster without labels settles all of it. The face with
    the best score leads such a cluster.
    """
    store, scoring_model = search.store, search.scoring_model
    people = [*store.samples.load_embeddings(query.person_ids or None).values()]
    file_ids = query.list_file_ids(store)
    if not people or not file_ids:
        return {}
    batches = map(store.collection.load_embeddings, split_batches(file_ids, _SCORING_BATCH_FILES))
    face_ids, scores = compute_best_scores(scoring_model, batches, people)
    is_plausible = scores > search.compute_min_uncertain_score()
    scores_by_id = dict(
        zip(face_ids[is_plausible].tolist(), scores[is_plausible].tolist(), strict=True)
    )
    cluster_ids, sizes = store.linkage.get_cluster_ids(scores_by_id), store.linkage.count_faces()
    appearances = search.identifier.joint_scorer.appearances
    questions, leader_ids = {}, dict[int, int]()
    for face_id in sorted(scores_by_id, key=lambda key: -scores_by_id[key]):
        cluster_id = cluster_ids[face_id]
        if cluster_id not in sizes or appearances.has_labels(cluster_id):
            questions[face_id] = _Question(1)
        elif (leader_id := leader_ids.setdefault(cluster_id, face_id)) == face_id:
            questions[face_id] = _Question(sizes[cluster_id])
        else:
            questions[face_id] = _Question(1, leader_id)
    threshold = scoring_model.identification_prior.compute_image_threshold(
        compute_target_fmr(search.identifier.stranger_rate, len(people))
    )
    order = sorted(
        questions, key=lambda key: (-questions[key].face_count, abs(scores_by_id[key] - threshold))
    )
    return {key: questions[key] for key in order}

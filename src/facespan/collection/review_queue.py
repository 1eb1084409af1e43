"""The faces that await the user's review: doubtful XMP tags, then uncertain scores."""

from dataclasses import replace
from functools import cache, partial

from facespan.batching import split_batches
from facespan.collection.search import CollectionSearch, FaceQuery
from facespan.collection.xmp_names import find_tagged_person
from facespan.records import Sighting


def list_review_queue(search: CollectionSearch, query: FaceQuery, limit: int) -> list[Sighting]:
    """Implement `Gallery.find_uncertain_faces`."""
    rows = {row.face_id: row for row in _list_doubtful_tags(search, query, limit)}
    if len(rows) < limit:
        for face in search.list_uncertain_faces(query, limit):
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
    file_ids = {*search.list_file_ids(query)} if people else set()
    rows: list[Sighting] = []
    for batch in split_batches([*people], limit):
        faces = [face for face in store.collection.find_faces(batch) if face.file_id in file_ids]
        for face in search.match_faces(faces):
            row, name = search.expand_paths([face], query.roots)[0], people[face.record.id].name
            rows.append(replace(row, source="xmp", nearest=name, score=None, threshold=None))
        if len(rows) >= limit:
            break
    return rows

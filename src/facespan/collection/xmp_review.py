"""The doubtful XMP tags that await the user's review."""

from dataclasses import replace
from functools import cache, partial

from facespan.batching import split_batches
from facespan.collection.search import CollectionSearch, FaceQuery
from facespan.collection.xmp_names import find_tagged_person
from facespan.records import Sighting


def list_doubtful_tags(search: CollectionSearch, query: FaceQuery, limit: int) -> list[Sighting]:
    """Return up to `limit` results with the source `xmp` and the tag's name as `nearest`."""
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
        rows += [
            replace(
                search.expand_paths([face])[0],
                source="xmp",
                nearest=people[face.record.id].name,
                score=None,
                threshold=None,
            )
            for face in search.match_faces(faces)
        ]
        if len(rows) >= limit:
            break
    return rows[:limit]

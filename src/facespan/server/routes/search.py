"""Routes that search the collection."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated

from fastapi import File, Query

from facespan import records
from facespan.collection import clusters
from facespan.collection.queries import create_search, extract_example, find_page, match_file
from facespan.collection.review_queue import list_review_queue
from facespan.collection.search_summary import summarize_search
from facespan.errors import NotFoundError, UsageError
from facespan.media.sources.discovery import SourceList
from facespan.server import parameters, schemas
from facespan.server.parameters import FaceId, FileId, Limit, PersonIds, StrangerRate, TopK
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.routes.labels import load_labels
from facespan.server.schemas import FacePage, FoundFace
from facespan.server.search_parameters import FileQuery, SearchQuery, get_person_names
from facespan.server.service import Service, ServiceDependency

router = Router("collection", errors=[404])

_Cursor = Annotated[
    str,
    Query(
        description="The `next_cursor` of the previous page.",
        json_schema_extra={"pattern": "^([0-9]{1,18}-[0-9]{1,18})?$"},  # the search validates it
    ),
]


@router.get("/v1/faces", "find", FacePage)
def find_faces(
    service: ServiceDependency,
    query: SearchQuery,
    limit: Limit = 100,
    cursor: _Cursor = "",
    stranger_rate: StrangerRate = 0.01,
    top_k: TopK = 0,
) -> JSONResponse:
    """List indexed faces with their current names. Several people must be visible together."""
    search = create_search(service.resources, stranger_rate, top_k or None)
    page = find_page(search, query, limit, cursor)
    faces = _describe_faces(service, page.sightings)
    return JSONResponse(FacePage(faces, page.next_cursor))


@router.post("/v1/search", "find_like", FacePage, errors=[429])
async def find_faces_like_upload(
    service: ServiceDependency,
    query: SearchQuery,
    body: Annotated[parameters.Upload, File()],
    face: Annotated[int, Query(ge=0, description="The `face_number`; 0 for the primary.")] = 0,
    limit: Limit = 100,
    cursor: _Cursor = "",
    stranger_rate: StrangerRate = 0.01,
    top_k: TopK = 0,
) -> JSONResponse:
    """List the indexed faces of the person in an upload, which is not stored."""
    if query.example or query.cluster_id:
        raise UsageError("an upload cannot be combined with like or cluster")

    def find_upload(source_list: SourceList) -> JSONResponse:
        example = extract_example(service.resources, source_list.sources[0], face or None)
        example_query = replace(query, example=example)
        return find_faces(service, example_query, limit, cursor, stranger_rate, top_k)

    return await service.process_uploads(find_upload, body.file)


@router.get("/v1/faces/summary", "summary", schemas.SearchSummary)
def summarize_faces(
    service: ServiceDependency, query: SearchQuery, stranger_rate: StrangerRate = 0.01
) -> JSONResponse:
    """Count the files of a search by year and directory. It lists the 1,000 fullest directories."""
    return JSONResponse(summarize_search(create_search(service.resources, stranger_rate), query))


@router.get("/v1/faces/uncertain", "uncertain", list[FoundFace])
def find_uncertain_faces(
    service: ServiceDependency,
    files: FileQuery,
    person_ids: PersonIds,
    uploads: parameters.IncludeUploads = False,
    limit: Limit = 100,
    top_k: TopK = 0,
) -> JSONResponse:
    """List the faces to review. Doubtful XMP tags precede the answers that settle the most."""
    get_person_names(service.gallery, person_ids)
    query = replace(files, person_ids=frozenset(person_ids), include_uploads=uploads)
    faces = list_review_queue(create_search(service.resources, top_k=top_k or None), query, limit)
    return JSONResponse(_describe_faces(service, faces))


@router.get("/v1/faces/{face}", "face", FoundFace)
def get_face(service: ServiceDependency, face_id: FaceId, top_k: TopK = 0) -> JSONResponse:
    """Return the current result of an indexed face."""
    [face] = service.resources.store.collection.get_faces([face_id])
    rows = match_file(create_search(service.resources, top_k=top_k or None), face.file_id)
    if not (rows := [row for row in rows if row.face_id == face_id]):
        raise NotFoundError(f"there is no indexed face {face_id}")
    return JSONResponse(_describe_faces(service, rows)[0])


@router.get("/v1/kept/{file}/clusters", "file_clusters", list[list[int]])
def cluster_file_faces(service: ServiceDependency, file_id: FileId) -> JSONResponse:
    """Partition the ids of the faces of one file by person, without regard to names."""
    return JSONResponse(clusters.cluster_file_faces(create_search(service.resources), file_id))


@router.get("/v1/kept/{file}/faces", "file_faces", list[FoundFace])
def list_file_faces(
    service: ServiceDependency, file_id: FileId, stranger_rate: StrangerRate = 0.01, top_k: TopK = 0
) -> JSONResponse:
    """List all faces of an indexed file, including the ignored ones."""
    faces = match_file(create_search(service.resources, stranger_rate, top_k or None), file_id)
    return JSONResponse(_describe_faces(service, faces))


def _describe_faces(service: Service, rows: Collection[records.Sighting]) -> list[FoundFace]:
    labels = load_labels(service.gallery, [row.face_id for row in rows if row.face_id is not None])
    live_ids = service.resources.store.sightings.list_file_ids({row.file_id or 0 for row in rows})
    return [
        FoundFace.from_record(
            row,
            close_call=row.close_call,
            file_id=row.file_id,
            labels=each,
            is_live=row.file_id in live_ids,
        )
        for row, each in zip(rows, labels, strict=True)
    ]

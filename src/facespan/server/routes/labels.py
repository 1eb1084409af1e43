"""Routes that search the collection and label its faces. No route takes a path.

Class names are OpenAPI schema names and field names are JSON keys, so both are public API.
"""

from collections.abc import Collection
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field, StrictBool

from facespan import records
from facespan.collection import clusters
from facespan.collection import records as collection_records
from facespan.collection.labeling import select_update, update_labels
from facespan.collection.queries import create_search, match_file
from facespan.errors import NotFoundError
from facespan.gallery import Gallery
from facespan.server import schemas
from facespan.server.parameters import (
    BodyId,
    ClusterId,
    FaceId,
    FileId,
    Force,
    Ignored,
    IncludeUploads,
    Limit,
    PersonIds,
    PersonName,
    RequestBody,
    Revision,
    StrangerRate,
    TopK,
    Unknown,
)
from facespan.server.responses import JSONResponse, declare_errors
from facespan.server.schemas import FacePage, FoundFace, LabelChange
from facespan.server.service import ServiceDependency

MAX_FACES_PER_REQUEST = 100_000

router = APIRouter(tags=["collection"], responses=declare_errors(404))

_FaceIds = Annotated[list[BodyId], Field(max_length=MAX_FACES_PER_REQUEST)]
_Cursor = Annotated[
    str,
    Query(
        description="The `next_cursor` of the previous page.",
        json_schema_extra={"pattern": "^([0-9]{1,18}-[0-9]{1,18})?$"},  # the search validates it
    ),
]


class _Action(RequestBody):
    name: Annotated[PersonName | None, Field(description="The faces show this person.")] = None
    reject: Annotated[PersonName | None, Field(description="They do not show this person.")] = None
    ignore: StrictBool = False
    clear: StrictBool = False


class ClusterLabeling(_Action):
    """Exactly one of `name`, `reject`, `ignore` and `clear`, for the faces of a cluster."""

    without: Annotated[_FaceIds, Field(default_factory=list, description="The faces to exclude.")]
    revision: Revision = None


class NewLabels(RequestBody):
    """All labels of one face."""

    face_id: BodyId
    name: PersonName | None = None
    rejected: list[PersonName] = Field(default_factory=list)
    ignored: StrictBool = False

    def to_record(self) -> collection_records.FaceLabels:
        """Return the library's record of these labels."""
        rejected = tuple(self.rejected)
        return collection_records.FaceLabels(self.face_id, self.name, rejected, self.ignored)


_LabelsList = Annotated[list[NewLabels], Field(max_length=MAX_FACES_PER_REQUEST)]
_Expected = Annotated[
    _LabelsList,
    Field(default_factory=list, description="Change nothing if a face now has other labels."),
]


class FaceLabeling(_Action):
    """Faces, and exactly one of `name`, `reject`, `ignore` and `clear`."""

    faces: Annotated[_FaceIds, Field(min_length=1)]
    expected: _Expected


class LabelReplacement(RequestBody):
    """The labels to set, such as the `previous` of a change."""

    labels: _LabelsList
    expected: _Expected


@router.get("/v1/faces", operation_id="find", response_model=FacePage)
def find_faces(
    service: ServiceDependency,
    person_ids: PersonIds,
    unknown: Unknown = False,
    ignored: Ignored = False,
    uploads: IncludeUploads = False,
    limit: Limit = 100,
    cursor: _Cursor = "",
    stranger_rate: StrangerRate = 0.01,
    top_k: TopK = 0,
) -> JSONResponse:
    """List indexed faces with their current names. Several people must be visible together."""
    page = service.gallery.find_face_page(
        people=get_person_names(service.gallery, person_ids),
        unknown=unknown,
        ignored=ignored,
        uploads=uploads,
        stranger_rate=stranger_rate,
        limit=limit,
        cursor=cursor,
        top_k=top_k or None,
    )
    return JSONResponse(
        FacePage(_describe_faces(service.gallery, page.sightings), page.next_cursor)
    )


@router.get("/v1/faces/uncertain", operation_id="uncertain", response_model=list[FoundFace])
def find_uncertain_faces(
    service: ServiceDependency,
    person_ids: PersonIds,
    uploads: IncludeUploads = False,
    limit: Limit = 100,
    top_k: TopK = 0,
) -> JSONResponse:
    """List doubtful XMP tags, then uncertain faces by how many results an answer would settle."""
    names = get_person_names(service.gallery, person_ids)
    faces = service.gallery.find_uncertain_faces(
        people=names, uploads=uploads, limit=limit, top_k=top_k or None
    )
    return JSONResponse(_describe_faces(service.gallery, faces))


@router.get("/v1/faces/{face}", operation_id="face", response_model=FoundFace)
def get_face(service: ServiceDependency, face_id: FaceId, top_k: TopK = 0) -> JSONResponse:
    """Return the current result of an indexed face."""
    [face] = service.resources.store.collection.get_faces([face_id])
    rows = match_file(create_search(service.resources, top_k=top_k or None), face.file_id)
    [body] = _describe_faces(service.gallery, [row for row in rows if row.face_id == face_id])
    return JSONResponse(body)


@router.get(
    "/v1/kept/{file}/clusters", operation_id="file_clusters", response_model=list[list[int]]
)
def cluster_file_faces(service: ServiceDependency, file_id: FileId) -> JSONResponse:
    """Partition the ids of the faces of one file by person, without regard to names."""
    return JSONResponse(clusters.cluster_file_faces(create_search(service.resources), file_id))


@router.get("/v1/kept/{file}/faces", operation_id="file_faces", response_model=list[FoundFace])
def list_file_faces(
    service: ServiceDependency, file_id: FileId, stranger_rate: StrangerRate = 0.01, top_k: TopK = 0
) -> JSONResponse:
    """List all faces of an indexed file, including the ignored ones."""
    faces = match_file(create_search(service.resources, stranger_rate, top_k or None), file_id)
    return JSONResponse(_describe_faces(service.gallery, faces))


@router.get("/v1/faces/{face}/labels", operation_id="labels", response_model=schemas.FaceLabels)
def get_labels(service: ServiceDependency, face_id: FaceId) -> JSONResponse:
    """Return the labels of a face."""
    return JSONResponse(service.gallery.get_labels(face_id)[0])


@router.post(
    "/v1/labels", operation_id="label", response_model=LabelChange, responses=declare_errors(409)
)
def label_faces(
    service: ServiceDependency, body: FaceLabeling, force: Force = False
) -> JSONResponse:
    """Name, reject or ignore faces, or clear their labels. Naming also enrolls the good faces."""
    resources = service.resources
    update = select_update(resources.store, body.name, body.reject, body.ignore, body.clear)
    expected = map(NewLabels.to_record, body.expected)
    change = update_labels(resources, body.faces, update, force=force, expected=expected)
    return JSONResponse(change)


@router.put(
    "/v1/labels",
    operation_id="set_labels",
    response_model=LabelChange,
    responses=declare_errors(409),
)
def set_labels(service: ServiceDependency, body: LabelReplacement) -> JSONResponse:
    """Replace the labels of faces, as to undo a change."""
    change = service.gallery.set_labels(
        map(NewLabels.to_record, body.labels), expected=map(NewLabels.to_record, body.expected)
    )
    return JSONResponse(change)


@router.post(
    "/v1/clusters/{cluster}/labels",
    operation_id="label_cluster",
    response_model=LabelChange,
    responses=declare_errors(409),
)
def label_cluster(
    service: ServiceDependency,
    cluster_id: ClusterId,
    body: ClusterLabeling,
    force: Force = False,
    check: Annotated[
        bool, Query(description="Change nothing if the faces seem to show another person.")
    ] = False,
) -> JSONResponse:
    """Name, reject or ignore the faces of a cluster, or clear their labels."""
    change = service.gallery.label_cluster(
        cluster_id,
        body.name,
        reject=body.reject,
        ignore=body.ignore,
        clear=body.clear,
        without=body.without,
        revision=body.revision,
        check_identity=check,
        force=force,
    )
    return JSONResponse(change)


def load_labels(gallery: Gallery, face_ids: list[int]) -> list[schemas.FaceLabels]:
    """Return the labels of each of `face_ids`, in their order."""
    labels = {each.face_id: each for each in gallery.get_labels(face_ids)} if face_ids else {}
    return [schemas.FaceLabels.from_record(labels[face_id]) for face_id in face_ids]


def _describe_faces(gallery: Gallery, rows: Collection[records.Sighting]) -> list[FoundFace]:
    labels = load_labels(gallery, [row.face_id for row in rows if row.face_id is not None])
    return [
        FoundFace.from_record(row, close_call=row.close_call, file_id=row.file_id, labels=each)
        for row, each in zip(rows, labels, strict=True)
    ]


def get_person_names(gallery: Gallery, person_ids: list[int]) -> list[str]:
    """Return the names of `person_ids` in `gallery`; raise `NotFoundError` if one is missing."""
    names = gallery.names(person_ids)
    if missing_ids := set(person_ids) - names.keys():
        raise NotFoundError(f"there is no person with id {min(missing_ids)}")
    return [*names.values()]

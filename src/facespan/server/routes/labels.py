"""Routes that label the faces of the collection. No route takes a path."""

from typing import Annotated

from fastapi import Query
from pydantic import Field, StrictBool

from facespan.collection import records as collection_records
from facespan.collection.labeling import select_update, update_labels
from facespan.gallery import Gallery
from facespan.server import parameters, schemas
from facespan.server.parameters import BodyId, FaceId, FileId, Force, PersonName, RequestBody
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.schemas import LabelChange
from facespan.server.service import ServiceDependency

MAX_FACES_PER_REQUEST = 100_000

router = Router("collection", errors=[404])

_Coordinate = Annotated[float, Field(strict=True, gt=-1e7, lt=1e7)]
_FaceIds = Annotated[list[BodyId], Field(max_length=MAX_FACES_PER_REQUEST)]


class _Action(RequestBody):
    name: Annotated[PersonName | None, Field(description="The faces show this person.")] = None
    reject: Annotated[PersonName | None, Field(description="They do not show this person.")] = None
    ignore: StrictBool = False
    clear: StrictBool = False


class ClusterLabeling(_Action):
    """Exactly one of `name`, `reject`, `ignore` and `clear`, for the faces of a cluster."""

    without: Annotated[_FaceIds, Field(default_factory=list, description="The faces to exclude.")]
    revision: parameters.Revision = None


class NewLabels(RequestBody):
    """All labels of one face."""

    face_id: BodyId
    name: PersonName | None = None
    rejected: list[PersonName] = Field(default_factory=list)
    ignored: StrictBool = False

    def to_record(self) -> collection_records.FaceLabels:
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


class DrawnFace(RequestBody):
    """A box in pixels of the upright original, and its person. A video requires `time`."""

    box: Annotated[
        list[_Coordinate], Field(min_length=4, max_length=4, description="x, y, width, height.")
    ]
    name: PersonName
    page: BodyId | None = None
    time: Annotated[_Coordinate, Field(ge=0)] | None = None


@router.post("/v1/kept/{file}/faces", "add_face", LabelChange)
def add_face(service: ServiceDependency, file_id: FileId, body: DrawnFace) -> JSONResponse:
    """Name the face in a box, also if the detector missed it."""
    change = service.gallery.add_face(file_id, body.box, body.name, page=body.page, time=body.time)
    return JSONResponse(change)


@router.get("/v1/faces/{face}/labels", "labels", schemas.FaceLabels)
def get_labels(service: ServiceDependency, face_id: FaceId) -> JSONResponse:
    """Return the labels of a face."""
    return JSONResponse(service.gallery.get_labels(face_id)[0])


@router.post("/v1/labels", "label", LabelChange, errors=[409])
def label_faces(
    service: ServiceDependency, body: FaceLabeling, force: Force = False
) -> JSONResponse:
    """Name, reject or ignore faces, or clear their labels. Naming also enrolls the good faces."""
    resources = service.resources
    update = select_update(resources.store, body.name, body.reject, body.ignore, body.clear)
    expected = map(NewLabels.to_record, body.expected)
    change = update_labels(resources, body.faces, update, force=force, expected=expected)
    return JSONResponse(change)


@router.put("/v1/labels", "set_labels", LabelChange, errors=[409])
def set_labels(service: ServiceDependency, body: LabelReplacement) -> JSONResponse:
    """Replace the labels of faces, as to undo a change."""
    change = service.gallery.set_labels(
        map(NewLabels.to_record, body.labels), expected=map(NewLabels.to_record, body.expected)
    )
    return JSONResponse(change)


@router.post("/v1/clusters/{cluster}/labels", "label_cluster", LabelChange, errors=[409])
def label_cluster(
    service: ServiceDependency,
    cluster_id: parameters.ClusterId,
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

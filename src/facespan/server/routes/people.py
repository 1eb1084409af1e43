"""Routes for people and their samples. Paths contain ids, so names need no URL escaping."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, File, HTTPException, Query, Response

from facespan.errors import ConflictError, DataError, LimitError, MediaError, NotFoundError
from facespan.gallery import Gallery
from facespan.media.sources.discovery import SourceList
from facespan.person_names import compute_name_key
from facespan.records import EnrollmentFailure, EnrollmentResult, Person
from facespan.server import parameters, schemas
from facespan.server.parameters import Cropped, Force, PersonId, SampleId
from facespan.server.responses import JSONResponse, declare_errors, declare_media_types
from facespan.server.search_parameters import get_person_names
from facespan.server.service import ServiceDependency

router = APIRouter(tags=["people"])

_KeepFaces = Annotated[bool, Query(description="Keep all indexed faces, as unknown faces.")]


@router.post(
    "/v1/enroll",
    operation_id="enroll",
    response_model=schemas.Enrolment,
    responses=declare_errors(429),
)
async def enroll_uploads(
    service: ServiceDependency,
    body: Annotated[parameters.NamedUploads, File()],
    face: Annotated[int, Query(ge=0, description="The Nth face from the left, or track N.")] = 0,
    force: Force = False,
    cropped: Cropped = False,
    crops: Annotated[bool, Query(description="Store face crops, which reindex needs.")] = True,
) -> JSONResponse:
    """Enroll images or videos of one person. The response lists refused inputs with reasons."""

    def enroll_sources(source_list: SourceList) -> EnrollmentResult:
        try:
            return service.gallery.enroll(
                body.name, source_list, cropped=cropped, crops=crops, face=face or None, force=force
            )
        except LimitError:
            raise
        except (DataError, MediaError) as error:
            if not source_list.is_single_input:
                raise
            failure = EnrollmentFailure.from_error(source_list.sources[0].file, error)
            return EnrollmentResult(body.name, refused=(failure,))

    result = await service.process_uploads(enroll_sources, body.file)
    return JSONResponse(result)


@router.get("/v1/people", operation_id="people", response_model=list[schemas.Person])
def list_people(service: ServiceDependency) -> JSONResponse:
    """List all enrolled people."""
    return JSONResponse(service.gallery.people())


@router.patch(
    "/v1/people/{person}",
    operation_id="rename",
    response_model=schemas.Person,
    responses=declare_errors(404, 409),
)
def rename_person(
    service: ServiceDependency, person_id: PersonId, body: parameters.Renaming
) -> JSONResponse:
    """Rename a person. After a merge, the response is the person who remains."""
    gallery = service.gallery
    try:
        gallery.rename(_get_person_name(gallery, person_id), body.name, merge=body.merge)
    except ConflictError as error:
        raise HTTPException(409, str(error)) from None
    return JSONResponse(_find_person(gallery, body.name))


@router.post(
    "/v1/people/{person}/undo-merge",
    operation_id="undo_merge",
    response_model=schemas.Person,
    responses=declare_errors(404, 409),
)
def undo_merge(
    service: ServiceDependency, person_id: PersonId, body: parameters.Naming
) -> JSONResponse:
    """Separate the person `name`, who was last merged into this one, and return them."""
    gallery = service.gallery
    try:
        gallery.undo_merge(body.name, _get_person_name(gallery, person_id))
    except ConflictError as error:
        raise HTTPException(409, str(error)) from None
    return JSONResponse(_find_person(gallery, body.name))


@router.delete(
    "/v1/people/{person}", operation_id="remove", status_code=204, responses=declare_errors(404)
)
def remove_person(
    service: ServiceDependency, person_id: PersonId, keep_faces: _KeepFaces = False
) -> None:
    """Erase a person, their labels, the faces that certainly show them and the jobs of those."""
    service.gallery.remove(_get_person_name(service.gallery, person_id), keep_faces=keep_faces)
    service.jobs.delete_stale_jobs()


@router.get(
    "/v1/people/{person}/removal",
    operation_id="removal",
    response_model=schemas.Removal,
    responses=declare_errors(404),
)
def count_removal(
    service: ServiceDependency, person_id: PersonId, keep_faces: _KeepFaces = False
) -> JSONResponse:
    """Count what erasing a person would erase, and list the uncertain matches that would remain."""
    name = _get_person_name(service.gallery, person_id)
    return JSONResponse(service.gallery.count_removal(name, keep_faces=keep_faces))


@router.get(
    "/v1/people/{person}/metadata",
    operation_id="metadata",
    response_model=dict[str, Any],
    responses=declare_errors(404),
)
def get_metadata(service: ServiceDependency, person_id: PersonId) -> JSONResponse:
    """Return a person's metadata, which is an empty object by default."""
    return JSONResponse(service.gallery.get_metadata(_get_person_name(service.gallery, person_id)))


@router.put(
    "/v1/people/{person}/metadata",
    operation_id="set_metadata",
    response_model=dict[str, Any],
    responses=declare_errors(404),
)
def set_metadata(
    service: ServiceDependency, person_id: PersonId, metadata: Annotated[dict[str, Any], Body()]
) -> JSONResponse:
    """Replace a person's metadata with a JSON object of at most 16 KiB."""
    service.gallery.set_metadata(_get_person_name(service.gallery, person_id), metadata)
    return JSONResponse(metadata)


@router.get(
    "/v1/people/{person}/samples",
    operation_id="samples",
    response_model=list[schemas.Sample],
    responses=declare_errors(404),
)
def list_samples(service: ServiceDependency, person_id: PersonId) -> JSONResponse:
    """List a person's samples."""
    samples = service.gallery.samples(_get_person_name(service.gallery, person_id))
    return JSONResponse(samples)


@router.patch(
    "/v1/people/{person}/samples/{sample}",
    operation_id="move",
    response_model=schemas.Person,
    responses=declare_errors(404),
)
def move_sample(
    service: ServiceDependency, person_id: PersonId, sample_id: SampleId, body: parameters.Naming
) -> JSONResponse:
    """Reassign a sample to the named person, who is created if necessary."""
    gallery = service.gallery
    gallery.move(_get_person_name(gallery, person_id), sample_id, body.name)
    return JSONResponse(_find_person(gallery, body.name))


@router.delete(
    "/v1/people/{person}/samples/{sample}",
    operation_id="remove_sample",
    status_code=204,
    responses=declare_errors(404),
)
def remove_sample(service: ServiceDependency, person_id: PersonId, sample_id: SampleId) -> None:
    """Erase one sample, and a person who has no other sample or label. Indexed faces remain."""
    service.gallery.remove(_get_person_name(service.gallery, person_id), sample=sample_id)
    service.jobs.delete_stale_jobs()


@router.get(
    "/v1/samples/{sample}/crop",
    operation_id="crop",
    response_class=Response,
    responses=declare_media_types("image/jpeg") | declare_errors(404),
)
def get_sample_crop(service: ServiceDependency, sample_id: SampleId) -> Response:
    """Return a sample's face crop."""
    return Response(service.gallery.crop(sample_id), media_type="image/jpeg")


def _get_person_name(gallery: Gallery, person_id: int) -> str:
    return get_person_names(gallery, [person_id])[0]


def _find_person(gallery: Gallery, name: str) -> Person:
    key = compute_name_key(name)
    if people := [person for person in gallery.people() if compute_name_key(person.name) == key]:
        return min(people, key=lambda person: (person.name != name, person.id))
    raise NotFoundError(f"person {name!r} was removed or renamed concurrently")

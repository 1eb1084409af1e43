"""Routes for people and their samples. Paths contain ids, so names need no URL escaping."""

from typing import Annotated, Any

from fastapi import Body, File, HTTPException, Query, Response

from facespan.errors import ConflictError, DataError, LimitError, MediaError, NotFoundError
from facespan.gallery import Gallery
from facespan.media.sources.discovery import SourceList
from facespan.person_names import compute_name_key
from facespan.records import EnrollmentFailure, EnrollmentResult, Person
from facespan.server import parameters, schemas
from facespan.server.parameters import Cropped, Force, PersonId, SampleId
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.search_parameters import get_person_names
from facespan.server.service import ServiceDependency

router = Router("people")

_KeepFaces = Annotated[bool, Query(description="Keep all indexed faces, as unknown faces.")]


@router.post("/v1/enroll", "enroll", schemas.Enrolment, errors=[429])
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

    return JSONResponse(await service.process_uploads(enroll_sources, body.file))


@router.get("/v1/people", "people", list[schemas.Person])
def list_people(service: ServiceDependency) -> JSONResponse:
    """List all enrolled people."""
    return JSONResponse(service.gallery.people())


@router.patch("/v1/people/{person}", "rename", schemas.Person, errors=[409])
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


@router.post("/v1/people/{person}/undo-merge", "undo_merge", schemas.Person, errors=[409])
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


@router.delete("/v1/people/{person}", "remove")
def remove_person(
    service: ServiceDependency, person_id: PersonId, keep_faces: _KeepFaces = False
) -> None:
    """Erase a person. Their labels, their certain faces and the jobs of those are erased too."""
    service.gallery.remove(_get_person_name(service.gallery, person_id), keep_faces=keep_faces)
    service.jobs.delete_stale_jobs()


@router.get("/v1/people/{person}/removal", "removal", schemas.Removal)
def count_removal(
    service: ServiceDependency, person_id: PersonId, keep_faces: _KeepFaces = False
) -> JSONResponse:
    """Count what erasing a person would erase. The `uncertain` matches would remain."""
    name = _get_person_name(service.gallery, person_id)
    return JSONResponse(service.gallery.count_removal(name, keep_faces=keep_faces))


@router.get("/v1/people/{person}/metadata", "metadata", dict[str, Any])
def get_metadata(service: ServiceDependency, person_id: PersonId) -> JSONResponse:
    """Return a person's metadata, which is an empty object by default."""
    return JSONResponse(service.gallery.get_metadata(_get_person_name(service.gallery, person_id)))


@router.put("/v1/people/{person}/metadata", "set_metadata", dict[str, Any])
def set_metadata(
    service: ServiceDependency, person_id: PersonId, metadata: Annotated[dict[str, Any], Body()]
) -> JSONResponse:
    """Replace a person's metadata with a JSON object of at most 16 KiB."""
    service.gallery.set_metadata(_get_person_name(service.gallery, person_id), metadata)
    return JSONResponse(metadata)


@router.get("/v1/people/{person}/samples", "samples", list[schemas.Sample])
def list_samples(service: ServiceDependency, person_id: PersonId) -> JSONResponse:
    """List a person's samples."""
    return JSONResponse(service.gallery.samples(_get_person_name(service.gallery, person_id)))


@router.patch("/v1/people/{person}/samples/{sample}", "move", schemas.Person)
def move_sample(
    service: ServiceDependency, person_id: PersonId, sample_id: SampleId, body: parameters.Naming
) -> JSONResponse:
    """Reassign a sample to the named person, who is created if necessary."""
    gallery = service.gallery
    gallery.move(_get_person_name(gallery, person_id), sample_id, body.name)
    return JSONResponse(_find_person(gallery, body.name))


@router.delete("/v1/people/{person}/samples/{sample}", "remove_sample")
def remove_sample(service: ServiceDependency, person_id: PersonId, sample_id: SampleId) -> None:
    """Erase one sample. A person with no other sample or label is erased too; faces stay."""
    service.gallery.remove(_get_person_name(service.gallery, person_id), sample=sample_id)
    service.jobs.delete_stale_jobs()


@router.get("/v1/samples/{sample}/crop", "crop", media_types=["image/jpeg"])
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

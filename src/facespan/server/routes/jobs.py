"""Routes for background jobs: long videos and uploads for review."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, File, Query, Request, Response
from fastapi.responses import FileResponse

from facespan.errors import NotFoundError
from facespan.server import parameters, schemas
from facespan.server.jobs import Job
from facespan.server.parameters import Cropped, FileId, JobId, StrangerRate
from facespan.server.previews import PREVIEW_MEDIA_TYPES
from facespan.server.responses import JSONResponse, declare_errors, declare_media_types
from facespan.server.routes.labels import load_labels
from facespan.server.routes.media import locate_original
from facespan.server.service import Service, ServiceDependency

router = APIRouter(tags=["jobs"])


@router.post(
    "/v1/jobs",
    operation_id="start_job",
    status_code=202,
    response_model=schemas.Job,
    responses=declare_errors(429),
)
def submit_job(
    request: Request,
    service: ServiceDependency,
    body: Annotated[parameters.Upload, File()],
    stranger_rate: StrangerRate = 0.01,
    cropped: Cropped = False,
    review: Annotated[
        bool, Query(description="Index the faces temporarily and write a preview.")
    ] = False,
    top_k: parameters.TopK = 0,
) -> JSONResponse:
    """Identify one video or image in the background."""
    [upload] = body.file
    job = service.jobs.submit_job(
        upload, cropped=cropped, stranger_rate=stranger_rate, review=review, top_k=top_k or None
    )
    return _create_accepted_response(request, service, job)


@router.post(
    "/v1/kept/{file}/jobs",
    operation_id="start_file_job",
    status_code=202,
    response_model=schemas.Job,
    responses=declare_errors(404, 429),
)
def submit_file_job(request: Request, service: ServiceDependency, file_id: FileId) -> JSONResponse:
    """Write the preview and the trajectories of an indexed file in the background."""
    job = service.jobs.find_preview_job(file_id) or service.jobs.submit_indexed_file(
        locate_original(service.gallery, file_id)
    )
    return _create_accepted_response(request, service, job)


@router.get("/v1/jobs", operation_id="jobs", response_model=list[schemas.Job])
def list_jobs(service: ServiceDependency) -> JSONResponse:
    """List all jobs, oldest first."""
    bodies = []
    for job in service.jobs.list_jobs():
        with suppress(NotFoundError):  # its faces were erased concurrently
            bodies.append(_build_job_body(service, job))
    return JSONResponse(bodies)


@router.get(
    "/v1/jobs/{id}", operation_id="job", response_model=schemas.Job, responses=declare_errors(404)
)
def get_job(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """Return a job's progress and results. With `review`, each request matches its faces again."""
    return JSONResponse(_build_job_body(service, service.jobs.get_job(job_id)))


@router.delete(
    "/v1/jobs/{id}", operation_id="cancel_job", status_code=204, responses=declare_errors(404)
)
def delete_job(service: ServiceDependency, job_id: JobId) -> None:
    """Cancel a job if it is running, and erase its upload, results, preview and faces."""
    service.jobs.dismiss_job(service.jobs.get_job(job_id))


@router.get(
    "/v1/jobs/{id}/preview",
    operation_id="preview",
    response_class=Response,
    responses=declare_media_types(*PREVIEW_MEDIA_TYPES.values()) | declare_errors(404),
)
def get_preview(service: ServiceDependency, job_id: JobId) -> Response:
    """Return an upright JPEG or H.264 copy of the upload of a job with `review`."""
    job = service.jobs.get_job(job_id)
    if job.state != "done" or not job.preview:
        raise NotFoundError(f"job {job.id} has no preview")
    return FileResponse(job.directory / "preview", media_type=PREVIEW_MEDIA_TYPES[job.preview.kind])


@router.get(
    "/v1/jobs/{id}/paths",
    operation_id="paths",
    response_model=list[schemas.TrackPath],
    responses=declare_errors(404),
)
def list_trajectories(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """List the trajectory of each track of a job with `review`."""
    trajectories = service.jobs.get_job(job_id).result.trajectories
    return JSONResponse([schemas.TrackPath(track, path) for track, path in trajectories.items()])


def _create_accepted_response(request: Request, service: Service, job: Job) -> JSONResponse:
    location = f"{quote(request.scope.get('root_path', ''))}/v1/jobs/{job.id}"
    return JSONResponse(_build_job_body(service, job), 202, {"Location": location})


def _build_job_body(service: Service, job: Job) -> schemas.Job:
    status = job.get_status()  # read once, because a worker thread updates it
    sightings = service.jobs.get_sightings(job) if status["state"] == "done" else []
    face_ids = [row.face_id for row in sightings if row.face_id and job.result.file_id]
    labels = load_labels(service.gallery, face_ids)
    return schemas.Job(
        **status,
        file=job.source.file,
        sightings=[*map(schemas.Sighting.from_record, sightings)],
        faces=face_ids,
        preview=job.preview if status["state"] == "done" else None,
        file_id=job.result.file_id,
        upload=job.is_upload,
        labels=labels,
    )

"""Routes for background jobs: long videos and uploads for review."""

from contextlib import suppress
from typing import Annotated

from fastapi import File, Query, Request, Response
from fastapi.responses import FileResponse

from facespan.errors import NotFoundError
from facespan.identification.options import IdentifyOptions
from facespan.server import parameters, schemas
from facespan.server.jobs import Job
from facespan.server.parameters import Cropped, FileId, JobId, StrangerRate
from facespan.server.previews import PREVIEW_MEDIA_TYPES
from facespan.server.responses import (
    JSONResponse,
    Router,
    create_accepted_response,
)
from facespan.server.routes.labels import load_labels
from facespan.server.routes.media import locate_original
from facespan.server.service import Service, ServiceDependency

router = Router("jobs")

_Review = Annotated[bool, Query(description="Index the faces temporarily and write a preview.")]


@router.post("/v1/jobs", "start_job", schemas.Job, errors=[429], status_code=202)
def submit_job(
    request: Request,
    service: ServiceDependency,
    body: Annotated[parameters.Upload, File()],
    stranger_rate: StrangerRate = 0.01,
    cropped: Cropped = False,
    review: _Review = False,
    top_k: parameters.TopK = 0,
) -> JSONResponse:
    """Identify one video or image in the background."""
    options = IdentifyOptions(cropped=cropped, stranger_rate=stranger_rate, top_k=top_k or None)
    job = service.jobs.submit_upload(body.file[0], options, review=review)
    return create_accepted_response(request, f"/v1/jobs/{job.id}", _build_job_body(service, job))


@router.post("/v1/kept/{file}/jobs", "start_file_job", schemas.Job, errors=[429], status_code=202)
def submit_file_job(request: Request, service: ServiceDependency, file_id: FileId) -> JSONResponse:
    """Write the preview and the trajectories of an indexed file in the background."""
    job = service.jobs.find_preview_job(file_id) or service.jobs.submit_indexed_file(
        locate_original(service.gallery, file_id)
    )
    return create_accepted_response(request, f"/v1/jobs/{job.id}", _build_job_body(service, job))


@router.get("/v1/jobs", "jobs", list[schemas.Job])
def list_jobs(service: ServiceDependency) -> JSONResponse:
    """List all jobs, oldest first."""
    bodies = []
    for job in service.jobs.list_jobs():
        with suppress(NotFoundError):  # its faces were erased concurrently
            bodies.append(_build_job_body(service, job))
    return JSONResponse(bodies)


@router.get("/v1/jobs/{id}", "job", schemas.Job)
def get_job(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """Return a job's progress and results. With `review`, each request matches its faces again."""
    return JSONResponse(_build_job_body(service, service.jobs.get_job(job_id)))


@router.delete("/v1/jobs/{id}", "cancel_job")
def delete_job(service: ServiceDependency, job_id: JobId) -> None:
    """Cancel and erase a job. Its upload, results, preview and faces are erased too."""
    service.jobs.dismiss_job(service.jobs.get_job(job_id))


@router.get("/v1/jobs/{id}/preview", "preview", media_types=[*PREVIEW_MEDIA_TYPES.values()])
def get_preview(service: ServiceDependency, job_id: JobId) -> Response:
    """Return an upright JPEG or H.264 copy of the upload of a job with `review`."""
    job = service.jobs.get_job(job_id)
    if job.state != "done" or not job.preview:
        raise NotFoundError(f"job {job.id} has no preview")
    return FileResponse(job.directory / "preview", media_type=PREVIEW_MEDIA_TYPES[job.preview.kind])


@router.get("/v1/jobs/{id}/paths", "paths", list[schemas.TrackPath])
def list_trajectories(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """List the trajectory of each track of a job with `review`."""
    trajectories = service.jobs.get_job(job_id).result.trajectories
    return JSONResponse([schemas.TrackPath(track, path) for track, path in trajectories.items()])


def _build_job_body(service: Service, job: Job) -> schemas.Job:
    status = job.get_status()  # read once, because a worker thread updates it
    sightings = service.jobs.get_sightings(job) if status["state"] == "done" else []
    face_ids = [row.face_id for row in sightings if row.face_id and job.result.file_id]
    return schemas.Job(
        **status,
        file=job.source.file,
        sightings=[*map(schemas.Sighting.from_record, sightings)],
        faces=face_ids,
        preview=job.preview if status["state"] == "done" else None,
        file_id=job.result.file_id,
        upload=job.is_upload,
        labels=load_labels(service.gallery, face_ids),
    )

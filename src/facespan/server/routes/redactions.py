"""Routes for redaction: find the masks of an upload, edit them and render a copy."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, File, HTTPException, Path, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import Field, StrictBool

from facespan.errors import NotFoundError, UsageError
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.redaction.mask_file import MaskDocument, format_mask_file
from facespan.redaction.masks import Keyframe
from facespan.redaction.records import ReviewItem
from facespan.redaction.rendering import Style
from facespan.server import parameters, schemas
from facespan.server.jobs import check_job_source
from facespan.server.previews import PREVIEW_MEDIA_TYPES, render_still
from facespan.server.redactions import RedactionJob, RedactionTask
from facespan.server.responses import (
    JSONResponse,
    Router,
    create_accepted_response,
    create_image_response,
)
from facespan.server.service import Service, ServiceDependency
from facespan.server.temporary_storage import save_upload

router = Router("redactions", errors=[404, 409, 429])

_MAX_IMAGE_SIDE = 4096
_MASKS_BODY = {  # the route reads it as bytes, to accept what the command accepts
    "required": True,
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/MaskDocument"}}},
}


class Following(Keyframe):
    """A box in the frame at `time`. Without `backward`, it is followed only to later frames."""

    time: Annotated[float, Field(ge=0, le=1e7, strict=True)]
    backward: StrictBool = True


class Moment(schemas.RecordBody, record=ReviewItem):
    """A moment to check."""

    reason: str


@dataclass
class RedactionPerson(schemas.ResponseBody):
    """A person in the file, with `name` if enrolled. To show them, unhide the masks `mask_ids`."""

    name: str | None
    mask_ids: tuple[int, ...]


@dataclass
class JobStatus(schemas.ResponseBody):
    """The fields of `BackgroundJob.get_status`."""

    id: str
    state: schemas.JobState
    progress: float
    error: str | None
    reason_code: str | None
    expires: float | None


@dataclass
class Redaction(JobStatus):
    """An upload to redact. Once it is `done`, `moments` starts with the most important one."""

    file: str | None
    preview: schemas.Preview | None
    page_count: int
    people: list[RedactionPerson]
    moments: list[Moment]


@dataclass
class TimedBox(schemas.ResponseBody):
    """A keyframe of a mask."""

    time: float | None
    box: Box


@dataclass
class Task(JobStatus):
    """A following, whose result is `keyframes`, or a rendering, whose result is a copy."""

    keyframes: list[TimedBox]
    moments: list[Moment]


def _get_job(service: ServiceDependency, job_id: parameters.JobId) -> RedactionJob:
    job = service.job_queue.get_job(RedactionJob, job_id)
    service.job_queue.renew_job(job)
    return job


AnyJob = Annotated[RedactionJob, Depends(_get_job)]


def _get_done_job(job: AnyJob) -> RedactionJob:
    if job.state != "done":
        raise HTTPException(409, f"the redaction is {job.state}, so it has no masks")
    return job


def _get_task(
    service: ServiceDependency, job: AnyJob, task_id: Annotated[str, Path(alias="task")]
) -> RedactionTask:
    if (task := service.job_queue.get_job(RedactionTask, task_id)).parent is not job:
        raise NotFoundError(f"task {task.id} belongs to another redaction")
    return task


async def _read_body(request: Request) -> bytes:
    return await request.body()


DoneJob = Annotated[RedactionJob, Depends(_get_done_job)]
AnyTask = Annotated[RedactionTask, Depends(_get_task)]


@router.post("/v1/redactions", "start_redaction", Redaction, status_code=202)
def submit_redaction(
    request: Request, service: ServiceDependency, body: Annotated[parameters.Upload, File()]
) -> JSONResponse:
    """Find the masks of one image or video in the background. Every face starts hidden."""
    [upload] = body.file
    with service.job_queue.create_directory() as directory:
        path = save_upload(upload, directory / "upload")
        source = Source(path, upload.filename, max_seconds=service.limits.job_seconds)
        job = RedactionJob(path, source, check_job_source(source), directory=directory)
        service.job_queue.submit_job(
            job, lambda job: job.find_masks(service.resources), is_long=job.is_video
        )
    redaction = _build_redaction(service, job)
    return create_accepted_response(request, f"/v1/redactions/{job.id}", redaction)


@router.get("/v1/redactions", "redactions", list[Redaction])
def list_redactions(service: ServiceDependency) -> JSONResponse:
    """List all redactions, oldest first."""
    jobs = service.job_queue.list_jobs(RedactionJob)
    return JSONResponse([_build_redaction(service, job) for job in jobs])


@router.get("/v1/redactions/{id}", "redaction", Redaction)
def get_redaction(service: ServiceDependency, job: AnyJob) -> JSONResponse:
    """Return the progress of a redaction, its people and its moments to check."""
    return JSONResponse(_build_redaction(service, job))


@router.delete("/v1/redactions/{id}", "delete_redaction")
def delete_redaction(service: ServiceDependency, job: AnyJob) -> None:
    """Cancel a redaction and its tasks, and erase its upload, masks and copy."""
    service.job_queue.delete_job(job)


@router.get(
    "/v1/redactions/{id}/preview", "redaction_preview", media_types=[*PREVIEW_MEDIA_TYPES.values()]
)
def get_preview(job: DoneJob, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    """Return a preview without masks. It is an upright H.264 video, or a JPEG of one page."""
    if job.is_video:
        return FileResponse(job.path.with_name("preview"), media_type=PREVIEW_MEDIA_TYPES["clip"])
    return create_image_response(*render_still(job.source, _MAX_IMAGE_SIDE, page=page))


@router.get("/v1/redactions/{id}/frames", "frame_times", list[float])
def list_frame_times(job: DoneJob) -> JSONResponse:
    """List the time in seconds of each frame of a video."""
    return JSONResponse(job.frame_times)


@router.get(
    "/v1/redactions/{id}/people/{index}/portrait", "redaction_portrait", media_types=["image/jpeg"]
)
def get_portrait(job: DoneJob, index: Annotated[int, Path(ge=0)]) -> Response:
    """Return the best face of the person at `index` in `people`."""
    if index >= len(job.portraits):
        raise NotFoundError(f"no person at index {index}")
    return Response(job.portraits[index], media_type="image/jpeg")


@router.get("/v1/redactions/{id}/masks", "masks", MaskDocument)
def get_masks(service: ServiceDependency, job: DoneJob) -> Response:
    """Return the current masks. The format is that of `facespan redact --save-masks`."""
    entry, names = job.entry, job.get_current_names(service.resources.store)
    masks = [m.model_copy(update={"name": names.get(m.name, m.name)}) for m in entry.masks]
    text = format_mask_file([entry.model_copy(update={"masks": masks})])
    return Response(text.encode(errors="replace"), media_type="application/json")


@router.put(
    "/v1/redactions/{id}/masks", "replace_masks", openapi_extra={"requestBody": _MASKS_BODY}
)
def replace_masks(job: DoneJob, content: Annotated[bytes, Depends(_read_body)]) -> None:
    """Replace all masks with those of a mask file, which must list the upload."""
    job.load_masks(content)


@router.post("/v1/redactions/{id}/following", "follow_box", Task, status_code=202)
def submit_following(
    request: Request, service: ServiceDependency, job: DoneJob, body: Following
) -> JSONResponse:
    """Follow a box through its shot in the background. This changes no mask."""
    if not job.is_video:
        raise UsageError("a box can be followed only in a video")
    task = service.job_queue.submit_job(
        RedactionTask(parent=job),
        lambda task: task.follow_box(body.time, body.box, body.backward),
        is_long=True,
    )
    return _create_task_response(request, task)


@router.post("/v1/redactions/{id}/rendering", "render_copy", Task, status_code=202)
def submit_rendering(
    request: Request, service: ServiceDependency, job: DoneJob, style: Style = "blur"
) -> JSONResponse:
    """Render the current masks in the background. This erases the previous copy."""
    queue = service.job_queue
    for task in queue.list_jobs(RedactionTask):
        if task.parent is job and task.entry:
            queue.delete_job(task)
    with queue.create_directory() as directory:
        task = RedactionTask(entry=job.entry, parent=job, directory=directory)
        queue.submit_job(task, lambda task: task.render_copy(style), is_long=job.is_video)
    return _create_task_response(request, task)


@router.get("/v1/redactions/{id}/tasks/{task}", "task", Task)
def get_task(task: AnyTask) -> JSONResponse:
    """Return the progress and the result of a following or a rendering."""
    return JSONResponse(_build_task(task))


@router.delete("/v1/redactions/{id}/tasks/{task}", "cancel_task")
def delete_task(service: ServiceDependency, task: AnyTask) -> None:
    """Cancel a task if it is running, and erase its result."""
    service.job_queue.delete_job(task)


@router.get(
    "/v1/redactions/{id}/tasks/{task}/copy", "redacted_copy", media_types=["video/mp4", "image/*"]
)
def get_copy(task: AnyTask) -> Response:
    """Return the copy of a finished rendering. It is refused if the masks have changed since."""
    if not task.copy_path:
        raise HTTPException(409, f"the task is {task.state}, and has no copy")
    if task.entry != task.parent.entry:
        raise HTTPException(409, "the masks changed after this copy was requested; render again")
    return FileResponse(task.copy_path, filename=task.parent.get_copy_name())


def _create_task_response(request: Request, task: RedactionTask) -> JSONResponse:
    path = f"/v1/redactions/{task.parent.id}/tasks/{task.id}"
    return create_accepted_response(request, path, _build_task(task))


def _build_redaction(service: Service, job: RedactionJob) -> Redaction:
    status = job.get_status()
    is_done, names = status["state"] == "done", job.get_current_names(service.resources.store)
    people, items = (job.list_people(), job.found.review_items) if is_done else ((), ())
    return Redaction(
        **status,
        file=job.source.file,
        preview=job.preview if is_done else None,
        page_count=job.page_count,
        people=[RedactionPerson(names.get(each.name), each.mask_ids) for each in people],
        moments=[Moment.from_record(item, reason=item.reason) for item in items],
    )


def _build_task(task: RedactionTask) -> Task:
    return Task(
        **task.get_status(),
        keyframes=[TimedBox(each.time, each.box) for each in task.keyframes],
        moments=[Moment.from_record(item, reason=item.reason) for item in task.review_items],
    )

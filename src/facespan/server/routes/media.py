"""Routes that render images and video frames. A file is addressed by id, never by path."""

from pathlib import Path
from typing import Annotated

from fastapi import File, Query, Response

from facespan.errors import MediaError, NotFoundError
from facespan.gallery import Gallery
from facespan.media.sources.source import Source
from facespan.server import parameters, schemas
from facespan.server.parameters import FileId
from facespan.server.previews import render_still
from facespan.server.responses import (
    JSONResponse,
    Router,
    create_image_response,
)
from facespan.server.service import ServiceDependency

router = Router("media")

_MaxSide = Annotated[
    int, Query(alias="size", ge=16, le=16384, description="The maximum width and height.")
]


@router.get("/v1/kept/{file}/image", "file_image", media_types=["image/jpeg"])
def get_file_image(
    service: ServiceDependency,
    file_id: FileId,
    time: Annotated[float, Query(ge=0, le=1e7, description="The time of a video's frame.")] = 0,
    page: Annotated[int, Query(ge=1, description="The page of a multi-page image.")] = 1,
    max_side: _MaxSide = 1920,
) -> Response:
    """Return an indexed image or frame. `X-Original-Size` is the size to which boxes refer."""
    job = service.jobs.find_preview_job(file_id)
    image: Path | bytes
    if frame := service.gallery.kept.get_frame(file_id):
        image, original_size = frame, None
    elif job and job.preview and not service.gallery.kept.get_paths(file_id):
        image, original_size = job.directory / "preview", (job.preview.width, job.preview.height)
    else:
        image, original_size = locate_original(service.gallery, file_id), None
    try:
        content, size = render_still(Source(image), max_side, time, page)
    except MediaError as error:  # the request is valid, but the server has no such image or frame
        raise NotFoundError(str(error)) from None
    return create_image_response(content, original_size or size)


@router.get("/v1/kept/{file}/media", "file_media", schemas.FileMedia)
def describe_file_media(service: ServiceDependency, file_id: FileId) -> JSONResponse:
    """Return whether an indexed file is a video and has a readable original."""
    if path := service.gallery.kept.locate_file(file_id):
        return JSONResponse(schemas.FileMedia(Source(path).detect_kind() == "video", True))
    preview = (job := service.jobs.find_preview_job(file_id)) and job.preview
    return JSONResponse(schemas.FileMedia(bool(preview and preview.kind == "clip"), False))


@router.post("/v1/thumbnail", "thumbnail", media_types=["image/jpeg"], errors=[429])
async def create_thumbnail(
    service: ServiceDependency, body: Annotated[parameters.Upload, File()], max_side: _MaxSide = 256
) -> Response:
    """Convert an uploaded image, or the first frame of a video, to JPEG. Nothing is stored."""
    still = await service.process_uploads(
        lambda source_list: render_still(source_list.sources[0], max_side), body.file
    )
    return create_image_response(*still)


def locate_original(gallery: Gallery, file_id: int) -> Path:
    """Return the path of `file_id` in `gallery`, or raise `NotFoundError` with the cause."""
    if path := gallery.kept.locate_file(file_id):
        return path
    if gallery.kept.get_paths(file_id):
        raise NotFoundError("the file is missing, or has changed since it was indexed")
    raise NotFoundError("the file was an upload or a live track, and its original is not stored")

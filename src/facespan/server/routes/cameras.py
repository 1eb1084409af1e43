"""Routes for supervised cameras, their events and attendance."""

import asyncio
import signal
from collections.abc import AsyncIterator
from dataclasses import astuple, fields, replace
from typing import Annotated, Literal

from fastapi import Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from facespan.cameras.attendance import identify_faces
from facespan.cameras.receivers import encode_event
from facespan.cameras.supervisor import POLL_SECONDS
from facespan.errors import GalleryError, NotFoundError
from facespan.output.row_formats import format_csv_line
from facespan.records import Attendance, CameraEvent, Sighting
from facespan.server import schemas
from facespan.server.errors import translate_error
from facespan.server.parameters import Limit, PersonIds
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.search_parameters import DateParameter, get_person_names
from facespan.server.service import ServiceDependency

router = Router("cameras")

_EVENTS_PER_QUERY = 100
_MAX_EVENT_ID = 2**53  # a stream that resumes after it has only new events


@router.get("/v1/cameras", "cameras", list[schemas.Camera])
def list_cameras(service: ServiceDependency, limit: Limit = 12) -> JSONResponse:
    """List the cameras and their states. Each has up to `limit` recent sightings."""
    events, cameras = service.resources.store.events, []
    for camera in service.camera_file.cameras:
        recent = events.list_sightings(camera.name, limit)
        results = identify_faces(service.resources, [e.face_id for e in recent if e.face_id])
        sightings = [_update_event(event, results.get(event.face_id or 0)) for event in recent]
        state = events.get_state(camera.name)
        cameras.append(schemas.Camera(camera.name, *state, camera.keep_days, sightings))
    return JSONResponse(cameras)


def _update_event(event: CameraEvent, result: Sighting | None) -> schemas.CameraEvent:
    if result:
        event = replace(event, name=result.name, person_id=result.person_id, score=result.score)
    return schemas.CameraEvent.from_record(event, face_id=result and result.face_id)


def _resolve_start_id(
    service: ServiceDependency,
    last_event_id: Annotated[
        int, Header(ge=0, description="Resume after this event; 0 replays all.")
    ] = _MAX_EVENT_ID,
) -> int:
    if not service.camera_file.cameras:
        raise NotFoundError("the service has no cameras; start it with --cameras FILE")
    return min(last_event_id, service.resources.store.events.get_last_id())


@router.get("/v1/events", "events", errors=[404], response_class=EventSourceResponse)
async def stream_events(
    service: ServiceDependency, last_id: Annotated[int, Depends(_resolve_start_id)]
) -> AsyncIterator[ServerSentEvent]:
    """Stream the events of all cameras. The data of each is a `CameraEvent`."""
    # Uvicorn waits for open responses before it announces the shutdown to the application.
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    list_events = service.resources.store.events.list_events
    yield ServerSentEvent(id=str(last_id))  # from which a client resumes if no event follows
    while not getattr(server, "should_exit", False):
        try:
            events = await run_in_threadpool(list_events, last_id, _EVENTS_PER_QUERY)
        except GalleryError as error:
            translate_error(error)  # logs it
            return
        for event in events:
            last_id = event.id
            yield ServerSentEvent(id=str(last_id), event=event.type, raw_data=encode_event(event))
        await asyncio.sleep(0 if events else POLL_SECONDS)


@router.get(
    "/v1/attendance", "attendance", list[schemas.Attendance], media_types=["text/csv"], errors=[404]
)
def list_attendance(
    service: ServiceDependency,
    person_ids: PersonIds,
    since: DateParameter = "",
    until: DateParameter = "",
    output_format: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Response:
    """List the first and last time of each person on each day. It uses the server's time zone."""
    people = get_person_names(service.gallery, person_ids)
    rows = service.gallery.find_attendance(since=since or None, until=until or None, people=people)
    if output_format == "json":
        return JSONResponse(rows)
    lines = map(format_csv_line, [[each.name for each in fields(Attendance)], *map(astuple, rows)])
    # Without a byte order mark, Excel does not read names as UTF-8.
    return Response("".join(lines).encode("utf-8-sig"), media_type="text/csv")

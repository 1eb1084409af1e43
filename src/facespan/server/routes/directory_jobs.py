"""Routes that index directories and write XMP sidecars below the roots, in the background.

Class names are OpenAPI schema names and field names are JSON keys, so both are public API.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query

from facespan import records
from facespan.collection import indexed_paths
from facespan.collection import records as collection_records
from facespan.collection.indexing import Indexer
from facespan.collection.xmp_export import export_sidecars
from facespan.errors import NotFoundError
from facespan.media.sources.paths import resolve_root
from facespan.server import schemas
from facespan.server.parameters import JobId, RequestBody
from facespan.server.responses import JSONResponse, declare_errors
from facespan.server.roots import Roots, RootsDependency, require_roots
from facespan.server.routes.directories import DirectoryWork, list_targets, lock_directories
from facespan.server.service import Service, ServiceDependency

router = APIRouter(
    tags=["directories"], dependencies=[Depends(require_roots)], responses=declare_errors(403, 404)
)


class IndexResult(schemas.RecordBody, record=collection_records.IndexResult):
    """The changes of an update, as numbers of paths."""


class XmpResult(schemas.RecordBody, record=collection_records.XmpExportResult):
    """The numbers of sidecars, and the images whose sidecar could not be written."""


@dataclass
class DirectoryJob(schemas.ResponseBody):
    """An update or an export of XMP. It has a `result` in the state `done`."""

    id: str
    kind: Literal["index", "xmp"]
    state: schemas.JobState
    progress: float
    error: str | None
    reason_code: str | None
    expires: float | None
    result: IndexResult | XmpResult | None


class NewDirectory(RequestBody):
    """An absolute path at or below a root."""

    path: str


_JOB_ROUTE: dict[str, Any] = {
    "status_code": 202,
    "response_model": DirectoryJob,
    "responses": declare_errors(409, 429),
}


@router.post("/v1/directories", operation_id="add_directory", **_JOB_ROUTE)
def add_directory(
    service: ServiceDependency, roots: RootsDependency, body: NewDirectory
) -> JSONResponse:
    """Index a directory in the background, with the options of a stored path that covers it."""
    store, path = service.resources.store, roots.validate_path(body.path)
    if not os.path.isdir(path):  # noqa: PTH112 - never raises
        raise NotFoundError(f"there is no directory {path:.1000}")
    covering = indexed_paths.narrow_path(store.paths.load_indexed_paths(), resolve_root(path))
    return _submit_update(service, roots, [covering or records.IndexedPath(path)], is_new=True)


@router.post("/v1/directories/update", operation_id="update_directories", **_JOB_ROUTE)
def update_directories(service: ServiceDependency, roots: RootsDependency) -> JSONResponse:
    """Update all indexed paths below the roots in the background."""
    if not (targets := list_targets(service, roots)):
        raise NotFoundError("no directory below the roots is indexed; add one first")
    return _submit_update(service, roots, targets, is_new=False)


@router.post("/v1/directories/xmp", operation_id="export_xmp", **_JOB_ROUTE)
def export_xmp(
    service: ServiceDependency,
    roots: RootsDependency,
    labels_only: Annotated[bool, Query(description="Omit the automatic matches.")] = False,
) -> JSONResponse:
    """Write the names in the indexed images below the roots to sidecars, in the background."""

    def run(job: DirectoryWork) -> None:
        paths = filter(service.resources.store.paths.list_file_ids_under, roots.paths)
        job.result = export_sidecars(
            service.resources,
            [*filter(roots.contains, paths)],
            labels_only=labels_only,
            stranger_rate=0.01,
            progress=lambda completed, total: job.report_progress(completed / total),
            is_allowed=roots.contains,
        )

    return _submit_job(service, DirectoryWork("xmp"), run)


@router.get("/v1/directories/jobs/{id}", operation_id="directory_job", response_model=DirectoryJob)
def get_job(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """Return the progress and the result of the latest update or export."""
    return JSONResponse(DirectoryJob(**service.job_queue.get_job(DirectoryWork, job_id).describe()))


@router.delete("/v1/directories/jobs/{id}", operation_id="cancel_directory_job", status_code=204)
def delete_job(service: ServiceDependency, job_id: JobId) -> None:
    """Stop and delete a job. Its completed work stays, and the next job continues from there."""
    service.job_queue.delete_job(service.job_queue.get_job(DirectoryWork, job_id))


def _submit_update(
    service: Service, roots: Roots, targets: list[records.IndexedPath], *, is_new: bool
) -> JSONResponse:
    def run(job: DirectoryWork) -> None:
        def report_progress(completed: float, total: float) -> None:
            job.progress = completed / total

        indexed_paths.save_paths(service.resources.store, targets if is_new else ())
        indexer = Indexer(
            service.resources,
            progress=report_progress,
            stop=job.stop_event,
            is_allowed=roots.contains,
        )
        job.result = indexer.index_paths(targets)

    return _submit_job(service, DirectoryWork("index"), run)


def _submit_job(
    service: Service, job: DirectoryWork, run: Callable[[DirectoryWork], None]
) -> JSONResponse:
    with lock_directories(service):
        # The pool of long jobs can have one thread, and a preview must not wait for hours.
        service.job_queue.submit_job(job, run, is_long=False)
    return JSONResponse(DirectoryJob(**job.describe()), 202)

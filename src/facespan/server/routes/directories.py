"""Routes that list, index and export the directories below the roots."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Query

from facespan import records
from facespan.collection import indexed_paths
from facespan.collection import records as collection_records
from facespan.collection.indexing import Indexer
from facespan.collection.xmp_export import export_sidecars
from facespan.errors import NotFoundError
from facespan.media.sources.exclusion import is_system_directory
from facespan.media.sources.paths import resolve_root
from facespan.server import schemas
from facespan.server.job_queue import BackgroundJob
from facespan.server.parameters import JobId, RequestBody
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.roots import Roots, RootsDependency, require_roots
from facespan.server.service import Service, ServiceDependency

router = Router("directories", errors=[403, 404], dependencies=[Depends(require_roots)])
job_router = Router("directories", errors=[403, 404], dependencies=[Depends(require_roots)])
_PathQuery = Annotated[str, Query(description="An absolute path at or below a root.")]
_SUBMISSION: dict[str, Any] = {"status_code": 202, "errors": [409, 429]}
_submission_lock = Lock()


class Directory(schemas.RecordBody, record=records.IndexedPath):
    """An indexed path, with the number of its distinct files. An unmounted one is not available."""

    files: int
    available: bool


@dataclass
class Directories(schemas.ResponseBody):
    """The roots, the indexed paths below them, and the id of the latest job on them."""

    roots: list[str]
    directories: list[Directory]
    job_id: str | None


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


@dataclass(eq=False)
class DirectoryWork(BackgroundJob):
    """The state of an update or an export of XMP."""

    kind: Literal["index", "xmp"]
    result: Any = None

    def to_schema(self) -> DirectoryJob:
        return DirectoryJob(**self.get_status(), kind=self.kind, result=self.result)


@router.get("/v1/directories", "directories", Directories)
def list_directories(service: ServiceDependency, roots: RootsDependency) -> JSONResponse:
    """List the roots, and the paths below them that `index` was given."""
    directories = [
        Directory.from_record(
            each,
            files=len(service.resources.store.paths.list_file_ids_under(resolve_root(each.path))),
            available=os.path.exists(each.path),  # noqa: PTH110 - never raises
        )
        for each in _list_targets(service, roots)
    ]
    jobs = service.job_queue.list_jobs(DirectoryWork)
    job_id = jobs[-1].id if jobs else None
    return JSONResponse(Directories(sorted(roots.paths), directories, job_id))


@router.get("/v1/directories/children", "subdirectories", list[str])
def list_subdirectories(roots: RootsDependency, path: _PathQuery) -> JSONResponse:
    """List the paths of the directories in a directory, without hidden ones."""
    try:
        with os.scandir(roots.validate_path(path)) as entries:
            paths = [
                entry.path
                for entry in entries
                if not is_system_directory(entry.name)
                and (not entry.is_symlink() or roots.contains_path(entry.path))
                and os.path.isdir(entry)  # noqa: PTH112 - never raises
            ]
    except OSError as error:
        raise NotFoundError(f"cannot list {path:.1000}: {error.strerror}") from None
    return JSONResponse(sorted(paths, key=str.casefold))


@router.delete("/v1/directories", "remove_directory", errors=[409])
def remove_directory(service: ServiceDependency, roots: RootsDependency, path: _PathQuery) -> None:
    """Stop updating a path, and drop its faces. Its labels and its files stay."""
    if path not in (each.path for each in _list_targets(service, roots)):
        path = roots.validate_path(path)
    with _lock_directories(service):
        indexed_paths.remove_paths(service.resources.store, path, roots.contains_path)


@job_router.post("/v1/directories", "add_directory", DirectoryJob, **_SUBMISSION)
def add_directory(
    service: ServiceDependency, roots: RootsDependency, body: NewDirectory
) -> JSONResponse:
    """Index a directory in the background. A stored path that covers it gives the options."""
    store, path = service.resources.store, roots.validate_path(body.path)
    if not os.path.isdir(path):  # noqa: PTH112 - never raises
        raise NotFoundError(f"there is no directory {path:.1000}")
    covering = indexed_paths.narrow_path(store.paths.load_indexed_paths(), resolve_root(path))
    return _submit_update(service, roots, [covering or records.IndexedPath(path)], is_new=True)


@job_router.post("/v1/directories/update", "update_directories", DirectoryJob, **_SUBMISSION)
def update_directories(service: ServiceDependency, roots: RootsDependency) -> JSONResponse:
    """Update all indexed paths below the roots in the background."""
    if not (targets := _list_targets(service, roots)):
        raise NotFoundError("no directory below the roots is indexed; add one first")
    return _submit_update(service, roots, targets, is_new=False)


@job_router.post("/v1/directories/xmp", "export_xmp", DirectoryJob, **_SUBMISSION)
def export_xmp(
    service: ServiceDependency,
    roots: RootsDependency,
    labels_only: Annotated[bool, Query(description="Omit the automatic matches.")] = False,
) -> JSONResponse:
    """Write XMP sidecars in the background. It covers the indexed images below the roots."""

    def run_export(job: DirectoryWork) -> None:
        paths = filter(service.resources.store.paths.list_file_ids_under, roots.paths)
        job.result = export_sidecars(
            service.resources,
            [*filter(roots.contains_path, paths)],
            labels_only=labels_only,
            stranger_rate=0.01,
            progress=lambda completed, total: job.report_progress(completed / total),
            is_allowed=roots.contains_path,
        )

    return _submit_job(service, DirectoryWork("xmp"), run_export)


@job_router.get("/v1/directories/jobs/{id}", "directory_job", DirectoryJob)
def get_job(service: ServiceDependency, job_id: JobId) -> JSONResponse:
    """Return the progress and the result of the latest update or export."""
    return JSONResponse(service.job_queue.get_job(DirectoryWork, job_id).to_schema())


@job_router.delete("/v1/directories/jobs/{id}", "cancel_directory_job")
def delete_job(service: ServiceDependency, job_id: JobId) -> None:
    """Stop and delete a job. Its completed work stays, and the next job continues from there."""
    service.job_queue.delete_job(service.job_queue.get_job(DirectoryWork, job_id))


def _list_targets(service: Service, roots: Roots) -> list[records.IndexedPath]:
    """Return the stored paths below the roots, and the roots that lie within a stored path."""
    stored = service.resources.store.paths.load_indexed_paths()
    targets = [indexed_paths.narrow_path(stored, root) for root in sorted(roots.paths - {*stored})]
    return [
        each for each in (*targets, *stored.values()) if each and roots.contains_path(each.path)
    ]


@contextmanager
def _lock_directories(service: Service) -> Iterator[None]:
    """Raise a 409 error if a job works on the directories, or else replace the last one."""
    with _submission_lock:
        jobs = service.job_queue.list_jobs(DirectoryWork)
        if any(job.expires is None for job in jobs):
            raise HTTPException(409, "an update or an export is running; wait for it, or stop it")
        yield
        for job in jobs:
            service.job_queue.delete_job(job)


def _submit_update(
    service: Service, roots: Roots, targets: list[records.IndexedPath], *, is_new: bool
) -> JSONResponse:
    def run_indexing(job: DirectoryWork) -> None:
        def report_progress(completed: float, total: float) -> None:
            job.progress = completed / total

        indexed_paths.save_paths(service.resources.store, targets if is_new else ())
        indexer = Indexer(
            service.resources,
            progress=report_progress,
            stop=job.stop_event,
            is_allowed=roots.contains_path,
        )
        job.result = indexer.index_paths(targets)

    return _submit_job(service, DirectoryWork("index"), run_indexing)


def _submit_job(
    service: Service, job: DirectoryWork, run: Callable[[DirectoryWork], None]
) -> JSONResponse:
    with _lock_directories(service):
        # The pool of long jobs can have one thread, and a preview must not wait for hours.
        service.job_queue.submit_job(job, run, is_long=False)
    return JSONResponse(job.to_schema(), 202)

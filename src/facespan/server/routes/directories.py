"""Routes for the indexed directories below the roots.

Class names are OpenAPI schema names and field names are JSON keys, so both are public API.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query

from facespan import records
from facespan.collection import indexed_paths
from facespan.errors import NotFoundError
from facespan.media.sources.exclusion import is_system_directory
from facespan.media.sources.paths import resolve_root
from facespan.server import schemas
from facespan.server.job_queue import BackgroundJob
from facespan.server.responses import JSONResponse, declare_errors
from facespan.server.roots import Roots, RootsDependency, require_roots
from facespan.server.service import Service, ServiceDependency

router = APIRouter(
    tags=["directories"], dependencies=[Depends(require_roots)], responses=declare_errors(403, 404)
)
_PathQuery = Annotated[str, Query(description="An absolute path at or below a root.")]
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


@dataclass(eq=False)
class DirectoryWork(BackgroundJob):
    """The state of an update or an export of XMP."""

    kind: Literal["index", "xmp"]
    result: object = None

    def describe(self) -> dict[str, Any]:
        return self.get_status() | {"kind": self.kind, "result": self.result}


@router.get("/v1/directories", operation_id="directories", response_model=Directories)
def list_directories(service: ServiceDependency, roots: RootsDependency) -> JSONResponse:
    """List the roots, and the paths below them that `index` was given."""
    directories = [
        Directory.from_record(
            each,
            files=len(service.resources.store.paths.list_file_ids_under(resolve_root(each.path))),
            available=os.path.exists(each.path),  # noqa: PTH110 - never raises
        )
        for each in list_targets(service, roots)
    ]
    jobs = service.job_queue.list_jobs(DirectoryWork)
    return JSONResponse(
        Directories(sorted(roots.paths), directories, jobs[-1].id if jobs else None)
    )


@router.get("/v1/directories/children", operation_id="subdirectories", response_model=list[str])
def list_subdirectories(roots: RootsDependency, path: _PathQuery) -> JSONResponse:
    """List the paths of the directories in a directory, without hidden ones."""
    try:
        with os.scandir(roots.validate_path(path)) as entries:
            paths = [
                entry.path
                for entry in entries
                if not is_system_directory(entry.name)
                and (not entry.is_symlink() or roots.contains(entry.path))
                and os.path.isdir(entry)  # noqa: PTH112 - never raises
            ]
    except OSError as error:
        raise NotFoundError(f"cannot list {path:.1000}: {error.strerror}") from None
    return JSONResponse(sorted(paths, key=str.casefold))


@router.delete(
    "/v1/directories",
    operation_id="remove_directory",
    status_code=204,
    responses=declare_errors(409),
)
def remove_directory(service: ServiceDependency, roots: RootsDependency, path: _PathQuery) -> None:
    """Stop updating a path, and drop its faces. Its labels and its files stay."""
    if path not in (each.path for each in list_targets(service, roots)):
        path = roots.validate_path(path)
    with lock_directories(service):
        indexed_paths.remove_paths(service.resources.store, path, roots.contains)


def list_targets(service: Service, roots: Roots) -> list[records.IndexedPath]:
    """Return the stored paths below the roots, and the roots that lie within a stored path."""
    stored = service.resources.store.paths.load_indexed_paths()
    targets = [indexed_paths.narrow_path(stored, root) for root in sorted(roots.paths - {*stored})]
    return [each for each in (*targets, *stored.values()) if each and roots.contains(each.path)]


@contextmanager
def lock_directories(service: Service) -> Iterator[None]:
    """Raise a 409 error if a job works on the directories, or else replace the last one."""
    with _submission_lock:
        jobs = service.job_queue.list_jobs(DirectoryWork)
        if any(job.expires is None for job in jobs):
            raise HTTPException(409, "an update or an export is running; wait for it, or stop it")
        yield
        for job in jobs:
            service.job_queue.delete_job(job)

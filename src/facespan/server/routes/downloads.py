"""Routes that download original files and backups. They require roots."""

import shutil
from collections.abc import Iterator
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from facespan.collection.file_copies import NamedFile, iterate_named_files
from facespan.collection.queries import create_search
from facespan.errors import NotFoundError
from facespan.server.download_tickets import issue_ticket
from facespan.server.responses import (
    Router,
)
from facespan.server.roots import RootsDependency, require_roots
from facespan.server.search_parameters import SearchQuery
from facespan.server.service import ServiceDependency
from facespan.server.zip_stream import iterate_zip_chunks

router = Router("downloads", errors=[403, 404], dependencies=[Depends(require_roots)])
_ZIP_TYPE = "application/zip"


class _TemporaryFileResponse(FileResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # a background task would not run after an error
            shutil.rmtree(Path(self.path).parent, ignore_errors=True)


def _find_originals(
    service: ServiceDependency, roots: RootsDependency, query: SearchQuery
) -> Iterator[NamedFile]:
    """Return the files of a search, or raise an error if none can be downloaded."""
    files = iterate_named_files(create_search(service.resources), query, roots.contains_path)
    first_files = []
    for file in files:
        first_files.append(file)
        if not file.error:
            return chain(first_files, files)
    if first_files and not any(roots.contains_path(file.path) for file in first_files):
        raise HTTPException(403, "no file of the search is below a directory given with --root")
    raise NotFoundError("the search has no file that is still as it was indexed")


@router.get("/v1/originals", "originals", media_types=[_ZIP_TYPE])
def download_originals(
    roots: RootsDependency, files: Annotated[Iterator[NamedFile], Depends(_find_originals)]
) -> Response:
    """Stream the files of a search as a ZIP. `facespan-omitted.txt` lists those it lacks."""
    headers = {"Content-Disposition": 'attachment; filename="photos.zip"'}
    return StreamingResponse(iterate_zip_chunks(files, roots), 200, headers, _ZIP_TYPE)


@router.get("/v1/backup", "backup", media_types=[_ZIP_TYPE])
def download_backup(service: ServiceDependency) -> Response:
    """Return a backup of the gallery, as `facespan export` writes it."""
    with service.job_queue.create_directory() as directory:
        service.gallery.export(path := directory / f"facespan-backup-{date.today()}.zip")
    return _TemporaryFileResponse(path, media_type=_ZIP_TYPE, filename=path.name)


@router.post("/v1/backup", "backup_ticket")
@router.post("/v1/originals", "originals_ticket", dependencies=[Depends(_find_originals)])
def authorize_download(request: Request) -> Response:
    """Authorize a download in a browser. Its cookie permits GET of the same URL for 60 s."""
    return issue_ticket(request)

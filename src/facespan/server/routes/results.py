"""Routes that return results in the output formats of the command."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Annotated, Literal

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from facespan.collection.queries import create_search, iterate_rows, match_file
from facespan.collection.review_queue import list_review_queue
from facespan.errors import NotFoundError
from facespan.output.row_formats import format_csv_line, format_row
from facespan.output.subtitles import SUBTITLE_FORMATTERS
from facespan.records import SIGHTING_FIELDS, Sighting
from facespan.server.parameters import FileId, IncludeUploads, Limit
from facespan.server.responses import (
    Router,
)
from facespan.server.routes.media import locate_original
from facespan.server.search_parameters import FileQuery, SearchQuery
from facespan.server.service import ServiceDependency

router = Router("results", errors=[404])

_RowFormat = Annotated[Literal["csv", "jsonl"], Query(alias="format")]
_FileFormat = Annotated[
    Literal["csv", "jsonl", "vtt", "srt", "otio", "edl", "xml", "fcpxml"], Query(alias="format")
]
_ROWS_PER_CHUNK = 1000


@router.get("/v1/results/faces", "face_results", media_types=["text/plain"])
def format_search_results(
    service: ServiceDependency, query: SearchQuery, output_format: _RowFormat = "csv"
) -> Response:
    """Return all rows of a search, as `facespan find` prints them."""
    rows = (row for _, row in iterate_rows(create_search(service.resources), query))
    return _stream_text(_format_rows(rows, output_format))


@router.get("/v1/results/uncertain", "uncertain_results", media_types=["text/plain"])
def format_uncertain_results(
    service: ServiceDependency,
    query: FileQuery,
    uploads: IncludeUploads = False,
    limit: Limit = 100,
    output_format: _RowFormat = "csv",
) -> Response:
    """Return the rows of the uncertain faces, as `facespan find --uncertain` prints them."""
    search, query = create_search(service.resources), replace(query, include_uploads=uploads)
    return _stream_text(_format_rows(list_review_queue(search, query, limit), output_format))


@router.get("/v1/results/jobs", "job_results", media_types=["text/plain"])
def format_job_results(service: ServiceDependency, output_format: _RowFormat = "csv") -> Response:
    """Return the rows of all finished uploads, as `facespan identify` prints them."""
    rows: list[Sighting] = []
    for job in service.jobs.list_jobs():
        if job.state == "done" and job.is_upload:
            with suppress(NotFoundError):  # its faces were erased concurrently
                rows += service.jobs.get_sightings(job)
    return _stream_text(_format_rows(rows, output_format))


@router.get("/v1/results/files/{file}", "file_results", media_types=["text/plain"])
def format_file_results(
    service: ServiceDependency, file_id: FileId, output_format: _FileFormat = "csv"
) -> Response:
    """Return the results of one indexed file. A timeline format needs the original video."""
    rows = match_file(create_search(service.resources), file_id)
    if output_format in ("csv", "jsonl"):
        return _stream_text(_format_rows(rows, output_format))
    if any(row.start is None for row in rows):
        raise NotFoundError(f"file {file_id} is not a video, so it has no {output_format} results")
    if output_format in SUBTITLE_FORMATTERS:
        return _stream_text([SUBTITLE_FORMATTERS[output_format](rows)])
    from facespan.output.timeline import format_timeline

    path = str(locate_original(service.gallery, file_id))
    return _stream_text([format_timeline([replace(row, file=path) for row in rows], output_format)])


def _format_rows(rows: Iterable[Sighting], output_format: str) -> Iterator[str]:
    if output_format == "csv":
        yield format_csv_line(SIGHTING_FIELDS)
    lines = (format_row(row.as_dict(), output_format) for row in rows)
    while chunk := "".join(islice(lines, _ROWS_PER_CHUNK)):
        yield chunk


def _stream_text(chunks: Iterable[str]) -> Response:
    encoded_chunks = (chunk.encode(errors="backslashreplace") for chunk in chunks)
    return StreamingResponse(encoded_chunks, media_type="text/plain")

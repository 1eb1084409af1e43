"""Searches of the collection: faces by person, example, cluster, path and date."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from itertools import islice
from numbers import Integral
from typing import TypedDict

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.linkage import update_linkage
from facespan.collection.records import FacePage
from facespan.collection.search import CollectionSearch, FaceQuery
from facespan.engines.settings import PathLike
from facespan.errors import (
    DataError,
    FacespanError,
    GalleryError,
    NotFoundError,
    UsageError,
    prefix_error,
)
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.primary_face import select_primary_face
from facespan.identification.identifier import Identifier
from facespan.identification.probe import Origin, Probe, create_indexed_probes
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import resolve_root, resolve_source_paths
from facespan.media.sources.source import Input, Source
from facespan.records import Sighting
from facespan.storage.collection_store import DateRange

Paths = PathLike | Iterable[PathLike]
Names = str | Iterable[str]
DateBound = str | int | date | None

_DATE_PATTERN = re.compile(r"[0-9]{4}(-[0-9]{2}){0,2}")
_CURSOR_PATTERN = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")  # a file ID and a row of that file


class FaceFilters(TypedDict, total=False):
    """The keyword arguments of `build_query`. `Gallery.find_faces` documents them."""

    people: Names
    unknown: bool
    ignored: bool
    uploads: bool
    since: DateBound
    until: DateBound
    like: Input | int | None
    face: int | None
    cluster: int | None


def create_search(
    resources: GalleryResources, stranger_rate: float = 0.01, top_k: int | None = None
) -> CollectionSearch:
    """Return a search of `resources` at the FPIR `stranger_rate`, with `top_k` candidates."""
    identifier = Identifier(resources, stranger_rate, top_k)
    if resources.store.collection and not resources.store.linkage:  # as after a migration
        with suppress(GalleryError):  # in a read-only gallery, each face is a cluster of its own
            update_linkage(resources.store, identifier.scoring_model)
    return CollectionSearch(identifier, resources.face_screener)


def match_file(search: CollectionSearch, file_id: int) -> list[Sighting]:
    """Return the current results of all faces of an indexed file, including the ignored ones."""
    faces = next(search.match_files([file_id]), [])
    if not faces and not search.store.collection.list_files([file_id]):
        raise NotFoundError(f"there is no indexed file {file_id}")
    return [face.sighting for face in faces]


def list_paths(paths: Paths) -> list[PathLike]:
    """Return `paths`, one or several, as a list; raise `UsageError` for another input type."""
    items = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise UsageError(f"paths must be files or directories, got {type(item).__name__}")
        if not os.fspath(item) or "\0" in os.fspath(item):
            raise UsageError(f"paths must be files or directories, got {os.fspath(item)!r}")
    return items


def build_query(
    resources: GalleryResources,
    paths: Paths | None,
    people: Names = (),
    *,
    unknown: bool = False,
    ignored: bool = False,
    uploads: bool = False,
    since: DateBound = None,
    until: DateBound = None,
    like: Input | int | None = None,
    face: int | None = None,
    cluster: int | None = None,
) -> FaceQuery:
    """Resolve the filters of a search."""
    store, dates = resources.store, parse_date_range(since, until)
    person_ids = resources.get_person_ids(people)
    path_list = [] if paths is None else [os.fspath(path) for path in list_paths(paths)]
    roots = [*map(resolve_root, path_list)]
    for path, root in zip(path_list, roots, strict=True):
        # An indexed path need not exist, because its drive may be unmounted.
        if not os.path.lexists(path) and not store.paths.list_file_ids_under(root):
            raise UsageError(
                f"path {path!r} does not exist and is not indexed; to find a person, pass --person"
                " (in Python, `people`)"
            )
    root_set = None if paths is None else frozenset(roots)
    if cluster is not None and like is not None:
        raise UsageError("like cannot be combined with cluster")
    if cluster is not None and not (
        isinstance(cluster, Integral)
        and 0 < cluster < 1 << 63
        and store.clusters.filter_existing_clusters([cluster := int(cluster)])
    ):
        raise NotFoundError(f"there is no cluster {cluster!r:.50}")
    example = None
    if like is not None and not isinstance(like, Integral):
        example = extract_example(resources, Source.from_input(like), face)
    elif face is not None:
        raise UsageError("face requires an image or a video as like")
    elif like is not None:
        [example] = create_indexed_probes(store.collection.get_faces([int(like)]))
    return FaceQuery(person_ids, unknown, ignored, root_set, uploads, dates, example, cluster)


def parse_date_range(since: DateBound, until: DateBound, undated: bool = False) -> DateRange | None:
    """Validate the bounds of a search. Return None if it has no condition on dates."""
    dates = DateRange(_parse_date("since", since), _parse_date("until", until))
    if undated and any(dates):
        raise UsageError("undated cannot be combined with since or until")
    if dates.since and dates.until and dates.since[: len(dates.until)] > dates.until:
        raise UsageError(f"since ({dates.since}) is later than until ({dates.until})")
    return dates if undated or any(dates) else None


def _parse_date(parameter: str, value: DateBound) -> str | None:
    if value is None:
        return None
    text = value.isoformat()[:10] if isinstance(value, date) else str(value).strip()
    with suppress(ValueError):
        if _DATE_PATTERN.fullmatch(text) and date.fromisoformat(f"{text}-01-01"[:10]):
            return text
    raise UsageError(
        f"{parameter} must be a valid date as YYYY, YYYY-MM or YYYY-MM-DD, got {value!r:.50}"
    )


def extract_example(resources: GalleryResources, source: Source, number: int | None) -> Probe:
    """Return the primary face of `source`, or the one with `number`, as the example of a search."""
    if source.is_live:
        raise UsageError("like must be an image, a video or a face ID, got a live source")
    engine = resources.engine_resolver.resolve_engine()
    [result] = TemplateExtractor(FaceAnalyzer(engine), compute_digests=True).extract_all([source])
    try:
        template = select_primary_face(result, engine, number)
    except FacespanError as error:
        if error.reason_code == "no_primary_face":
            hint = "select one with --face N (in Python and HTTP, `face`), counted from the left"
            error = DataError(f"{error}; {hint}", reason_code=error.reason_code)
        raise prefix_error(error, source.file) from None
    [path] = resolve_source_paths([source])
    return Probe(template, Origin(source.file, 0, result.digest, path))


def iterate_rows(
    search: CollectionSearch, query: FaceQuery, cursor: str | None = None
) -> Iterator[tuple[str, Sighting]]:
    """Yield the results of `query` in `search` from `cursor` on, each with its own cursor."""
    if not (match := _CURSOR_PATTERN.fullmatch(cursor or "0-0")):
        raise UsageError(f"cursor must be the next_cursor of a page, got {cursor!r:.50}")
    first_file_id, first_row = map(int, match.groups())
    for faces in search.iterate_files(query, first_file_id):
        file_id = faces[0].record.file_id
        for index, row in enumerate(search.expand_paths(faces, query.roots)):
            if (file_id, index) >= (first_file_id, first_row):
                yield f"{file_id}-{index}", row


def find_page(
    search: CollectionSearch, query: FaceQuery, limit: int, cursor: str | None
) -> FacePage:
    validate_limit(limit)
    rows = list(islice(iterate_rows(search, query, cursor), limit + 1))
    return FacePage([row for _, row in rows[:limit]], rows[limit][0] if rows[limit:] else None)


def validate_limit(limit: int) -> None:
    if limit < 1:
        raise UsageError(f"limit must be at least 1, got {limit}")

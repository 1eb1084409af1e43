"""The query parameters of a search, as dependencies. No parameter opens a file."""

import os
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Query

from facespan.collection.queries import build_query, parse_date_range
from facespan.collection.search import FaceQuery
from facespan.errors import NotFoundError
from facespan.gallery import Gallery
from facespan.server.parameters import Ignored, IncludeUploads, PersonIds, Unknown
from facespan.server.service import ServiceDependency

_DATE_SCHEMA = "^([0-9]{4}(-[0-9]{2}){0,2})?$"  # the search validates it
DateParameter = Annotated[
    str,
    Query(
        description="A capture date as YYYY, YYYY-MM or YYYY-MM-DD, which is included.",
        json_schema_extra={"pattern": _DATE_SCHEMA},
    ),
]
_Directories = Annotated[
    list[str],
    Query(alias="directory", default_factory=list, description="A prefix of `file`. Repeatable."),
]


def _build_file_query(
    directories: _Directories,
    since: DateParameter = "",
    until: DateParameter = "",
    undated: Annotated[bool, Query(description="Only files without a capture date.")] = False,
) -> FaceQuery:
    # Resolving a directory would tell a client which paths exist on the server.
    roots = frozenset(map(os.path.normpath, directories)) or None
    return FaceQuery(roots=roots, dates=parse_date_range(since or None, until or None, undated))


FileQuery = Annotated[FaceQuery, Depends(_build_file_query)]
"""The conditions on files: their directories and capture dates."""


def _build_search_query(
    service: ServiceDependency,
    files: FileQuery,
    person_ids: PersonIds,
    unknown: Unknown = False,
    ignored: Ignored = False,
    uploads: IncludeUploads = False,
    like: Annotated[int, Query(ge=0, lt=2**53, description="The id of an example face.")] = 0,
    cluster: Annotated[int, Query(ge=0, lt=2**53, description="The id of a cluster.")] = 0,
) -> FaceQuery:
    query = build_query(
        service.resources,
        None,
        get_person_names(service.gallery, person_ids),
        unknown=unknown,
        ignored=ignored,
        uploads=uploads,
        like=like or None,
        cluster=cluster or None,
    )
    return replace(query, roots=files.roots, dates=files.dates)


SearchQuery = Annotated[FaceQuery, Depends(_build_search_query)]
"""All conditions of a search."""


def get_person_names(gallery: Gallery, person_ids: list[int]) -> list[str]:
    """Return the names of `person_ids` in `gallery`; raise `NotFoundError` if one is missing."""
    names = gallery.names(person_ids)
    if missing_ids := set(person_ids) - names.keys():
        raise NotFoundError(f"there is no person with id {min(missing_ids)}")
    return [*names.values()]

"""The counts of the files of a search, by year and by directory."""

import os
from collections import Counter
from dataclasses import dataclass, replace

from facespan.collection.search import CollectionSearch, FaceQuery

_MAX_DIRECTORY_COUNT = 1000


@dataclass(frozen=True)
class YearCount:
    """The number of files of one `year`, which is None for those without a capture date."""

    year: int | None
    files: int


@dataclass(frozen=True)
class DirectoryCount:
    """The number of files directly in the directory `path`."""

    path: str
    files: int


@dataclass(frozen=True)
class SearchSummary:
    """The number of distinct files, their years in order, and their largest directories by path."""

    files: int
    years: tuple[YearCount, ...]
    directories: tuple[DirectoryCount, ...]


def summarize_search(search: CollectionSearch, query: FaceQuery) -> SearchSummary:
    """Count the files in which `query` finds a face."""
    store = search.store
    if replace(query, roots=None, dates=None, include_uploads=False) == FaceQuery():
        # Without a condition on faces, only a file with an ignored face needs to be matched.
        file_ids = {*query.list_file_ids(store)}
        matches = search.match_files(file_ids & store.labels.list_ignored_file_ids())
        file_ids -= {file[0].record.file_id for file in matches if all(f.is_ignored for f in file)}
    else:
        file_ids = {faces[0].record.file_id for faces in search.iterate_files(query)}
    files = [file for file in store.collection.list_files(file_ids) if file.faces]
    years = Counter(int(file.captured_at[:4]) if file.captured_at else None for file in files)
    directories = Counter(
        directory
        for paths in store.paths.list_file_paths([file.id for file in files]).values()
        for directory in {*map(os.path.dirname, paths)}
    )
    return SearchSummary(
        len(files),
        tuple(YearCount(key, years[key]) for key in sorted(years, key=lambda key: key or 10_000)),
        tuple(DirectoryCount(*x) for x in sorted(directories.most_common(_MAX_DIRECTORY_COUNT))),
    )

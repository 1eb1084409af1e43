"""Canonical paths, and the distinction between a deleted file and an unmounted drive."""

# Strings and `os.path` are several times faster than `Path`, which matters for 100,000 files.
# ruff: noqa: PTH113, PTH116, PTH118, PTH120

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from facespan.media.sources.source import Source


def resolve_root(path: str | os.PathLike[str]) -> str:
    """Return the canonical form of the file or directory `path`, which need not exist."""
    directory, name = os.path.split(os.fspath(path))
    if os.path.isfile(path):  # a link to a file is a path of its own
        return os.path.join(os.path.realpath(directory), name)
    return os.path.realpath(path)


def resolve_source_paths(sources: Iterable[Source]) -> list[str | None]:
    """Return the canonical path of each of `sources`; None for an upload or in-memory input."""
    resolve_directory = cache(os.path.realpath)
    paths: list[str | None] = []
    for source in sources:
        content, file = source.content, source.file
        # The `file` of an upload is only a name, and its content has another path.
        if isinstance(content, Path) and file and (str(content) == file or content == Path(file)):
            directory, name = os.path.split(file)
            paths.append(os.path.join(resolve_directory(directory), name))
        else:
            paths.append(None)
    return paths


def iterate_ancestors(path: str) -> Iterator[str]:
    """Yield the canonical `path`, and then each directory above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def is_under(path: str, roots: Container[str]) -> bool:
    """Return whether the canonical `path` is at or below one of `roots`, which should be a set."""
    return any(ancestor in roots for ancestor in iterate_ancestors(path))


def is_absent(path: str) -> bool:
    """Return whether `path` does not exist. An error such as a denied permission proves nothing."""
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def find_device(path: str) -> int | None:
    """Return the file system ID of `path`, or of its nearest ancestor that exists."""
    try:
        return os.stat(_find_existing_ancestor(path)).st_dev % (1 << 64)
    except OSError:
        return None


def find_deleted_paths(
    missing: Iterable[str], devices: Mapping[str, int | None], roots: Iterable[str]
) -> set[str]:
    """Select the `missing` files that were deleted, and are not merely on an unmounted drive.

    `devices` has the file system ID, if known, that each earlier file had. `roots` are the
    canonical arguments of the run.
    """
    absent = set(filter(is_absent, missing))
    directories = {os.path.dirname(root) if root in devices else root for root in roots}
    absent_roots = set(filter(is_absent, directories)) if absent else set()
    # A drive can get another ID when it is mounted again, so any remaining file shows that it is.
    mounted_devices = {None, *(devices[path] for path in devices.keys() - absent)}
    # A bind mount has the ID of its parent, and only its empty mount point shows that it is gone.
    is_empty = cache(_is_empty)
    return {
        path
        for path in absent
        if not is_under(path, absent_roots)
        and not is_empty(_find_existing_ancestor(path))
        and (devices[path] in mounted_devices or devices[path] == find_device(path))
    }


def _find_existing_ancestor(path: str) -> str:
    return next(filter(os.path.exists, iterate_ancestors(path)), path)


def _is_empty(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return all(entry.name.startswith(".") for entry in entries)
    except OSError as error:
        return not isinstance(error, NotADirectoryError)

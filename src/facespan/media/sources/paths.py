"""The canonical paths by which the collection identifies files."""

# Strings and `os.path` are several times faster than `Path`, which matters for 100,000 files.
# ruff: noqa: PTH113, PTH118

import os
from collections.abc import Iterable, Sequence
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


def is_under(path: str, roots: Sequence[str]) -> bool:
    """Return whether the canonical `path` is one of `roots` or is below one."""
    return any(path == root or path.startswith(root.rstrip(os.sep) + os.sep) for root in roots)

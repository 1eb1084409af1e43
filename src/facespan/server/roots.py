"""The directories below which a client may read and write the server's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from stat import S_ISREG
from typing import Annotated, BinaryIO

from fastapi import Depends, HTTPException, Request

from facespan.collection.queries import Paths, list_paths
from facespan.errors import UsageError
from facespan.media.sources.paths import is_under, iterate_ancestors

OUTSIDE_ROOTS_MESSAGE = "the path is not below a directory that the server was given with --root"


class Roots:
    """The roots of a server. They are resolved once, so that a later link cannot move one."""

    def __init__(self, directories: Paths) -> None:
        given = [*map(os.path.abspath, list_paths(directories))]
        for path in given:
            if not os.path.isdir(path):  # noqa: PTH112 - never raises
                raise UsageError(f"a root must be an existing directory, got {path}")
        self.paths = frozenset(map(os.path.realpath, given))
        self._spellings = self.paths.union(given)

    def contains_path(self, path: str) -> bool:
        """Return whether `path` is now at or below a root, after its links are followed."""
        return os.path.isabs(path) and is_under(os.path.realpath(path), self.paths)  # noqa: PTH117

    def validate_path(self, path: str) -> str:
        """Normalize a client's `path`, or raise a 403 error that nothing outside can influence."""
        path = os.path.normpath(path)
        steps = [*takewhile(lambda each: is_under(each, self._spellings), iterate_ancestors(path))]
        with suppress(ValueError):  # a character that no path can have
            if steps and all(map(self.contains_path, reversed(steps))):
                return path
        raise HTTPException(403, OUTSIDE_ROOTS_MESSAGE)

    @contextmanager
    def open_file(self, path: str) -> Iterator[BinaryIO]:
        """Open a regular file, or raise `OSError` unless the opened file is below a root."""
        nonblocking = getattr(os, "O_NONBLOCK", 0)  # opening a FIFO would block indefinitely
        with open(path, "rb", opener=lambda _, flags: os.open(path, flags | nonblocking)) as file:
            status, target = os.fstat(file.fileno()), os.path.realpath(path)
            is_same = S_ISREG(status.st_mode) and os.path.samestat(status, os.lstat(target))
            if not (is_same and is_under(target, self.paths)):
                raise OSError("the file was replaced")
            yield file


async def require_roots(request: Request) -> Roots:
    """Return the roots, or raise a 403 error if the server has none."""
    roots: Roots = request.app.state.roots
    if not roots.paths:
        raise HTTPException(403, "this needs a server that was started with --root DIRECTORY")
    return roots


RootsDependency = Annotated[Roots, Depends(require_roots)]

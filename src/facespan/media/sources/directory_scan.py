"""Recursive listing of the media files of directories."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from facespan.errors import MediaError
from facespan.media.sources.companions import RAW_SUFFIXES, find_companions
from facespan.media.sources.exclusion import PathFilter, is_system_directory, is_system_file
from facespan.media.sources.source import detect_media_kind

IMAGE_SUFFIXES = RAW_SUFFIXES | {
    f".{suffix}"
    for suffixes in (
        "jpg jpeg jpe jfif mpo png gif bmp tif tiff",
        "webp heic heif hif avif jp2 jxl pgm ppm pbm",
    )
    for suffix in suffixes.split()
}
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | {
    f".{suffix}"
    for suffixes in ("mp4 m4v mov mkv webm avi mpg mpeg", "mts m2ts wmv flv 3gp ogv mxf")
    for suffix in suffixes.split()
}


class DirectoryListing(NamedTuple):
    """The media files, the subdirectories that were not entered, and the count of other files."""

    files: list[str]
    directories: list[str]
    skipped_count: int


def list_directory(directory: str, path_filter: PathFilter) -> DirectoryListing:
    """List one directory in name order, without system, excluded and companion entries.

    Raise `OSError` if it cannot be listed.
    """
    files, directories, skipped_count = [], [], 0
    with os.scandir(directory) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if path_filter.is_excluded(entry.path):
                continue
            # Unlike DirEntry.is_dir, os.path.isdir does not raise for a symbolic link loop.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if not is_system_directory(entry.name):
                    directories.append(entry.path)
            elif _is_media(entry):
                files.append(entry)
            else:
                skipped_count += 1
    companions = find_companions(files)
    paths = [file.path for file in files if file.path not in companions]
    return DirectoryListing(paths, directories, skipped_count)


class TreeScanner:
    """List directory trees, following symbolic links but visiting each directory once.

    `roots` are all directories of the request. A link from one into another is not followed.
    """

    def __init__(self, roots: Iterable[str], path_filter: PathFilter) -> None:
        self._real_paths = {root: Path(os.path.realpath(root)) for root in roots}
        self._real_roots = set(self._real_paths.values())
        self._path_filter = path_filter

    def scan_tree(self, root: str) -> DirectoryListing:
        """List the media files under a root, and the directories that cannot be listed."""
        real_root = self._real_paths[root]
        files, unreadable_directories, skipped_count = [], [], 0
        visited = set(real_root.parents)  # a link to an ancestor is a loop
        pending = deque([(root, real_root)])
        while pending:
            directory, real_directory = pending.popleft()
            if real_directory in visited:
                continue
            visited.add(real_directory)
            try:
                listing = list_directory(directory, self._path_filter)
            except OSError:
                unreadable_directories.append(directory)
                continue
            files += listing.files
            skipped_count += listing.skipped_count
            for child in listing.directories:
                target = Path(os.path.realpath(child))
                if target == real_directory / Path(child).name:
                    pending.appendleft((child, target))
                elif self._real_roots & {target, *target.parents} <= {
                    real_root
                }:  # in no other root
                    pending.append((child, target))  # last, so that a file keeps its real path
        return DirectoryListing(sort_paths(files), unreadable_directories, skipped_count)


def sort_paths(paths: Iterable[str]) -> list[str]:
    """Return `paths` sorted by their components, the order of a depth-first traversal."""
    return sorted(paths, key=lambda path: path.replace(os.sep, "\0"))


def _is_media(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    if is_system_file(name):
        return False
    if name[name.rfind(".") :].lower() in _MEDIA_SUFFIXES and not name.startswith("."):
        return True
    try:
        return detect_media_kind(Path(entry)) is not None
    except MediaError:
        return False

"""Expansion of input lists and directories to media sources."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, repeat
from pathlib import Path
from typing import Union, cast

import numpy as np

from facespan.errors import DataError
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.directory_scan import (
    DirectoryListing,
    TreeScanner,
    list_directory,
    sort_paths,
)
from facespan.media.sources.exclusion import Globs, PathFilter
from facespan.media.sources.source import Input, Source

Inputs = Union[Input, Source, Iterable[Input | Source], "SourceList"]

# Iterable types that represent a single input.
_SINGLE_INPUT_TYPES = str, bytes, bytearray, memoryview, io.IOBase


@dataclass
class SourceList:
    """Inputs with their directories expanded, in input order.

    `skipped_count` counts the files that are not media. `is_single_input` means that the caller
    passed one file or image, whose read error should be raised.
    """

    sources: list[Source] = field(default_factory=list)
    skipped_count: int = 0
    is_single_input: bool = False
    unreadable_directories: list[str] = field(default_factory=list)

    @classmethod
    def from_inputs(
        cls, inputs: Inputs, exclude: Globs | PathFilter = (), channel_order: ChannelOrder = "rgb"
    ) -> "SourceList":
        """Convert inputs to sources, expanding directories recursively in name order.

        A `SourceList` is returned unchanged. Raise `UsageError` for an unsupported input or
        pattern.
        """
        if isinstance(inputs, SourceList):
            return inputs
        path_filter = exclude if isinstance(exclude, PathFilter) else PathFilter(exclude)
        is_single = is_single_input(inputs)
        items = [inputs] if is_single else cast(Iterable[object], inputs)
        sources = [Source.from_input(item, i, channel_order) for i, item in enumerate(items)]
        sources = [source for source in sources if not _is_excluded(source, path_filter)]
        roots = {source: source.file or "" for source in sources if _is_directory(source)}
        scanner = TreeScanner(roots.values(), path_filter)
        source_list = cls(is_single_input=is_single and bool(sources) and not roots)
        for source in sources:
            if source in roots:
                listing = scanner.scan_tree(roots[source])
                source_list._add_listing(listing, count() if is_single else repeat(source.index))
            else:
                source_list.sources.append(source)
        return source_list

    def _add_listing(self, listing: DirectoryListing, indices: Iterator[int]) -> None:
        # An unreadable directory is also a source, so that reading it reports the error.
        files = sort_paths(listing.files + listing.directories)
        self.sources += [Source(Path(file), file, next(indices)) for file in files]
        self.unreadable_directories += listing.directories
        self.skipped_count += listing.skipped_count


def is_single_input(inputs: object) -> bool:
    """Return whether `inputs` is one input. An array of paths or of color images is several."""
    if isinstance(inputs, np.ndarray):
        return inputs.ndim != 4 and (inputs.ndim != 1 or inputs.dtype.kind not in "OTU")
    return isinstance(inputs, _SINGLE_INPUT_TYPES) or not isinstance(inputs, Iterable)


def list_labeled_directory(
    directory: str | os.PathLike[str], exclude: Globs = ()
) -> dict[str, SourceList]:
    """List the inputs of each person, from ``<name>/*`` and ``<name>.jpg``.

    Raise `DataError` if `directory` cannot be listed or contains no media files.
    """
    path_filter = PathFilter(exclude)
    try:
        top_level = list_directory(os.fspath(directory), path_filter)
    except OSError as error:
        raise DataError(f"{os.fspath(directory)}: {error.strerror}") from error
    real_directory = Path(os.path.realpath(directory))
    roots = {
        path
        for path in top_level.directories
        # A symbolic link to an ancestor is a loop.
        if not (Path(path).is_symlink() and real_directory.is_relative_to(os.path.realpath(path)))
    }
    scanner = TreeScanner(roots, path_filter)
    sources_by_label: dict[str, SourceList] = {}
    path_counts: Counter[str] = Counter()
    for path in sorted([*top_level.files, *roots]):
        name = Path(path).name if path in roots else Path(path).stem
        listing = scanner.scan_tree(path) if path in roots else DirectoryListing([path], [], 0)
        source_list = sources_by_label.setdefault(name, SourceList())
        source_list._add_listing(listing, repeat(path_counts[name]))
        path_counts[name] += 1
    if not (labeled := {name: each for name, each in sources_by_label.items() if each.sources}):
        raise DataError(f"{os.fspath(directory)} contains no images or videos")
    return labeled


def _is_local_path(source: Source) -> bool:
    # The `file` of an upload is only a label, and must not resolve to a local directory.
    return isinstance(source.content, Path) and source.content == Path(source.file or "")


def _is_excluded(source: Source, path_filter: PathFilter) -> bool:
    return path_filter.is_excluded(source.file or "") and _is_local_path(source)


def _is_directory(source: Source) -> bool:
    # Unlike Path.is_dir, os.path.isdir never raises and returns False for an empty path.
    return _is_local_path(source) and os.path.isdir(source.file or "")  # noqa: PTH112

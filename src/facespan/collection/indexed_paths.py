"""The stored arguments of `index`, and the files that each of them covers."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from facespan.collection.file_writer import delete_paths
from facespan.collection.queries import Paths, list_paths
from facespan.errors import NotFoundError, UsageError
from facespan.media.sources.discovery import SourceList
from facespan.media.sources.exclusion import Globs, PathFilter, is_system_directory, resolve_globs
from facespan.media.sources.paths import iterate_ancestors, resolve_root, resolve_source_paths
from facespan.media.sources.source import Source
from facespan.output.annotator import is_annotated_copy
from facespan.output.contact_sheet import is_contact_sheet
from facespan.records import IndexedPath
from facespan.storage.gallery_store import GalleryStore

PathPredicate = Callable[[str], bool]


class FoundFile(NamedTuple):
    """A media file, with the options of the path that covers it."""

    source: Source
    cropped: bool
    xmp: bool


def select_paths(
    store: GalleryStore, paths: Paths | None, exclude: Globs, cropped: bool, xmp: bool
) -> list[IndexedPath]:
    """Return `paths` with these options, after storing them, or else the stored paths."""
    PathFilter(globs := resolve_globs(exclude))  # a malformed pattern must not be stored
    if paths is not None:
        paths = list_paths(paths)
        if any(Source.from_input(path).is_live for path in paths):
            raise UsageError("paths contains a live source, which cannot be indexed")
        targets = [IndexedPath(os.fspath(path), globs, cropped, xmp) for path in paths]
        save_paths(store, targets)
        return targets
    if cropped:
        raise UsageError("cropped requires paths; each stored path keeps its own value")
    if not (stored := store.paths.load_indexed_paths().values()):
        raise UsageError(
            "the gallery has no stored paths to update; give each one once: facespan index PATH"
            " (a gallery of an earlier version has none)"
        )
    return [replace(each, exclude=each.exclude + globs, xmp=each.xmp and xmp) for each in stored]


def save_paths(store: GalleryStore, targets: Iterable[IndexedPath]) -> None:
    """Store those of `targets` that exist, with their links, which `exclude` can refer to."""
    rows = {}
    for target in targets:
        if os.path.exists(target.path):  # noqa: PTH110 - never raises
            root, path = resolve_root(target.path), os.path.abspath(target.path)  # noqa: PTH100
            rows[root] = replace(target, path=path if resolve_root(path) == root else root)
    if changed := dict(rows.items() - store.paths.load_indexed_paths(rows).items()):
        with store.write_transaction():
            store.paths.save_indexed_paths(changed)


def remove_paths(store: GalleryStore, paths: Paths, is_allowed: PathPredicate | None = None) -> int:
    """Implement `FaceCollection.remove_paths`, for the files that `is_allowed`."""
    stored, files, roots = store.paths.load_indexed_paths(), set[str](), set[str]()
    for root in map(resolve_root, list_paths(paths)):
        keys = {key for key, each in stored.items() if root in (key, resolve_root(each.path))}
        files |= (listing := store.paths.list_paths_under(root)).keys()
        if not (keys or listing):
            raise NotFoundError(f"nothing at or below {root} is indexed")
        roots |= keys
    files.update(scan_paths(store, [stored.pop(root) for root in roots], is_allowed))  # via links
    find_owner = cache(partial(narrow_path, stored))
    files = {
        path
        for path in store.paths.find_paths(filter(is_allowed, files - stored.keys()))
        if not (owner := find_owner(str(Path(path).parent)))
        or PathFilter(owner.exclude).is_excluded(str(Path(owner.path, Path(path).name)))
    }
    if stored and not (files or roots):
        raise UsageError("these files belong to a stored path above them; remove that path instead")
    with store.write_transaction():
        store.paths.delete_indexed_paths(roots)
        delete_paths(store, files)
    return len(files)


def narrow_path(targets: Mapping[str, IndexedPath], directory: str) -> IndexedPath | None:
    """Return `directory` with the spelling and options of the nearest target that scans it."""
    for root in filter(targets.__contains__, iterate_ancestors(directory)):
        target, names = targets[root], Path(directory).relative_to(root).parts
        path = str(Path(target.path, *names))
        visited = islice(iterate_ancestors(path), len(names) + 1)
        is_excluded = any(map(PathFilter(target.exclude).is_excluded, visited))
        if not (is_excluded or any(map(is_system_directory, names))):
            return replace(target, path=path)
    return None


def scan_paths(
    store: GalleryStore,
    targets: Sequence[IndexedPath],
    is_allowed: PathPredicate | None = None,
    is_selected: PathPredicate | None = None,
) -> dict[str, FoundFile]:
    """Return the files of `targets` by canonical path. The last target decides a file's options.

    Only the links that `is_allowed` are followed, and only the entries that `is_selected` are read.
    """

    def is_omitted(path: str) -> bool:
        return bool(
            # Closing the gallery's file after a look at its header would release SQLite's locks.
            store.is_own_file(path)
            or (is_selected and not is_selected(path))
            or (is_allowed and Path(path).is_symlink() and not is_allowed(path))
        )

    found = {}
    for (exclude, *options), group in groupby(targets, lambda x: (x.exclude, x.cropped, x.xmp)):
        paths = [each.path for each in group if not is_allowed or is_allowed(each.path)]
        sources = SourceList.from_inputs(paths, PathFilter(exclude, is_omitted)).sources
        for path, source in zip(resolve_source_paths(sources), sources, strict=True):
            found[str(path)] = FoundFile(source, *options)
    # Contact sheets and annotated copies repeat other faces. Named or indexed ones are not opened.
    candidates = {
        path for path in found if path[-4:].lower() == ".png" or "-annotated" in path.lower()
    }
    candidates -= {*store.paths.find_paths(candidates), *(resolve_root(x.path) for x in targets)}
    for path in candidates:
        if is_contact_sheet(Path(path)) or is_annotated_copy(Path(path)):
            del found[path]
    return found

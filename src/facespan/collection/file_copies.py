"""The distinct files of search results, and their copies under collision-free names."""

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from facespan.atomic_write import atomic_write, translate_write_errors
from facespan.collection.face_collection import has_indexed_content
from facespan.collection.queries import iterate_rows
from facespan.collection.search import CollectionSearch, FaceQuery
from facespan.errors import FacespanError, MediaError
from facespan.media.sources.source import Source
from facespan.output.file_identity import compute_path_key
from facespan.records import EnrollmentFailure, Sighting
from facespan.storage.gallery_store import GalleryStore

_MISSING_REASON = "the file is missing, or has changed since it was indexed"


@dataclass(frozen=True)
class CopyResult:
    """The outcome of `Gallery.copy_files`.

    Attributes
    ----------
    copied : tuple of Path
        The new files.
    existing : int
        The number of files whose content the directory already had, under any name.
    failures : tuple of EnrollmentFailure
        The files that are missing, have changed or could not be copied.
    """

    copied: tuple[Path, ...]
    existing: int
    failures: tuple[EnrollmentFailure, ...]


class NamedFile(NamedTuple):
    """An original, and a `name` without separators for its copy. With an `error`, it has none."""

    path: str
    name: str
    error: str | None


class _NameAllocator:
    """Gives out file names that differ on every file system."""

    def __init__(self, used_names: Iterable[str] = ()) -> None:
        self._used_keys, self._counts = {*map(compute_path_key, used_names)}, Counter[str]()

    def allocate_name(self, path: str) -> str:
        name = original = Path(path).name.replace("\\", "_")
        stem, suffix = os.path.splitext(name)  # noqa: PTH122
        while compute_path_key(name) in self._used_keys:
            self._counts[original] += 1
            name = f"{stem}-{self._counts[original] + 1}{suffix}"
        self._used_keys.add(compute_path_key(name))
        return name


def iterate_named_files(
    search: CollectionSearch, query: FaceQuery, is_allowed: Callable[[str], bool]
) -> Iterator[NamedFile]:
    """Yield each distinct content of the results of `query` once, at a path that `is_allowed`."""
    names, live_ids = _NameAllocator(), search.store.sightings.list_file_ids()  # no originals
    rows = (row for _, row in iterate_rows(search, query) if row.file_id not in live_ids)
    for _, path, digest in _locate_files(search.store, rows, is_allowed):
        yield NamedFile(path, names.allocate_name(path), None if digest else _MISSING_REASON)


def copy_files(store: GalleryStore, rows: Iterable[Sighting], directory: Path) -> CopyResult:
    """Implement `Gallery.copy_files`."""
    unhashed_paths, present_digests = defaultdict[int, list[Path]](list), set[bytes]()
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        entries = [*directory.iterdir()]
        for entry in filter(Path.is_file, entries):
            unhashed_paths[entry.stat().st_size].append(entry)
    names = _NameAllocator(entry.name for entry in entries)
    copied, existing_count, failures = [], 0, []
    for row, path, digest in _locate_files(store, rows, lambda _: True):
        if frame := store.sightings.find_frame(row.file_id or 0):  # a camera has no original
            path = f"camera-{row.captured_at}.jpg".replace(":", "")
            digest = Source(frame).compute_digest()
        if not digest:
            failures.append(EnrollmentFailure(path, _MISSING_REASON, reason_code="missing_file"))
            continue
        size = Source(frame or Path(path)).get_byte_count()
        present_digests.update(map(_compute_digest, unhashed_paths.pop(size, ())))
        if digest in present_digests:
            existing_count += 1
            continue
        target = directory / names.allocate_name(path)
        try:
            with atomic_write(target) as temporary_path:
                if frame:
                    temporary_path.write_bytes(frame)
                else:
                    times = Path(path).stat()
                    shutil.copyfile(path, temporary_path)
                    os.utime(temporary_path, ns=(times.st_atime_ns, times.st_mtime_ns))
                target.touch(exist_ok=False)  # the rename would replace a concurrent writer's file
        except FacespanError as error:
            failures.append(EnrollmentFailure.from_error(path, error))
        else:
            copied.append(target)
    return CopyResult(tuple(copied), existing_count, tuple(failures))


def _locate_files(
    store: GalleryStore, rows: Iterable[Sighting], is_allowed: Callable[[str], bool]
) -> Iterator[tuple[Sighting, str, bytes | None]]:
    """Yield a row, a path and the digest of each file; no digest if no path has its content."""
    seen_keys = set()
    for row in rows:
        if (key := row.file_id or row.file) in seen_keys:
            continue
        seen_keys.add(key)
        file_id = row.file_id or 0
        records = store.paths.find_paths(store.paths.list_file_paths([file_id]).get(file_id, ()))
        located = (
            (row, path, record.digest)
            for path, record in sorted(records.items(), key=lambda item: item[0] != row.file)
            if is_allowed(path) and has_indexed_content(path, record)
        )
        yield next(located, (row, row.file or "", None))


def _compute_digest(path: Path) -> bytes:
    with suppress(MediaError):
        return Source(path).compute_digest()
    return b""

"""Continuous indexing, from the change notifications of the file system."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import watchfiles

from facespan.collection.indexed_paths import FoundFile, narrow_path, scan_paths
from facespan.collection.indexing import Indexer
from facespan.collection.records import IndexResult
from facespan.errors import FacespanError
from facespan.media.sources.paths import resolve_root
from facespan.records import IndexedPath
from facespan.storage.path_store import FileStatus

QUIET_SECONDS = 2.5  # a file is read this long after its last change
STALL_SECONDS = 10.0  # an incomplete file counts as a copy in progress for this long
# Network shares send no notifications, so complete scans take this share of the time.
MIN_SCAN_INTERVAL_SECONDS, _SCAN_TIME_FRACTION = 60.0, 0.01
_POLL_MILLISECONDS = 200
_STEM_PATTERN = re.compile(r"[^.(]*")  # shared by a photo, its sidecars and its companions
_JPEG_MARKER_PATTERN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")  # none occurs in pixel data


class Watcher:
    """Implements `Gallery.watch_files`. `load_targets` returns the paths to watch."""

    def __init__(self, indexer: Indexer, load_targets: Callable[[], list[IndexedPath]]) -> None:
        self._indexer, self._load_targets = indexer, load_targets
        self._store = indexer.resources.store
        self._deadlines: dict[str, float] = {}
        self._failed_versions: dict[str, FileStatus | None] = {}
        self._scan_interval = MIN_SCAN_INTERVAL_SECONDS

    def iterate_results(self) -> Iterator[IndexResult]:
        """Yield the result of the first scan, and then each one that has something to report."""
        unavailable_count = None
        while not self._indexer.is_stopped:
            self._failed_versions.clear()
            targets, scan_time = self._resolve_targets(), 0.0
            with closing(self._watch_roots(targets)) as polls:
                for _ in polls:
                    now = time.monotonic()
                    if changed := [path for path, due in self._deadlines.items() if due <= now]:
                        if _has_changes(result := self._index_changes(targets, changed)):
                            yield result
                    elif now >= scan_time:
                        result = self._index_all(targets)
                        scan_time = time.monotonic() + self._scan_interval
                        if unavailable_count != result.unavailable or _has_changes(result):
                            unavailable_count = result.unavailable
                            yield result

    def _resolve_targets(self) -> dict[str, IndexedPath]:
        return {resolve_root(each.path): each for each in self._load_targets()}

    def _watch_roots(self, targets: Mapping[str, IndexedPath]) -> Generator[None, None, None]:
        """Record changes, and yield several times a second. Return if some may have been missed."""
        identities, check_time, is_started = _read_identities(targets), 0.0, False
        try:
            for changes in watchfiles.watch(
                *identities,
                watch_filter=lambda _, path: not self._store.is_own_file(path),
                debounce=_POLL_MILLISECONDS,
                rust_timeout=_POLL_MILLISECONDS,
                yield_on_timeout=True,
                stop_event=self._indexer.stop,
                ignore_permission_denied=True,
            ):
                now, is_started = time.monotonic(), True
                for change, path in sorted(changes):
                    if change == watchfiles.Change.deleted and path in targets:
                        return  # a new directory can get the same inode
                    if change == watchfiles.Change.deleted and not os.path.lexists(path):
                        self._deadlines[path] = now + 1.4 * QUIET_SECONDS  # after a move's new path
                    elif change != watchfiles.Change.modified or not os.path.isdir(path):  # noqa: PTH112
                        self._deadlines[path] = now + QUIET_SECONDS
                if now >= check_time:
                    check_time = now + 1
                    if (identities, targets) != (
                        _read_identities(targets),
                        self._resolve_targets(),
                    ):
                        return
                yield
        except (OSError, RuntimeError) as error:  # such as an event for a name that is not UTF-8
            if not is_started and identities == _read_identities(targets):
                raise FacespanError(
                    f"cannot watch for changes: {error}; to poll, set WATCHFILES_FORCE_POLLING=1"
                ) from error

    def _index_all(self, targets: Mapping[str, IndexedPath]) -> IndexResult:
        start = time.monotonic()
        result = self._index_files(scan_paths(self._store, [*targets.values()]), targets)
        if not _has_changes(result):
            interval = (time.monotonic() - start) / _SCAN_TIME_FRACTION
            self._scan_interval = max(interval, MIN_SCAN_INTERVAL_SECONDS)
        self._indexer = replace(self._indexer, rescan=False, prune=False)
        return result

    def _index_changes(self, targets: Mapping[str, IndexedPath], paths: list[str]) -> IndexResult:
        """Index `paths` and the files that share a stem with them, without reading any other."""
        found = scan_paths(self._store, [targets[path] for path in paths if path in targets])
        stems_by_directory = defaultdict(set)
        for path in paths:
            del self._deadlines[path]
            stems_by_directory[Path(path).parent].add(_split_path(path)[1])
        for directory, stems in stems_by_directory.items():
            if os.path.isdir(directory) and (target := narrow_path(targets, str(directory))):  # noqa: PTH112

                def is_selected(path: str, at: str = target.path, stems: set[str] = stems) -> bool:
                    parent, stem = _split_path(path)
                    return parent != at or stem in stems

                found = scan_paths(self._store, [target], is_selected=is_selected) | found
        return self._index_files(found, targets, [*map(resolve_root, paths)])

    def _index_files(
        self, found: dict[str, FoundFile], roots: Collection[str], changed: list[str] | None = None
    ) -> IndexResult:
        """Index the complete files of `found`, and report each unreadable version once."""
        versions = {path: FileStatus.from_path(path) for path in found}
        for path, status in versions.items():
            is_recent = _get_age(status) < STALL_SECONDS
            if path in self._deadlines or (path, status) in self._failed_versions.items():
                del found[path]
            elif is_recent and (_get_age(status) < QUIET_SECONDS or _is_incomplete_jpeg(path)):
                del found[path]
                self._deadlines.setdefault(path, time.monotonic() + QUIET_SECONDS / 2)
        result = self._indexer.index_files(found, roots, changed)
        paths, failures = {file.source.file: path for path, file in found.items()}, []
        for failure in result.failures:
            if (age := _get_age(versions[path := paths[failure.file]])) < STALL_SECONDS:
                self._deadlines.setdefault(path, time.monotonic() + STALL_SECONDS - age)
            else:
                self._failed_versions[path] = versions[path]
                failures.append(failure)
        return replace(result, failures=tuple(failures))


def _has_changes(result: IndexResult) -> bool:
    return replace(result, unchanged=0, unavailable=0) != IndexResult()


def _split_path(path: str) -> tuple[str, str]:
    directory, name = os.path.split(path)
    return directory, _STEM_PATTERN.findall(name.lower())[0]


def _get_age(status: FileStatus | None) -> float:
    """Return the seconds since the last write. A rename does not count, and a clock can be off."""
    return abs(time.time() - status.modified_ns / 1e9) if status else float("inf")


def _is_incomplete_jpeg(path: str) -> bool:
    """Return whether `path` ends within JPEG pixel data, which the decoder can tolerate."""
    with suppress(OSError):
        if path.lower().endswith((".jpg", ".jpeg")) and Path(path).is_file():
            with Path(path).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
                markers = _JPEG_MARKER_PATTERN.findall(tail := file.read())
                # Pixel data follows the marker SOS, and has escaped bytes, unlike padding.
                return markers[-1:] in ([], [b"\xff\xda"]) and b"\xff\0" in tail
    return False


def _read_identities(paths: Collection[str]) -> dict[str, tuple[int, int]]:
    """Return the device and inode of each of `paths` that exists. A mount changes them."""
    identities = {}
    for path in paths:
        with suppress(OSError, UnicodeError):
            status = os.stat(path.encode())  # noqa: PTH116 - watchfiles accepts only UTF-8
            identities[path] = status.st_dev, status.st_ino
    return identities

"""Synchronization of the collection with files and directories."""

import os
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from threading import Event

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.capture_dates import update_capture_dates
from facespan.collection.file_writer import delete_paths
from facespan.collection.indexed_paths import FoundFile, PathPredicate, scan_paths
from facespan.collection.linkage import update_linkage
from facespan.collection.records import IndexResult
from facespan.collection.template_cache import TemplateCache
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import (
    find_deleted_paths,
    find_device,
    is_absent,
    iterate_ancestors,
    resolve_root,
    resolve_source_paths,
)
from facespan.records import EnrollmentFailure, IndexedPath
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus, PathRecord
from facespan.xmp.sidecar_files import SidecarFinder


@dataclass(frozen=True)
class Indexer:
    """Implements `Gallery.index_files`. With `is_allowed`, it reads and drops no other path."""

    resources: GalleryResources
    rescan: bool = False
    prune: bool = False
    ray_address: str | None = None
    progress: ProgressCallback | None = None
    stop: Event | None = None
    is_allowed: PathPredicate | None = None

    @property
    def is_stopped(self) -> bool:
        return bool(self.stop and self.stop.is_set())

    def index_paths(self, targets: Sequence[IndexedPath]) -> IndexResult:
        """Bring the collection up to date with the files at or below `targets`."""
        found = scan_paths(self.resources.store, targets, self.is_allowed)
        return self.index_files(found, [resolve_root(each.path) for each in targets])

    def index_files(
        self,
        found: Mapping[str, FoundFile],
        roots: Collection[str],
        changed_paths: Collection[str] | None = None,
    ) -> IndexResult:
        """Store the faces of the files `found` in `roots`, then their clusters and XMP tags.

        With `changed_paths`, only the files at or below them can be missing, and clustering, whose
        cost grows with the collection, is left to a later call.
        """
        resources, resolver = self.resources, self.resources.engine_resolver
        engine = resolver.resolve_engine()
        result = self._synchronize_files(found, roots, changed_paths or roots)
        if not (self.is_stopped or changed_paths):
            scoring_model = resolver.load_scoring_model(engine)
            update_linkage(resources.store, scoring_model, self.progress, self.stop)
        finder = SidecarFinder(self.is_allowed)
        sources = [file.source for file in found.values()]
        update_capture_dates(resources.store, sources, finder, self.rescan, self.stop)
        if not (sources := [file.source for file in found.values() if file.xmp]):
            return result
        from facespan.collection.xmp_import import import_xmp_labels

        return import_xmp_labels(
            resources, sources, result, finder, rescan=self.rescan, stop=self.stop
        )

    def _synchronize_files(
        self, found: Mapping[str, FoundFile], roots: Collection[str], scope: Collection[str]
    ) -> IndexResult:
        """Store the new and changed files, and remove the missing paths at or below `scope`."""
        store = self.resources.store
        with store.read_transaction():
            listings = {root: store.paths.list_paths_under(root) for root in scope}
            known = {path: record for paths in listings.values() for path, record in paths.items()}
            known |= store.paths.find_paths(found.keys() - known.keys())  # behind symbolic links
        missing = known.keys() - found.keys()
        failures, pending = [], {}
        for path, file in found.items():
            record, status = known.get(path), FileStatus.from_path(path)
            if status is None and listings.get(path):
                missing |= {path} & known.keys()  # a missing indexed root is not a read error
            elif self.rescan or not (
                record and record.cropped == file.cropped and record.status.is_same_version(status)
            ):
                pending[file.source] = path
        # New paths come first: a file that moved must be recognized before its old path is read.
        ordered = [found[path] for path in sorted(pending.values(), key=known.__contains__)]
        added: dict[str, bytes] = {}
        updated_count, changed_count, replaced_paths = 0, 0, list[str]()
        for result in self._extract_files(ordered):
            source, record = result.source, known.get(pending[result.source])
            is_changed = record is not None and result.digest != record.digest
            changed_count += is_changed
            if self.is_allowed and not self.is_allowed(pending[source]):  # a link since the scan
                replaced_paths += map(str, resolve_source_paths([source]))
            elif result.error:
                failure = EnrollmentFailure.from_error(source.file, result.error, source.index)
                failures.append(failure)
                # The stored faces are those of other content; a later run may relink their labels.
                if is_changed and result.digest and not isinstance(result.error, MemoryError):
                    replaced_paths.append(pending[source])
            elif record:
                updated_count += is_changed
            else:
                added[pending[source]] = result.digest
        present = found.keys() - missing
        # After a stop, a missing file may have moved to a path that was not read.
        missing = set() if self.is_stopped else set(filter(self.is_allowed, missing))
        if self.prune:
            deleted = set(filter(is_absent, missing))
        else:
            devices = {path: record.status.device for path, record in known.items()}
            deleted = find_deleted_paths(missing, devices, roots)
        moved = _find_moved_paths(store, added, present)
        deleted.update(filter(self.is_allowed, moved))
        digests = Counter((known.get(path) or moved[path]).digest for path in deleted)
        moved_count = (digests & Counter(added.values())).total()
        if deleted or replaced_paths:
            _delete_paths(store, [*deleted, *replaced_paths])
        return IndexResult(
            added=len(added) - moved_count,
            updated=updated_count,
            unchanged=len(present & known.keys()) - changed_count,
            removed=len(deleted) - moved_count,
            unavailable=sum(not os.path.exists(path) for path in missing - deleted),  # noqa: PTH110
            failures=tuple(failures),
            moved=moved_count,
        )

    def _extract_files(self, files: Sequence[FoundFile]) -> Iterator[ExtractionResult]:
        resolver, executor = self.resources.engine_resolver, create_ray_executor(self.ray_address)
        cache = TemplateCache(self.resources)
        for cropped in False, True:
            analyzer = FaceAnalyzer(resolver.resolve_engine(), cropped)
            extractor = TemplateExtractor(analyzer, executor=executor)
            sources = [file.source for file in files if file.cropped == cropped]
            for batch in cache.iterate_batches(
                extractor, sources, True, self.progress, self.stop, rescan=self.rescan
            ):
                yield from batch


def _delete_paths(store: GalleryStore, paths: Collection[str]) -> None:
    """Delete `paths`, and forget each stored argument that has thereby lost all its files."""
    ancestors = {ancestor for path in paths for ancestor in iterate_ancestors(path)}
    absent = [*filter(is_absent, store.paths.load_indexed_paths(ancestors))]
    with store.write_transaction():
        delete_paths(store, paths)
        store.paths.delete_indexed_paths(
            [root for root in absent if not store.paths.list_file_ids_under(root)]
        )


def _find_moved_paths(
    store: GalleryStore, new_paths: Collection[str], present_paths: Container[str]
) -> dict[str, PathRecord]:
    """Return the paths, below a root or not, from which content has moved to one of `new_paths`."""
    with store.read_transaction():
        file_ids = {record.file_id for record in store.paths.find_paths(new_paths).values()}
        paths = chain.from_iterable(store.paths.list_file_paths(file_ids).values())
        records = store.paths.find_paths(path for path in paths if path not in present_paths)
    # On another device, the path may be a copy on a drive that is unmounted.
    return {
        path: record
        for path, record in records.items()
        if is_absent(path) and record.status.device == find_device(path)
    }

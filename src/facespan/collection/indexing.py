"""Synchronization of the collection with files and directories."""

import os
from collections import Counter
from collections.abc import Collection, Container, Sequence
from itertools import chain
from pathlib import Path
from threading import Event

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.file_writer import FileWriter
from facespan.collection.linkage import update_linkage
from facespan.collection.queries import Paths, list_paths
from facespan.collection.records import IndexResult
from facespan.collection.template_cache import TemplateCache
from facespan.errors import UsageError
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.identification.resources import GalleryResources
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.sources.discovery import SourceList
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.paths import (
    find_deleted_paths,
    find_device,
    is_absent,
    resolve_root,
    resolve_source_paths,
)
from facespan.media.sources.source import Source
from facespan.output.annotator import is_annotated_copy
from facespan.output.contact_sheet import is_contact_sheet
from facespan.records import EnrollmentFailure
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus


def index_paths(
    resources: GalleryResources,
    paths: Paths,
    *,
    cropped: bool,
    exclude: Globs,
    rescan: bool,
    prune: bool,
    xmp: bool,
    ray_address: str | None,
    progress: ProgressCallback | None,
    stop: Event | None,
) -> IndexResult:
    """Implement `Gallery.index_files`: store the faces, then their clusters and XMP tags."""
    paths = list_paths(paths)
    if any(Source.from_input(path).is_live for path in paths):
        raise UsageError("paths contains a live source, which cannot be indexed")
    roots = [*map(resolve_root, paths)]
    extractor = TemplateExtractor(
        FaceAnalyzer(resources.engine_resolver.resolve_engine(), cropped),
        executor=create_ray_executor(ray_address),
    )
    sources = _omit_generated_files(
        resources, SourceList.from_inputs(paths, exclude).sources, roots
    )
    result = _synchronize_files(
        TemplateCache(resources.store, resources.engine_resolver),
        extractor,
        roots,
        sources,
        rescan=rescan,
        prune=prune,
        progress=progress,
        stop=stop,
    )
    if not (stop and stop.is_set()):
        scoring_model = resources.engine_resolver.load_scoring_model(extractor.analyzer.engine)
        update_linkage(resources.store, scoring_model, progress, stop)
    if not xmp:
        return result
    from facespan.collection.xmp_import import import_xmp_labels

    return import_xmp_labels(resources, sources, result, rescan=rescan, stop=stop)


def _omit_generated_files(
    resources: GalleryResources, sources: Sequence[Source], roots: Collection[str]
) -> list[Source]:
    """Omit the contact sheets and annotated copies in directories, which repeat other faces."""
    candidates = [
        source
        for source in sources
        if (file := (source.file or "").lower()).endswith(".png") or "-annotated" in file
    ]
    paths = [*map(str, resolve_source_paths(candidates))]
    retained_paths = {*roots, *resources.store.paths.find_paths(paths)}  # these are not opened
    generated = {
        source
        for source, path in zip(candidates, paths, strict=True)
        if path not in retained_paths
        and (is_contact_sheet(Path(path)) or is_annotated_copy(Path(path)))
    }
    return [source for source in sources if source not in generated]


def _synchronize_files(
    cache: TemplateCache,
    extractor: TemplateExtractor,
    roots: Sequence[str],
    sources: Sequence[Source],
    *,
    rescan: bool,
    prune: bool,
    progress: ProgressCallback | None,
    stop: Event | None,
) -> IndexResult:
    """Store the new and changed `sources`, and remove the missing paths at or below `roots`."""
    store, analyzer = cache.store, extractor.analyzer
    found = dict(zip(map(str, resolve_source_paths(sources)), sources, strict=True))
    with store.read_transaction():
        listings = {root: store.paths.list_paths_under(root) for root in roots}
        known = {path: record for paths in listings.values() for path, record in paths.items()}
        known |= store.paths.find_paths(found.keys() - known.keys())  # behind symbolic links
    missing = known.keys() - found.keys()
    failures, pending = [], {}
    for path, source in found.items():
        record, status = known.get(path), FileStatus.from_path(path)
        if status is None and listings.get(path):
            missing |= {path} & known.keys()  # an indexed root that is missing is not a read error
        elif rescan or not (
            record and record.cropped == analyzer.cropped and record.status.is_same_version(status)
        ):
            pending[source] = path
    counts = Counter(unchanged=sum(path in known for path in found.keys() - missing))
    # New paths come first: a file that moved must be recognized before its old path is read.
    ordered = sorted(pending, key=lambda source: pending[source] in known)
    batches = cache.iterate_batches(extractor, ordered, True, progress, stop, rescan=rescan)
    replaced_paths = []
    for result in chain.from_iterable(batches):
        source, record = result.source, known.get(pending[result.source])
        is_changed = record is not None and result.digest != record.digest
        counts["unchanged"] -= is_changed
        if result.error:
            failures.append(EnrollmentFailure.from_error(source.file, result.error, source.index))
            # The stored faces are those of other content, but a later run may relink their labels.
            if is_changed and result.digest and not isinstance(result.error, MemoryError):
                replaced_paths.append(pending[source])
        elif is_changed or not record:
            counts["updated" if record else "added"] += 1
    if stop and stop.is_set():  # a missing file may have moved to a path that was not read
        missing = set()
    if prune:
        deleted = set(filter(is_absent, missing))
    else:
        devices = {path: record.status.device for path, record in known.items()}
        deleted = find_deleted_paths(missing, devices, roots)
    deleted |= _find_moved_paths(store, {*pending.values()} - known.keys(), found.keys() - missing)
    if deleted or replaced_paths:
        thresholds = IdentityThresholds.from_engine(analyzer.engine)
        writer = FileWriter(store, thresholds, analyzer.cropped)
        with store.write_transaction():
            writer.delete_paths([*deleted, *replaced_paths])
            writer.delete_orphans()
    return IndexResult(
        added=counts["added"],
        updated=counts["updated"],
        unchanged=counts["unchanged"],
        removed=len(deleted),
        unavailable=sum(not os.path.exists(path) for path in missing - deleted),  # noqa: PTH110
        failures=tuple(failures),
    )


def _find_moved_paths(
    store: GalleryStore, new_paths: Collection[str], present_paths: Container[str]
) -> set[str]:
    """Return the paths, below a root or not, from which content has moved to one of `new_paths`."""
    with store.read_transaction():
        file_ids = {record.file_id for record in store.paths.find_paths(new_paths).values()}
        paths = chain.from_iterable(store.paths.list_file_paths(file_ids).values())
        records = store.paths.find_paths(path for path in paths if path not in present_paths)
    # On another device, the path may be a copy on a drive that is unmounted.
    return {
        path
        for path, record in records.items()
        if is_absent(path) and record.status.device == find_device(path)
    }

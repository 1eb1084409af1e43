"""Template extraction with the collection as a cache, keyed by content digest."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from threading import Event

from facespan.batching import split_batches
from facespan.collection.file_writer import FileEntry, FileWriter
from facespan.concurrency import parallel_map
from facespan.errors import MediaError
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.identification.resources import GalleryResources
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source
from facespan.storage.path_store import FileStatus
from facespan.templates import FaceTemplate

Retention = bool | timedelta
"""False to store no faces, True to store them indefinitely, or their time to live."""

_LOOKUP_BATCH_SIZE = 1024
_DIGEST_BATCH_SIZE = 32  # hashing one small file costs less than dispatching it to a thread
_SAVE_INTERVAL_SECONDS = 1.0
_MAX_READ_ATTEMPTS = 3


@dataclass(frozen=True)
class TemplateCache:
    """Loads the templates of indexed files, and extracts those of other files."""

    resources: GalleryResources

    def iterate_batches(
        self,
        extractor: TemplateExtractor,
        sources: Sequence[Source],
        retention: Retention,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
        *,
        rescan: bool = False,
    ) -> Iterator[list[ExtractionResult]]:
        """Yield the results of `extractor.iterate_batches` without decoding indexed files.

        The results have digests, and are already stored if `retention` requires it. `rescan`
        decodes indexed files too, and replaces their stored faces.
        """
        store = self.resources.store
        if not retention and not store.collection:
            extractor = replace(extractor, compute_digests=True)
            yield from extractor.iterate_batches(sources, progress, stop)
            return
        analyzer = replace(extractor.analyzer, include_crops=bool(retention))
        extractor = replace(extractor, analyzer=analyzer)
        writer = FileWriter(store, analyzer.engine, analyzer.cropped, rescan)
        # Trajectories are not stored, so a request for them bypasses the cache.
        bypass_cache = rescan or extractor.tracker_config.record_trajectories
        run = _CachedExtraction(self.resources, extractor, writer, retention, bypass_cache, stop)
        for offset in range(0, len(sources), _LOOKUP_BATCH_SIZE):

            def report_progress(completed: float, _: float, offset: int = offset) -> None:
                if progress:
                    progress(offset + completed, len(sources))

            if stop and stop.is_set():
                break
            chunk = sources[offset : offset + _LOOKUP_BATCH_SIZE]
            yield from run.iterate_batches(chunk, report_progress)
            report_progress(len(chunk), 0)
        if writer.orphan_ids:
            with store.write_transaction():
                store.collection.delete_temporary_files(writer.orphan_ids)


@dataclass(frozen=True)
class _CachedExtraction:
    """The state of one call of `TemplateCache.iterate_batches`."""

    resources: GalleryResources
    extractor: TemplateExtractor
    writer: FileWriter
    retention: Retention
    bypass_cache: bool
    stop: Event | None

    def iterate_batches(
        self, sources: Sequence[Source], progress: ProgressCallback
    ) -> Iterator[list[ExtractionResult]]:
        entries = _hash_sources(sources)
        templates = self._load_templates(entries)
        # Moves are recorded first, so that new content at the old path does not replace them.
        self._save_entries([entry for entry in entries if entry.digest in templates])
        pairs = list(zip(sources, entries, strict=True))
        misses = [source for source, entry in pairs if entry.digest not in templates]
        extracted = self.extractor.extract_all(misses, progress, self.stop)
        batch: list[ExtractionResult] = []
        unsaved: list[FileEntry] = []
        deadline = time.monotonic() + _SAVE_INTERVAL_SECONDS
        for source, entry in pairs:
            if entry.digest in templates:
                batch.append(ExtractionResult(source, templates[entry.digest], digest=entry.digest))
            elif result := next(extracted, None):
                result, entry = self._ensure_same_version(result, entry)
                batch.append(replace(result, digest=entry.digest))
                if entry.digest and not result.error:
                    unsaved.append(entry._replace(templates=result.templates))
            else:
                break
            if time.monotonic() > deadline:
                self._save_entries(unsaved)
                yield batch
                batch, unsaved, deadline = [], [], time.monotonic() + _SAVE_INTERVAL_SECONDS
        self._save_entries(unsaved)
        yield batch

    def _ensure_same_version(
        self, result: ExtractionResult, entry: FileEntry
    ) -> tuple[ExtractionResult, FileEntry]:
        """Repeat hashing and extraction of a file that changed between the two."""
        source = result.source
        for attempt in range(1, _MAX_READ_ATTEMPTS + 1):
            if _read_status(source) == entry.status:
                return result, entry
            if attempt < _MAX_READ_ATTEMPTS:
                [entry] = _hash_sources([source])
                result = self.extractor.extract_one(source)
        error = MediaError(f"the file changed during each of {_MAX_READ_ATTEMPTS} attempts to read")
        return ExtractionResult(source, error=error), entry._replace(digest=b"")

    def _load_templates(
        self, entries: Sequence[FileEntry]
    ) -> dict[bytes, tuple[FaceTemplate, ...]]:
        if self.bypass_cache:
            return {}
        store, analyzer = self.resources.store, self.extractor.analyzer
        with store.read_transaction():
            self.resources.engine_resolver.check_compatibility(analyzer.engine)
            files = store.collection.find_files({each.digest for each in entries}, analyzer.cropped)
            files = [file for file in files if not file.has_erased_faces]
            faces = store.collection.list_faces([file.id for file in files])
        templates: dict[bytes, list[FaceTemplate]] = {file.digest: [] for file in files}
        for face in faces:
            templates[face.digest].append(face.template)
        return {digest: tuple(file_templates) for digest, file_templates in templates.items()}

    def _save_entries(self, entries: Sequence[FileEntry]) -> None:
        if not self.retention or not entries:
            return
        expires = None
        if isinstance(self.retention, timedelta):
            expires = time.time() + self.retention.total_seconds()
        with self.resources.store.write_transaction():
            self.resources.engine_resolver.bind_engine(self.extractor.analyzer.engine)
            self.writer.save_files(entries, expires)


def _hash_sources(sources: Sequence[Source]) -> list[FileEntry]:
    pairs = list(zip(sources, resolve_source_paths(sources), strict=True))
    batches = split_batches(pairs, _DIGEST_BATCH_SIZE)
    results = parallel_map(lambda batch: [_hash_source(*pair) for pair in batch], batches)
    return [entry for entries in results for entry in entries]


def _hash_source(source: Source, path: str | None) -> FileEntry:
    status = _read_status(source)  # before the content, so that any later change is noticed
    try:
        return FileEntry(source.file, source.compute_digest(), path, status)
    except MediaError:
        return FileEntry(source.file, b"", path, status)  # extraction reports the cause


def _read_status(source: Source) -> FileStatus | None:
    return FileStatus.from_path(source.content) if isinstance(source.content, Path) else None

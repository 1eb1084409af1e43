"""The one path from sources to sightings: extraction, then probes, then `Identifier`."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.identification.correspondence import FileVersion
from facespan.identification.identifier import Identifier
from facespan.identification.options import IdentifyOptions
from facespan.identification.probe import FaceReference, Origin, Probe
from facespan.identification.resources import GalleryResources
from facespan.media.capture_date import read_capture_date
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source
from facespan.records import Sighting, SourceStatus
from facespan.timestamps import format_timestamp
from facespan.tracking import TrackerConfig

if TYPE_CHECKING:
    from facespan.xmp.sidecar_files import SidecarFinder

_logger = logging.getLogger(__name__)


class TemplateProvider(Protocol):
    """The collection, which has the templates of indexed files and can store those of others."""

    def iterate_batches(
        self,
        extractor: TemplateExtractor,
        sources: Sequence[Source],
        retention: bool | timedelta,
        progress: ProgressCallback | None,
        stop: Event | None,
    ) -> Iterator[list[ExtractionResult]]:
        """Yield the results of `extractor.iterate_batches`, with digests."""


class IdentifiedSource(NamedTuple):
    """One input. `sightings` has a row for each probe, and then any `error` or `no-face` row."""

    result: ExtractionResult
    probes: list[Probe]
    sightings: list[Sighting]


class SourceIdentifier:
    def __init__(
        self,
        resources: GalleryResources,
        options: IdentifyOptions,
        collection: TemplateProvider | None = None,
        *,
        record_trajectories: bool = False,
        face_selection: Literal["all", "primary"] = "all",
    ) -> None:
        self._resources, self._options, self._collection = resources, options, collection
        self.identifier = Identifier(resources, options.stranger_rate, options.top_k)
        self.extractor = TemplateExtractor(
            FaceAnalyzer(
                self.identifier.engine, options.cropped, min_face_size=options.min_face_size
            ),
            TrackerConfig(
                record_trajectories=record_trajectories or options.annotate is not None,
                record_snapshots=options.snapshots is not None,
            ),
            face_selection,
            compute_digests=collection is None,
            executor=create_ray_executor(options.ray),
        )

    def identify_files(
        self, sources: Sequence[Source], progress: ProgressCallback | None = None
    ) -> Iterator[list[IdentifiedSource]]:
        """Process files in parallel, and yield those that complete together."""
        keep, stop = self._options.keep, self._options.stop
        if self._collection:
            batches = self._collection.iterate_batches(
                self.extractor, sources, keep, progress, stop
            )
        else:
            batches = self.extractor.iterate_batches(sources, progress, stop)
        return map(self._identify_results, batches)

    def identify_batch(self, sources: Sequence[Source]) -> list[IdentifiedSource]:
        """Process a few files on the calling thread, without reading or storing indexed faces."""
        return self._identify_results(self.extractor.extract_batch(sources))

    def identify_streams(self, sources: Sequence[Source]) -> Iterator[list[IdentifiedSource]]:
        """Watch live sources concurrently, and yield each track as it changes or ends."""
        if not sources:  # a run of photos must not import the video modules
            return
        from facespan.identification.stored_sightings import (
            erase_expired_periodically,
            store_sighting,
        )

        options, extractor, offline = self._options, self.extractor, set[Source]()
        keep = options.keep
        time_to_live = keep if isinstance(keep, timedelta) else timedelta(options.keep_days)
        if keep:
            extractor = replace(
                extractor,
                analyzer=replace(extractor.analyzer, include_crops=True),
                tracker_config=TrackerConfig(record_snapshots=True),
            )

        def report_status(source: Source, cause: str | None) -> None:
            now = format_timestamp(time.time())
            if cause:
                offline.add(source)
                _logger.warning("%s %s is offline (%s). Reconnecting.", now, source.file, cause)
            elif source in offline:
                _logger.warning("%s %s is online.", now, source.file)
            if options.on_status:
                options.on_status(SourceStatus(source.file, not cause, now, cause, source.index))

        wait = options.wait or len(sources) > 1
        with erase_expired_periodically(self._resources.store):
            for result in extractor.watch_streams(sources, options.stop, wait, report_status):
                if keep and any(template.final for template in result.templates):
                    result = store_sighting(
                        self._resources, self.identifier.engine, result, time_to_live
                    )
                [identified] = self._identify_results([result])
                for row in identified.sightings:
                    if row.face_id:
                        self._resources.store.attendance.add_sighting(row)
                yield [identified]

    def _identify_results(self, results: Sequence[ExtractionResult]) -> list[IdentifiedSource]:
        cropped, min_size = self._options.cropped, self._options.min_face_size
        paths = resolve_source_paths(result.source for result in results)
        is_whole = not cropped and self.extractor.face_selection == "all"
        has_drawn_faces = is_whole and bool(self.identifier.store.labels)
        groups = [
            self._create_probes(result, path, has_drawn_faces)
            for result, path in zip(results, paths, strict=True)
        ]
        rows = iter(self.identifier.identify_probes([each for group in groups for each in group]))
        identified = []
        for result, path, probes in zip(results, paths, groups, strict=True):
            result = replace(result, templates=tuple(probe.template for probe in probes))
            sightings = [*islice(rows, len(probes))]
            for index, (template, row) in enumerate(zip(result.templates, sightings, strict=True)):
                # Among fewer faces, a number would select another face in `enroll`.
                if not (row.track or min_size or template.is_drawn):
                    sightings[index] = replace(row, face_number=index + 1)
            if result.error or not probes:
                sightings.append(create_failure_row(result.source, result.error))
            if not sightings[0].captured_at and (date := self._read_date(result, path)):
                sightings = [replace(row, captured_at=date) for row in sightings]
            identified.append(IdentifiedSource(result, probes, sightings))
        return identified

    def _create_probes(
        self, result: ExtractionResult, path: str | None, has_drawn_faces: bool
    ) -> list[Probe]:
        source, digest, options = result.source, result.digest, self._options
        origin = Origin(source.file, source.index, digest, path, options.cropped)
        templates, references = [*result.templates], {}
        if has_drawn_faces and digest and not (result.error or source.is_live):
            from facespan.identification.drawn_faces import restore_drawn_faces

            labels, version = self.identifier.store.labels, FileVersion(digest, templates, path)
            templates, links = restore_drawn_faces(labels, self.identifier.engine, version)
            versions = labels.list_digests(links.values())
            references = {  # only the pixels link a label of another version
                index: FaceReference(digest, key)
                for index, key in links.items()
                if digest not in versions.get(key, ())
            }
        return [
            Probe(template, origin, references.get(index))
            for index, template in enumerate(templates)
            # An indexed file has faces of every size.
            if template.track or min(template.observations[0].box[2:]) >= options.min_face_size
        ]

    def _read_date(self, result: ExtractionResult, path: str | None) -> str | None:
        if result.error or not isinstance(content := result.source.content, Path | bytes):
            return None
        # The finder imports an XML parser, which most runs do not need.
        bases = (path, os.path.splitext(path)[0]) if path else ()  # noqa: PTH122
        if path and any(map(os.path.isfile, (f"{x}.{y}" for x in bases for y in ("xmp", "XMP")))):
            return read_capture_date(content, self._sidecar_finder.read_sidecars(path))
        return read_capture_date(content)

    @cached_property
    def _sidecar_finder(self) -> "SidecarFinder":
        from facespan.xmp.sidecar_files import SidecarFinder

        return SidecarFinder()


def create_failure_row(source: Source, error: Exception | str | None) -> Sighting:
    """Return the `error` row of an input, or without `error` its `no-face` row."""
    if error:
        return Sighting(source.file, "error", error=str(error), index=source.index)
    return Sighting(source.file, "no-face", index=source.index)

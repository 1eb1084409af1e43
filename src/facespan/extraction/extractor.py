"""Template extraction from one input, or from many inputs in parallel."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Literal, cast

from facespan import tracking
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.salience import compute_salience, find_dominant_index
from facespan.concurrency import (
    LinkedStopEvent,
    count_available_cores,
    merge_streams,
    parallel_map_batches,
)
from facespan.errors import MediaError, prefix_error
from facespan.extraction.worker_pool import WorkerPool
from facespan.media.image.decoding import ReducedPageDecoder
from facespan.media.image.reduced_image import ReducedImage
from facespan.media.sources.directory_scan import IMAGE_SUFFIXES
from facespan.media.sources.source import Source
from facespan.memory_errors import translate_memory_errors
from facespan.records import FaceDetection
from facespan.templates import FaceTemplate
from facespan.tracking import TrackerConfig

if TYPE_CHECKING:
    from facespan.media.video.frames import Frame

ProgressCallback = Callable[[float, float], None]
"""Called with the completed and the total work, possibly from another thread."""
VideoProgressCallback = Callable[[float], None]
"""Called with the processed fraction of a video."""

_MAX_BATCH_FILES = 16
_MAX_BATCH_PIXEL_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class ExtractionResult:
    """The faces of each page from left to right, or the tracks of a video in order of appearance.

    A damaged video or multi-page image can have both `templates` and an `error`. If only the
    primary face was embedded, `primary_position` is its number from 1 and the face count.
    """

    source: Source
    templates: tuple[FaceTemplate, ...] = ()
    error: MediaError | None = None
    digest: bytes = b""
    primary_position: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        # Tracebacks hold decoded pixels in a reference cycle, until a full garbage collection.
        if error := self.error:
            error.__traceback__ = error.__context__ = error.__cause__ = None


RemoteTask = Callable[[], list[ExtractionResult]]
"""A picklable call of `extract_batch`, for a worker process or a Ray node."""


@dataclass(frozen=True)
class TemplateExtractor:
    """Converts images, videos and live streams to face templates.

    With `face_selection` "primary", only the dominant face of an image is embedded, if there is
    one. An `executor` runs `extract_batch` on a cluster instead of in the local threads, which
    pass large sets of photo files to `workers`.
    """

    analyzer: FaceAnalyzer
    tracker_config: TrackerConfig = field(default_factory=TrackerConfig)
    face_selection: Literal["all", "primary"] = "all"
    compute_digests: bool = False
    executor: (
        Callable[[TemplateExtractor, Sequence[Source]], Iterator[list[ExtractionResult]]] | None
    ) = None
    workers: WorkerPool = field(default_factory=WorkerPool)

    def extract_one(self, source: Source) -> ExtractionResult:
        return self.extract_batch([source])[0]

    def extract_batch(
        self,
        sources: Sequence[Source],
        video_progress: VideoProgressCallback | None = None,
        stop: Event | None = None,
    ) -> list[ExtractionResult]:
        """Extract the templates of several inputs on the calling thread.

        Small images pass through each stage together, which is a quarter faster than processing
        them one by one because of CPU cache locality.
        """
        results: dict[Source, ExtractionResult] = {}
        images: dict[Source, ReducedImage] = {}
        loaded = [source.preload_image() for source in sources]
        for source in loaded:
            try:
                if isinstance(source.content, str):
                    raise MediaError("a live source supports only identification; record a video")
                if source.detect_kind() != "image":
                    results[source] = self._extract_video(source, video_progress, stop or Event())
                elif len(pages := self.analyzer.list_pages(source.content)) > 1:
                    results[source] = self._extract_pages(source, pages, stop or Event())
                else:
                    images[source] = pages.pop()()
            except MediaError as error:
                results[source] = ExtractionResult(source, error=error)
            pixel_bytes = sum(image.pixels.size for image in images.values())
            if source is loaded[-1] or pixel_bytes > _MAX_BATCH_PIXEL_BYTES:
                results |= self._extract_images(images)
                images.clear()
        pairs = zip(loaded, sources, strict=True)
        return [replace(self._attach_digest(results[key]), source=source) for key, source in pairs]

    def extract_all(
        self,
        sources: Sequence[Source],
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> Iterator[ExtractionResult]:
        """Yield one result per source, in order, extracting in parallel until `stop` is set."""
        for batch in self.iterate_batches(sources, progress, stop):
            yield from batch

    def iterate_batches(
        self,
        sources: Sequence[Source],
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> Iterator[list[ExtractionResult]]:
        """Extract like `extract_all`, grouping the results that complete together."""
        stop = LinkedStopEvent(stop)
        completed_count = 0

        def report_progress(fraction: float) -> None:
            if progress:
                progress(completed_count + fraction, len(sources))

        local_batches = self._extract_locally(sources, report_progress, stop)
        for batch in self.executor(self, sources) if self.executor else local_batches:
            if stop.is_set():
                return
            completed_count += len(batch)
            report_progress(0)
            yield batch

    def watch_streams(
        self,
        sources: Sequence[Source],
        stop: Event | None,
        wait: bool,
        on_change: Callable[[Source, str | None], object],
    ) -> Iterator[ExtractionResult]:
        """Yield each provisional or final track of live `sources`, or the error that ends one.

        `wait` and `on_change`, which also gets the source, are as in `read_stream`.
        """
        from facespan.media.video.stream_reader import read_stream

        stop = LinkedStopEvent(stop)

        def extract_stream(source: Source) -> Iterator[ExtractionResult]:
            assert isinstance(source.content, str)
            idle, report_change = Event(), partial(on_change, source)
            frames = read_stream(
                source.content, stop=stop, wait=wait, on_change=report_change, idle=idle
            )
            try:
                for track in tracking.track_faces(
                    self.analyzer, frames, self.tracker_config, live=True, idle=idle
                ):
                    yield ExtractionResult(source, (track,))
            except MediaError as error:
                yield ExtractionResult(source, error=error)

        yield from merge_streams(map(extract_stream, sources), stop)

    def create_remote_task(
        self, sources: Sequence[Source], max_transfer_bytes: int = 0
    ) -> RemoteTask:
        """Return the task of `sources`, with the content of files up to `max_transfer_bytes`."""
        portable = [_make_path_absolute(each.load_content(max_transfer_bytes)) for each in sources]
        # Unpickling loads the engine, so it happens inside the task, which reports its errors.
        return partial(_run_remote_task, pickle.dumps(self), portable)

    def complete_remote_results(
        self, sources: Sequence[Source], results: Sequence[ExtractionResult]
    ) -> list[ExtractionResult]:
        """Attach `sources` to a task's results; retry failures, whose path may be only local."""
        return [
            self.extract_one(source) if result.error else replace(result, source=source)
            for source, result in zip(sources, results, strict=True)
        ]

    def _extract_locally(
        self, sources: Sequence[Source], progress: VideoProgressCallback, stop: LinkedStopEvent
    ) -> Iterator[list[ExtractionResult]]:
        photo_partitions = partition_sources(filter(_is_photo_file, sources), _MAX_BATCH_FILES)
        # A device is shared by threads, because each process would need a context of its own.
        use_workers = self.analyzer.engine.runs_on_cpu and self.workers.add_tasks(photo_partitions)

        def extract_partition(partition: list[Source]) -> list[ExtractionResult]:
            # A video stays in this process, where it can report progress and stop.
            if use_workers and all(map(_is_photo_file, partition)):
                results = self.workers.run_task(self.create_remote_task(partition))
                if results is not None:
                    return self.complete_remote_results(partition, results)
            return self.extract_batch(partition, progress, stop)

        max_count = min(len(sources) // (4 * count_available_cores()) + 1, _MAX_BATCH_FILES)
        partitions = partition_sources(sources, max_count)
        for batch in parallel_map_batches(extract_partition, partitions, stop):
            yield [*chain.from_iterable(batch)]

    def _extract_images(
        self, images: Mapping[Source, ReducedImage]
    ) -> dict[Source, ExtractionResult]:
        results, selections = {}, {}
        for source, image in images.items():
            try:
                selections[source] = self._select_faces(self.analyzer.search_page(image), image)
            except MediaError as error:
                results[source] = ExtractionResult(source, error=error)
        pages = [(images[source], faces) for source, (faces, _, _) in selections.items()]
        try:
            observations = iter(self.analyzer.embed_pages(pages, self.face_selection == "primary"))
        except MediaError as error:
            return {source: ExtractionResult(source, error=error) for source in images} | results
        for source, (_, saliences, position) in selections.items():
            templates = tuple(FaceTemplate((next(observations),), each) for each in saliences)
            results[source] = ExtractionResult(source, templates, primary_position=position)
        return results

    def _extract_pages(
        self, source: Source, pages: Sequence[ReducedPageDecoder], stop: Event
    ) -> ExtractionResult:
        """Extract one page at a time, and report the first page that fails."""
        templates: list[FaceTemplate] = []
        error = None
        for number, decode_page in enumerate(pages, 1):
            if stop.is_set():
                break
            try:
                result = self._extract_images({source: decode_page()})[source]
            except MediaError as failure:
                result = ExtractionResult(source, error=failure)
            templates += [replace(template, page=number) for template in result.templates]
            if result.error and not error:
                error = cast(MediaError, prefix_error(result.error, f"page {number}"))
        return ExtractionResult(source, tuple(templates), error)

    def _select_faces(
        self, faces: list[FaceDetection], image: ReducedImage
    ) -> tuple[list[FaceDetection], list[float], tuple[int, int] | None]:
        """Return the faces to embed, their saliences and the `primary_position`."""
        saliences = [compute_salience(face.box, *image.size) for face in faces]
        if self.face_selection == "all" or (index := find_dominant_index(saliences)) is None:
            return faces, saliences, None
        return [faces[index]], [saliences[index]], (index + 1, len(faces))

    def _extract_video(
        self, source: Source, video_progress: VideoProgressCallback | None, stop: Event
    ) -> ExtractionResult:
        # All templates of a file are held in memory, and a file can be decoded again.
        config = replace(self.tracker_config, record_snapshots=False)
        frames, tracks, error = self._read_frames(source, video_progress, stop), [], None
        try:
            with translate_memory_errors():
                for track in tracking.track_faces(self.analyzer, frames, config):
                    tracks.append(track)  # incrementally, to retain them after a decoding error
        except MediaError as failure:
            error = failure
        return ExtractionResult(source, tuple(sorted(tracks, key=attrgetter("track"))), error)

    def _attach_digest(self, result: ExtractionResult) -> ExtractionResult:
        if not self.compute_digests or result.error:
            return result
        try:
            return replace(result, digest=result.source.compute_digest())
        except MediaError as error:
            return replace(result, error=error)

    def _read_frames(
        self, source: Source, video_progress: VideoProgressCallback | None, stop: Event
    ) -> Iterator[Frame]:
        from facespan.media.video.reader import get_video_duration, read_video

        content = source.content
        assert isinstance(content, Path | bytes)
        duration = get_video_duration(content) if video_progress else None
        for frame in read_video(content, max_seconds=source.max_seconds):
            if stop.is_set():
                return
            if video_progress and duration:
                video_progress(min(frame.time / duration, 1.0))
            yield frame


def partition_sources(
    sources: Iterable[Source], max_count: int, max_bytes: int = 512 << 10
) -> Iterator[list[Source]]:
    """Split sources into consecutive partitions. A source over `max_bytes` forms its own."""
    partition: list[Source] = []
    total_bytes = 0
    for source in sources:
        byte_count = source.get_byte_count()
        total_bytes += byte_count
        if partition and (len(partition) == max_count or total_bytes > max_bytes):
            yield partition
            partition, total_bytes = [], byte_count
        partition.append(source)
    if partition:
        yield partition


def _run_remote_task(pickled_extractor: bytes, sources: list[Source]) -> list[ExtractionResult]:
    """Return the results without their sources, which the caller already has."""
    results = _load_extractor(pickled_extractor).extract_batch(sources)
    return [replace(result, source=Source(b"")) for result in results]


@lru_cache(maxsize=1)
def _load_extractor(pickled_extractor: bytes) -> TemplateExtractor:
    return cast(TemplateExtractor, pickle.loads(pickled_extractor))


def _make_path_absolute(source: Source) -> Source:
    content = source.content
    return replace(source, content=content.absolute()) if isinstance(content, Path) else source


def _is_photo_file(source: Source) -> bool:
    """Guess from the suffix, which only selects the process that reads the file."""
    return isinstance(source.content, Path) and source.content.suffix.lower() in IMAGE_SUFFIXES

"""Identification of images, videos and live streams: extraction followed by matching."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import chain, compress, islice
from threading import Event
from typing import TypedDict, cast

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.template_cache import Retention, TemplateCache
from facespan.engines.settings import PathLike
from facespan.errors import UsageError, prefix_error
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.identification.correspondence import FileVersion
from facespan.identification.identifier import Identifier
from facespan.identification.resources import GalleryResources
from facespan.identification.unknown_people import UnknownPeople
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import Inputs, SourceList, is_single_input
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.input_batching import iterate_source_lists
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source
from facespan.records import Sighting
from facespan.tracking import TrackerConfig


class IdentifyOptions(TypedDict, total=False):
    """The keyword arguments of `Gallery.identify`, which `Gallery.stream` documents."""

    cropped: bool
    stranger_rate: float
    person: str | Iterable[str] | None
    keep: Retention
    annotate: PathLike | None
    snapshots: PathLike | None
    ray: str | None
    progress: ProgressCallback | None
    stop: Event | None
    exclude: Globs
    channel_order: ChannelOrder
    top_k: int | None
    min_face_size: int


def identify_results(
    identifier: Identifier, results: Sequence[ExtractionResult], cropped: bool
) -> list[list[Sighting]]:
    """Identify the templates of several inputs in one batch.

    Parameters
    ----------
    identifier : Identifier
        Matches the templates.
    results : sequence of ExtractionResult
        One result per input, whose digest selects its labels.
    cropped : bool
        Whether each whole image was treated as a face.

    Returns
    -------
    list of list of Sighting
        For each input, one sighting per template, then its `error` or `no-face` row, if any.
    """
    templates = [template for result in results for template in result.templates]
    origins = [
        (result.source.file, result.source.index) for result in results for _ in result.templates
    ]
    paths = resolve_source_paths(result.source for result in results)
    versions = [
        FileVersion(result.digest, result.templates, path)
        for result, path in zip(results, paths, strict=True)
    ]
    references = identifier.find_references(versions, cropped)
    sightings = iter(identifier.identify_templates(templates, origins, references))
    return [
        [
            row if row.track else replace(row, face_number=number)
            for number, row in enumerate(islice(sightings, len(result.templates)), 1)
        ]
        + ([create_failure_row(result)] if result.error or not result.templates else [])
        for result in results
    ]


def stream_sightings(
    resources: GalleryResources,
    inputs: Inputs,
    *,
    cropped: bool,
    stranger_rate: float,
    person: str | Iterable[str] | None,
    retention: Retention,
    annotation_directory: PathLike | None,
    snapshot_directory: PathLike | None,
    ray_address: str | None,
    progress: ProgressCallback | None,
    stop: Event | None,
    exclude: Globs,
    channel_order: ChannelOrder,
    top_k: int | None,
    prefetch: bool,
    first_cluster: int,
    min_face_size: int,
) -> Iterator[Sighting]:
    """Yield the sightings of files, then those of live sources.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    inputs, cropped, stranger_rate, person, retention, annotation_directory, snapshot_directory
        As the corresponding arguments of `Gallery.stream`.
    ray_address, progress, stop, exclude, channel_order, top_k, prefetch, first_cluster
        As the corresponding arguments of `Gallery.stream`.
    min_face_size
        As the corresponding arguments of `Gallery.stream`.

    Yields
    ------
    Sighting
        The result of one face, one track, or an input that has neither.

    Raises
    ------
    UsageError
        If `min_face_size` is combined with `retention`.
    MediaError
        If a single input is unreadable.
    """
    if min_face_size and retention:  # the index would permanently lack the omitted faces
        raise UsageError("min_face_size cannot be combined with keep")
    # An annotator needs every input, to overwrite none, and Ray needs many at once.
    is_lazy = annotation_directory is None and ray_address is None and _is_iterator(inputs)
    source_list = SourceList.from_inputs([] if is_lazy else inputs, exclude, channel_order)
    source_lists: Iterable[SourceList] = [source_list]
    if is_lazy:
        source_lists = iterate_source_lists(
            cast(Iterable[object], inputs), exclude, channel_order, prefetch=prefetch, stop=stop
        )
    identifier = Identifier(resources, stranger_rate, top_k)
    unknown_people = UnknownPeople(resources, identifier.engine, first_cluster)
    selected_names = None
    if person is not None:
        selected_names = set(resources.store.get_names(resources.get_person_ids(person)).values())

    def is_selected(row: Sighting) -> bool:
        return selected_names is None or row.name in selected_names

    extractor = TemplateExtractor(
        FaceAnalyzer(identifier.engine, cropped, min_face_size=min_face_size),
        TrackerConfig(
            record_trajectories=annotation_directory is not None,
            record_snapshots=snapshot_directory is not None,
        ),
        executor=create_ray_executor(ray_address),
    )
    annotator = None
    if annotation_directory is not None:
        from facespan.output.annotator import Annotator

        annotator = Annotator(annotation_directory, source_list.sources)
    snapshot_writer = None
    if snapshot_directory is not None:
        from facespan.output.snapshots import SnapshotWriter

        snapshot_writer = SnapshotWriter(snapshot_directory)
    streams: list[Source] = []  # complete once the files are exhausted

    def iterate_file_batches() -> Iterator[list[ExtractionResult]]:
        offset = 0

        def report_progress(completed: float, total: float) -> None:
            if progress:
                progress(offset + completed, offset + total)

        for batch in source_lists:
            files = [source for source in batch.sources if not source.is_live]
            streams.extend(source for source in batch.sources if source.is_live)
            yield from TemplateCache(resources.store, resources.engine_resolver).iterate_batches(
                extractor, files, retention, progress and report_progress, stop
            )
            offset += len(files)

    def iterate_live_batches() -> Iterator[list[ExtractionResult]]:
        for result in extractor.watch_streams(_number_equal_names(streams), stop):
            yield [result]

    for results in chain(iterate_file_batches(), iterate_live_batches()):
        for result in results:
            if source_list.is_single_input and result.error and not result.templates:
                raise prefix_error(result.error, result.source.file)
        if min_face_size:  # an indexed file has faces of every size
            results = [_omit_small_faces(result, min_face_size) for result in results]
        sightings = identify_results(identifier, results, cropped)
        if min_face_size:  # the numbers would select other faces in `enroll` and `label`
            sightings = [[replace(row, face_number=None) for row in rows] for rows in sightings]
        sightings = list(map(unknown_people.number_rows, results, sightings))
        if annotator:
            selection = [any(map(is_selected, rows)) for rows in sightings]
            annotator.write_copies(
                list(compress(results, selection)), list(compress(sightings, selection))
            )
        if snapshot_writer:
            for result, rows in zip(results, sightings, strict=True):
                selected = list(compress(result.templates, map(is_selected, rows)))
                snapshot_writer.write_snapshots(result, selected)
        yield from (row for row in chain(*sightings) if is_selected(row) or row.error)


def _number_equal_names(streams: Sequence[Source]) -> list[Source]:
    """Append `#2`, `#3` and so on to repeated names, which masking the credentials can cause."""
    name_counts: Counter[str | None] = Counter()
    numbered_streams = []
    for stream in streams:
        name_counts[stream.file] += 1
        number = name_counts[stream.file]
        numbered_streams.append(
            replace(stream, file=f"{stream.file}#{number}") if number > 1 else stream
        )
    return numbered_streams


def _is_iterator(inputs: Inputs) -> bool:
    """Return whether `inputs` is an iterable of unknown length."""
    return not is_single_input(inputs) and not isinstance(inputs, Sized)


def _omit_small_faces(result: ExtractionResult, min_size: int) -> ExtractionResult:
    templates = (
        template
        for template in result.templates
        if template.track or min(template.observations[0].box[2:]) >= min_size
    )
    return replace(result, templates=tuple(templates))


def create_failure_row(result: ExtractionResult) -> Sighting:
    """Return the `error` or `no-face` row of `result`."""
    file, index = result.source.file, result.source.index
    if result.error:
        return Sighting(file, "error", error=str(result.error), index=index)
    return Sighting(file, "no-face", index=index)

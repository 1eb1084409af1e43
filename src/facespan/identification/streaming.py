"""A run of `identify`: lazy inputs and live sources in, numbered rows and annotated copies out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import chain, compress
from typing import cast

from facespan.errors import prefix_error
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import (
    IdentifiedSource,
    SourceIdentifier,
    TemplateProvider,
)
from facespan.identification.unknown_people import UnknownPeople
from facespan.media.sources.discovery import Inputs, SourceList, is_single_input
from facespan.media.sources.input_batching import iterate_source_lists
from facespan.media.sources.source import Source
from facespan.records import Sighting


def stream_sightings(
    resources: GalleryResources,
    collection: TemplateProvider,
    inputs: Inputs,
    options: IdentifyOptions,
) -> Iterator[Sighting]:
    """Yield the sightings of files, then those of live sources."""
    exclude, channel_order = options.exclude, options.channel_order
    is_iterator = not is_single_input(inputs) and not isinstance(inputs, Sized)
    # An annotator needs every input, to overwrite none, and Ray needs many at once.
    is_lazy = is_iterator and options.annotate is None and options.ray is None
    source_list = SourceList.from_inputs([] if is_lazy else inputs, exclude, channel_order)
    source_lists: Iterable[SourceList] = [source_list]
    if is_lazy:
        source_lists = iterate_source_lists(
            cast(Iterable[object], inputs),
            exclude,
            channel_order,
            prefetch=options.prefetch,
            stop=options.stop,
        )
    selected_ids = None if options.person is None else resources.get_person_ids(options.person)
    source_identifier = SourceIdentifier(resources, options, collection)
    unknown_people = UnknownPeople(source_identifier.identifier, options.first_cluster)

    def is_selected(row: Sighting) -> bool:
        return selected_ids is None or row.person_id in selected_ids

    annotator = snapshot_writer = None
    if options.annotate is not None:
        from facespan.output.annotator import Annotator

        annotator = Annotator(options.annotate, source_list.sources)
    if options.snapshots is not None:
        from facespan.output.snapshots import SnapshotWriter

        snapshot_writer = SnapshotWriter(options.snapshots)

    for batch in _iterate_batches(source_identifier, source_lists, options):
        results = [each.result for each in batch]
        for result in results:
            if source_list.is_single_input and result.error and not result.templates:
                raise prefix_error(result.error, result.source.file)
        sightings = [*map(unknown_people.number_rows, batch)]
        if annotator:
            selection = [any(map(is_selected, rows)) for rows in sightings]
            annotator.write_copies(
                [*compress(results, selection)], [*compress(sightings, selection)]
            )
        if snapshot_writer:
            for result, rows in zip(results, sightings, strict=True):
                selected = [*compress(result.templates, map(is_selected, rows))]
                snapshot_writer.write_snapshots(result, selected)
        yield from (row for row in chain(*sightings) if is_selected(row) or row.error)


def _iterate_batches(
    source_identifier: SourceIdentifier,
    source_lists: Iterable[SourceList],
    options: IdentifyOptions,
) -> Iterator[list[IdentifiedSource]]:
    streams: list[Source] = []
    offset = 0

    def report_progress(completed: float, total: float) -> None:
        if options.progress:
            options.progress(offset + completed, offset + total)

    for source_list in source_lists:
        files = [source for source in source_list.sources if not source.is_live]
        streams += [source for source in source_list.sources if source.is_live]
        yield from source_identifier.identify_files(files, options.progress and report_progress)
        offset += len(files)
    yield from source_identifier.identify_streams([*_number_equal_names(streams)])


def _number_equal_names(streams: Sequence[Source]) -> Iterator[Source]:
    """Append `#2`, `#3` and so on to repeated names, which masking the credentials can cause."""
    name_counts: Counter[str | None] = Counter()
    for stream in streams:
        name_counts[stream.file] += 1
        number = name_counts[stream.file]
        yield replace(stream, file=f"{stream.file}#{number}") if number > 1 else stream
